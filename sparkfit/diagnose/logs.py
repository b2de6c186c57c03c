"""A log of any size, however it was saved, as bounded blocks of plain lines."""

import codecs
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from sparkfit.errors import UsageError
from sparkfit.units import KIB, MIB

BLOCK = 4 * MIB
_OVERLAP = KIB  # between the pieces of a line longer than a block, so that no message is cut
_COLOUR = re.compile(rb"(?:\x1b|\\u001[bB])\[[0-9;?]{0,40}[A-Za-z]")
_CONTROL = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_ARCHIVE = re.compile(rb"PK\x03\x04|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|LZ4Block")


class DamagedLog(Exception):
    """A gzip stream broke off. All that came before the break has been yielded."""


def read_blocks(log: str | Path) -> Iterator[bytes]:
    """The text of `log` ("-" is standard input) without colours, cut at line ends."""
    rest = b""
    try:
        for chunk in _text(_gunzipped(_chunks(log)), log):
            rest += chunk
            if len(rest) >= BLOCK:
                # The last byte may be half of a CRLF.
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
                yield _plain(rest[: end or None])
                rest = rest[end or -_OVERLAP :]
    except DamagedLog:
        yield _plain(rest)
        raise
    yield _plain(rest)


def _plain(block: bytes) -> bytes:
    if b"\x1b" in block or b"\\" in block:
        block = _COLOUR.sub(b"", block)
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def _chunks(log: str | Path) -> Iterator[bytes]:
    try:
        with nullcontext(sys.stdin.buffer) if log == "-" else Path(log).open("rb") as file:
            yield from iter(lambda: file.read(MIB), b"")
    except IsADirectoryError:
        raise UsageError(f"{log} is a folder. Name the logs in it, as in {log}/*.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {log}: {error.strerror}. Check the path.") from None


def _gunzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike the gzip module, this needs no seek or peek, and keeps what precedes a break."""
    first = next(chunks, b"")
    if not first.startswith(b"\x1f\x8b"):
        yield from chain([first], chunks)
        return
    member = zlib.decompressobj(wbits=31)
    for data in chain([first], chunks):
        while data := data.lstrip(b"\0") if member.eof else data:
            if member.eof:
                member = zlib.decompressobj(wbits=31)
            try:
                yield member.decompress(data, 256 * KIB)
            except zlib.error:
                raise DamagedLog from None
            data = member.unused_data if member.eof else member.unconsumed_tail
    yield member.flush()
    if not member.eof:
        raise DamagedLog


def _text(chunks: Iterator[bytes], log: str | Path) -> Iterable[bytes]:
    """UTF-16 is recoded. Other encodings pass as they are, since signatures are ASCII."""
    first = next(filter(None, chunks), b"")
    head = first[: 4 * KIB]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif abs(even - odd) > len(head) / 4:
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    elif _ARCHIVE.match(head) or len(head.translate(None, _CONTROL)) < 0.95 * len(head):
        raise UsageError(f"{log} is neither text nor gzip. Unpack it, or check the path.")
    else:
        return chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(chunk).encode() for chunk in chain([first], chunks))
