"""Verify the checksums of a Parquet file's pages, which the GPU's reader does not do.

pyarrow verifies a page only as it decodes it. This reads just the pages' headers, and the bytes of
those that have a checksum. Documented: PageHeader in parquet.thrift, and Thrift's compact protocol.
"""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sparkfit.preprocess.input.reader import Piece
from sparkfit.storage.checksums import crc32

_SIZE, _CRC = 3, 4  # the header's fields with the size and the CRC-32 of the page as it is stored
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12


def are_sound(piece: Piece) -> bool:
    """Whether the pages of the columns in use can all be found, and match any checksums."""
    names = set(piece.file.layout.used_names)
    try:
        with piece.file.place.open("rb") as raw:
            footer = pq.read_metadata(raw)
            groups = map(footer.row_group, range(piece.start, piece.stop))
            chunks = (group.column(at) for group in groups for at in range(group.num_columns))
            return all(_is_sound(raw, each) for each in chunks if each.path_in_schema in names)
    except (pa.ArrowException, OSError, LookupError, ValueError, RecursionError):
        return False


def _is_sound(raw: BinaryIO, chunk: pq.ColumnChunkMetaData) -> bool:
    stop = raw.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
    stop += chunk.total_compressed_size
    while raw.tell() < stop:
        header = _integers(raw)
        if not 0 <= header[_SIZE] <= stop - raw.tell():
            return False
        if _CRC not in header:
            raw.seek(header[_SIZE], 1)
        elif crc32(raw.read(header[_SIZE])) != header[_CRC] % 2**32:
            return False
    return True


def _integers(raw: BinaryIO) -> dict[int, int]:
    """Read a struct, and return its own integer fields by their numbers."""
    found, field = {}, 0
    while tag := raw.read(1)[0]:
        step, kind = divmod(tag, 16)
        field = field + step if step else _signed(raw)
        if kind in _INTEGERS:
            found[field] = _signed(raw)
        elif kind == _BINARY:
            raw.seek(_unsigned(raw), 1)
        elif kind == _STRUCT:
            _integers(raw)
        elif kind not in _BOOLEANS:  # A boolean's value is in the tag.
            raise ValueError("No page's header has a field of this type.")
    return found


def _unsigned(raw: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = raw.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("The number is too long.")


def _signed(raw: BinaryIO) -> int:
    number = _unsigned(raw)
    return (number >> 1) ^ -(number & 1)
