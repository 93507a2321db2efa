"""Core ML's protobuf classes, without the slow and noisy `import coremltools`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

Message = Any  # coremltools ships no types for its protobuf classes.


def _load() -> Any:
    home = find_spec("coremltools")
    if not (home and home.origin):
        raise ModuleNotFoundError("Core ML models need the package coremltools.")
    package = sys.modules[f"{__name__}_files"] = ModuleType(f"{__name__}_files")
    package.__path__ = [str(Path(home.origin).with_name("proto"))]
    return import_module(f"{package.__name__}.Model_pb2").Model


Spec = _load()


def copy_of(message: Message) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def enum_name(message: Message, field: str) -> str:
    number = getattr(message, field)
    known = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(known[number].name if number in known else number)


def set_enum(message: Message, field: str, name: str) -> None:
    """Protobuf's pure Python classes, which some packages switch on, take only the number."""
    known = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_name
    setattr(message, field, known[name].number)


def keep_only(repeated: Any, keeps: Any) -> None:
    """Delete the members of a repeated field for which `keeps(position, member)` is false."""
    for at in reversed(range(len(repeated))):
        if not keeps(at, repeated[at]):
            del repeated[at]
