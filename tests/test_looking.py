"""Histograms, pictures and tables of tensors, overlays, and the SVG of a graph."""

from xml.etree import ElementTree

import numpy as np
import pytest
from builders import counting_loop, load, noise, parse, small_cnn
from coreml_builders import detector
from numpy.testing import assert_allclose
from onnx.helper import np_dtype_to_tensor_dtype
from PIL import Image

import layerscope as ls


def traced(array):
    model = parse("g (x) => (y) { y = Identity(x) }")
    model.graph.input[0].type.tensor_type.elem_type = np_dtype_to_tensor_dtype(array.dtype)
    return ls.load(model).trace(array)["y"]


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_histogram_is_numpys_over_the_finite_values(dtype):
    finite = noise(5000).astype(dtype)
    spread = traced(np.r_[finite, np.array([np.nan, np.inf, -np.inf], dtype)]).histogram(20)
    counts, edges = np.histogram(finite.astype(float), 20)
    assert spread.counts == counts.tolist()
    assert_allclose(spread.edges, edges, atol=1e-6)
    expected = np.percentile(finite.astype(float), list(spread.percentiles))
    assert_allclose(list(spread.percentiles.values()), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("array", "counts"),
    [
        (np.int64([3, 5, 5]), [1, 0, 2]),
        (np.array([True, False, True]), [1, 2]),
        (np.float32([2, 2]), [2]),
        (np.float32([np.nan]), []),
        (np.float32([]), []),
        (np.float64([-1e308, 1e308]), [1, *[0] * 58, 1]),
    ],
)
def test_histograms_of_unusual_tensors(array, counts):
    spread = traced(array).histogram()
    assert spread.counts == counts
    assert spread.summary in repr(spread)


@pytest.mark.parametrize("channels_last", [False, True])
def test_feature_maps_show_each_channel_and_lose_no_nan(channels_last):
    maps = np.zeros((1, 5, 200, 200), "f")
    maps[0, 1, :100], maps[0, 2, 151, 33] = 7, np.nan
    tensor = traced(maps.transpose(0, 2, 3, 1).copy() if channels_last else maps)
    ramp, spoilt = (np.asarray(tensor.feature_maps(at, 1, 20))[14:34, :20] for at in (1, 2))
    assert ramp[:10].min() > ramp[10:].max()
    assert np.argwhere((spoilt == (0, 255, 90)).all(2)).tolist() == [[15, 3]]
    assert tensor.feature_maps(side=20, across=3).size == (3 * 24, 2 * 38)
    with pytest.raises(ls.UsageError, match="0 to 4"):
        tensor.feature_maps(first=5)


@pytest.mark.parametrize("align", ["center", "top-left"])
@pytest.mark.parametrize("name", ["small", "last", "tokens"])
def test_a_heat_map_lies_where_the_photo_is_bright(align, name):
    model = load(
        """g (float[1,3,64,64] image) => (tokens) {
            small = AveragePool<kernel_shape=[4,4], strides=[4,4]>(image)
            last = Transpose<perm=[0,2,3,1]>(small)  tokens = Reshape(last, shape) }""",
        shape=np.int64([1, -1, 3]),
    )
    photo = Image.new("RGB", (400, 200))
    photo.paste("white", (300, 125, 350, 175))
    heat = model.trace(ls.image(photo, align=align))[name].heat_map()
    assert heat.size == photo.size
    warm = np.argwhere(np.asarray(heat)[..., 0].astype(int) - np.asarray(heat)[..., 2] > 20)
    assert_allclose(warm.mean(0), (150, 325), atol=4)


def test_what_has_no_picture_says_so(photo_path):
    model = ls.load(small_cnn())
    for tensor, words in [
        (model.trace()["low"], "had none"),
        (model.trace(photo_path)["logits"], "no axes that follow"),
        (model.trace(photo_path)["w0"], "constant"),
    ]:
        with pytest.raises(ls.UsageError, match=words):
            tensor.heat_map()
    assert model.trace()["w0"].feature_maps(count=48).width == 800


