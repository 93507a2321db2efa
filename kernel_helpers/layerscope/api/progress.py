"""A line on standard error while a run takes long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf

from layerscope.core.text import printable
from layerscope.runtime.pool import Pulse

QUIET_SECONDS = 1.5
REDRAW_SECONDS = 0.25
LOG_SECONDS = 10  # where a line cannot be redrawn
WIDTH, BAR = 79, 30

_silent = ContextVar("silent", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """For runs that are steps of a longer job, which shows its own progress."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def bar(done: int, total: int | None) -> str:
    if not total:
        return f"{done:,} done"
    return f"{('█' * (BAR * done // total)).ljust(BAR, '·')} {done:,} of {total:,}"


@contextmanager
def progress(status: Callable[[], str]) -> Iterator[Pulse]:
    redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
    started = time.monotonic()
    due, shown = started + (inf if _silent.get() else QUIET_SECONDS), False

    def show(text: str, end: str) -> None:
        line = printable(f"{time.monotonic() - started:.0f} s: {text}")
        line = "\r" + line[:WIDTH].ljust(WIDTH) if redraws else line
        print(line, end=end if redraws else "\n", file=sys.stderr, flush=True)

    def pulse() -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            show(status(), end="")
            due, shown = time.monotonic() + (REDRAW_SECONDS if redraws else LOG_SECONDS), True

    try:
        yield pulse
    finally:
        if shown and redraws:
            show(status(), end="\n")
