"""Writing a model to a file or a package of its own."""

import json
import uuid
from pathlib import Path
from typing import BinaryIO

from layerscope.core.errors import ModelError, UsageError
from layerscope.core.files import folder_written_atomically, written_atomically
from layerscope.core.finding import Finding
from layerscope.formats.coreml.blobs import (
    ALIGNMENT,
    FILE_HEADER,
    MARK,
    PACKAGE_PREFIX,
    RECORD,
    Blob,
    Store,
)
from layerscope.formats.coreml.mil import blob_references
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message, copy_of
from layerscope.formats.weight_files import UnreadableError

MANIFEST = "Manifest.json"
AUTHOR = "com.apple.CoreML"
WEIGHTS = "weights/weight.bin"
WEIGHTS_VERSION = 2


def suffix_for(part: Part) -> str:
    return ".mlpackage" if any(inner.is_program for inner in part.walk()) else ".mlmodel"


def save_model(part: Part, store: Store, path: Path) -> None:
    allowed = dict.fromkeys([suffix_for(part), ".mlpackage"])
    if path.suffix.lower() not in allowed:
        kinds = " or ".join(f"`{suffix}`" for suffix in allowed)
        raise UsageError(f"This model is saved as {kinds}, not as `{path.name}`.")
    if store.files.holds(path):
        raise UsageError(f"`{path}` belongs to the original model. Save under another name.")
    if path.suffix.lower() == ".mlmodel":
        with written_atomically(path) as file:
            file.write(part.spec.SerializeToString())
        return
    if path.exists() and not (path / MANIFEST).is_file():
        raise UsageError(f"`{path}` exists and is no package. Save under another name.")
    try:
        with folder_written_atomically(path) as package:
            _write_package(copy_of(part.spec), store, package)
    except UnreadableError as error:
        raise ModelError(Finding(*error.args)) from None


def _write_package(spec: Message, store: Store, package: Path) -> None:
    home = package / "Data" / AUTHOR
    home.mkdir(parents=True)
    items = {"model.mlmodel": "CoreML Model Specification"}
    programs = [part.content for part in Part(spec).walk() if part.is_program]
    if programs:
        items["weights"] = "CoreML Model Weights"
        (home / "weights").mkdir()
        with open(home / WEIGHTS, "wb") as file:
            _write_blobs([r for program in programs for r in blob_references(program)], store, file)
    (home / "model.mlmodel").write_bytes(spec.SerializeToString())
    entries = {
        str(uuid.uuid4()).upper(): {
            "author": AUTHOR,
            "description": text,
            "name": name,
            "path": f"{AUTHOR}/{name}",
        }
        for name, text in items.items()
    }
    manifest = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": entries,
        "rootModelIdentifier": next(iter(entries)),
    }
    (package / MANIFEST).write_text(json.dumps(manifest, indent=4))


def _write_blobs(references: list[Message], store: Store, file: BinaryIO) -> None:
    """Only those that are used, each once. The references then point at the new file."""
    blobs = [store.blob(reference.fileName, reference.offset) for reference in references]
    file.write(FILE_HEADER.pack(len(set(blobs)), WEIGHTS_VERSION))
    offsets: dict[Blob, int] = {}
    for reference, blob in zip(references, blobs, strict=True):
        if blob not in offsets:
            file.write(bytes(-file.tell() % ALIGNMENT))
            offsets[blob] = file.tell()
            start = file.tell() + RECORD.size
            file.write(RECORD.pack(MARK, blob.dtype_code, blob.data.length, start, blob.extras))
            file.write(blob.data.read().data)
        reference.fileName, reference.offset = PACKAGE_PREFIX + WEIGHTS, offsets[blob]
