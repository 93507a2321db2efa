"""Paths that users give, and writing to them safely."""

import os
import secrets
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


def file_to_write(path: PathLike) -> Path:
    expanded = os.path.expanduser(path)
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
