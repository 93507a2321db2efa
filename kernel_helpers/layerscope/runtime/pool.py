"""The parent's side of the workers: start them early, reuse them, and survive them.

This module imports no numpy, so that a worker can start before the parent has loaded it.
"""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

from layerscope.core.errors import StoppedError
from layerscope.runtime import wire

IDLE_WORKERS = 2
PULSE_SECONDS = 0.1
PIPE_BYTES = 1 << 20  # the most that Linux gives any user
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    # Statistics work on small blocks, where more BLAS threads only get in the way.
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}

# Called while waiting for a worker. It may raise to end the run.
Pulse = Callable[[], None]


class RuntimeRefusedError(Exception):
    """The runtime reported an error. Its worker is still usable."""


class WorkerDiedError(Exception):
    """The worker ended in the middle of a request."""

    def __init__(self, status: int, last_words: str) -> None:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        super().__init__(f"{how}: {last_words}" if last_words else how)
        # Someone else ended it, often for want of memory, so running again would not help.
        self.killed = -status in (signal.SIGTERM, getattr(signal, "SIGKILL", None))


class Worker:
    def __init__(self) -> None:
        self.loaded: list[int] = []  # the keys of its programs, least recently used first
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  Closed by `kill`.
        # -P and the parent's own path: a stray random.py beside a notebook must not break it.
        folders = [entry for entry in sys.path if entry not in ("", os.getcwd())]
        path = os.pathsep.join([*map(str, folders), str(Path(__file__).parents[2])])
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "layerscope.runtime.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            pipesize=PIPE_BYTES,
            env=os.environ | ENVIRONMENT | {"PYTHONPATH": path},
        )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True, name="layerscope worker").start()

    def _listen(self) -> None:
        with cast(IO[bytes], self.process.stdout) as pipe:
            try:
                while True:
                    self._replies.put(wire.receive(pipe))
            except Exception:
                self._replies.put(("gone", None))

    def call(
        self,
        method: str,
        *arguments: object,
        pulse: Pulse | None = None,
        on_batch: Callable[..., None] | None = None,
        on_call: Callable[..., object] | None = None,
    ) -> Any:
        for content, is_result in self.replies(method, *arguments, pulse=pulse, on_call=on_call):
            if not is_result and on_batch:
                on_batch(*content)
        return content

    def replies(
        self,
        method: str,
        *arguments: object,
        pulse: Pulse | None,
        on_call: Callable[..., object] | None,
    ) -> Iterator[tuple[Any, bool]]:
        """Each batch, then the result. After a step, the worker waits until the next is wanted."""
        self._send((method, arguments))
        while True:
            try:
                kind, content = self._replies.get(timeout=PULSE_SECONDS)
            except Empty:
                kind, content = "quiet", None
            if kind == "error":
                raise RuntimeRefusedError(content)
            if kind == "gone":
                self._replies.put((kind, content))  # for whoever asks next
                raise self._cause_of_death()
            if kind in ("batch", "step", "done"):
                yield content, kind == "done"
            if kind == "done":
                return
            if kind == "step":
                self._send(None)
            if kind == "call" and on_call:
                self._send(on_call(*content))
            if pulse:
                pulse()

    def _send(self, message: object) -> None:
        with suppress(OSError):  # A worker that has died shows up among the replies.
            wire.send(self._requests, message)

    def unload(self, keys: list[int]) -> None:
        if keys:
            self.loaded = [key for key in self.loaded if key not in keys]
            self.call("unload", keys)

    def answers(self) -> bool:
        """Whether it has outlived its time in the pool. If not, it is cleared away."""
        alive = False
        try:
            with suppress(WorkerDiedError, StoppedError):
                alive = self.call("ping")
        finally:
            if not alive:
                self.kill()
        return alive

    def _cause_of_death(self) -> Exception:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=1)
        self.process.kill()
        status = self.process.wait()
        if status == -signal.SIGINT:
            return StoppedError("The run was interrupted.")
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return WorkerDiedError(status, lines[-1] if lines else "")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._errors.close()
        with suppress(OSError):
            self._requests.close()


class Pool:
    def __init__(self) -> None:
        self._reset()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._forgotten: SimpleQueue[int] = SimpleQueue()
        self._sweeper: threading.Thread | None = None

    def forget(self, key: int) -> None:
        """Free a program's sessions soon. The garbage collector calls this, so it takes no lock."""
        self._forgotten.put(key)

    def _sweep(self) -> None:
        # A session in a busy worker is left to be pushed out by newer ones.
        while True:
            key = self._forgotten.get()
            with self._lock:
                for worker in self._idle:
                    with suppress(WorkerDiedError, StoppedError):
                        worker.unload([key] if key in worker.loaded else [])

    def warm(self, count: int = 1) -> None:
        """Have workers ready, without waiting for them."""
        with self._lock:
            self._idle += [Worker() for _ in range(count - len(self._idle))]

    @contextmanager
    def lease(self, key: int | None = None) -> Iterator[Worker]:
        """A worker for the caller alone; if possible, one that has loaded the program `key`."""
        worker = self._take(key)
        try:
            yield worker
        except RuntimeRefusedError:
            self._put_back(worker)
            raise
        except BaseException:
            worker.kill()  # It may be anywhere in a run, and nothing gentler stops one.
            self.warm()
            raise
        self._put_back(worker)

    def _take(self, key: int | None) -> Worker:
        while True:
            with self._lock:
                if not self._idle:
                    return Worker()
                self._idle.sort(key=lambda worker: key in worker.loaded)
                worker = self._idle.pop()
            if worker.answers():
                return worker

    def _put_back(self, worker: Worker) -> None:
        with self._lock:
            if self._sweeper is None:
                self._sweeper = threading.Thread(target=self._sweep, daemon=True)
                self._sweeper.start()
            self._idle.append(worker)
            self._idle.sort(key=lambda idle: bool(idle.loaded))
            while len(self._idle) > IDLE_WORKERS:
                self._idle.pop(0).kill()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().kill()


POOL = Pool()
