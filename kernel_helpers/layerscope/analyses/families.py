"""What an operator does, in terms that ONNX, Core ML's layers and ML Programs share."""

import re
from functools import cache

from layerscope.core.graph import Node, Value

# Names are as `plain_name` gives them.
MEMBERS = {
    "convolution": """conv convolution convolution3d convinteger convquantized convtranspose
        fusedconv qlinearconv deformconv""",
    "product": """matmul batchedmatmul gemm linear innerproduct dot matmulinteger qlinearmatmul
        fusedmatmul fusedgemm qgemm matmulnbits matmulbnb4 dynamicquantizematmul
        matmulintegertofloat""",
    "einsum": "einsum",
    "attention": """attention qattention multiheadattention groupqueryattention
        scaleddotproductattention""",
    "recurrent": """lstm gru rnn dynamicquantizelstm unidirectionallstm bidirectionallstm
        simplerecurrent""",
    "batch norm": "batchnormalization batchnorm",
    "norm": """layernormalization layernorm instancenormalization instancenorm groupnormalization
        groupnorm rmsnormalization simplifiedlayernormalization skiplayernormalization
        skipsimplifiedlayernormalization embedlayernormalization lpnormalization l2norm l2normalize
        meanvariancenormalization mvn lrn localresponsenorm normalizer""",
    "softmax": "softmax logsoftmax",
    "pool": """averagepool maxpool lppool avgpool l2pool pooling pooling3d globalaveragepool
        globalmaxpool globallppool globalpooling3d qlinearaveragepool qlinearglobalaveragepool""",
    "reduction": """reduce reducel1 reducel2 reducel1norm reducel2norm reducelogsum reducelogsumexp
        reducemax reducemean reducemin reduceprod reducesum reducesumsquare argmax argmin
        reduceargmax reduceargmin cumsum cumprod hardmax""",
    "arithmetic": """add sub subtract mul multiply div divide realdiv sum bias scale scaler
        meanimage linearactivation qlinearadd qlinearmul""",
    "pointwise": """abs acos acosh activation and asin asinh atan atanh average biasgelu bitshift
        bitwiseand bitwisenot bitwiseor bitwisexor ceil celu clampedrelu clip cos cosh elu equal erf
        exp exp2 expm1 fastgelu floor floordiv gelu greater greaterequal greaterorequal greaterthan
        hardsigmoid hardswish inverse isinf isnan leakyrelu less lessequal lessorequal lessthan log
        log1p logicaland logicalnot logicalor logicalxor max maximum mean min minimum mish mod neg
        not notequal or pow prelu qlinearleakyrelu qlinearsigmoid quickgelu reciprocal relu relu6
        rotaryembedding round rsqrt scaledtanh select selu shrink sigmoid sigmoidhard sign silu sin
        sinh softplus softplusparametric softsign sqrt square swish tan tanh threshold
        thresholdedrelu unary where xor""",
    "resize": """resize upsample resizebilinear resizenearestneighbor upsamplebilinear
        upsamplenearestneighbor gridsample resample""",
    "quantise": "quantizelinear dynamicquantizelinear quantize",
    "dequantise": "dequantizelinear dequantize",
    "layout": """reshape rankpreservingreshape flatten flatten2d flattento2d squeeze unsqueeze
        expanddims transpose permute identity copy cast dropout""",
    "lookup": "gather embedding gatherblockquantized",
    "move": """bandpart batchtospace broadcastto centercroppad compress concat concatfromsequence
        constantpad crop depthtospace expand gatheralongaxis gatherelements listgather listread
        listscatter listwrite lowertriangular makelist matrixbandpart nonzero wherenonzero onehot
        optional optionalgetelement pad padding pixelshuffle pixelunshuffle qlinearconcat readstate
        reorganizedata reverse reverseseq reversesequence scatter scatteralongaxis scatterelements
        sequenceat sequenceconstruct sequenceempty sequenceerase sequenceinsert sequencerepeat slice
        slicebyindex slicebysize sliceupdate slidingwindows spacetobatch spacetodepth split
        splittosequence stack tensorscatter tile trilu uppertriangular writestate zipmap classify
        classifier constantofshape fill range range1d eye arrayfeatureextractor
        featurevectorizer""",
    "shape": "shape getshape size sequencelength listlength optionalhaselement",
    "random": """bernoulli multinomial randomnormal randomuniform randombernoulli randomcategorical
        categoricaldistribution""",
    "control": "if loop scan sequencemap cond whileloop branch loopbreak loopcontinue",
}
FAMILIES = {name: family for family, names in MEMBERS.items() for name in names.split()}
MULTIPLYING = {"convolution", "product", "einsum", "attention", "recurrent"}
VARIANT = re.compile(r"(Broadcastable|ND|_nd|Static|Dynamic|Like|_like)$")


@cache
def plain_name(op: str) -> str:
    return VARIANT.sub("", op).replace("_", "").lower()


def family(node: Node | None) -> str:
    """Empty for an operator that is in none."""
    if node is None or node.domain not in ("", "com.microsoft", "ai.onnx.ml"):
        return ""
    return FAMILIES.get(plain_name(node.op), "")


def is_unscaled(value: Value) -> bool:
    """What a quantiser gives, or an integer product of that before it is scaled back."""
    node = value.producer
    if node and node.op == "Cast" and node.reads and node.reads[0]:
        node = node.reads[0].producer
    return node is not None and (family(node) == "quantise" or node.op.endswith("Integer"))
