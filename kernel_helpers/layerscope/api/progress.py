"""A line on standard error while a run takes long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from layerscope.core.text import printable
from layerscope.runtime.pool import Pulse

QUIET_SECONDS = 1.5
REDRAW_SECONDS = 0.25
LOG_SECONDS = 10  # where a line cannot be redrawn
WIDTH = 79


@contextmanager
def progress(status: Callable[[], str]) -> Iterator[Pulse]:
    redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
    started = time.monotonic()
    due, shown = started + QUIET_SECONDS, False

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
