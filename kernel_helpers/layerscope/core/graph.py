"""The read-only graph that every format supplies. It holds invalid models too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from layerscope.core.dtypes import DType, dtype_text
from layerscope.core.feature import Colours, Feature
from layerscope.core.text import Dimension, count_text, printable, shape_text

Kind = Literal["tensor", "sequence", "map", "optional"]
# "missing" stands for a name that is read and never written.
Role = Literal["input", "constant", "computed", "missing"]
# A branch runs at most once per run of its node, a loop many times, a function in line.
BodyKind = Literal["main", "branch", "loop", "function"]


@dataclass(frozen=True, slots=True)
class ValueType:
    """A type as the file declares it. `None` is whatever it leaves open."""

    kind: Kind = "tensor"
    dtype: DType | None = None  # of the keys, for a map
    shape: tuple[Dimension, ...] | None = None
    element: ValueType | None = None
    feature: Feature | None = None

    @property
    def is_whole(self) -> bool:
        """Whether it says enough for a model's input or output: for a tensor, a dtype and rank."""
        typed = self.dtype is not None and self.shape is not None
        return typed or self.kind != "tensor" or self.feature is not None

    @property
    def colours(self) -> Colours | None:
        """If it is declared as an image."""
        return self.feature.colours if self.feature else None

    @property
    def is_state(self) -> bool:
        return self.feature is not None and self.feature.is_state

    def __str__(self) -> str:
        if self.kind == "tensor":
            what = f"{self.colours} image" if self.colours else dtype_text(self.dtype)
            shapes = f" ({text})" if (text := self.feature and self.feature.flexibility) else ""
            return f"{what} {shape_text(self.shape)}{shapes}".strip()
        keys = f" from {dtype_text(self.dtype)} to" if self.kind == "map" else " of"
        return f"{self.kind}{keys} {self.element}"


class Details(Protocol):
    """What a format works out only on request, so that opening a model stays quick."""

    def attributes(self, node: Node) -> Mapping[str, Any]: ...
    def scope(self, node: Node) -> tuple[str, ...]: ...
    def declared(self, value: Value) -> ValueType: ...
    def stored_precision(self, node: Node) -> str:
        """ "float16" or "quantised" for a node that holds its own weights so, or else empty."""


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """A tensor's place in the graph."""

    name: str
    role: Role
    body: Body
    producer: Node | None = None
    id: str = ""
    index: int = -1  # in `Graph.values`

    @property
    def type(self) -> ValueType:
        return self.body.details.declared(self)

    @property
    def shape(self) -> tuple[Dimension, ...] | None:
        return self.type.shape

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    def __repr__(self) -> str:
        return printable(f"{self.name}: {self.type}")


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One operator. `reads` and `writes` hold `None` where an optional one is left out."""

    name: str
    op: str
    domain: str
    body: Body
    reads: list[Value | None] = field(default_factory=list)
    writes: list[Value | None] = field(default_factory=list)
    bodies: tuple[Body, ...] = ()
    id: str = ""
    index: int = -1  # in `Graph.nodes`

    @property
    def inputs(self) -> list[str]:
        return [value.name if value else "" for value in self.reads]

    @property
    def outputs(self) -> list[str]:
        return [value.name if value else "" for value in self.writes]

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.body.details.attributes(self)

    @property
    def scope(self) -> tuple[str, ...]:
        """The modules around the node, outermost first, as its exporter recorded them."""
        return self.body.details.scope(self)

    @property
    def is_call(self) -> bool:
        return bool(self.bodies) and self.bodies[0].kind == "function"

    @property
    def is_constant(self) -> bool:
        """Whether it only holds weights."""
        return bool(self.writes) and all(v and v.role == "constant" for v in self.writes)

    def needs(self) -> Iterator[Value]:
        """Its inputs, and whatever its subgraphs take from outside."""
        yield from filter(None, self.reads)
        if not self.is_call:
            for body in self.bodies:
                yield from body.captured()

    def __repr__(self) -> str:
        flow = f"{', '.join(self.inputs)} → {', '.join(self.outputs)}"
        return printable(f"{self.op} {self.name}: {flow}")


@dataclass(slots=True, eq=False, repr=False)
class Body:
    """Nodes in run order: the main graph, a subgraph, or one call of a function."""

    name: str
    kind: BodyKind
    owner: Node | None
    details: Details
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # all that it defines
    early: Value | None = None  # one that the file reads before it writes it
    stuck: list[Node] = field(default_factory=list)  # nodes that wait on a cycle
    id: str = ""

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, each before its bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    def steps(self) -> Iterator[Node]:
        """The nodes that run at this level, with each call replaced by its function's."""
        for node in self.nodes:
            if node.is_call:
                yield from node.bodies[0].steps()
            else:
                yield node

    def captured(self) -> Iterator[Value]:
        """The values it uses and does not define."""
        used = [*self.outputs]
        for node in self.nodes:
            used += node.needs()
        return (value for value in used if value.body is not self)

    def lineage(self) -> Iterator[Body]:
        """This body, then each one around it."""
        body: Body | None = self
        while body:
            yield body
            body = body.owner.body if body.owner else None

    @property
    def repeats(self) -> bool:
        return self.kind == "loop" or (self.owner is not None and self.owner.body.repeats)

    @property
    def level(self) -> Body:
        """The body among whose `steps` this one's nodes run."""
        return next(body for body in self.lineage() if body.kind != "function")

    def __repr__(self) -> str:
        return f"subgraph of {count_text(len(self.nodes), 'node')}"


@dataclass(eq=False, repr=False)
class Graph:
    main: Body
    bodies: list[Body]
    nodes: list[Node]
    values: list[Value]
    # Constants that a caller may replace by feeding a value under their name.
    defaults: list[Value]
