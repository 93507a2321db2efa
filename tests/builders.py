"""Small models, and plain onnxruntime to judge them by."""

from importlib import metadata

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from packaging.version import Version

import layerscope as ls


def needs(package, least):
    """For a test whose model an older release cannot make or run."""
    is_older = Version(metadata.version(package)) < Version(least)
    return pytest.mark.skipif(is_older, reason=f"needs {package} {least}")


def parse(text, opset=18, imports="", ir=9, **weights):
    """A model in ONNX's text syntax. `["name"]` before a statement names its node."""
    model = onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: ["": {opset}{imports and ", " + imports}]>\n{text}'
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items()
    )
    return model


def load(text, **options):
    return ls.load(parse(text, **options))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def plain_run(model, feed, outputs=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
    names = outputs or [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def small_cnn():
    """Down and up with a skip connection, so that an odd height fails at the Concat."""
    return parse(
        """cnn (float[1,3,height,width] image) => (float[1,8] logits) {
            ["/stem/conv/Conv"] stem = Conv<pads=[1,1,1,1]>(image, w0)
            ["/stem/Relu"] skip = Relu(stem)
            ["/down/conv/Conv"] down = Conv<pads=[1,1,1,1], strides=[2,2]>(skip, w1)
            ["/down/Relu"] low = Relu(down)
            ["/up/Resize"] up = Resize(low, , scales)
            ["/up/Concat"] joined = Concat<axis=1>(up, skip)
            ["/head/Pool"] pooled = GlobalAveragePool(joined)
            ["/head/Shape"] batch = Shape<end=1>(pooled)
            ["/head/Constant"] rest = Constant<value_ints=[-1]>()
            ["/head/Concat"] target = Concat<axis=0>(batch, rest)
            ["/head/Reshape"] flat = Reshape(pooled, target)
            ["/head/fc/MatMul"] logits = MatMul(flat, w2)
        }""",
        w0=noise(16, 3, 3, 3),
        w1=noise(16, 16, 3, 3, seed=1) / 10,
        w2=noise(32, 8, seed=2),
        scales=np.float32([1, 1, 2, 2]),
    )


COUNTING_LOOP = """counting (int64 count, float[2] start) => (float[2] end) {
    ["loop"] end = Loop(count, , start) <body = step (int64 i, bool go, float[2] x)
                                                  => (bool again, float[2] next) {
        again = Identity(go)
        ["increment"] next = Add(x, one)
    }>
}"""


def counting_loop():
    """Adds one, `count` times. With a huge count it runs for ever."""
    return parse(COUNTING_LOOP, one=np.float32(1))


FOREVER = {"count": 2**62, "start": [0, 0]}
