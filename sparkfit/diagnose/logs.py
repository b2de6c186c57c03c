"""Cuts a text log of any size into blocks of plain UTF-8 lines, in bounded memory."""

import re
from collections.abc import Iterable, Iterator

from sparkfit.base.units import KIB, MIB
from sparkfit.storage.log_files import DamagedLog

BLOCK = 4 * MIB
_OVERLAP = KIB  # The pieces of a line longer than a block overlap, so that no message is cut.
_COLOUR = re.compile(rb"(?:\x1b|\\u001[bB])\[[0-9;?]{0,40}[A-Za-z]")
# What a web page or a word processor makes of pasted spaces and quotes.
_TYPESET = {"\xa0": " ", "\u2007": " ", "\u202f": " ", "\u200b": ""}
_TYPESET |= {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_JSON_LOG = re.compile(rb'"(level|stream|exception)":["{]')
_JSON_EXCEPTION = re.compile(rb'"exception":\{"class":"([\w.$]+)",(?:"msg":"?)?')


def read_blocks(texts: Iterable[str]) -> Iterator[bytes]:
    """Yield a log's text without colours, cut at line ends."""
    rest = bytearray()
    try:
        for text in texts:
            for typeset, plain in _TYPESET.items():  # str.translate is far slower.
                text = text.replace(typeset, plain)
            rest += text.encode()
            if len(rest) >= BLOCK:
                # The last byte may be half of a CRLF.
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
                yield _plain(bytes(rest[: end or None]))
                del rest[: end or -_OVERLAP]
    except DamagedLog:
        yield _plain(bytes(rest))
        raise
    yield _plain(bytes(rest))


def _plain(block: bytes) -> bytes:
    """Drop colours, and NULs: a rotated log has a run of them, and UTF-16 one in each letter."""
    block = block.replace(b"\0", b"")
    if b"\x1b" in block or b"\\" in block:
        block = _COLOUR.sub(b"", block)
    if b"{" in block and _JSON_LOG.search(block):
        block = _unfolded(block)
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def _unfolded(block: bytes) -> bytes:
    """Lay out Spark's or Docker's JSON entries as text. Form feeds keep the lines' numbers."""
    block = _JSON_EXCEPTION.sub(rb"\f\1: ", block).replace(b'","stacktrace":[', b"\f\t")
    for escape, plain in (rb'\n","', b'","'), (rb"\n", b"\f"), (rb"\t", b"\t"), (b'\\"', b'"'):
        block = block.replace(escape, plain)
    return block.replace(b'{"log":"', b"")
