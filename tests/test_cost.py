"""Costs, against formulas and torch's own counter."""

import json

import numpy as np
import pytest
import torch
from builders import load, needs, noise
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torch_builders import Net, example, in_form, made

import layerscope as ls
from layerscope.cli import main

FORMS = ["torch", "onnx", "network", "program"]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.grouped = nn.Conv2d(4, 6, (3, 1), 2, groups=2, bias=False)
        self.up = nn.ConvTranspose2d(6, 4, 3, 2, groups=2)
        self.line, self.cube = nn.Conv1d(4, 5, 3, dilation=2), nn.Conv3d(1, 2, 2)
        self.linear, self.table = nn.Linear(77, 7), nn.Parameter(torch.randn(7, 3))

    def forward(self, x):
        rows = self.linear(self.line(self.up(self.grouped(x)).flatten(2)[..., :81]))
        return rows @ rows.transpose(1, 2), rows @ self.table, self.cube(x[:, None])


@pytest.mark.parametrize("form", FORMS)
def test_convolutions_and_products_agree_with_torchs_counter(form):
    module, x = made(Mixed), example(2, 4, 9, 9)
    with FlopCounterMode(display=False) as counter:
        module(x)
    cost = in_form(module, x, form).cost()
    assert (2 * cost.macs, cost.uncounted) == (counter.get_total_flops(), [])
    assert cost.params == sum(p.numel() for p in module.parameters())


class Steps(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = kind(4, 5, **options)

    def forward(self, x):
        return self.rnn(x)[0]


RECURRENT = [(kind, form) for kind in (nn.LSTM, nn.GRU, nn.RNN) for form in FORMS[:2]]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("kind", "form"), [*RECURRENT, (nn.LSTM, "network"), (nn.LSTM, "program")])
def test_recurrent_layers_match_the_formula(kind, form, bias):
    module = made(Steps, kind, num_layers=2, bidirectional=True, bias=bias)
    cost = in_form(module, example(7, 3, 4), form).cost()
    gates = {nn.LSTM: 4, nn.GRU: 3, nn.RNN: 1}[kind]
    matrices = 2 * gates * 5 * ((4 + 5) + (10 + 5))
    assert cost.macs == 7 * 3 * matrices
    # Core ML adds a gate's two biases into one.
    assert cost.params == matrices + bias * 2 * 2 * gates * 5 * (2 if form in FORMS[:2] else 1)


def test_a_gru_that_core_ml_writes_as_a_loop():
    cost = in_form(made(Steps, nn.GRU, bias=False), example(7, 3, 4), "program").cost()
    assert (cost.macs, cost.params) == (7 * 3 * 3 * 5 * 9, 3 * 5 * 9)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("...hd,...kd->...hk", [(2, 6, 3, 4), (2, 6, 5, 4)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("i,j->ij", [(3,), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    with FlopCounterMode(display=False) as counter, torch.backends.opt_einsum.flags(False):
        torch.einsum(equation, *map(torch.ones, shapes))
    ports = ", ".join(f"float{list(shape)} x{at}" for at, shape in enumerate(shapes))
    names = ", ".join(f"x{at}" for at in range(len(shapes)))
    model = load(f'g ({ports}) => (y) {{ y = Einsum<equation="{equation}">({names}) }}')
    assert 2 * model.cost().macs == counter.get_total_flops()


@pytest.mark.parametrize(
    ("ports", "call", "macs"),
    [
        ("float[2,4,6,8] q, float[2,2,9,8] k, float[2,2,9,3] v", "Attention(q, k, v)", 48 * 9 * 11),
        (
            "float[2,6,32] q, float[2,9,32] k, float[2,9,32] v",
            "com.microsoft.MultiHeadAttention<num_heads=4>(q, k, v)",
            48 * 9 * 16,
        ),
        (
            "float[2,6,8] x, float[8,24] w, float[24] b",
            "com.microsoft.Attention<num_heads=2>(x, w, b)",
            12 * 8 * 24 + 12 * 6 * 16,
        ),
    ],
)
@needs("onnxruntime", "1.23")
def test_attention(ports, call, macs):
    text = f"g ({ports}) => (y) {{ y = {call} }}"
    assert load(text, opset=23, ir=10, imports='"com.microsoft": 1').cost().macs == macs


def test_flops_memory_and_what_is_no_parameter():
    cost = load(
        """g (float[2,6] x) => (y) {
            ["a/fc"] h = Gemm(x, w, b)
            ["a/again"] twice = Gemm(h, w)
            ["b/scale"] scaled = Mul(twice, half)
            ["b/grid"] moved = Add(scaled, grid)
            ["b/shape"] flat = Reshape(moved, shape)
            ["b/softmax"] y = Softmax(flat)
        }""",
        w=noise(6, 6),
        b=noise(6),
        half=np.float32(0.3),
        grid=np.arange(12, dtype=np.float32).reshape(2, 6),
        shape=np.int64([3, 4]),
    ).cost()
    assert (cost.macs, cost.params, cost.memory, cost.peak_memory) == (144, 42, 6 * 48, 96)
    assert cost.flops == 2 * 144 + 12 + 12 + 12 + 5 * 12
    assert (cost["a"].macs, cost["b"].flops, cost["a/again"].params) == (144, 84, 0)
    assert cost.to_pandas().set_index("node").macs["a/fc"] == 72


GROWING = """g (int64 n, float[1,4] x) => (y) {
    y = Loop(n, , x) <body = b (int64 i, bool go, float[?,4] rows) => (bool on, float[?,4] more) {
        on = Identity(go)
        ["product"] mixed = MatMul(rows, w)
        more = Concat<axis=0>(mixed, x)
    }>
}"""


@pytest.mark.parametrize("count", [0, 5, 250])
def test_each_iteration_counts_with_its_own_shapes(count):
    cost = load(GROWING, w=np.eye(4, dtype=np.float32) * 0.3).cost({"n": count})
    assert (cost.macs, cost.params) == (16 * count * (count + 1) // 2, 16)
    assert [finding.code for finding in cost.findings] == ["estimated"] * (count > 100)


def test_an_operator_without_a_rule_is_listed(tmp_path, capsys):
    model = load('g (float[3,3] x) => (y) { h = MatMul(x, x) ["det"] y = Det(h) }')
    cost = model.cost()
    assert ([node.name for node in cost.uncounted], cost["det"].macs) == (["det"], None)
    assert "leave out 1 × Det" in repr(cost)
    assert main(["cost", str(model.save(tmp_path / "m.onnx")), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["macs"] == 27


def test_a_modules_parameters_by_scope_and_as_an_overlay():
    module = made(Net)
    model = ls.load(module, example(1, 3, 16, 16))
    assert model.cost()["blocks"].params == sum(p.numel() for p in module.blocks.parameters())
    assert sum(model.trace().overlay("macs").values.values()) == model.cost().macs
    with pytest.raises(ls.ModelError, match="takes float32"):
        model.cost(example(1, 3, 8, 8))
