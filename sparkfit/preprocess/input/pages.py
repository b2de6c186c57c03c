"""The pages of a Parquet file, as they are stored, and their checksums.

pyarrow verifies a page only as it decodes it, and the GPU's reader not at all. Documented:
PageHeader in parquet.thrift, and Thrift's compact protocol.
"""

import io
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkfit.preprocess.input.reader import Piece
from sparkfit.storage.checksums import crc32

Header = dict[int, Any]  # all but its strings, by the numbers of their fields
DAMAGE: tuple[type[Exception], ...] = (pa.ArrowException, OSError, LookupError)
DAMAGE += (ValueError, TypeError, OverflowError, RecursionError)

_SIZE, _CRC = 3, 4  # the header's fields with the size and the CRC-32 of the page as it is stored
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12


def are_sound(piece: Piece) -> bool:
    """Whether the pages of the columns in use can all be found, and match any checksums."""
    names = set(piece.file.layout.used_names)
    try:
        with piece.file.place.open("rb") as raw:
            footer = pq.read_metadata(raw)
            groups = map(footer.row_group, range(piece.start, piece.stop))
            chunks = (group.column(at) for group in groups for at in range(group.num_columns))
            for chunk in (each for each in chunks if each.path_in_schema in names):
                for header in _headers(raw, _offsets(chunk)):
                    if _CRC in header:
                        _checked(raw, header)
    except DAMAGE:
        return False
    return True


def pages(raw: IO[bytes], chunk: Any, at_once: bool) -> Iterator[tuple[Header, bytes]]:
    """Yield a column chunk's pages, or raise one of DAMAGE. Others may move in `raw` meanwhile.

    `at_once` reads them all in one request.
    """
    offsets = _offsets(chunk)
    if at_once:
        raw.seek(offsets.start)
        raw, offsets = io.BytesIO(raw.read(len(offsets))), range(len(offsets))
    return ((header, _checked(raw, header)) for header in _headers(raw, offsets))


def _offsets(chunk: Any) -> range:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return range(start, start + chunk.total_compressed_size)


def _headers(raw: IO[bytes], offsets: range) -> Iterator[Header]:
    """Yield each page's header, with `raw` at the page."""
    at = offsets.start
    while at < offsets.stop:
        raw.seek(at)
        header = _struct(raw)
        if not raw.tell() <= (at := raw.tell() + header[_SIZE]) <= offsets.stop:
            raise ValueError("The page is outside its column.")
        yield header


def _checked(raw: IO[bytes], header: Header) -> bytes:
    page = raw.read(header[_SIZE])
    if _CRC in header and crc32(page) != header[_CRC] % 2**32:
        raise ValueError("The page does not match its checksum.")
    return page


def _struct(raw: IO[bytes]) -> Header:
    found: Header = {}
    field = 0
    while tag := raw.read(1)[0]:
        step, kind = divmod(tag, 16)
        field = field + step if step else _signed(raw)
        if kind in _INTEGERS:
            found[field] = _signed(raw)
        elif kind == _BINARY:
            raw.seek(unsigned(raw), 1)
        elif kind == _STRUCT:
            found[field] = _struct(raw)
        elif kind in (_TRUE, _FALSE):
            found[field] = kind == _TRUE
        else:
            raise ValueError("No page's header has a field of this type.")
    return found


def unsigned(raw: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = raw.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("The number is too long.")


def _signed(raw: IO[bytes]) -> int:
    number = unsigned(raw)
    return (number >> 1) ^ -(number & 1)
