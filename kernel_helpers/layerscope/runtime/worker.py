"""The worker process: it holds runtime sessions and answers requests from its parent.

A request is a method name of `Service` or `Runs`, and its arguments. The replies are any number of
("batch", ...), ("step", ...) and ("call", ...), then one ("done", result) or ("error", message).
A step is a batch that waits for an answer. The parent answers a call with an array, or with the
text of an error.
"""

import gc
import os
import signal
import threading
from contextlib import suppress
from functools import cached_property
from queue import Empty
from typing import IO, TYPE_CHECKING, Any

from layerscope.core.program import Feed, Program
from layerscope.runtime import wire
from layerscope.runtime.capi import LOG_FATAL, OrtError
from layerscope.runtime.sessions import Loaded, Sessions

if TYPE_CHECKING:
    from layerscope.runtime.runs import Runs

IDLE_SECONDS = 0.01


class Service:
    def __init__(self, parent: wire.Parent) -> None:
        self._parent = parent
        self._tapped: dict[int, Loaded] = {}
        self._plain: dict[int, Any] = {}

    @cached_property
    def sessions(self) -> Sessions:
        return Sessions()

    @cached_property
    def runs(self) -> "Runs":
        """Importing numpy is half of a worker's start, so it happens beside something else."""
        from layerscope.runtime.runs import Runs

        gc.freeze()  # or each collection would walk through all of numpy
        return Runs(self._parent, self.sessions, self._tapped)

    def ping(self) -> bool:
        return True

    def load_tapped(self, program: Program) -> None:
        sessions = self.sessions
        importing = threading.Thread(target=lambda: self.runs)
        importing.start()
        try:
            self._tapped[program.key] = sessions.load(program)
        finally:
            importing.join()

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
            program.model,
            options,
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
            disabled_optimizers=set(program.unwanted_optimisers),
        )

    def unload(self, keys: list[int]) -> None:
        for key in keys:
            self._plain.pop(key, None)
            if key in self._tapped:
                self.sessions.unload(self._tapped.pop(key))

    def predict(self, key: int, feed: Feed) -> dict[str, Any]:
        session = self._plain[key]
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    def infer_types(self, model: bytes) -> bytes:
        from onnx.shape_inference import infer_shapes

        return bytes(infer_shapes(model, data_prop=True).SerializeToString())

    def answer(self, method: str, arguments: tuple[Any, ...]) -> None:
        # Ctrl-C reaches the whole process group. It should end a busy worker and spare an idle one.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            reply = (
                "done",
                (getattr(self, method, None) or getattr(self.runs, method))(*arguments),
            )
        except Exception as error:
            reply = ("error", str(error) or repr(error))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._parent.send(*reply)


def _listen(pipe: IO[bytes], parent: wire.Parent) -> None:
    try:
        while True:
            parent.requests.put(wire.receive(pipe))
    finally:
        os._exit(0)  # The parent is gone: leave at once, even in the middle of a run.


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = wire.Parent(os.fdopen(os.dup(1), "wb"))
    service = Service(parent)
    os.dup2(2, 1)  # Whatever the runtime prints must stay out of the replies.
    # On Windows, loading a library hangs while another thread waits on standard input.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_listen, args=(requests, parent), daemon=True).start()
    with suppress(OrtError):  # The first request that needs the runtime will report this.
        service.sessions  # noqa: B018
        with suppress(Empty):
            while True:
                service.answer(*parent.requests.get(timeout=IDLE_SECONDS))
        service.runs  # noqa: B018  The parent is still reading the model.
    while True:
        service.answer(*parent.requests.get())


if __name__ == "__main__":
    main()
