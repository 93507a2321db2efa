"""Diffs and snapshots."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from builders import counting_loop, noise, parse, small_cnn
from onnx import helper, numpy_helper
from torch import nn
from torch_builders import MODULES, Net, example, exported, in_form, made

import layerscope as ls
from layerscope.cli import main


def scrambled(model, seed=0):
    """With new names for all but its inputs and outputs, in another valid order."""
    graph, dice = model.graph, random.Random(seed)
    names = {port.name: port.name for port in (*graph.input, *graph.output)} | {"": ""}

    def new(name):
        return names.setdefault(name, f"t{dice.getrandbits(40)}")

    for tensor in graph.initializer:
        tensor.name = new(tensor.name)
    pending, nodes = list(graph.node), []
    while pending:
        node = dice.choice([n for n in pending if all(name in names for name in n.input)])
        pending.remove(node)
        node.input[:], node.output[:] = map(new, node.input[:]), map(new, node.output[:])
        node.name = f"was {node.name}"
        nodes.append(copy.deepcopy(node))
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model


def changes(found):
    return [(f.code, f.node) for f in found.findings if f.severity != "info"]


def spoil(model, kind, dice):
    """Makes one change, and returns the finding that it should draw."""
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers = [name for node in graph.node for name in node.input]
    computing = [n for n in graph.node if n.op_type not in ("Constant", "Identity")]
    if kind == "weight":
        node = dice.choice(
            [n for n in computing if n.input[-1] in stored and readers.count(n.input[-1]) == 1]
        )
        weight = numpy_helper.to_array(stored[node.input[-1]]).copy()
        weight.flat[dice.randrange(weight.size)] += 0.01
        stored[node.input[-1]].CopyFrom(numpy_helper.from_array(weight, node.input[-1]))
        return "weight-changed", f"was {node.name}"
    if kind == "attribute":
        node = dice.choice([n for n in computing if n.attribute])
        own = node.attribute[0]
        value = helper.get_attribute_value(own)
        own.CopyFrom(helper.make_attribute(own.name, [7, *value] if isinstance(value, list) else 7))
        return "attribute-changed", f"was {node.name}"
    node = dice.choice(computing)
    if kind == "operator":
        node.op_type = "Xor"
        return "node-replaced", f"was {node.name}"
    graph.node.append(helper.make_node("Softsign", [node.input[0]], ["extra"], "new"))
    node.input[0] = "extra"
    return "node-added", "was new"


@pytest.mark.parametrize("seed", range(36))
def test_one_change_anywhere_is_one_finding(seed):
    make, shape = list(MODULES.values())[seed % 3]
    before = exported(made(make), example(*shape))
    after = onnx.load_from_string(before)
    kind = ["weight", "attribute", "operator", "insertion"][seed // 3 % 4]
    expected = spoil(after, kind, random.Random(seed))
    found = ls.diff(before, scrambled(after, seed))
    assert changes(found)[:1] == [expected], found
    assert len(found.findings) == 1, found
    if kind == "insertion":
        assert [code for code, _ in changes(ls.diff(after, before))] == ["node-removed"]


def test_a_removed_block_among_its_likes():
    module = made(Net)
    before = exported(module, example(1, 3, 16, 16))
    del module.blocks[1]
    found = ls.diff(before, exported(module, example(1, 3, 16, 16)))
    finding = found.findings[0]
    assert changes(found) == [("node-removed", None)]
    assert "Conv `/blocks/blocks.1/conv/Conv`" in finding.message


def test_what_changes_no_result_is_info():
    found = ls.diff(small_cnn(), scrambled(small_cnn()))
    assert (found.same, [finding.code for finding in found.findings]) == (True, ["renamed"])
    assert ls.diff(small_cnn(), small_cnn()).findings == []
    after = small_cnn()
    after.producer_name, after.producer_version = "maker", "2"
    helper.set_model_props(after, {"date": "today"})
    found = ls.diff(small_cnn(), ls.load(after).rename("logits", "scores"))
    assert found.same
    assert list(found.to_pandas().code) == ["renamed", "producer-changed", "metadata-changed"]
    before = parse("g (float[2] x) => (y) { h = Add(x, w) y = Softmax(h) }", w=np.float32([1, 2]))
    after = parse(
        "g (float[2] x) => (y) { c = Constant<value_floats=[1.0,2.0]>() h = Add(c, x) "
        "y = Softmax<axis=-1>(h) }"
    )
    assert ls.diff(before, after).same


def test_interface_opset_wiring_and_subgraphs():
    text = 'g (float[{}] x) => (y) {{ a = Abs(x) b = Neg(x) ["minus"] y = Sub({}) }}'
    before = parse(text.format(2, "a, b"))
    assert changes(ls.diff(before, parse(text.format(2, "b, a")))) == [("rewired", "minus")]
    found = ls.diff(before, parse(text.format("n", "a, b"), opset=19))
    assert [f.message for f in found.findings] == [
        "The input `x`: it is float32 n, and was float32 2.",
        "The opset is 19, and was 18.",
    ]
    after = counting_loop()
    after.graph.node[0].attribute[0].g.node[1].op_type = "Sub"
    assert changes(ls.diff(counting_loop(), after)) == [("node-replaced", "increment")]


@pytest.mark.parametrize("form", ["network", "float16"])
def test_core_ml(form, tmp_path):
    module, x = made(Net), example(1, 3, 16, 16)
    before = in_form(module, x, form)
    path = ls.snapshot(before).save(tmp_path / "net.json")
    ls.assert_snapshot(in_form(module, x, form), path)
    module.act = nn.LeakyReLU(0.5)
    module.head.bias.data[3] += 1
    after = in_form(module, x, form)
    for found in (ls.diff(before, after), ls.snapshot(after).against(path)):
        assert [code for code, _ in changes(found)] == ["attribute-changed", "weight-changed"]
        assert "alpha` is 0.5" in found.findings[0].message


def test_a_snapshot_fails_in_a_few_lines_with_the_packages(tmp_path, monkeypatch):
    path = tmp_path / "cnn.json"
    with pytest.raises(AssertionError, match="was written"):
        ls.assert_snapshot(small_cnn(), path)
    ls.assert_snapshot(scrambled(small_cnn()), path)
    old = path.read_text().replace(f'"onnx":"{onnx.__version__}"', '"onnx":"0.1"')
    path.write_bytes(b"\xef\xbb\xbf" + old.replace("\n", "\r\n").encode())
    after = small_cnn()
    after.graph.initializer[1].CopyFrom(numpy_helper.from_array(noise(16, 16, 3, 3), "w1"))
    after.graph.node[3].op_type = "Elu"
    with pytest.raises(AssertionError) as caught:
        ls.assert_snapshot(after, path)
    lines = str(caught.value).splitlines()
    assert len(lines) == 4
    assert f"2 changes. Packages changed: onnx 0.1 → {onnx.__version__}." in lines[0]
    assert "Conv `/down/conv/Conv`: `w1` has other values" in lines[1]
    monkeypatch.setenv("LAYERSCOPE_UPDATE_SNAPSHOTS", "1")
    ls.assert_snapshot(after, path)
    assert ls.snapshot(after).against(path).findings == []


def test_a_snapshot_notices_values_and_inputs_but_not_random_draws(tmp_path):
    model = parse(
        'g (float[99] x) => (y) { ["bend"] h = Exp(x) r = RandomNormalLike(x) y = Add(h, r) }'
    )
    path = ls.snapshot(model).save(tmp_path / "s.json")
    assert path.read_bytes() == ls.snapshot(model).save(tmp_path / "again.json").read_bytes()
    assert changes(ls.snapshot(model, noise(99)).against(path)) == [("inputs-differ", None)]
    stored = json.loads(path.read_text())
    stored["nodes"][1]["results"][0][1] *= 1.01  # as if another runtime had computed it
    path.write_text(json.dumps(stored))
    assert changes(ls.snapshot(model).against(path)) == [("values-changed", "bend")]


def test_a_file_of_the_first_format_still_opens():
    path, x = Path(__file__).with_name("snapshot_v1.json"), np.float32(np.arange(12).reshape(1, 12))
    text = 'g (float[1,12] x) => (y) { ["fc"] h = MatMul(x, w) ["top"] y, at = TopK(h, k) }'
    w = np.float32(np.arange(36).reshape(12, 3))
    assert ls.snapshot(parse(text, w=w, k=[2]), x).against(path).findings == []
    moved = ls.snapshot(parse(text, w=w[::-1], k=[2]), x).against(path)
    assert changes(moved) == [("weight-changed", "fc")]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_snapshot_gets_a_clear_error(seed, tmp_path):
    now, dice = ls.snapshot(small_cnn()), random.Random(seed)
    path = now.save(tmp_path / "s.json")
    whole, refused = path.read_text(), 0
    for _ in range(100):
        stored = holder = json.loads(whole)
        while True:
            key = dice.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            key = "nodes" if holder is stored and dice.random() < 0.7 else key
            if not (holder[key] and isinstance(holder[key], dict | list) and dice.random() < 0.9):
                break
            holder = holder[key]
        holder[key] = dice.choice([None, 7, "x", [], {}, [1], {"a": []}, -1.5, True])
        path.write_text(json.dumps(stored))
        try:
            repr(now.against(path))
        except ls.UsageError:
            refused += 1
    assert refused > 20


def test_the_commands(cnn_path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    other = small_cnn()
    other.graph.node[1].op_type = "Elu"
    onnx.save(other, "other.onnx")
    assert [main(["diff", "cnn.onnx", name]) for name in ("cnn.onnx", "other.onnx")] == [0, 1]
    assert "Elu `/stem/Relu` is in the place of Relu" in capsys.readouterr().out
    assert [main(["snapshot", "cnn.onnx"]) for _ in range(2)] == [0, 2]
    check = ["--check", "cnn.snapshot.json"]
    assert [main(["snapshot", name, *check]) for name in ("cnn.onnx", "other.onnx")] == [0, 1]
    Path(check[1]).write_text('{"layerscope snapshot": 2}')
    assert main(["snapshot", "cnn.onnx", *check]) == 2
    assert "newer layerscope" in capsys.readouterr().err
