"""The source of a cell that shows a tensor. Names from the model stay text in it."""

from layerscope.core.errors import UsageError
from layerscope.core.names import values_of
from layerscope.jupyter.catalogue import VIEWS, entries, variables
from layerscope.jupyter.session import Session


def cell_for(session: Session, target: str) -> str:
    values = values_of(session.model.directory.find(target))
    if not values or session.trace is None:
        raise UsageError("Trace the model, and select a tensor or a node that writes one.")
    return f"{_trace_code(session)}[{values[0].id!r}]"


def _trace_code(session: Session) -> str:
    views = [view for view, (own, _) in list(VIEWS.items()) if own is session]
    for name, value in variables():
        if value is session.trace:
            return name
        if any(value is view for view in views):
            return f"{name}.trace"
    if views:
        return f"import layerscope as ls\n\nls.find_view({session.model.name!r}).trace"
    for entry in entries():
        if entry.model is session.model:
            return f"{entry.variable}.last_trace"
    raise UsageError("No variable of this kernel holds the model.")
