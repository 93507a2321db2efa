// Families of operators, each of which has a colour.

const KINDS: [kind: string, operators: RegExp][] = [
  [
    "layer",
    /Conv|Gemm|MatMul|Einsum|Attention|^(LSTM|GRU|RNN)|Classifier$|Regressor$|^TreeEnsemble/,
  ],
  ["activation", /[eE]lu$|Sigmoid|Swish|Softmax|^(Tanh|Clip|Erf|Mish|Softplus|Softsign|Hardmax)$/],
  ["normalisation", /Normaliz|Norm$|^LRN$|Scaler$/],
  ["pooling", /Pool|^Reduce|^(Resize|Upsample|TopK|ArgM(ax|in)|NonMaxSuppression|RoiAlign)$/],
  [
    "layout",
    /^(Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Concat|Split|Slice|Pad|Tile|Expand|Shape)$|Gather|Scatter|ToDepth|ToSpace/,
  ],
  ["type", /[qQ]uant|^Cast/],
  ["control", /^(If|Loop|Scan)$|Search$/],
];

export function operatorKind(op: string): string {
  return KINDS.find(([, operators]) => operators.test(op))?.[0] ?? "arithmetic";
}
