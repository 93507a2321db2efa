"""What a format supplies to the rest of layerscope."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from layerscope.core.dtypes import Array
from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Graph, Node, Value, ValueType
from layerscope.core.program import Program

# A tap takes only tensors, so other values are watched through a stand-in: a sequence's length,
# whether an optional is filled, or the table whose rows become a sequence of maps.
StandIn = Literal["length", "presence", "rows"]


@dataclass(frozen=True)
class Skip:
    """What a traced program leaves out. Whatever depends on the nodes and values goes too."""

    nodes: frozenset[Node] = frozenset()
    values: frozenset[Value] = frozenset()
    taps: frozenset[Value] = frozenset()
    aborted: frozenset[Node] = frozenset()  # loops that a fault ended, and might never end without
    taken: frozenset[Body] = frozenset()  # branches whose siblings are left out
    # Inputs that the program makes for itself: the C API cannot create an empty sequence.
    empty_sequences: frozenset[Value] = frozenset()

    def __or__(self, other: "Skip") -> "Skip":
        return Skip(*map(frozenset.union, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Defect:
    """A fault that shows without a run, and what it keeps from running."""

    finding: Finding
    skip: Skip = Skip()
    fails_trace: bool = True


@dataclass(frozen=True)
class Blame:
    """A message of the runtime, read back into the model's own terms."""

    message: str
    nodes: tuple[Node, ...] = ()
    tap: Value | None = None


@dataclass(frozen=True, eq=False)
class TappedProgram:
    """A program in which each tap's slot is the index of its `Value`."""

    program: Program
    skip: Skip
    output: str
    steps: Sequence[Node]  # the nodes it holds, each after those of its bodies
    stand_ins: Mapping[Value, StandIn]
    patched: Container[Node]  # nodes that hold placeholders, whose faults may be ours
    blame: Callable[[str], Blame]
    # Given the values that its run saw: what to skip as well, so that more can run.
    widened: Callable[[Callable[[Value], Any]], Skip]


@dataclass(frozen=True)
class ViewerCopy:
    """The model's file without its weights, which a viewer may ask for one by one."""

    file_name: str
    content: bytes
    weights: Mapping[str, Callable[[int], bytes]]  # each takes the most bytes it may give


class Source(Protocol):
    """An opened model. It never changes: an edit gives a new one."""

    name: str
    graph: Graph
    folder: Path | None  # where files that describe the model may lie

    @property
    def metadata(self) -> Mapping[str, str]: ...

    @property
    def defects(self) -> Sequence[Defect]: ...

    def verify_unchanged(self) -> None:
        """Raise `ModelError` if the weights on disk are no longer those that were opened."""

    def plain_program(self) -> Program:
        """The model as an application would run it."""

    def tapped_program(self, skip: Skip, output: Value | None = None) -> TappedProgram: ...

    def constant(self, value: Value) -> Array: ...

    def truncate(
        self, name: str, outputs: Sequence[Value], live_type: Callable[[Value], ValueType | None]
    ) -> "Source": ...

    def save(self, path: Path) -> None: ...

    def viewer_copy(self) -> ViewerCopy: ...
