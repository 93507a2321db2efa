"""What a worker runs, and what comes back from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:  # A worker loads its first program before it has numpy.
    from layerscope.core.dtypes import Array

# The custom operators of a traced program. Each has an integer attribute, `slot`.
TAP_DOMAIN = "layerscope"
TAP = "Tap"  # watches its input
REPLAY = "Replay"  # passes a tensor on, or the one that the tape has for it
CALL = "Call"  # hands its input to one of the program's `calls`, and gives what that returns
# A traced program's only output. The runtime insists on one, and real ones would stay in memory.
DONE = "layerscope:done"

TINY = 64  # A tensor of up to this many elements travels whole.
KEPT_ITERATIONS = 100

# How readings leave a worker: in batches; one by one, so that a crash loses none; or one by one,
# with the run waiting until each has been taken in.
Pace = Literal["batched", "at once", "in step"]
Feed = dict[str, Any]
# What random operators gave, and what a user put in a tensor's place, by slot and occurrence.
# `None` marks one past the size limit.
Tape = dict[tuple[int, int], "Array | None"]


# A `Reading` as plain tuples, which are several times quicker to send.
PlainReading = tuple[Any, ...]
# A tensor that a worker has laid in a file: its slot, offset, dtype's code and shape.
Laid = tuple[int, int, int, tuple[int, ...]]


def aligned_size(size: int) -> int:
    """With the padding that keeps the next tensor on a cache line."""
    return -(-size // 64) * 64


@dataclass(frozen=True, eq=False)
class Program:
    """An ONNX model for the runtime: serialised, or the path of its file."""

    model: bytes | str = field(repr=False)
    weights_folder: str | None = None
    # By slot. They run in the user's process, and return an array of the dtype that they get.
    calls: Sequence[Callable[["Array"], "Array"]] = ()
    libraries: Sequence[str] = ()  # of custom operators
    unwanted_optimisers: Sequence[str] = ()  # of a plain run
    # For a tap whose tensor only rearranges another's values, that one's slot.
    copies: Mapping[int, int] = field(default_factory=dict)
    key: int = field(default_factory=count().__next__)


class Statistics(NamedTuple):
    """Minimum, maximum, mean and standard deviation are over the finite values."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nans: int
    infs: int
    zeros: int


class Reading(NamedTuple):
    """One firing of a tap."""

    slot: int
    occurrence: int
    kept: bool  # If not, the slot's next reading replaces this one.
    dtype_code: int
    shape: tuple[int, ...]
    statistics: tuple[Any, ...] | None  # left for later when `content` is the whole tensor
    content: bytes | list[str] | None  # a tiny tensor's bytes, or the first strings
    seconds: float  # that the run spent just before this tap, over all its firings so far
