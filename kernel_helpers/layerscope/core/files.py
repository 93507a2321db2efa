"""Paths that users give, and writing to them safely."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from layerscope.core.errors import MissingFileError, UsageError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike) -> Path:
    file = Path(os.path.expanduser(path))
    if os.path.isdir(file):
        raise UsageError(f"`{path}` is a folder, not a file.")
    if not os.path.isfile(file):
        where = "" if file.is_absolute() else f" in `{Path.cwd()}`"
        raise MissingFileError(f"There is no file `{path}`{where}.")
    if not os.access(file, os.R_OK):
        raise UsageError(f"You have no permission to read `{path}`.")
    return file.absolute()


def existing_model(path: PathLike) -> Path:
    """A file, or a folder that is a Core ML model."""
    folder = Path(os.path.expanduser(path))
    return Path(os.path.abspath(folder)) if is_package(folder) else existing_file(path)


def is_package(path: PathLike) -> bool:
    named = Path(path).suffix.lower() in (".mlpackage", ".mlmodelc")
    marked = any(os.path.isfile(Path(path, mark)) for mark in ("Manifest.json", "coremldata.bin"))
    return os.path.isdir(path) and (named or marked)


def derived_name(original: str, how: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]", "_", Path(original).stem) + f".{how}{suffix}"


def file_to_write(path: PathLike, may_be_package: bool = False) -> Path:
    expanded = os.path.expanduser(path)
    if may_be_package and Path(expanded).suffix.lower() == ".mlpackage":
        return Path(expanded)
    if os.path.isdir(expanded) or not os.path.basename(expanded):
        raise UsageError(f"`{path}` is a folder. Give the name of a file to write.")
    return Path(expanded)


@contextmanager
def written_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with open(draft, "xb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write `{path}`: {error.strerror}.") from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


@contextmanager
def folder_written_atomically(path: Path) -> Iterator[Path]:
    """A folder that takes the place of `path` only once it is whole."""
    draft, old = (path.with_name(f".{secrets.token_hex(6)}.{end}") for end in ("partial", "old"))
    try:
        draft.mkdir()
        yield draft
        if os.path.lexists(path):
            path.rename(old)  # A folder cannot be renamed over another.
        draft.rename(path)
    except OSError as error:
        raise UsageError(f"Cannot write `{path}`: {error.strerror}.") from error
    finally:
        if os.path.lexists(old) and not os.path.lexists(path):
            old.rename(path)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
