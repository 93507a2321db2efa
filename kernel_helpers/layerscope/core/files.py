"""Paths that users give, and writing to them safely."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

from layerscope.core.errors import MissingFileError, UsageError

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> str:
    """With `~` filled in, and spelled as this disk has it.

    A path from Windows has backslashes, and macOS may store an accent as a character of its own.
    """
    given = os.fspath(path)
    spellings = (given, given.replace("\\", "/"))
    forms = [*spellings, *(normalize(form, own) for own in spellings for form in ("NFC", "NFD"))]
    expanded = list(map(os.path.expanduser, forms))
    in_a_folder = (own for own in expanded if os.path.isdir(os.path.dirname(own)))
    return next(chain(filter(os.path.lexists, expanded), in_a_folder), expanded[0])


def existing_file(path: PathLike) -> Path:
    file = Path(local_path(path))
    if os.path.isdir(file):
        raise UsageError(f"`{path}` is a folder, not a file.")
    if os.path.islink(file) and not os.path.exists(file):
        raise MissingFileError(f"`{path}` is a link to `{os.readlink(file)}`, which is not there.")
    if not os.path.isfile(file):
        where = "" if file.is_absolute() else f" in `{Path.cwd()}`"
        # In Python, "C:\new" holds a line break.
        hint = "" if os.fspath(path).isprintable() else ' Write backslashes as r"C:\\new".'
        raise MissingFileError(f"There is no file `{path}`{where}.{hint}")
    if not os.access(file, os.R_OK):
        raise UsageError(f"You have no permission to read `{path}`.")
    return file.absolute()


def existing_model(path: PathLike) -> Path:
    """A file, or a folder that is a Core ML model."""
    folder = local_path(path)
    return Path(os.path.abspath(folder)) if is_package(folder) else existing_file(path)


def is_package(path: PathLike) -> bool:
    named = Path(path).suffix.lower() in (".mlpackage", ".mlmodelc")
    marked = any(os.path.isfile(Path(path, mark)) for mark in ("Manifest.json", "coremldata.bin"))
    return os.path.isdir(path) and (named or marked)


def derived_name(original: str, how: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]", "_", Path(original).stem) + f".{how}{suffix}"


def file_to_write(path: PathLike, may_be_package: bool = False) -> Path:
    expanded = local_path(path)
    if may_be_package and Path(expanded).suffix.lower() == ".mlpackage":
        return Path(expanded)
    if os.path.isdir(expanded) or not os.path.basename(expanded):
        raise UsageError(f"`{path}` is a folder. Give the name of a file to write.")
    return Path(expanded)


@contextmanager
def written_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{os.urandom(6).hex()}.partial")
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
    draft, old = (path.with_name(f".{os.urandom(6).hex()}.{end}") for end in ("partial", "old"))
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
