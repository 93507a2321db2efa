"""Which format a model is in. Its content decides, and failing that its name."""

import mmap
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from layerscope.formats.wire_format import Buffer, sized_fields

COREML_SUFFIXES = (".mlmodel", ".mlpackage", ".mlmodelc", ".zip")
FIRST_COREML_KIND = 200  # The field that holds the model. ONNX's fields end far below it.
ONNX_GRAPH = 7
ZIP_MARK = b"PK\3\4"


def holds_coreml(data: Buffer) -> bool | None:
    """`None` if it does not look like either format."""
    with suppress(DecodeError, IndexError):
        for number, *_ in sized_fields(data, 0, len(data), 0):
            if number >= FIRST_COREML_KIND or number == ONNX_GRAPH:
                return number != ONNX_GRAPH
    return None


def is_coreml(path: Path) -> bool:
    if path.is_dir():
        return True
    verdict = None
    with open(path, "rb") as file:
        if file.peek(1):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                verdict = holds_coreml(data)
    return path.suffix.lower() in COREML_SUFFIXES if verdict is None else verdict
