"""Files that layerscope keeps for itself, in the system's temporary folder."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layerscope.core.errors import LayerscopeError

PREFIX = "layerscope-"


@contextmanager
def writing_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LayerscopeError(
            f"Cannot write to the temporary folder `{tempfile.tempdir}`: {error.strerror}. "
            "Make room there, or name another in the environment variable TMPDIR."
        ) from None


class TemporaryFolder:
    """A folder that lasts as long as this object."""

    def __init__(self) -> None:
        with writing_scratch():
            self.path = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has only a copy of the object.
        shutil.rmtree(folder, ignore_errors=True)
