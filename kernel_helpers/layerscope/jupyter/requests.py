"""All that a page may ask of a session. Every request gets a reply."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from layerscope.api.check import check
from layerscope.core.errors import UsageError
from layerscope.core.files import derived_name, local_path
from layerscope.jupyter import editing, inspecting, netron, protocol
from layerscope.jupyter.cells import cell_for
from layerscope.jupyter.protocol import Json, Request
from layerscope.jupyter.session import Send, Session


def _select(session: Session, request: Request) -> None:
    model = session.model
    model.selection.set(
        model.directory.find(request.target) if request.target else None, request.id
    )


def _toggle_breakpoint(session: Session, request: Request) -> None:
    node = session.model.breakpoint_at(request.target)
    session.break_at(session.breakpoints ^ {node}, session.stops_at_nan)


def _stop_at_nan(session: Session, request: Request) -> None:
    session.break_at(session.breakpoints, bool(request.options.get("on")))


def _truncate(session: Session, request: Request) -> str:
    model = session.model
    head = model.truncate(request.target)
    path = request.text("path").strip() or derived_name(model.name, "truncated", head.source.suffix)
    if os.path.lexists(local_path(path)):
        raise UsageError(f"`{path}` exists. Choose another name.")
    return str(head.save(path).absolute())


def _repair(session: Session, request: Request) -> str:
    """Saves the new model under a free name, and says what a check of it finds."""
    trace, model = inspecting.trace_of(session), session.model
    finding = trace.findings[request.number("finding", len(trace.findings) - 1)]
    found = check(mended := model.repair(finding), trace.prepared.given or None)
    names = (derived_name(model.name, f"repaired{n or ''}", mended.source.suffix) for n in count())
    path = mended.save(next(name for name in names if not os.path.lexists(name))).absolute()
    left = f"Next in it: {found[0].message}" if found else "A check of it finds no fault."
    return f"Saved `{path}`. {left}"


def _netron_weight(session: Session, request: Request) -> bytes:
    weights = session.viewer_copy.weights
    if request.target not in weights:
        raise UsageError(f"The model has no weight at `{request.target}`.")
    return weights[request.target](protocol.WEIGHT_BYTES)


# "watch" and "leave" are about the page itself.
PRESENCE = {"watch": Session.watch, "leave": Session.leave}
HANDLERS: dict[str, Callable[[Session, Request], Json | str | bytes | None]] = {
    "structure": lambda session, _: protocol.structure(session.model),
    "select": _select,
    "stop": lambda session, _: session.stop(),
    "continue": lambda session, _: session.go_on(stepping=False),
    "step": lambda session, _: session.go_on(stepping=True),
    "toggle-breakpoint": _toggle_breakpoint,
    "stop-at-nan": _stop_at_nan,
    "inspect": inspecting.details,
    "iterations": inspecting.iterations,
    "histogram": inspecting.histogram,
    "feature-maps": inspecting.feature_maps,
    "heat-map": inspecting.heat_map,
    "values": inspecting.values,
    "overlay": inspecting.overlay,
    "result": inspecting.result,
    "truncate": _truncate,
    "repair": _repair,
    "cell": lambda session, request: cell_for(session, request.target),
    "upload": editing.upload,
    "change-picture": editing.change_picture,
    "change-size": editing.change_size,
    "input-picture": editing.input_picture,
    "try-preparations": editing.try_preparations,
    "netron-file": lambda _, request: netron.read_file(request.target),
    "netron-model-name": lambda session, _: session.viewer_copy.file_name,
    "netron-model": lambda session, _: session.viewer_copy.content,
    "netron-weight": _netron_weight,
}


def answer(
    find: Callable[[], Any],
    page: Send,
    message: Any,
    buffers: Sequence[Any],
    handlers: Mapping[str, Callable[[Any, Request], Any]] = HANDLERS,
) -> None:
    """`find` gives the session, or raises the reason why there is none."""
    message = message if isinstance(message, dict) else {}
    reply, kind = {"reply": message.get("id")}, str(message.get("type"))
    result = None
    try:
        if kind in PRESENCE and handlers is HANDLERS:
            PRESENCE[kind](find(), page)
        elif kind in handlers:
            target, options = str(message.get("target", "")), dict(message.get("options", {}))
            request = Request(str(message.get("id")), target, options, b"".join(buffers))
            result = handlers[kind](find(), request)
        else:
            raise UsageError(f"The protocol has no request `{kind}`.")
    except Exception as error:
        page(reply | {"error": protocol.error_text(error)}, ())
        return
    if isinstance(result, bytes):
        page(reply, [result])
    else:
        page(reply | {"result": result}, ())
