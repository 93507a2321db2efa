"""A worker's runs of tapped programs."""

import os
import threading
from collections.abc import Mapping
from mmap import mmap
from typing import Any

from layerscope.core.dtypes import Array
from layerscope.core.program import DONE, Feed, Laid, Pace, PlainReading, Tape
from layerscope.runtime.capi import OrtError
from layerscope.runtime.observers import Catcher, Porter, Recorder
from layerscope.runtime.sessions import Loaded, Sessions
from layerscope.runtime.tap import TapRuntime
from layerscope.runtime.wire import Parent

BATCH_SECONDS = 0.01


class Runs:
    """Each public method answers the request of that name."""

    def __init__(self, parent: Parent, sessions: Sessions, tapped: Mapping[int, Loaded]) -> None:
        self._parent, self._tapped = parent, tapped
        self._runtime = TapRuntime(sessions, self._call_parent)
        self._unanswered = 0  # steps of a stream

    def _await_answers(self, leaving: int = 0) -> None:
        while self._unanswered > leaving:
            self._parent.requests.get()
            self._unanswered -= 1

    def _call_parent(self, slot: int, array: Array) -> Array:
        self._await_answers()
        self._parent.send("call", (slot, array))
        answer: Array | str = self._parent.requests.get()
        if isinstance(answer, str):
            raise OrtError(answer)
        return answer

    def record(self, key: int, feed: Feed, tape: Tape, pace: Pace) -> None:
        def send(readings: list[PlainReading], drawn: Tape) -> None:
            self._parent.send("step" if pace == "in step" else "batch", (readings, drawn))
            if pace == "in step":
                self._parent.requests.get()

        recorder = Recorder(self._runtime.values, send, pace, self._tapped[key].copies)
        ended = threading.Event()

        def flush_until_ended() -> None:
            # On a thread of its own, so that readings leave while a slow node runs.
            while pace == "batched" and not ended.wait(BATCH_SECONDS):
                recorder.flush()

        flusher = threading.Thread(target=flush_until_ended)
        flusher.start()
        try:
            self._runtime.run(self._tapped[key].session, feed, tape, recorder, [DONE])
        finally:
            ended.set()
            flusher.join()
            recorder.flush()

    def fetch(self, key: int, feed: Feed, tape: Tape, slot: int, occurrence: int) -> Any:
        catcher = Catcher(self._runtime.values, slot, occurrence)
        try:
            self._runtime.run(self._tapped[key].session, feed, tape, catcher, [DONE])
        except OrtError:
            if catcher.caught is None:
                raise
        return catcher.caught

    def stream(self, key: int, feed: Feed, tape: Tape, slots: set[int], path: str) -> None:
        def serve(laid: list[Laid]) -> None:
            self._parent.send("step", laid)
            self._unanswered += 1
            self._await_answers(leaving=1)

        # Windows shares a temporary file only with those who open it as one.
        descriptor = os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
        with open(descriptor, "r+b") as file, mmap(file.fileno(), 0) as tray:
            porter = Porter(self._runtime.values, slots, tray, serve)
            try:
                self._runtime.run(self._tapped[key].session, feed, tape, porter, [DONE])
            finally:
                porter.flush()
                self._await_answers()

    def fetch_outputs(self, key: int, feed: Feed, tape: Tape, names: list[str]) -> dict[str, Any]:
        blind = Catcher(self._runtime.values, slot=-1, occurrence=0)
        return self._runtime.run(self._tapped[key].session, feed, tape, blind, names)
