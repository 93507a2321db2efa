"""Walking over a protobuf's fields without parsing them."""

from collections.abc import Iterator
from mmap import mmap

from google.protobuf.message import DecodeError

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
Buffer = bytes | mmap


class CutShortError(DecodeError):
    def __init__(self, missing: int) -> None:
        super().__init__(f"a field runs {missing:,} bytes past the end")
        self.missing = missing


def sized_fields(
    data: Buffer, at: int, end: int, least: int
) -> Iterator[tuple[int, int, int, int]]:
    """Each sized field of `least` bytes or more: its number, start, and its content's span."""
    while at < end:
        head = at
        tag, at = _read_varint(data, at)
        wire_type = tag & 7
        if wire_type == SIZED:
            size, first = _read_varint(data, at)
            at = first + size
            if size >= least and at <= end:
                yield tag >> 3, head, first, at
        elif wire_type == VARINT:
            _, at = _read_varint(data, at)
        elif wire_type in (FIXED32, FIXED64):
            at += 4 if wire_type == FIXED32 else 8
        else:
            tag = 0
        if tag < 8:
            raise DecodeError(f"byte {head:,} starts no protobuf field")
    if at > end:
        raise CutShortError(at - end)


def _read_varint(data: Buffer, at: int) -> tuple[int, int]:
    number = data[at]
    if number < 0x80:
        return number, at + 1
    number = 0
    for size in range(10):
        byte = data[at + size]
        number |= (byte & 0x7F) << 7 * size
        if byte < 0x80:
            return number, at + size + 1
    raise DecodeError(f"the number at byte {at:,} has no end")


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