def test_a_table_names_each_value_by_its_place_in_the_whole_tensor():
    array = np.arange(120).reshape(2, 3, 4, 5)
    tensor = traced(array)
    table = tensor.table("1, 1:, ::-2, -2:")
    assert (table.rows, table.columns) == (["1,3", "1,1", "2,3", "2,1"], ["3", "4"])
    assert table.cells == array[1, 1:, ::-2, -2:].reshape(4, 2).tolist()
    assert tensor.table(np.s_[..., 2, 0]).cells == array[..., 2, 0].tolist()
    assert tensor.table("[0,1,2,3]").cells == [[33]]
    assert "2 of 24 rows, 5 of 5 columns" in repr(tensor.table(rows=2))
    for index in ("2", "0,0,0,0,0", "::0", "__import__('os')", "...,...", [0, 1]):
        with pytest.raises(ls.UsageError):
            tensor.table(index)


def test_overlays():
    model = load("""g (float[4] x) => (y) {
        ["relu"] a = Relu(x)  ["log"] b = Log(a)  ["wide"] y = Cast<to=11>(b) }""")
    trace = model.trace([-1.0, -2, 1, 100])
    found = {
        name: list(trace.overlay(name).values.values())
        for name in ("range", "nan", "zeros", "memory")
    }
    assert found == {
        "range": pytest.approx([100, np.log(100), np.log(100)]),
        "nan": [0, 2, 2],
        "zeros": [50, 25, 25],
        "memory": [16, 16, 32],
    }
    with pytest.raises(ls.UsageError, match="only `range`"):
        trace.overlay("colour")


def test_time_goes_to_the_node_that_took_it_and_adds_up_in_a_loop():
    model = load("""g (float[900,900] x) => (y) {
        s = Shape(x)  ["slow"] a = MatMul(x, x)  ["quick"] y = Shape(a) }""")
    times = {node.name: n for node, n in model.trace().overlay("time").values.items()}
    assert max(times, key=times.get) == "slow"
    turns = ls.load(counting_loop()).trace({"count": 4, "start": [0, 0]})["next"].iterations
    assert (np.diff([tensor.seconds for tensor in turns]) > 0).tolist() == [True] * 3


def boxes_in(svg):
    groups = ElementTree.fromstring(svg).findall("{*}g")
    return [(g.get("class"), *(text.text for text in g.findall("{*}text"))) for g in groups]


def test_the_svg_has_the_shapes_and_the_fault(tmp_path):
    trace = ls.load(small_cnn()).trace(noise(1, 3, 13, 8))
    boxes = boxes_in(trace.svg(tmp_path / "graph.svg"))
    assert boxes == boxes_in((tmp_path / "graph.svg").read_text("utf-8"))
    assert boxes[5:8] == [
        ("box", "Resize  /up/Resize", "1×16×14×8"),
        ("failed", "Concat  /up/Concat", None),
        ("box idle", "GlobalAveragePool  /head/Pool", None),
    ]
    assert not any("Shape" in title for _, title, _ in boxes)
    few = boxes_in(trace.svg(rows=5))
    assert ("group", "stem  (2 nodes)", "1×16×13×8") in few
    assert ("failed", "Concat  /up/Concat", None) in few


def test_the_svg_of_a_large_or_hostile_model_is_small_and_well_formed():
    steps = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(2000))
    model = parse(f"g (float[4] t0) => (t2000) {{ {steps} }}")
    model.graph.node[0].name = "<script>\0&"
    assert len(ls.load(model).trace().svg(rows=24)) < 10_000
    assert boxes_in(ls.load(model).svg())[1][1] == "Neg  <script>\\x00&"
    assert "model0  (9 nodes)" in ls.load(detector()).trace().svg(rows=3)
