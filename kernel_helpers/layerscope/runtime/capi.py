"""The part of onnxruntime's C API that tapping needs. Nothing else knows its layout.

Slots are positions in the `OrtApi` and `OrtCustomOp` structs of onnxruntime_c_api.h, which only
ever grow at the end.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

API_VERSION = 17
CUSTOM_OP_VERSION = 16
LIBRARY_PATTERNS = ("libonnxruntime.so*", "libonnxruntime*.dylib", "onnxruntime.dll")

# name: (slot, arguments), where p is a pointer, s a string, i an int or enum, z a size_t.
# These return a status, which is null on success.
FALLIBLE = {
    "CreateEnv": (3, "isp"),
    "DisableTelemetryEvents": (6, "p"),
    "CreateSessionFromArray": (8, "pszpp"),
    "Run": (9, "ppppzpzp"),
    "CreateSessionOptions": (10, "p"),
    "DisableMemPattern": (17, "p"),
    "SetSessionGraphOptimizationLevel": (23, "pi"),
    "CreateCustomOpDomain": (26, "sp"),
    "CustomOpDomain_Add": (27, "pp"),
    "AddCustomOpDomain": (28, "pp"),
    "RegisterCustomOpsLibrary": (29, "psp"),
    "CreateTensorAsOrtValue": (48, "ppzip"),
    "CreateTensorWithDataAsOrtValue": (49, "ppzpzip"),
    "GetTensorMutableData": (51, "pp"),
    "GetTensorElementType": (60, "pp"),
    "GetDimensionsCount": (61, "pp"),
    "GetDimensions": (62, "ppz"),
    "GetTensorTypeAndShape": (65, "pp"),
    "GetValueType": (67, "pp"),
    "CreateCpuMemoryInfo": (69, "iip"),
    "GetAllocatorWithDefaultOptions": (78, "p"),
    "GetValue": (80, "pipp"),
    "GetValueCount": (81, "pp"),
    "CreateValue": (82, "pzip"),
    "KernelInfoGetAttribute_int64": (86, "psp"),
    "KernelContext_GetInput": (90, "pzp"),
    "KernelContext_GetOutput": (91, "pzpzp"),
    "GetStringTensorElementLength": (127, "pzp"),
    "GetStringTensorElement": (128, "pzzp"),
    "AddSessionConfigEntry": (130, "pss"),
    "HasValue": (192, "pp"),
    "GetResizedStringTensorElementBuffer": (252, "pzzp"),
}
RELEASES = {"Status": 93, "Session": 95, "Value": 96, "TensorTypeAndShapeInfo": 99,
            "SessionOptions": 100}  # fmt: skip
CREATE_STATUS, GET_ERROR_MESSAGE = 0, 2
SLOW = {"CreateSessionFromArray", "Run"}  # Only these are worth letting go of the GIL.
# These only copy a field, and every tap calls them, so their status goes unread.
GETTERS = {"GetTensorElementType", "GetDimensionsCount", "GetDimensions"}
ARGUMENT_TYPES = {"p": c_void_p, "s": c_char_p, "i": c_int, "z": c_size_t}

CUSTOM_OP_SLOTS = {
    "GetName": 2, "GetExecutionProviderType": 3, "GetInputType": 4, "GetInputTypeCount": 5,
    "GetOutputType": 6, "GetOutputTypeCount": 7, "KernelDestroy": 9, "GetInputCharacteristic": 10,
    "GetOutputCharacteristic": 11, "GetInputMemoryType": 12, "CreateKernelV2": 17,
    "KernelComputeV2": 18,
}  # fmt: skip
CUSTOM_OP_FIELDS = 64  # more than any release has; the rest stay null

ORT_FAIL, LOG_FATAL, DISABLE_ALL = 1, 4, 0
TYPE_SEQUENCE, TYPE_MAP = 2, 3

Compute = Callable[[int, int], None]  # takes a slot and a kernel context


class OrtError(Exception):
    """A status that the runtime returned."""


def _function_table() -> Any:
    spec = find_spec("onnxruntime")
    folder = Path(spec.origin).parent / "capi" if spec and spec.origin else None
    files = [file for name in LIBRARY_PATTERNS for file in folder.glob(name)] if folder else []
    if not files:
        raise OrtError("onnxruntime's shared library is not installed; upgrade onnxruntime")
    library = ctypes.CDLL(str(files[0]))
    library.OrtGetApiBase.restype = ctypes.POINTER(c_void_p)
    get_api = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)
    return get_api(library.OrtGetApiBase()[0])(API_VERSION)


class Api:
    """`api.Name(...)` calls the C function of that name and raises its status."""

    def __init__(self) -> None:
        table = _function_table()
        self._create_status = ctypes.PYFUNCTYPE(c_void_p, c_int, c_char_p)(table[CREATE_STATUS])
        self._message = ctypes.PYFUNCTYPE(c_char_p, c_void_p)(table[GET_ERROR_MESSAGE])
        self.release = {
            kind: ctypes.PYFUNCTYPE(None, c_void_p)(table[slot]) for kind, slot in RELEASES.items()
        }
        for name, (slot, arguments) in FALLIBLE.items():
            prototype = ctypes.CFUNCTYPE if name in SLOW else ctypes.PYFUNCTYPE
            function = prototype(c_void_p, *map(ARGUMENT_TYPES.__getitem__, arguments))
            own = function(table[slot])
            setattr(self, name, own if name in GETTERS else self._checked(own))
        self._kept_alive: list[object] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        raise AttributeError(f"{name} is not in FALLIBLE")

    def _checked(self, function: Callable[..., int | None]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            if status := function(*arguments):
                message = self._message(status).decode(errors="replace")
                self.release["Status"](status)
                raise OrtError(message)

        return call

    @staticmethod
    def out(function: Callable[..., None], *arguments: object, kind: Any = c_void_p) -> int:
        """Call a function whose last argument receives its result."""
        result = kind()
        function(*arguments, ctypes.byref(result))
        return result.value or 0

    @contextmanager
    def owned(self, kind: str, pointer: int) -> Iterator[int]:
        try:
            yield pointer
        finally:
            self.release[kind](pointer)

    def custom_op(self, name: str, outputs: int, operators: Mapping[str, Compute]) -> Any:
        """An operator with one input of any tensor type, which calls its entry in `operators`."""

        def create_kernel(op: int, api: int, info: int, kernel: int) -> None:
            slot = self.out(self.KernelInfoGetAttribute_int64, info, b"slot", kind=ctypes.c_int64)
            c_void_p.from_address(kernel).value = slot + 1  # A kernel may not be null.

        def run_kernel(kernel: int, context: int) -> None:
            operators[name](kernel - 1, context)

        def returning(number: int) -> Any:
            return ctypes.CFUNCTYPE(c_size_t)(lambda: number)

        def fallible(function: Callable[..., None], arguments: int) -> Any:
            def guarded(*values: int) -> Any:
                try:
                    return function(*values)
                except BaseException as error:  # Nothing may unwind through the runtime.
                    text = str(error) if isinstance(error, OrtError) else repr(error)
                    return self._create_status(ORT_FAIL, text.encode(errors="replace"))

            return ctypes.CFUNCTYPE(c_void_p, *[c_void_p] * arguments)(guarded)

        text = ctypes.create_string_buffer(name.encode())
        # Zero is the wanted default of the rest: any type, required, on the CPU.
        callbacks = dict.fromkeys(CUSTOM_OP_SLOTS, returning(0)) | {
            "GetName": returning(ctypes.addressof(text)),
            "GetInputTypeCount": returning(1),
            "GetOutputTypeCount": returning(outputs),
            "CreateKernelV2": fallible(create_kernel, 4),
            "KernelComputeV2": fallible(run_kernel, 2),
        }
        op = (c_void_p * CUSTOM_OP_FIELDS)(CUSTOM_OP_VERSION)
        for field, callback in callbacks.items():
            op[CUSTOM_OP_SLOTS[field]] = ctypes.cast(callback, c_void_p)
        self._kept_alive += [text, callbacks, op]
        return op
