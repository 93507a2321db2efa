"""The recurrent layers of a network."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from layerscope.formats.coreml.lowering.binding import tensor
from layerscope.formats.coreml.lowering.builder import FLOAT, Var, constant
from layerscope.formats.coreml.lowering.registry import layer
from layerscope.formats.coreml.lowering.tensors import (
    clamp,
    full,
    require,
    reshape,
    unsqueeze,
    with_rank,
)
from layerscope.formats.coreml.operators.activations import activation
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
from layerscope.formats.coreml.operators.recurrent import NAMED
from layerscope.formats.coreml.settings import Settings

LAYER_CLIP = 50.0  # A layer holds the input of each gate within this.
USUAL = {"linear": "linear", "scaledTanh": "scaled_tanh", "sigmoidHard": "hard_sigmoid"}


def _vectors(inputs: Sequence[Var], count: int, settings: Settings) -> tuple[Var, list[Var]]:
    """A layer's sequence as S×B×C, and its states, which are 0 where they are left out."""
    for x in inputs:
        require(x.rank == 5 and x.shape[3:] == (1, 1), "it takes vectors, as S×B×C×1×1")
    x, *given = inputs
    state = [reshape(part, [-1, settings.outputVectorSize]) for part in given]
    state += [full([1, settings.outputVectorSize], 0, FLOAT)] * count
    return reshape(x, x.sizes[:3]), state[:count]


def _layer_gates(weights: Settings, names: Sequence[str]) -> list[Gate]:
    def part(name: str) -> Any:
        found = getattr(weights, name) if name in weights.fields else None
        return None if found is None else tensor(found)

    ends = ("WeightMatrix", "RecursionMatrix", "BiasVector", "PeepholeVector")
    return [Gate(*(part(name + end) for end in ends)) for name in names]


def _activation(settings: Settings) -> Activation:
    """coremltools leaves their parameters at 0, which here stands for the usual ones."""
    kind, parameters = settings.choice("NonlinearityType")
    if kind in USUAL and not parameters.alpha:
        return NAMED[USUAL[kind]]
    return partial(activation, settings=settings)


def _clipped(settings: Settings) -> Activation:
    return lambda x: _activation(settings)(clamp(x, -LAYER_CLIP, LAYER_CLIP))


def _layer_results(outputs: Var, state: list[Var], whole: bool) -> list[Var]:
    return [with_rank(unsqueeze(x, [-2, -1]), 5) for x in cell_results(outputs, state, whole)]


@layer("simpleRecurrent", rank=5)
def simple_recurrent(
    inputs: list[Var],
    settings: Settings,
    weight_matrix: Var,
    recursion_matrix: Var,
    bias_vector: Var | None = None,
) -> list[Var]:
    x, state = _vectors(inputs, 1, settings)
    gate = Gate(weight_matrix, recursion_matrix, bias_vector)
    cell = plain_cell(gate, _clipped(settings.activation))
    return _layer_results(
        *unroll(x, [gate], cell, state, settings.reverseInput), settings.sequenceOutput
    )


@layer("gru", rank=5)
def gru_layer(inputs: list[Var], settings: Settings) -> list[Var]:
    x, state = _vectors(inputs, 1, settings)
    gates = _layer_gates(settings, ("resetGate", "outputGate", "updateGate"))
    gating, activate = map(_clipped, settings.activations)
    run = unroll(x, gates, gru_cell(gates, gating, activate), state, settings.reverseInput)
    return _layer_results(*run, settings.sequenceOutput)


def _lstm_layer(
    x: Var,
    state: Sequence[Var],
    weights: Settings,
    activations: Sequence[Settings],
    options: Settings,
    backwards: bool,
) -> tuple[Var, list[Var]]:
    gates = _layer_gates(weights, ("inputGate", "forgetGate", "outputGate", "blockInput"))
    if options.forgetBias:
        bias = gates[1].bias
        gates[1] = gates[1]._replace(bias=constant([1], FLOAT) if bias is None else bias + 1)
    gating, activate, squash = activations
    functions = [_clipped(gating), _clipped(activate), _activation(squash)]
    cell = lstm_cell(
        gates, functions, options.cellClipThreshold or LAYER_CLIP, options.coupledInputAndForgetGate
    )
    return unroll(x, gates, cell, state, backwards)


@layer("uniDirectionalLSTM", rank=5)
def uni_directional_lstm(inputs: list[Var], settings: Settings, params: Settings) -> list[Var]:
    x, state = _vectors(inputs, 2, settings)
    run = _lstm_layer(
        x, state, settings.weightParams, settings.activations, params, settings.reverseInput
    )
    return _layer_results(*run, params.sequenceOutput)


@layer("biDirectionalLSTM", rank=5)
def bi_directional_lstm(inputs: list[Var], settings: Settings, params: Settings) -> list[Var]:
    x, state = _vectors(inputs, 4, settings)
    first, second = settings.weightParams
    forwards = _lstm_layer(x, state[:2], first, settings.activationsForwardLSTM, params, False)
    backwards = _lstm_layer(x, state[2:], second, settings.activationsBackwardLSTM, params, True)
    outputs, (hidden, _) = both_ways(forwards, backwards)
    output, _, *states = _layer_results(
        outputs, [hidden, *forwards[1], *backwards[1]], params.sequenceOutput
    )
    return [output, *states]
