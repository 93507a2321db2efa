"""The kernel's end of the side panel and of viewers in tabs. Each opens a comm of its own.

A comm opened with `{model: key}` or `{path}` speaks the viewer's protocol. One opened with neither
gets `{models: [...]}` now, and whenever that list changes.
"""

import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import comm
from IPython.core.getipython import get_ipython

from layerscope.api.loading import load
from layerscope.core.errors import UsageError
from layerscope.jupyter.catalogue import entries
from layerscope.jupyter.protocol import Json
from layerscope.jupyter.requests import answer
from layerscope.jupyter.session import Session

TARGET = "layerscope"

_lists: dict[Any, list[Json] | None] = {}  # by comm: what it was last told
_viewless: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()


@cache
def serve() -> bool:
    """The page calls this before it opens a comm."""
    comm.get_comm_manager().register_target(TARGET, _opened)
    if shell := get_ipython():
        shell.events.register("post_run_cell", announce)
    return True


def announce(_: object = None) -> None:
    if not _lists:
        return
    models = [{"key": e.key, "name": e.model.name, "variable": e.variable} for e in entries()]
    for link, told in list(_lists.items()):
        if told != models:
            _lists[link] = models
            link.send({"models": models})


def _opened(link: Any, message: Json) -> None:
    wanted = message["content"]["data"]
    if "model" in wanted or "path" in wanted:
        _Viewer(link, wanted)
        return
    _lists[link] = None
    link.on_close(lambda _: _lists.pop(link, None))
    announce()


class _Viewer:
    def __init__(self, link: Any, wanted: Json) -> None:
        self._link = link
        self._wanted = wanted
        self._session: Session | None = None
        link.on_msg(lambda m: answer(self._find, self._send, m["content"]["data"], m["buffers"]))
        link.on_close(lambda _: self._session and self._session.leave(self._send))

    def _send(self, message: Json, buffers: Sequence[bytes]) -> None:
        self._link.send(message, buffers=list(buffers))

    def _find(self) -> Session:
        if self._session is None and "path" in self._wanted:
            self._session = Session(load(str(self._wanted["path"])))
            self._session.start(None)
        self._session = self._session or _session_of(str(self._wanted["model"]))
        return self._session


def _session_of(key: str) -> Session:
    entry = next((entry for entry in entries() if entry.key == key), None)
    if entry is None:
        raise UsageError("The kernel no longer has this model.")
    if session := entry.session or _viewless.get(key):
        return session
    _viewless[key] = session = Session(entry.model)
    if (trace := entry.model.last_trace) is not None:
        session.adopt(trace)
    return session
