"""What crosses the comm. `extension/src/protocol.ts` mirrors this file.

The page sends `{id, type, target, options}` and always gets `{reply: id, result}` or
`{reply: id, error}`, with any bytes as a buffer. The kernel also sends `{event, ...}` unasked.
Nodes, values and bodies go by their ids in requests, and by their positions in bulk data.
"""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from layerscope.analyses.overlays import TITLES
from layerscope.analyses.pictures.paint import data_url, shrunk
from layerscope.api.model import Model
from layerscope.api.tensor import Tensor
from layerscope.api.trace import Trace
from layerscope.core.dtypes import dtype_text
from layerscope.core.errors import LayerscopeError, UsageError
from layerscope.core.graph import Node, Value
from layerscope.core.overlay import Overlay
from layerscope.core.text import number_text, shape_text
from layerscope.inputs.arrays import value_text
from layerscope.inputs.feed import is_for_pictures
from layerscope.inputs.image import SCALINGS, scaling_of
from layerscope.inputs.layout import picture_layout
from layerscope.inputs.made_up import open_axes
from layerscope.inputs.prepared import PreparedInput

Json = dict[str, Any]

ABSENT = -1
THUMBNAIL = 128
ATTRIBUTE_ITEMS = 24
ATTRIBUTE_CHARACTERS = 400
FINDINGS = 50
WEIGHT_BYTES = 64 << 20  # the most that Netron may fetch at once
UPLOAD_BYTES = 256 << 20  # of a picture


@dataclass(frozen=True)
class Request:
    """Nothing in it can be trusted to have the type that it should."""

    id: str
    target: str
    options: Json
    data: bytes

    def text(self, name: str) -> str:
        return str(self.options.get(name) or "")

    def number(self, name: str, most: int = 1 << 62, least: int = 0) -> int:
        number = self.options.get(name, least)
        if not (isinstance(number, int) and least <= number <= most):
            raise UsageError(f"`{name}` is a whole number from {least:,} to {most:,}.")
        return number


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, LayerscopeError) else f"{type(error).__name__}: {error}"


def pack(content: Json) -> bytes:
    return zlib.compress(json.dumps(content, separators=(",", ":")).encode(), 1)


def structure(model: Model) -> Json:
    graph = model.source.graph
    bodies = {body: at for at, body in enumerate(graph.bodies)}
    ports = {*graph.main.inputs, *graph.main.outputs}
    drawn = model.source.viewer_names()
    lost = (value for defect in model.source.defects for value in defect.skip.values)
    lacks_weights = any(value.role == "constant" for value in lost)

    def positions(values: Iterable[Value | None]) -> list[int]:
        return [value.index if value else ABSENT for value in values]

    def named(item: Node | Value, **fields: Any) -> Json:
        fields |= {"id": item.id, "body": bodies[item.body]}
        return fields if item.name == item.id else fields | {"name": item.name}

    def value_entry(value: Value) -> Json:
        entry = named(value, role=value.role)
        if value in ports:
            entry["declared"] = str(value.type)
        if lacks_weights and value.role == "computed" and value.shape is not None:
            entry["declaredShape"] = shape_text(value.shape)
        return entry | {"drawnAs": drawn[value]} if value in drawn else entry

    return {
        "name": model.name,
        "overlays": list(TITLES.items()),
        "bodies": [
            {
                "id": body.id,
                "name": body.name,
                "kind": body.kind,
                "owner": body.owner.index if body.owner else ABSENT,
                "inputs": positions(body.inputs),
                "outputs": positions(body.outputs),
            }
            for body in graph.bodies
        ],
        "nodes": [
            named(
                node,
                op=node.op,
                scope=() if node.is_constant else node.scope,
                reads=positions(node.reads),
                writes=positions(node.writes),
            )
            for node in graph.nodes
        ],
        "values": list(map(value_entry, graph.values)),
    }


def live(tensor: Tensor) -> Json:
    entry: Json = {
        "value": tensor.value.index,
        "shape": tensor.shape_text,
        "dtype": dtype_text(tensor.dtype),
    }
    if preview := tensor.preview:
        entry["preview"] = preview
    if tensor.iteration is not None:
        entry["runs"] = tensor.iteration + 1
    # Shape arithmetic is half of some graphs, and its few integers say all there is to say.
    plain_integers = preview and tensor.dtype is not None and tensor.dtype.kind in "iub"
    if not plain_integers and (statistics := tensor.statistics):
        entry["statistics"] = list(map(number_text, statistics[:4]))
        entry["counts"] = [*statistics[4:], int(np.prod(tensor.shape))]
    return entry


def run(trace: Trace, number: int, is_ours: bool) -> Json:
    return {
        "number": number,
        "state": trace.state,
        "error": error_text(trace.error) if trace.error else None,
        "findings": [finding.to_json() for finding in trace.findings[:FINDINGS]],
        "expected": trace.model.tensor_count,
        "paused": stop.node.id if (stop := trace.paused) else None,
        "steerable": is_ours,
    }


def overlay(own: Overlay) -> Json:
    values = [[node.index, float(n)] for node, n in own.values.items() if isfinite(n)]
    return vars(own) | {"values": values}


def prepared_input(port: Value, item: PreparedInput) -> Json:
    """With what the page may change about it."""
    entry = item.to_json() | {"takesPicture": is_for_pictures(port)}
    if item.origin == "made-up" and isinstance(item.value, np.ndarray):
        entry["axes"] = [[key, item.value.shape[at]] for key, at in open_axes(port).items()]
    if item.picture and (wish := item.wish) and (layout := picture_layout(port, wish.layout)):
        entry["picture"] = data_url(shrunk(item.picture, THUMBNAIL))
        entry["settings"] = {
            "size": item.picture.size,
            "openSides": [not isinstance(side, int) for side in (layout.width, layout.height)],
            "batch": item.value.shape[0] if layout.takes_batch else None,
            "fit": wish.fit,
            "align": wish.align,
            "order": wish.order or "",
            "scaling": scaling_of(wish) or "",
            "scalings": [] if port.type.colours else list(SCALINGS),
        }
    return entry


def attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        tiny = value.size <= ATTRIBUTE_ITEMS
        return attribute_text(value.tolist()) if tiny else value_text(value)
    if isinstance(value, list):
        more = [f"… {len(value):,} in all"] * (len(value) > ATTRIBUTE_ITEMS)
        return f"[{', '.join([*map(attribute_text, value[:ATTRIBUTE_ITEMS]), *more])}]"
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text[:ATTRIBUTE_CHARACTERS] + "…" * (len(text) > ATTRIBUTE_CHARACTERS)
