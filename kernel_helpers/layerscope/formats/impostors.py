"""What a file is, when it is not the model that its name promises."""

import re
from contextlib import suppress

from google.protobuf.message import DecodeError

from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.formats.limits import MOST_DEPTH
from layerscope.formats.wire_format import Buffer, CutShortError, sized_fields

CONVERT = "Convert it to ONNX or Core ML first."
AGAIN = "Copy or download it again, and compare its size with the original's."
UNPACK = "Unpack it, and open the model inside."
SIGNS = [
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the model with `git lfs pull`."),
    (
        rb"(?is)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype|html|head|body|\?xml)",
        "an HTML or XML page",
        "Download the raw file, not the page that shows it. A server may also want a login.",
    ),
    (rb"(?s)PK\x03\x04.*(data\.pkl|constants\.pkl)", "a PyTorch checkpoint", CONVERT),
    (rb"PK\x03\x04", "a zip archive", UNPACK),
    (rb"(?s)\x1f\x8b\x08|.{257}ustar", "a gzip or tar archive", UNPACK),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", CONVERT),
    (rb"(?s).{4}TFL3", "a TensorFlow Lite model", CONVERT),
    (
        rb"(?s).{4}ORTM",
        "in onnxruntime's own ORT format",
        "Open the `.onnx` that it was made from.",
    ),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", CONVERT),
    (rb"GGUF", "a GGUF model", CONVERT),
    (rb'(?s).{4}\x00{4}\{"', "a safetensors file, which has weights and no graph", CONVERT),
    (rb'\s*[\[{]\s*"', "JSON text, such as a server's error message", AGAIN),
    (rb"\x00{16}", "all zeros at its start, like a download that was never filled in", AGAIN),
]


def unreadable(label: str, format_name: str, data: Buffer, reason: str) -> ModelError:
    """`reason` is the parser's, for when the bytes tell no more."""
    if re.search("MaxDepth|levels of nesting", reason):
        message = f"The parts of `{label}` are nested over {MOST_DEPTH} deep, protobuf's limit."
        return ModelError(Finding("too-large", message, "No runtime can read it either."))
    head = data[:4096]
    what, fix = next(((w, f) for sign, w, f in SIGNS if re.match(sign, head)), ("", AGAIN))
    if what:
        reason = f"it is {what}"
    elif reason.startswith("Error parsing"):
        reason = "it is damaged, or another kind of file"
    if not head:
        reason = "it is empty"
    elif not what and head.startswith(b"\x08"):  # Both formats begin with their version.
        with suppress(DecodeError, IndexError):
            try:
                list(sized_fields(data, 0, len(data), len(data)))
            except CutShortError as error:
                whole = len(data) + error.missing
                reason = f"it is truncated, cut short at {len(data)} bytes of at least {whole}"
    message = f"Cannot read `{label}` as {format_name} model: {reason}."
    return ModelError(Finding("not-a-model", message, fix))
