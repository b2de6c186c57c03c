"""Reads a log of any size, plain or gzipped, as blocks of UTF-8 lines in bounded memory."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from sparkfit.errors import UsageError
from sparkfit.units import KIB, MIB

BLOCK = 4 * MIB
_OVERLAP = KIB  # The pieces of a line longer than a block overlap, so that no message is cut.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_COLOUR = re.compile(rb"(?:\x1b|\\u001[bB])\[[0-9;?]{0,40}[A-Za-z]")
# A log may hold terminal codes, runs of NULs where it was rotated, or a tar header.
_NOISE = re.compile(rb"[\x01\x02\a\b\x0e\x0f\x1a\x1b]|\0{3,}|ustar")
# These formats are refused by their magic numbers, since a small file of theirs can pass for text.
_PACKED = re.compile(
    rb"PK\x03\x04|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|LZ4Block|PAR1"
)


class DamagedLog(Exception):
    """A gzip stream broke off. All that came before the break has been yielded."""


def read_blocks(log: str | Path) -> Iterator[bytes]:
    """Yield the text of `log` ("-" is standard input) without colours, cut at line ends."""
    rest = bytearray()
    try:
        for text in _decoded(_chunks(log), log):
            rest += text.encode()
            if len(rest) >= BLOCK:
                # The last byte may be half of a CRLF.
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
                yield _plain(bytes(rest[: end or None]))
                del rest[: end or -_OVERLAP]
    except (EOFError, gzip.BadGzipFile, zlib.error):
        yield _plain(bytes(rest))
        raise DamagedLog from None
    except IsADirectoryError:
        raise UsageError(f"{log} is a folder. Name the logs in it, as in {log}/*.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {log}: {error.strerror}. Check the path.") from None
    yield _plain(bytes(rest))


def _plain(block: bytes) -> bytes:
    if b"\x1b" in block or b"\\" in block:
        block = _COLOUR.sub(b"", block)
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def _chunks(log: str | Path) -> Iterator[bytes]:
    with ExitStack() as stack:
        source = sys.stdin.buffer if log == "-" else stack.enter_context(Path(log).open("rb"))
        # A second buffer makes peek() wait for a slow pipe. Detaching it leaves stdin open.
        file = io.BufferedReader(source)  # type: ignore[type-var]
        stack.callback(file.detach)
        stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        # Unlike read(), read1() hands over what it has inflated before it meets a break.
        yield from iter(lambda: stream.read1(MIB), b"")


def _decoded(chunks: Iterator[bytes], log: str | Path) -> Iterator[str]:
    """Decode the chunks in the encoding that chardet finds at the start of the log."""
    import chardet

    first = next(chunks, b"")
    # chardet would take the noise for binary data. Blanking it keeps UTF-16's byte pairs aligned.
    head = _NOISE.sub(lambda noise: b" " * len(noise[0]), first[: 4 * KIB])
    found = chardet.detect(head, include_encodings=_ENCODINGS)
    if not found["encoding"] or _PACKED.match(first):
        raise UsageError(f"{log} is neither text nor gzip. Unpack it, or check the path.")
    # Many programs write to one log, so a start in ASCII or cp1252 says nothing of the rest.
    encoding = found["encoding"] if "16" in found["encoding"] else "utf-8-sig"
    return codecs.iterdecode(chain([first], chunks), encoding, "replace")
