"""The recurrent operators of an ML Program."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layerscope.formats.coreml.lowering.builder import FLOAT, Var, each
from layerscope.formats.coreml.lowering.registry import operator
from layerscope.formats.coreml.lowering.tensors import full
from layerscope.formats.coreml.operators.activations import sigmoid_hard
from layerscope.formats.coreml.operators.cells import (
    Activation,
    Gate,
    both_ways,
    cell_results,
    gru_cell,
    lstm_cell,
    plain_cell,
    unroll,
)
from layerscope.formats.coreml.operators.slicing import split
from layerscope.formats.coreml.operators.unary import identity

NAMED: dict[str, Activation] = {
    "linear": identity,
    "relu": partial(each, "Relu"),
    "sigmoid": partial(each, "Sigmoid"),
    "tanh": partial(each, "Tanh"),
    "hard_sigmoid": lambda x: sigmoid_hard(x, 0.2, 0.5),
    "sigmoid_hard": lambda x: sigmoid_hard(x, 0.2, 0.5),
    "scaled_tanh": partial(each, "Tanh"),  # Apple's tests show no scaling.
}


def _packed_gates(
    count: int, weights: Var, recursion: Var, bias: Var | None, peephole: Var | None = None
) -> list[Gate]:
    biases = [None] * count if bias is None else split(bias, 0, count)
    peepholes = [None] * count if peephole is None else [*split(peephole, 0, 3), None]
    return list(map(Gate, split(weights, 0, count), split(recursion, 0, count), biases, peepholes))


@operator("rnn")
def rnn(
    x: Var,
    initial_h: Var,
    weight_ih: Var,
    weight_hh: Var,
    bias: Var | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> list[Var]:
    gate = Gate(weight_ih, weight_hh, bias)
    cell = plain_cell(gate, NAMED[activation.lower()])
    return cell_results(
        *unroll(x, [gate], cell, [initial_h], direction == "reverse"), output_sequence
    )


@operator("gru")
def gru(
    x: Var,
    initial_h: Var,
    weight_ih: Var,
    weight_hh: Var,
    bias: Var | None = None,
    input_bias: Var | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
) -> list[Var]:
    zeros = full(weight_ih.sizes[:1], 0, FLOAT)
    bias, input_bias = (zeros if numbers is None else numbers for numbers in (bias, input_bias))
    gates = _packed_gates(3, weight_ih, weight_hh, bias + input_bias)
    late_bias = split(bias, 0, 3)[1] if reset_after else None
    if reset_after:
        gates[1] = gates[1]._replace(bias=split(input_bias, 0, 3)[1])
    cell = gru_cell(
        gates, NAMED[recurrent_activation.lower()], NAMED[activation.lower()], late_bias
    )
    return cell_results(
        *unroll(x, gates, cell, [initial_h], direction == "reverse"), output_sequence
    )


@operator("lstm")
def lstm(
    x: Var,
    initial_h: Var,
    initial_c: Var,
    weight_ih: Var,
    weight_hh: Var,
    bias: Var | None = None,
    peephole: Var | None = None,
    weight_ih_back: Var | None = None,
    weight_hh_back: Var | None = None,
    bias_back: Var | None = None,
    peephole_back: Var | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float = np.inf,
) -> list[Var]:
    activations = [
        NAMED[name.lower()] for name in (recurrent_activation, cell_activation, activation)
    ]

    def run(weights: Sequence[Any], state: Sequence[Var], backwards: bool) -> tuple[Var, list[Var]]:
        gates = _packed_gates(4, *weights)
        return unroll(x, gates, lstm_cell(gates, activations, clip), state, backwards)

    own = (weight_ih, weight_hh, bias, peephole)
    if direction != "bidirectional":
        return cell_results(
            *run(own, [initial_h, initial_c], direction == "reverse"), output_sequence
        )
    first, second = zip(split(initial_h, -1, 2), split(initial_c, -1, 2), strict=True)
    back = (weight_ih_back, weight_hh_back, bias_back, peephole_back)
    return cell_results(
        *both_ways(run(own, first, False), run(back, second, True)), output_sequence
    )
