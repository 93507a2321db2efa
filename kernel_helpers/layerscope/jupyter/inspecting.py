"""Answers for the inspector. A picture or table holds only what the page has room for."""

from functools import partial

from layerscope.analyses.pictures import planes
from layerscope.analyses.pictures.paint import colour_of, data_url
from layerscope.api.looking import element_text
from layerscope.api.prediction import Prediction
from layerscope.api.reading import box_text
from layerscope.api.tensor import Tensor
from layerscope.api.trace import Trace
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.graph import Node
from layerscope.core.text import number_text
from layerscope.jupyter import protocol
from layerscope.jupyter.protocol import Json, Request
from layerscope.jupyter.session import Session

MOST_TILES, LARGEST_TILE, LARGEST_PICTURE, MOST_CELLS_A_SIDE = 256, 1024, 2048, 100
MOST_DECODED_OUTPUTS = 6  # Each costs a run.


def trace_of(session: Session) -> Trace:
    if session.trace is None:
        raise UsageError("The model has not been traced yet.")
    return session.trace


def details(session: Session, request: Request) -> Json:
    item = session.model.directory.find(request.target)
    values = [*item.reads, *item.writes] if isinstance(item, Node) else [item]
    answer: Json = {"attributes": [], "constants": [], "problem": None}
    try:
        if isinstance(item, Node):
            named = item.attributes.items()
            answer["attributes"] = [[k, protocol.attribute_text(v)] for k, v in named]
        for value in values:
            if value and value.role == "constant" and session.trace is not None:
                answer["constants"] += map(protocol.live, filter(None, [session.trace.of(value)]))
    except ModelError as error:
        answer["problem"] = error.finding.message
    return answer


def _tensor(session: Session, request: Request) -> Tensor:
    tensor = trace_of(session)[request.target]
    if request.options.get("iteration") is None:
        return tensor
    wanted = request.number("iteration")
    return next((kept for kept in tensor.iterations if kept.iteration == wanted), tensor)


def iterations(session: Session, request: Request) -> Json:
    kept = list(_tensor(session, request).iterations)
    return {"kept": [[tensor.iteration, protocol.live(tensor)] for tensor in kept]}


def histogram(session: Session, request: Request) -> Json:
    spread = _tensor(session, request).histogram(request.number("bins", 200, 1))
    return {
        "counts": spread.counts,
        "heights": spread.heights,
        "edges": list(map(number_text, spread.edges)),
        "percentiles": [[percent, number_text(n)] for percent, n in spread.percentiles.items()],
    }


def feature_maps(session: Session, request: Request) -> Json:
    maps, side = _tensor(session, request).planes(), request.number("side", LARGEST_TILE, 1)
    first = min(request.number("first"), len(maps) - 1)
    shown = range(len(maps))[first:][: request.number("count", MOST_TILES, 1)]
    tiles = [[maps.caption(at), data_url(planes.tile(maps[at], side))] for at in shown]
    return {
        "total": len(maps),
        "first": first,
        "size": planes.tile_size(maps, side),
        "tiles": tiles,
    }


def heat_map(session: Session, request: Request) -> Json:
    channel = None if request.options.get("channel") is None else request.number("channel")
    picture = _tensor(session, request).heat_map(
        channel, request.number("side", LARGEST_PICTURE, 1)
    )
    return {"picture": data_url(picture, lossy=True)}


def values(session: Session, request: Request) -> Json:
    corner = request.number("row"), request.number("column")
    rows, columns = (request.number(name, MOST_CELLS_A_SIDE, 1) for name in ("rows", "columns"))
    shown = _tensor(session, request).window(request.text("index"), corner, (rows, columns))
    return vars(shown) | {"cells": [list(map(element_text, row)) for row in shown.cells]}


def overlay(session: Session, request: Request) -> Json:
    return protocol.overlay(trace_of(session).overlay(request.target))


def result(session: Session, request: Request) -> Json | None:
    """From the trace's own outputs, so that a replaced value shows in it."""
    trace, ports = trace_of(session), session.model.outputs
    tensors = {port.name: tensor for port in ports if (tensor := trace.of(port))}
    if len(tensors) < len(ports) or len(ports) > MOST_DECODED_OUTPUTS:
        return None
    is_large = any(t.kind == "tensor" and t.values is None for t in tensors.values())
    if is_large and not trace.prepared.placement:  # Not worth running it again on the off chance.
        return None
    outputs = {name: tensor.borrowed() for name, tensor in tensors.items()}
    prediction = Prediction(session.model, trace.prepared, outputs, session.decoding)
    if not (reading := prediction.reading):
        return None
    draw = partial(prediction.draw, request.number("side", LARGEST_PICTURE, 1))
    is_drawn = reading.decoded.kind != "classes"
    return {
        "title": reading.title,
        "doubtful": reading.doubtful,
        "picture": data_url(draw(), lossy=True) if reading.draw else None,
        "rows": [
            [
                row.label,
                f"{row.score:.2f}",
                box_text(row),
                colour_of(row.label) if is_drawn else None,
            ]
            for row in reading.rows
        ],
    }
