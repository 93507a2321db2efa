"""Running a session, whose custom operators call Python."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import c_char_p, c_void_p
from typing import Any, Protocol

from layerscope.core.dtypes import Array, dtype_of
from layerscope.core.program import CALL, REPLAY, TAP, Feed, Tape
from layerscope.runtime.sessions import Sessions
from layerscope.runtime.values import Values


class Observer(Protocol):
    def tapped(self, slot: int, occurrence: int, value: int) -> None:
        """Look at a tensor while it is alive. Raising ends the run."""

    def drew(self, slot: int, occurrence: int, array: Array) -> None:
        """A random operator gave something that is not on the tape."""


class TapRuntime:
    """One per process. It runs one program at a time."""

    def __init__(self, sessions: Sessions, call_parent: Callable[[int, Array], Array]) -> None:
        self._call_parent = call_parent
        self._api = sessions.api
        self.values = Values(sessions.api)
        sessions.operators.update({TAP: self._tap, REPLAY: self._replay, CALL: self._call})
        self._observer: Observer
        self._tape: Tape = {}
        self._taps: Counter[int] = Counter()
        self._replays: Counter[int] = Counter()

    def run(
        self, session: int, feed: Feed, tape: Tape, observer: Observer, outputs: Sequence[str]
    ) -> dict[str, Any]:
        api = self._api
        self._observer, self._tape = observer, tape
        self._taps.clear()
        self._replays.clear()
        given = {name: item for name, item in feed.items() if not _is_absent(item)}
        with ExitStack() as cleanup:
            cleanup.callback(delattr, self, "_observer")  # It may hold a large tensor.
            names = (c_char_p * len(given))(*map(str.encode, given))
            inputs = (c_void_p * len(given))(
                *(self.values.create(item, cleanup) for item in given.values())
            )
            wanted = (c_char_p * len(outputs))(*map(str.encode, outputs))
            results = (c_void_p * len(outputs))()
            api.Run(session, None, names, inputs, len(given), wanted, len(outputs), results)
            owned = [cleanup.enter_context(api.owned("Value", result or 0)) for result in results]
            return dict(zip(outputs, map(self.values.read, owned), strict=True))

    def _call(self, slot: int, context: int) -> None:
        given = self.values.read(self.values.kernel_input(context))
        self.values.write_output(context, self._call_parent(slot, given))

    def _tap(self, slot: int, context: int) -> None:
        occurrence = self._taps.get(slot, 0)
        self._taps[slot] = occurrence + 1
        self._observer.tapped(slot, occurrence, self.values.kernel_input(context))

    def _replay(self, slot: int, context: int) -> None:
        occurrence = self._replays[slot]
        self._replays[slot] += 1
        array, value = self._tape.get((slot, occurrence)), self.values.kernel_input(context)
        code, shape = self.values.header(value)
        # In a comparison the tape is the other model's, and may not fit.
        if array is None or array.shape != shape:
            array = self.values.read(value)
            self._observer.drew(slot, occurrence, array)
        array = array.astype(dtype_of(code), copy=False)
        self.values.write_output(context, array)


def _is_absent(item: Any) -> bool:
    """An empty optional is simply not fed, and a program makes its empty sequences itself."""
    return item is None or (isinstance(item, list) and not item)
