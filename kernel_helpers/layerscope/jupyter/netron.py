"""The files of the installed `netron` package, for the frame that embeds it.

The package is never imported: its server and its page's analytics stay unused.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from layerscope.core.errors import UsageError

SERVED = (".js", ".json", ".css", ".html")


@cache
def _files() -> dict[str, Path]:
    spec = find_spec("netron")
    if spec is None or spec.origin is None:
        raise UsageError("Netron is not installed. Run `pip install netron`.")
    files = Path(spec.origin).parent.iterdir()
    return {file.name: file for file in files if file.suffix in SERVED}


def read_file(name: str) -> bytes:
    """Only by bare name, from that one folder."""
    if name not in _files():
        raise UsageError(f"Netron has no file `{name}`.")
    return _files()[name].read_bytes()
