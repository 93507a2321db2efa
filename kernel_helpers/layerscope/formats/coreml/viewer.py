"""The file that an embedded viewer gets: the original, without what is too large to send."""

from functools import partial
from typing import Any

from layerscope.core.errors import UsageError
from layerscope.formats.coreml.blobs import PACKAGE_PREFIX, Store
from layerscope.formats.coreml.mil import blob_references
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message, copy_of
from layerscope.formats.source import ViewerCopy
from layerscope.formats.weight_files import Span

MOST_BYTES = 8 << 20  # A viewer waits for all of it before it draws.
WEIGHT_DATA = ("floatValue", "float16Value", "rawValue", "int8RawValue")


def viewer_copy(part: Part, store: Store) -> ViewerCopy:
    content = part.spec.SerializeToString()
    if len(content) > MOST_BYTES:
        spec = copy_of(part.spec)
        for inner in Part(spec).walk():
            if inner.is_network:
                _drop_weights(inner.content)
        content = spec.SerializeToString()
    references = (r for p in part.walk() if p.is_program for r in blob_references(p.content))
    files = {reference.fileName.removeprefix(PACKAGE_PREFIX) for reference in references}
    return ViewerCopy(
        "model.mlmodel", content, {name: partial(_read, store, name) for name in files}
    )


def _drop_weights(message: Message) -> None:
    if message.DESCRIPTOR.name == "WeightParams":
        for name in WEIGHT_DATA:
            if len(getattr(message, name)) > 1024:
                message.ClearField(name)
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            members: Any = [value] if hasattr(value, "DESCRIPTOR") else value
            for member in members:
                _drop_weights(member)


def _read(store: Store, location: str, _: int) -> bytes:
    file = store.files.locate(Span(location, 0, 0))
    if file.stat().st_size > MOST_BYTES:
        raise UsageError(f"`{location}` is too large to send to the viewer.")
    return file.read_bytes()
