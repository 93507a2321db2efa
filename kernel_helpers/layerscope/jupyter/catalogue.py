"""The models of a kernel: those on show in a cell, and those that a variable holds."""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from IPython.core.getipython import get_ipython

from layerscope.api.model import Model
from layerscope.api.prediction import Prediction
from layerscope.api.trace import Trace
from layerscope.jupyter.session import Session

#: For each view, oldest first: its session, and whether a cell still shows it.
VIEWS: weakref.WeakKeyDictionary[Any, tuple[Session, bool]] = weakref.WeakKeyDictionary()


class Entry(NamedTuple):
    model: Model
    variable: str
    session: Session | None  # if it has a view

    @property
    def key(self) -> str:
        return str(id(self.session or self.model))


def variables() -> Iterator[tuple[str, Any]]:
    shell = get_ipython()
    named = list(shell.user_ns.items()) if shell else []
    return ((n, v) for n, v in named if isinstance(n, str) and n.isidentifier() and n[0] != "_")


def entries() -> list[Entry]:
    """Views first, the newest at the top."""
    names: dict[int, str] = {}
    models: dict[Model, str] = {}
    for name, value in variables():
        names[id(value)] = name
        # By the type alone: `isinstance` would ask a lazy proxy for its class, and so wake it.
        if type(value) is Model:
            models[value] = name
        elif type(value) in (Trace, Prediction):
            models.setdefault(value.model, f"{name}.model")
    viewed = [
        Entry(session.model, names.get(id(view), models.get(session.model, "")), session)
        for view, (session, is_shown) in reversed(list(VIEWS.items()))
        if is_shown or id(view) in names
    ]
    seen = {entry.model for entry in viewed}
    return viewed + [Entry(m, name, None) for m, name in reversed(models.items()) if m not in seen]
