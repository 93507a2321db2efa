"""The worker process: it holds runtime sessions and answers requests from its parent.

A request is a method name of `Service` and its arguments. The replies are any number of
("batch", ...), ("step", ...) and ("call", ...), then one ("done", result) or ("error", message).
A step is a batch that waits for an answer. The parent answers a call with an array, or with the
text of an error.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from mmap import mmap
from queue import SimpleQueue
from typing import IO, Any

from layerscope.core.dtypes import Array
from layerscope.core.program import DONE, Feed, Laid, Pace, PlainReading, Program, Tape
from layerscope.runtime import wire
from layerscope.runtime.capi import LOG_FATAL, OrtError
from layerscope.runtime.observers import Catcher, Porter, Recorder
from layerscope.runtime.tap import TapRuntime

BATCH_SECONDS = 0.01


class Service:
    def __init__(self, requests: SimpleQueue[Any], replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies
        self._sending = threading.Lock()
        self._unanswered = 0  # steps of a stream
        self._tapped: dict[int, int] = {}
        self._copies: dict[int, Mapping[int, int]] = {}
        self._plain: dict[int, Any] = {}

    @cached_property
    def _runtime(self) -> TapRuntime:
        return TapRuntime(self._call_parent)

    def _send(self, kind: str, content: Any) -> None:
        with self._sending:
            wire.send(self._replies, (kind, content))

    def _await_answers(self, leaving: int = 0) -> None:
        while self._unanswered > leaving:
            self._requests.get()
            self._unanswered -= 1

    def _call_parent(self, slot: int, array: Array) -> Array:
        self._await_answers()
        self._send("call", (slot, array))
        answer: Array | str = self._requests.get()
        if isinstance(answer, str):
            raise OrtError(answer)
        return answer

    def prepare(self) -> TapRuntime:
        """Load the runtime's library now: the parent is still reading the model."""
        return self._runtime

    def ping(self) -> bool:
        return True

    def load_tapped(self, program: Program) -> None:
        self._tapped[program.key] = self._runtime.load(program)
        self._copies[program.key] = program.copies

    def load_plain(self, program: Program) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(LOG_FATAL)
        options = onnxruntime.SessionOptions()
        for library in program.libraries:
            options.register_custom_ops_library(library)
        if program.weights_folder:
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", program.weights_folder
            )
        self._plain[program.key] = onnxruntime.InferenceSession(
            program.model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )

    def unload(self, keys: list[int]) -> None:
        for key in keys:
            self._plain.pop(key, None)
            self._copies.pop(key, None)
            if key in self._tapped:
                self._runtime.unload(self._tapped.pop(key))

    def predict(self, key: int, feed: Feed) -> dict[str, Any]:
        session = self._plain[key]
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    def record(self, key: int, feed: Feed, tape: Tape, pace: Pace) -> None:
        def send(readings: list[PlainReading], drawn: Tape) -> None:
            self._send("step" if pace == "in step" else "batch", (readings, drawn))
            if pace == "in step":
                self._requests.get()

        recorder = Recorder(self._runtime.values, send, pace, self._copies[key])
        ended = threading.Event()

        def flush_until_ended() -> None:
            # On a thread of its own, so that readings leave while a slow node runs.
            while pace == "batched" and not ended.wait(BATCH_SECONDS):
                recorder.flush()

        flusher = threading.Thread(target=flush_until_ended)
        flusher.start()
        try:
            self._runtime.run(self._tapped[key], feed, tape, recorder, [DONE])
        finally:
            ended.set()
            flusher.join()
            recorder.flush()

    def fetch(self, key: int, feed: Feed, tape: Tape, slot: int, occurrence: int) -> Any:
        catcher = Catcher(self._runtime.values, slot, occurrence)
        try:
            self._runtime.run(self._tapped[key], feed, tape, catcher, [DONE])
        except OrtError:
            if catcher.caught is None:
                raise
        return catcher.caught

    def stream(self, key: int, feed: Feed, tape: Tape, slots: set[int], path: str) -> None:
        def serve(laid: list[Laid]) -> None:
            self._send("step", laid)
            self._unanswered += 1
            self._await_answers(leaving=1)

        with open(path, "r+b") as file, mmap(file.fileno(), 0) as tray:
            porter = Porter(self._runtime.values, slots, tray, serve)
            try:
                self._runtime.run(self._tapped[key], feed, tape, porter, [DONE])
            finally:
                porter.flush()
                self._await_answers()

    def fetch_outputs(self, key: int, feed: Feed, tape: Tape, names: list[str]) -> dict[str, Any]:
        blind = Catcher(self._runtime.values, slot=-1, occurrence=0)
        return self._runtime.run(self._tapped[key], feed, tape, blind, names)

    def infer_types(self, model: bytes) -> bytes:
        from onnx.shape_inference import infer_shapes

        return bytes(infer_shapes(model, data_prop=True).SerializeToString())

    def answer(self, method: str, arguments: tuple[Any, ...]) -> None:
        # Ctrl-C reaches the whole process group. It should end a busy worker and spare an idle one.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            reply = ("done", getattr(self, method)(*arguments))
        except Exception as error:
            reply = ("error", str(error) or repr(error))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._send(*reply)


def _listen(requests: SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(wire.receive(sys.stdin.buffer))
    finally:
        os._exit(0)  # The parent is gone: leave at once, even in the middle of a run.


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests: SimpleQueue[Any] = SimpleQueue()
    service = Service(requests, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Whatever the runtime prints must stay out of the replies.
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    with suppress(OrtError):  # The first request that needs it will report this.
        service.prepare()
    gc.freeze()  # or each collection would walk through all of numpy
    while True:
        service.answer(*requests.get())


if __name__ == "__main__":
    main()
