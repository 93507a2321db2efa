"""A model's structure as plain data, which a snapshot can store."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from math import isfinite
from typing import Any

import numpy as np

from layerscope.analyses.flow import flat_attributes
from layerscope.core.dtypes import Array, dtype_text
from layerscope.core.errors import ModelError
from layerscope.core.graph import Body, Node, Value
from layerscope.core.names import NamePool
from layerscope.core.text import shape_text
from layerscope.formats.source import Source
from layerscope.runtime.statistics import measure

INPUT, OUTPUT, ARGUMENT = "<input>", "<output>", "<argument>"
LISTED_VALUES = 8
PROBE = 1 << 16


@dataclass(eq=False)
class Weight:
    """A few `values` are kept as they are. More have a digest, and a way to their `summary`."""

    name: str
    type: str
    values: Any = None
    digest: str = ""
    read: Callable[[], Array] | None = None
    stored_summary: list[float] | None = None

    @property
    def key(self) -> str:
        return f"{self.type} {self.digest or self.values}"

    @property
    def summary(self) -> list[float] | None:
        """Mean, standard deviation, extremes, and a mixture that any moved value changes."""
        if self.read is None or not self.digest:
            return self.stored_summary
        flat = self.read().ravel()
        own = measure(flat)
        if own is None or own.nans or own.infs:
            return None
        blocks = (flat[at : at + PROBE].astype(float) for at in range(0, flat.size, PROBE))
        mixture = sum(float(block @ _wave()[: block.size]) for block in blocks) / flat.size**0.5
        return [float(f"{n:.7g}") for n in (own.mean, own.std, own.min, own.max, mixture)]


@cache
def _wave() -> Array:
    return np.sin(np.arange(PROBE) ** 2.0)


@dataclass(frozen=True)
class Link:
    """One output of another part."""

    part: "Part"
    slot: int


@dataclass(eq=False, repr=False)
class Part:
    """A node, an input or an output. A constant belongs to the parts that read it."""

    id: str
    name: str
    op: str
    domain: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    reads: list[Link | Weight | None] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)  # those among its attributes
    #: In a snapshot: for each output, its type and perhaps its statistics.
    results: list[list[Any]] = field(default_factory=list)
    writes: list[Value | None] = field(default_factory=list)

    @property
    def title(self) -> str:
        kind = self.op.strip("<>")
        return f"{'the ' * (kind != self.op)}{kind} `{self.name}`"


@dataclass
class Outline:
    name: str
    parts: list[Part]  # each after those that it reads
    #: The format's versions, which decide what can load it.
    versions: dict[str, Any]
    producers: dict[str, str]
    metadata: dict[str, str]

    def opset(self, domain: str) -> int | None:
        return self.versions.get(_opset_key(domain))


def _opset_key(domain: str) -> str:
    return f"opset of {domain}" if domain else "opset"


def outline_of(source: Source) -> Outline:
    stamps = source.versions
    versions: dict[str, Any] = {"format": "Core ML" if isinstance(stamps, str) else "ONNX"}
    if isinstance(stamps, str):
        versions["oldest system"] = stamps
    else:
        versions["IR version"] = stamps.ir
        versions |= {_opset_key(domain): n for domain, n in sorted(stamps.opsets.items())}
    parts = list(_Reader(source).parts())
    return Outline(source.name, parts, versions, dict(source.producers), dict(source.metadata))


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[Value, Link | Weight] = {}
        graph = source.graph
        self._ids = NamePool([*(node.id for node in graph.nodes), *(v.id for v in graph.values)])

    def parts(self) -> Iterator[Part]:
        main = self._source.graph.main
        for port in main.inputs:
            yield self._writing(
                Part(port.id, port.name, INPUT, settings={"type": str(port.type)}), [port]
            )
        yield from self._steps(main)
        for port in main.outputs:
            own = self._ids.claim(f"{port.id}#output")
            yield Part(own, port.name, OUTPUT, "", {"type": str(port.type)}, [self._read(port)])

    def _steps(self, body: Body) -> Iterator[Part]:
        """With functions and pipeline stages inlined, and each subgraph before its node."""
        for node in body.steps():
            if node.is_constant:
                continue
            reads = [self._read(value) for value in node.reads]
            for inner in node.bodies:
                for at, port in enumerate(inner.inputs):
                    part = Part(
                        port.id, port.name, ARGUMENT, settings={"place": f"{inner.name} {at}"}
                    )
                    yield self._writing(part, [port])
                yield from self._steps(inner)
            inners = sorted(node.bodies, key=lambda inner: inner.name)
            reads += [self._read(value) for inner in inners for value in inner.outputs]
            yield self._writing(self._part(node, reads), node.writes)

    def _part(self, node: Node, reads: list[Link | Weight | None]) -> Part:
        while reads and reads[-1] is None:
            reads.pop()
        part = Part(node.id, node.name, node.op, node.domain, reads=reads)
        for name, value in sorted(flat_attributes(node).items()):
            if isinstance(value, np.ndarray):
                part.weights[name] = _weight(name, value, partial(_attribute, node, name))
            else:
                part.settings[name] = plain(value)
        return part

    def _writing(self, part: Part, writes: list[Value | None]) -> Part:
        part.writes = writes
        self._known |= {value: Link(part, at) for at, value in enumerate(writes) if value}
        return part

    def _read(self, value: Value | None) -> Link | Weight | None:
        if value is None or value in self._known:
            return self._known[value] if value else None
        weight = Weight(value.name, "missing")
        if value.role == "constant":
            read = partial(self._source.constant, value)
            try:
                weight = _weight(value.name, read(), read)
            except ModelError:
                weight = Weight(value.name, f"unreadable {value.type}")
        self._known[value] = weight
        return weight


def _attribute(node: Node, name: str) -> Any:
    return flat_attributes(node)[name]


def _weight(name: str, array: Array, read: Callable[[], Array]) -> Weight:
    kind = f"{dtype_text(array.dtype)} {shape_text(array.shape)}"
    if array.size <= LISTED_VALUES:
        return Weight(name, kind, plain(array.tolist()))
    flat = np.ascontiguousarray(array).reshape(-1)
    content = repr(flat.tolist()).encode() if array.dtype == object else flat.view(np.uint8).data
    return Weight(name, kind, None, hashlib.sha256(content).hexdigest()[:16], read)


def plain(value: Any) -> Any:
    """As JSON would give it back."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Mapping):
        return {str(key): plain(member) for key, member in value.items()}
    if isinstance(value, float):
        if abs(value) < 1e38 and float(single := np.float32(value)) == value:
            return float(str(single))  # 0.1, and not 0.10000000149011612
        return value if isfinite(value) else str(value)
    return value if isinstance(value, int | str | None) else str(value)
