"""Whatever a model calls things, it stays text in HTML, SVG and a terminal."""

from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from builders import parse
from coreml_builders import classifier
from PIL import Image

import layerscope as ls
from layerscope.cli import main

HOSTILE = "\"'><evil onload=x></td>]]>&amp;\x1b[2J\x07"


def named_badly(tag=""):
    proto = parse(
        """g (float[1,3,side,side] x) => (float[1,3] y) {
            p = GlobalAveragePool(x)  f = Flatten(p)  s = Mul(f, w)  y = Softmax(s) }""",
        w=np.float32([1, 2, 3 + len(tag)]),
    )
    graph = proto.graph
    for item in (graph, *graph.input, *graph.output, *graph.initializer):
        item.name += HOSTILE
    for at, node in enumerate(graph.node):
        node.name = f"/{HOSTILE}/{at}{HOSTILE}{tag}"
        for names in (node.input, node.output):
            names[:] = [name + HOSTILE for name in names]
    graph.input[0].type.tensor_type.shape.dim[2].dim_param = HOSTILE
    proto.producer_name = HOSTILE + tag
    onnx.helper.set_model_props(proto, {"names": repr([HOSTILE] * 3), HOSTILE: HOSTILE + tag})
    return proto


def broken():
    proto = named_badly()
    proto.graph.node[1].op_type = proto.graph.node[1].domain = HOSTILE
    return proto


def results():
    model, other = ls.load(named_badly()), ls.load(named_badly("other"))
    photo = Image.new("RGB", (8, 8), "red")
    trace, found = model.trace(photo), ls.check(broken())
    tensor, labelled = trace.tensors[-1], ls.load(classifier([HOSTILE + n for n in "abc"]))
    texts = parse("g (string[1] x) => (y) { y = Identity(x) }")
    text = ls.load(texts).trace([HOSTILE])["y"]
    return [
        *(model, model.nodes[0], model.inputs[0], trace, tensor, tensor.table(), text.table()),
        *(model.predict(photo), model.try_preparations(photo), labelled.predict(), text),
        *(found, found[0], found.trace, next(iter(model.step(photo))), labelled.trace()),
        *(ls.compare(model, other), ls.diff(model, other), ls.snapshot(model), model.cost()),
        *(ls.sweep(broken(), [photo]), model.svg(), trace.svg(), found.trace.svg(rows=2)),
    ]


class Tags(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag != "evil"
        assert "onload" not in dict(attributes)


def test_every_result_keeps_names_as_text():
    shown = 0
    for result in results():
        assert not set(repr(result)) & set("\x1b\x07"), type(result)
        for method in ("_repr_html_", "_repr_svg_"):
            if markup := getattr(result, method, str)():
                Tags().feed(markup)
                shown += "&lt;evil" in markup
                if "svg" in method:
                    assert "evil" not in {e.tag for e in ElementTree.fromstring(markup).iter()}
    assert shown > 18


@pytest.mark.parametrize("verb", ["shapes", "predict", "check", "cost", "diff", "compare"])
def test_no_verb_lets_a_model_drive_the_terminal(tmp_path, capsys, verb):
    for name, proto in (("a", named_badly()), ("b", named_badly("other")), ("c", broken())):
        onnx.save(proto, tmp_path / name, "protobuf")
    for name in "bc":
        main([verb, *[str(tmp_path / "a")] * (verb in ("diff", "compare")), str(tmp_path / name)])
    printed = "".join(capsys.readouterr())
    assert "<evil" in printed
    assert not set(printed) & set("\x1b\x07")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pkl", "x.onnx"])
def test_nothing_is_unpickled(tmp_path, cnn_path, name):
    array = np.array([Trap(tmp_path / "sprung")])
    with open(path := tmp_path / name, "wb") as file:
        {"x.npy": np.save, "x.npz": np.savez}.get(name, lambda f, a: a.dump(f))(file, array)
    for use in (ls.load, ls.load(cnn_path).trace, ls.snapshot(cnn_path).against):
        with pytest.raises(ls.LayerscopeError):
            use(path)
    assert not (tmp_path / "sprung").exists()
