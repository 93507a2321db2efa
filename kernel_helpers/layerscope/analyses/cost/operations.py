"""The multiply-accumulates and other operations of one run of one node."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from layerscope.analyses.families import family, plain_name
from layerscope.core.graph import Node

Shape = tuple[int, ...]
FREE = {"layout", "lookup", "move", "shape", "control", "random"}
PER_OUTPUT = {
    "arithmetic": 1, "pointwise": 1, "resize": 1, "quantise": 2, "dequantise": 2, "batch norm": 2,
    "softmax": 5, "norm": 7,
}  # fmt: skip
# Where a quantised operator's scales push its second operand and its bias along.
PLACES = {"qlinearconv": (3, 8), "qlinearmatmul": (3, 99), "qgemm": (3, 6), "deformconv": (1, 3)}
BIASED = {"conv", "convtranspose", "fusedconv", "gemm", "fusedgemm", "linear"}
GATE_OPERATIONS = 3  # a sum, an activation, and its part in the new state


@dataclass(frozen=True)
class Run:
    """`reads` has `None` for an input that is left out."""

    node: Node
    attributes: Mapping[str, Any]
    reads: Sequence[Shape | None]
    writes: Sequence[Shape]

    @property
    def name(self) -> str:
        return plain_name(self.node.op)

    @property
    def x(self) -> Shape:
        return self.read(0)

    @property
    def size(self) -> int:
        return prod(self.writes[0])

    def read(self, at: int) -> Shape:
        shape = self.reads[at]
        if shape is None:
            raise LookupError(at)
        return shape

    def has(self, at: int) -> bool:
        return at < len(self.reads) and self.reads[at] is not None

    @property
    def weight(self) -> Shape:
        own = self.attributes.get("weights")
        return self.read(PLACES.get(self.name, (1,))[0]) if own is None else tuple(own.shape)

    @property
    def bias(self) -> int:
        """The additions that it takes."""
        at = PLACES[self.name][1] if self.name in PLACES else 2 if self.name in BIASED else 99
        return self.size * (self.has(at) or "bias" in self.attributes)


def count(run: Run) -> tuple[int, int] | None:
    """Its MACs and its other operations, or `None` if there is no rule for it."""
    kind = family(run.node)
    if kind in FREE:
        return 0, 0
    try:
        if kind in PER_OUTPUT:
            return 0, PER_OUTPUT[kind] * run.size
        return RULES[kind](run)
    except LookupError:
        return None


def _convolution(run: Run) -> tuple[int, int]:
    spreads = run.name == "convtranspose" or run.attributes.get("isDeconvolution")
    return (prod(run.x) if spreads else run.size) * prod(run.weight[1:]), run.bias


def _product(run: Run) -> tuple[int, int]:
    if run.name == "dot":
        return prod(run.x), 0
    flipped = any(run.attributes.get(name) for name in ("transA", "transposeA", "transpose_x"))
    depth = run.attributes.get("inputChannels") or run.x[-2 if flipped and run.x[1:] else -1]
    return run.size * depth, run.bias


def _einsum(run: Run) -> tuple[int, int]:
    """Two operands at a time, from the left. A step that sums over nothing only multiplies."""
    given, arrow, result = run.attributes["equation"].replace(" ", "").partition("->")
    terms, sizes = list[set[str]](), dict[str, int]()
    for at, term in enumerate(given.split(",")):
        shape, letters = run.read(at), term.replace("...", "")
        hidden = [str(n) for n in range(len(shape) - len(letters), 0, -1)]
        axes = [a for part in re.findall(r"\.{3}|.", term) for a in (hidden if part[1:] else part)]
        sizes |= {a: max(n, sizes.get(a, n)) for a, n in zip(axes, shape, strict=True)}
        terms.append(set(axes))
    kept = set(result) if arrow else {axis for axis in sizes if given.count(axis) == 1}
    kept |= {axis for axis in sizes if axis.isdigit()}
    macs, rest, held = 0, prod(run.x) * (len(terms) == 1 and bool(terms[0] - kept)), terms[0]
    for at, other in enumerate(terms[1:], 2):
        later = kept.union(*terms[at:])
        steps = prod(sizes[axis] for axis in (held | other) & later | held & other)
        macs, rest = (macs + steps, rest) if held & other - later else (macs, rest + steps)
        held = (held | other) & later
    return macs, rest


def _attention(run: Run) -> tuple[int, int]:
    """Every query meets every key: a causal mask saves nothing."""
    query, out, projection = run.x, run.writes[0], 0
    heads = run.attributes.get("num_heads") or run.attributes.get("q_num_heads") or 1
    if run.node.domain and run.name in ("attention", "qattention"):
        widths = run.attributes.get("qkv_hidden_sizes") or [run.weight[1] // 3]
        projection, query = prod(query) * run.weight[1], (*query[:-1], widths[0])
        keys = run.writes[1][-2] if run.writes[1:] else query[-2]
    elif len(run.writes) > 1 and len(run.writes[1]) == 4:  # The keys so far, with the past.
        keys = run.writes[1][-2]
    else:
        keys = run.read(1)[-2]
    if run.node.domain and not projection and not run.has(1):  # Packed with keys and values.
        query = out
    rows = prod(out[:-1]) * (heads if len(out) == 3 else 1)
    return projection + keys * (prod(query) + prod(out)), PER_OUTPUT["softmax"] * rows * keys


def _recurrent(run: Run) -> tuple[int, int]:
    """Each of its matrices meets one vector for each step of each sequence."""
    if width := run.attributes.get("inputVectorSize"):
        own = (a for name, a in run.attributes.items() if name.endswith("Matrix"))
        matrices, hidden = [tuple(a.shape) for a in own], run.attributes["outputVectorSize"]
    elif run.node.op.islower():  # An ML Program's: the states, then matrices and vectors.
        first = 3 if run.name == "lstm" else 2
        matrices = [shape for shape in run.reads[first:] if shape and len(shape) == 2]
        width, hidden = run.x[-1], matrices[1][1]
    else:
        matrices, width = [run.read(1), run.read(2)], run.x[-1]
        hidden = run.attributes.get("hidden_size") or matrices[1][-1]
    steps, weights = prod(run.x) // max(width, 1), sum(map(prod, matrices))
    return steps * weights, GATE_OPERATIONS * steps * weights // (width + hidden)


def _pool(run: Run) -> tuple[int, int]:
    attributes = run.attributes
    sides = [
        attributes[s] for s in ("kernelDepth", "kernelHeight", "kernelWidth") if s in attributes
    ]
    named = (attributes.get(name) for name in ("kernel_shape", "kernel_sizes", "kernelSize"))
    window = None if attributes.get("globalPooling") else next(filter(None, named), sides)
    return 0, run.size * prod(window) if window else prod(run.x)


RULES: dict[str, Callable[[Run], tuple[int, int]]] = {
    "convolution": _convolution,
    "product": _product,
    "einsum": _einsum,
    "attention": _attention,
    "recurrent": _recurrent,
    "pool": _pool,
    "reduction": lambda run: (0, prod(run.x)),
}
