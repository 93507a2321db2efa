"""Opening Core ML from a file, a package, a zipped package, bytes, a spec or an `MLModel`."""

import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from google.protobuf.message import DecodeError

from layerscope.core.archives import excess_in
from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.core.scratch import TemporaryFolder
from layerscope.formats.coreml.blobs import Store
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message, Spec
from layerscope.formats.coreml.saving import MANIFEST
from layerscope.formats.coreml.source import CoreMLSource
from layerscope.formats.impostors import unreadable
from layerscope.formats.recognise import ZIP_MARK
from layerscope.formats.weight_files import WeightFiles

SPEC_IN_PACKAGE = "Data/com.apple.CoreML/model.mlmodel"
COMPILED_MARK = "coremldata.bin"


def open_file(path: Path) -> CoreMLSource:
    if path.is_dir():
        return _open_spec_file(_spec_in(path, path.name), path)
    with open(path, "rb") as file:
        if file.read(4) != ZIP_MARK:
            return _open_spec_file(path, path)
    unzipped = TemporaryFolder()
    return _open_spec_file(_unzip(path, unzipped.path), path, unzipped)


def open_bytes(data: bytes) -> CoreMLSource:
    return _from_memory(_parse(data, "the data"))


def open_proto(spec: Message) -> CoreMLSource:
    """Copies the spec, so that later edits to it change nothing here."""
    return _from_memory(_parse(spec.SerializeToString(), "the spec"))


def open_model(model: Any) -> CoreMLSource:
    """coremltools' `MLModel`, which may own the temporary folder that its weights are in."""
    folder = Path(model.weights_dir).parent if model.weights_dir else None
    return _from_memory(model.get_spec(), folder, model, getattr(model, "function_name", None))


def _from_memory(
    spec: Message, folder: Path | None = None, keeper: Any = None, function: str | None = None
) -> CoreMLSource:
    if not spec.WhichOneof("Type"):
        raise _unreadable("the spec", "it holds no model")
    files = (
        WeightFiles(folder.resolve() / "model.mlmodel", folder, keeper)
        if folder
        else WeightFiles.scratch()
    )
    return CoreMLSource("model", Part(spec, function), Store(files), None)


def _open_spec_file(file: Path, origin: Path, keeper: Any = None) -> CoreMLSource:
    files = WeightFiles(file, file.parent, keeper)
    spec = _parse(files.own.read_bytes(), origin.name)
    return CoreMLSource(origin.name, Part(spec), Store(files), origin.parent)


def _parse(data: bytes, label: str) -> Message:
    try:
        spec = Spec.FromString(data)
    except DecodeError as error:
        raise unreadable(label, "a Core ML", data, str(error)) from None
    if not spec.WhichOneof("Type"):
        raise unreadable(label, "a Core ML", data, "it holds no model")
    return spec


def _spec_in(package: Path, label: str) -> Path:
    if (package / COMPILED_MARK).exists() or package.suffix.lower() == ".mlmodelc":
        raise ModelError(
            Finding(
                "compiled-model",
                f"`{label}` is a compiled Core ML model, in a form that is private to Apple.",
                "Open the `.mlmodel` or `.mlpackage` that it was compiled from.",
            )
        )
    file = package / SPEC_IN_PACKAGE
    if (package / MANIFEST).is_file():
        try:
            manifest = json.loads((package / MANIFEST).read_bytes())
            listed = Path(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
        except (ValueError, LookupError, TypeError):
            raise _unreadable(label, f"its `{MANIFEST}` names no model") from None
        if listed.anchor or ".." in listed.parts:
            raise _unreadable(label, f"its `{MANIFEST}` points outside the package")
        file = package / "Data" / listed
    if not file.is_file():
        fix = "Give an `.mlpackage` folder, or the model's own file."
        raise _unreadable(label, f"it has no `{file.relative_to(package).as_posix()}`", fix)
    return file


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with ZipFile(path) as archive:
            if excess := excess_in(archive):
                raise ModelError(Finding("too-large", f"`{path.name}` is refused: {excess}."))
            for member in archive.infolist():  # Some of Windows' tools write backslashes.
                member.filename = member.filename.replace("\\", "/")
            members = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX/")]
            names = [Path(member.filename) for member in members]
            roots = [n for n in names if n.name in (MANIFEST, COMPILED_MARK)]
            models = roots or [name for name in names if name.suffix.lower() == ".mlmodel"]
            least = min((len(name.parts) for name in models), default=0)
            models = [name for name in models if len(name.parts) == least]
            if len(models) != 1:
                reason = f"it is a zip file with {len(models) or 'no'} Core ML models in it"
                raise _unreadable(path.name, reason, "Give one model.")
            written = {Path(m.filename): Path(archive.extract(m, folder)) for m in members}
    except (BadZipFile, EOFError, OSError, RuntimeError, zlib.error) as error:
        raise _unreadable(path.name, f"it cannot be unzipped ({error})") from None
    found = written[models[0]]
    return _spec_in(found.parent, path.name) if roots else found


def _unreadable(label: str, reason: str, fix: str = "") -> ModelError:
    message = f"Cannot read `{label}` as a Core ML model: {reason}."
    fix = fix or "Check that it is the whole model, and not a cut-off download or a web page."
    return ModelError(Finding("not-a-model", message, fix))
