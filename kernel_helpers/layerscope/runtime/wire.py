"""Messages on the pipes between a process and its own workers. Arrays cross without a copy."""

import pickle
import struct
import threading
from queue import SimpleQueue
from typing import IO, Any

_COUNT = struct.Struct("<Q")


class Parent:
    """A worker's end of the pipes."""

    def __init__(self, replies: IO[bytes]) -> None:
        self.requests: SimpleQueue[Any] = SimpleQueue()
        self._replies = replies
        self._sending = threading.Lock()

    def send(self, kind: str, content: Any) -> None:
        with self._sending:
            send(self._replies, (kind, content))


def send(pipe: IO[bytes], message: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(head), *(buffer.raw() for buffer in buffers)]
    pipe.write(_COUNT.pack(len(parts)))
    for part in parts:
        pipe.write(_COUNT.pack(part.nbytes))
        pipe.write(part)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """The next message. Raises `EOFError` once the other side is gone."""
    count = _read_count(pipe)
    head = _fill(pipe, bytearray(_read_count(pipe)))
    buffers = [_fill(pipe, _room_for_array(_read_count(pipe))) for _ in range(count - 1)]
    return pickle.loads(head, buffers=buffers)


def _read_count(pipe: IO[bytes]) -> int:
    return int(_COUNT.unpack(_fill(pipe, bytearray(_COUNT.size)))[0])


def _room_for_array(size: int) -> Any:
    import numpy as np  # It asks for huge pages, which fill several times sooner.

    return np.empty(size, np.uint8)


def _fill(pipe: Any, data: Any) -> Any:
    if pipe.readinto(data) != len(data):
        raise EOFError
    return data
