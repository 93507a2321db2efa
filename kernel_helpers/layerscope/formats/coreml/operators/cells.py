"""What recurrent layers and operators share: their cells, and the loop over time around them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from layerscope.formats.coreml.lowering.builder import Var
from layerscope.formats.coreml.lowering.subgraphs import Turn, repeat
from layerscope.formats.coreml.lowering.tensors import (
    clamp,
    cut,
    expand,
    join,
    pick,
    require,
    same,
    unsqueeze,
    with_rank,
)
from layerscope.formats.coreml.operators.products import linear
from layerscope.formats.coreml.operators.slicing import reverse

Activation = Callable[[Var], Var]
# From the input's share of each gate, and the state, to the next state. The output comes first.
Cell = Callable[[list[Var], list[Var]], list[Var]]


class Gate(NamedTuple):
    weights: Var
    recursion: Var
    bias: Var | None = None
    peephole: Var | None = None

    def total(self, share: Var, hidden: Var, cell: Var | None = None) -> Var:
        total = share + linear(hidden, self.recursion)
        return total if cell is None or self.peephole is None else total + cell * self.peephole


def unroll(
    x: Var, gates: Sequence[Gate], cell: Cell, state: Sequence[Var], backwards: bool
) -> tuple[Var, list[Var]]:
    """The outputs in the order in which they are computed, and the last state."""
    x = reverse(x, [0]) if backwards else x
    shares = [linear(x, gate.weights, gate.bias) for gate in gates]
    sizes = [x.sizes[1], gates[0].weights.sizes[0]]
    for part in state:
        require(same(part.sizes[-1], sizes[1]), f"its state has {sizes[1]} values")

    def turn(time: Var, before: Any) -> Turn:
        after = cell([pick(share, time) for share in shares], before)
        return Turn(after, kept=after[:1])

    # The converter may give a state more rows than the batch has, and Core ML runs that.
    first = [expand(cut(with_rank(part, 2), 0, 0, sizes[0]), sizes) for part in state]
    results: Any = repeat(turn, first, x.sizes[0])
    return results[-1], results[:-1]


def plain_cell(gate: Gate, activate: Activation) -> Cell:
    return lambda shares, state: [activate(gate.total(shares[0], state[0]))]


def gru_cell(
    gates: Sequence[Gate], gating: Activation, activate: Activation, late_bias: Var | None = None
) -> Cell:
    """Its gates are reset, output and update. With `late_bias`, the reset follows the product."""
    reset, output, update = gates

    def cell(shares: list[Var], state: list[Var]) -> list[Var]:
        (hidden,) = state
        passed, kept = (
            gating(reset.total(shares[0], hidden)),
            gating(update.total(shares[2], hidden)),
        )
        if late_bias is None:
            total = output.total(shares[1], hidden * passed)
        else:
            total = shares[1] + passed * linear(hidden, output.recursion, late_bias)
        return [(1 - kept) * activate(total) + kept * hidden]

    return cell


def lstm_cell(
    gates: Sequence[Gate], activations: Sequence[Activation], clip: float, coupled: bool = False
) -> Cell:
    """Its gates are input, forget, output and block."""
    gating, activate, squash = activations

    def cell(shares: list[Var], state: list[Var]) -> list[Var]:
        hidden, memory = state
        taken, kept = (gating(gates[at].total(shares[at], hidden, memory)) for at in (0, 1))
        block = activate(gates[3].total(shares[3], hidden))
        memory = clamp(memory * (1 - taken if coupled else kept) + taken * block, -clip, clip)
        return [gating(gates[2].total(shares[2], hidden, memory)) * squash(memory), memory]

    return cell


def cell_results(outputs: Var, state: list[Var], whole: bool) -> list[Var]:
    return [outputs if whole else unsqueeze(state[0], [0]), *state]


def both_ways(
    forwards: tuple[Var, list[Var]], backwards: tuple[Var, list[Var]]
) -> tuple[Var, list[Var]]:
    outputs = join([forwards[0], reverse(backwards[0], [0])], -1)
    return outputs, [join(pair, -1) for pair in zip(forwards[1], backwards[1], strict=True)]
