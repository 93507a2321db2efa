// Families of operators, each of which has a colour.
import { entry } from "./model";

// Matched in lower case and without underscores, so that ONNX and Core ML share most patterns.
const KINDS: [kind: string, operators: RegExp][] = [
  [
    "layer",
    /conv|gemm|matmul|einsum|attention|lstm|recurrent|embedding|^(gru|rnn|linear|innerproduct)$|classif|regressor$|^treeensemble/,
  ],
  [
    "activation",
    /elu6?$|sigmoid|swish|soft(max|plus|sign)|activation|^((scaled)?tanh|silu|clip|erf|mish|hardmax)$/,
  ],
  ["normalisation", /normaliz|^(?!reduce).*norm$|^(lrn|mvn|meanimage)$|scaler$/],
  [
    "pooling",
    /pool|^reduce|resize|^upsample|^(topk|argm(ax|in)|nonmax(imum)?suppression|roialign)$/,
  ],
  [
    "layout",
    /reshape|^(transpose|permute|flatten|squeeze|unsqueeze|concat|split|slice|stack|pad|tile|expand)|^(get)?shape$|gather|scatter|todepth|tospace|shuffle|^(crop|reorganizedata|constantpad)$/,
  ],
  ["type", /quant|^cast/],
  ["control", /^(if|scan|branch|cond|whileloop)$|^loop|search$/],
];

const known = new Map<string, string>();

export function operatorKind(op: string): string {
  return entry(known, op, () => {
    const plain = op.toLowerCase().replaceAll("_", "");
    return KINDS.find(([, operators]) => operators.test(plain))?.[0] ?? "arithmetic";
  });
}
