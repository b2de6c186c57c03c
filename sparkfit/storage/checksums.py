"""The CRC-32 of files, also of those that many tasks write or read, each a stretch of its own."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from sparkfit.base.units import MIB
from sparkfit.storage.fast_zlib import zlib
from sparkfit.storage.places import Place, existing, open_until
from sparkfit.storage.threads import ahead

Checksums = dict[Place, int]
ReadChecksums = Callable[[Iterable[Place]], Checksums]
_FILES_AT_ONCE = 8

crc32: Callable[..., int] = zlib.crc32

# A CRC-32 is a polynomial modulo this one, and its highest bit is the coefficient of x^0.
_POLYNOMIAL = 0xEDB88320


class Span(NamedTuple):
    """`size` bytes of a file from `start` on, and their CRC-32."""

    path: Place
    start: int
    size: int
    crc: int


def read_span(path: Place, start: int = 0, most: int = 2**63) -> Span:
    """Read `most` bytes from `start` on, or fewer if the file ends first."""
    crc = size = 0
    buffer = memoryview(bytearray(MIB))
    with open_until(path, start + most) as file:
        file.seek(start)
        while count := file.readinto(buffer[: most - size]):
            crc, size = crc32(buffer[:count], crc), size + count
    return Span(path, start, size, crc)


def checksums(paths: Iterable[Place]) -> Checksums:
    """Read those of `paths` that are files, in this process."""
    return {span.path: span.crc for span in ahead(read_span, existing(paths), _FILES_AT_ONCE)}


def merge(spans: Iterable[Span]) -> list[Span]:
    """Make one of each file's spans that follow one another."""
    merged: dict[Place, list[Span]] = {}
    for span in sorted(spans, key=lambda each: (each.start, each.size)):
        known = merged.setdefault(span.path, [])
        if known and known[-1].start + known[-1].size == span.start:
            _, start, size, crc = known.pop()
            crc = _times(crc, _shift(span.size)) ^ span.crc
            span = Span(span.path, start, size + span.size, crc)
        known.append(span)
    return [span for known in merged.values() for span in known]


def join(spans: Iterable[Span]) -> dict[Place, Span]:
    """For each file, the span from its start to the first gap between these spans."""
    return {span.path: span for span in merge(spans) if not span.start}


@lru_cache(2**16)
def _shift(size: int) -> int:
    """x^(8 size). Appending `size` bytes multiplies the CRC by this, and adds their own CRC."""
    if size <= 1:
        return 2**31 >> 8 * size
    return _times(_shift(size // 2), _shift(size - size // 2))


def _times(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ _POLYNOMIAL if b & 1 else b >> 1
    return product
