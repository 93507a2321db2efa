"""The file that an embedded viewer gets: the original, without what is too large to send."""

from collections import Counter
from functools import partial
from typing import Any

from layerscope.core.errors import UsageError
from layerscope.core.graph import Graph, Value
from layerscope.formats.coreml.blobs import PACKAGE_PREFIX, Store
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.mil import blob_references
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message, copy_of
from layerscope.formats.source import ViewerCopy
from layerscope.formats.weight_files import Span

MOST_BYTES = 8 << 20  # A viewer waits for all of it before it draws.
WEIGHT_DATA = ("floatValue", "float16Value", "rawValue", "int8RawValue")


def viewer_copy(part: Part, store: Store) -> ViewerCopy:
    spec = part.spec
    if part.functions or spec.ByteSize() > MOST_BYTES:
        spec = copy_of(spec)
        if part.functions:
            _make_main(spec, part)
        for inner in Part(spec).walk():
            if inner.is_network:
                _drop_weights(inner.content)
    references = (r for p in part.walk() if p.is_program for r in blob_references(p.content))
    files = {reference.fileName.removeprefix(PACKAGE_PREFIX) for reference in references}
    weights = {f"/{name}": partial(_read, store, name) for name in files}
    return ViewerCopy("model.mlmodel", spec.SerializeToString(), weights)


def viewer_names(graph: Graph, details: CoreMLDetails) -> dict[Value, str]:
    """Netron draws all stages as one graph, and numbers the names that are written again."""
    names: dict[Value, str] = {}
    counts = Counter(port.name for port in graph.main.inputs)
    for node in graph.nodes:
        entry = details.entries[node]
        if node.op == "classifier" and (scores := node.reads[0]) in names:
            names[scores] += ":labelProbabilityLayerName"
            del counts[scores.name]
        for value in filter(None, () if node.bodies else node.writes):
            name = value.name
            if entry.family == "step" and node.op != "classifier":
                name = f"{next(iter(graph.main.inputs), value).name}:{entry.position}"
            repeats = counts[name] if entry.family != "operator" else 0
            counts[name] += 1
            if node.body.level is graph.main:
                names[value] = f"{name}|{repeats}" if repeats else name
    return names


def _make_main(spec: Message, part: Part) -> None:
    """Netron opens on the function called main."""
    spec.mlProgram.functions.clear()
    spec.mlProgram.functions["main"].CopyFrom(part.code)
    spec.description.ClearField("functions")
    for side in ("input", "output", "state"):
        getattr(spec.description, side).extend(getattr(part.interface, side))


def _drop_weights(message: Message) -> None:
    if message.DESCRIPTOR.name == "WeightParams":
        for name in WEIGHT_DATA:
            if len(getattr(message, name)) > 1024:
                message.ClearField(name)
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            members: Any = [value] if hasattr(value, "DESCRIPTOR") else value
            for member in members:
                _drop_weights(member)


def _read(store: Store, location: str, _: int) -> bytes:
    file = store.files.locate(Span(location, 0, 0))
    if file.stat().st_size > MOST_BYTES:
        raise UsageError(f"`{location}` is too large to send to the viewer.")
    return file.read_bytes()
