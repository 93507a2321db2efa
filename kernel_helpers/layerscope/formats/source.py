"""What a format supplies to the rest of layerscope."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from layerscope.core.dtypes import Array
from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Graph, Node, Value, ValueType
from layerscope.core.program import Feed, Program

# A tap takes only tensors, so other values are watched through a stand-in: a sequence's length,
# whether an optional is filled, the table whose rows become a sequence of maps, or a map's entries.
StandIn = Literal["length", "presence", "rows", "entries"]


def keys_slot(graph: Graph, value: Value) -> int:
    """The tap of a map's keys. Its own tap sees the values."""
    return len(graph.values) + value.index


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
    replaced: frozenset[Value] = frozenset()  # tensors that the tape may give instead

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
    widened: Callable[[Callable[[Value], Any]], Skip] = lambda value_of: Skip()
    refusals: Sequence[Finding] = ()  # faults that showed while the program was made


@dataclass(frozen=True, eq=False)
class PlainProgram:
    program: Program
    outputs: Sequence[str] = ()  # needed only by a program that has `calls`
    # From what the program gives to the model's outputs and new states, by name.
    results: Callable[[dict[str, Any]], dict[str, Any]] = dict
    blame: Callable[[str], Blame] = Blame


class Programs(Protocol):
    """A model's programs, for inputs of certain shapes. Equal ones give the same programs."""

    def __hash__(self) -> int: ...

    def plain_program(self) -> PlainProgram:
        """The model as an application would run it."""

    def tapped_program(self, skip: Skip, output: Value | None = None) -> TappedProgram: ...


@dataclass(frozen=True)
class ViewerCopy:
    """The model's file without its weights, which a viewer may ask for one by one."""

    file_name: str
    content: bytes
    weights: Mapping[str, Callable[[int], bytes]]  # each takes the most bytes it may give


@dataclass(frozen=True)
class Versions:
    """Those that an ONNX file is stamped with."""

    ir: int
    opsets: Mapping[str, int]


class Original(Protocol):
    """The PyTorch module that a model was exported from."""

    def named(self, inputs: Any, ports: Container[str]) -> Any:
        """Arguments for `forward`, or else the example, as inputs of the export."""

    @property
    def parameters(self) -> Sequence[str]: ...

    def run(self, feed: Feed, seen: Callable[[str, Array], None]) -> None: ...


class Source(Protocol):
    """An opened model. It never changes: an edit gives a new one."""

    name: str
    graph: Graph
    folder: Path | None  # where files that describe the model may lie

    @property
    def suffix(self) -> str:
        """Of the file that it would be saved to."""

    @property
    def functions(self) -> Sequence[str]:
        """Those to choose from, if the file names any."""

    @property
    def stages(self) -> Mapping[Node, Callable[[], "Source"]]:
        """The models of a pipeline, at any depth, each opened on request."""

    @property
    def metadata(self) -> Mapping[str, str]: ...

    @property
    def producers(self) -> Mapping[str, str]:
        """The version of each program that made it, as far as the file says."""

    @property
    def options(self) -> Mapping[str, Any]:
        """What `ls.load` needs beside its saved file, to open it like this again."""

    @property
    def random_slots(self) -> Sequence[int]:
        """Where a tape holds what each random operator drew, in run order."""

    @property
    def defects(self) -> Sequence[Defect]: ...

    @property
    def versions(self) -> Versions | str:
        """For Core ML, the oldest systems that run it."""

    def advice(self) -> Sequence[Finding]:
        """What the runtime forgives, and other tools may not."""

    def edited(self, edit: str, arguments: Sequence[Any]) -> "Source": ...

    def with_libraries(self, files: Sequence[Path]) -> "Source":
        """Shared libraries of custom operators, for the runtime."""

    def verify_unchanged(self) -> None:
        """Raise `ModelError` if the weights on disk are no longer those that were opened."""

    def programs(self, feed: Feed) -> tuple[Programs, Feed]:
        """What runs on these inputs, and the inputs as it takes them."""

    def run_on_apple(self, feed: Feed) -> dict[str, Any]:
        """The outputs and new states, by Apple's runtime."""

    def watch_on_apple(self, feed: Feed) -> dict[Value, Any]:
        """Every tensor that Apple's runtime can be made to put out."""

    def reopened(self, function: str | None, custom: Mapping[str, Callable[..., Any]]) -> "Source":
        """With another of its `functions`, or with Python functions in the place of some nodes."""

    def constant(self, value: Value) -> Array: ...

    def truncate(
        self, name: str, outputs: Sequence[Value], live_type: Callable[[Value], ValueType | None]
    ) -> "Source": ...

    def save(self, path: Path) -> None: ...

    def viewer_copy(self) -> ViewerCopy: ...

    def viewer_names(self) -> Mapping[Value, str]:
        """The values that the viewer draws in its main graph, from elsewhere or by other names."""
