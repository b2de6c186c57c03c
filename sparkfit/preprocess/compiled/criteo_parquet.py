"""The fast reader, for Parquet with the types in which Criteo distributes it.

A hash in a dictionary page is converted once, and no cell ever becomes a string. It reads the pages
that Spark and pyarrow write by default. At any other, at damage or at an invalid value it stops,
and pyarrow goes on from there. Documented: parquet.thrift and Encodings.md of parquet-format.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64

from sparkfit.preprocess.compiled.criteo_text import from_hex
from sparkfit.preprocess.compiled.machine import half_word, loop, word
from sparkfit.preprocess.input.criteo.reader import MISSING, CriteoRows
from sparkfit.preprocess.input.layout import Layout
from sparkfit.preprocess.input.pages import DAMAGE, Header, pages, unsigned
from sparkfit.preprocess.output.layout import Array, windows
from sparkfit.preprocess.schema import CATEGORICAL, DENSE

_TYPES = ("int32",) * (1 + DENSE) + ("string",) * CATEGORICAL
_KIND, _INFLATED_SIZE = 1, 2  # fields of a page's header
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
# A page is decoded whole, so this bounds the memory. Writers end one at 20,000 rows or 1 MiB.
_MOST_CELLS, _MOST_BYTES = 2**18, 2**22
_SLACK = 8  # A word is read whole, and so past the end of a page.


def blocks(
    raw: IO[bytes], footer: Any, group: int, layout: Layout, rows: int, at_once: bool
) -> Iterator[CriteoRows]:
    """Yield a row group's first rows, in blocks of so many, for as long as they are usual."""
    if tuple(kind.removeprefix("large_") for kind in layout.types) != _TYPES:
        return
    with suppress(*DAMAGE):
        schema, chunks = footer.schema, footer.row_group(group)
        places = {schema.column(at).path: at for at in range(footer.num_columns)}
        label, *columns = (
            _Column(raw, chunks.column(at), schema.column(at).max_definition_level > 0, at_once)
            for at in map(places.__getitem__, layout.used_names)
        )
        for window in windows(chunks.num_rows, rows):
            block = CriteoRows.empty(count := window.stop - window.start)
            label.fill(labels := np.empty(count, np.uint32), spare := np.empty(count, np.bool_))
            if labels.max() > 1:
                return
            block.labels[:] = labels
            values = (*block.dense.view(np.uint32), *block.hashes)
            for column, *each in zip(
                columns, values, (*[spare] * DENSE, *block.present), strict=True
            ):
                column.fill(*each)
            yield block


class _Page(NamedTuple):
    is_dictionary: bool
    cells: int
    encoding: int
    data: Array  # inflated, and followed by _SLACK bytes
    levels: range  # the bytes that say which cells are null. The values follow them


def _page(header: Header, stored: bytes, codec: str, is_optional: bool) -> _Page:
    kind, size = header[_KIND], header[_INFLATED_SIZE]
    about = header[{_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}[kind]]
    cells, encoding, plain = about[1], about[2], 0
    if kind == _DATA_V2:  # Its levels are not compressed, and its values need not be.
        encoding, plain, codec = about[4], about[5], codec if about.get(7, True) else "UNCOMPRESSED"
        _require(about[6] == 0)  # A flat column has no repetition levels.
    _require(0 <= cells <= _MOST_CELLS and 0 <= plain <= size <= _MOST_BYTES)
    parts = stored[:plain], _inflated(stored[plain:], size - plain, codec), bytes(_SLACK)
    data, levels = np.frombuffer(b"".join(parts), np.uint8), range(plain)
    if kind == _DATA and is_optional:
        levels = range(4, 4 + int.from_bytes(data[:4], "little"))
        _require(about[3] == _RLE)
    _require(len(data) - _SLACK == size >= levels.stop)
    return _Page(kind == _DICTIONARY, cells, encoding, data, levels)


def _inflated(stored: bytes, size: int, codec: str) -> Any:
    if codec == "UNCOMPRESSED" or not size:
        return stored[:size]
    # pyarrow would leave the end unwritten if Snappy's own size were less.
    _require(codec == "ZSTD" or (codec == "SNAPPY" and unsigned(io.BytesIO(stored)) == size))
    return pa.decompress(stored, size, codec)


class _Column:
    """Decodes a column chunk, a page at a time. It raises one of DAMAGE to give up."""

    def __init__(self, raw: IO[bytes], chunk: Any, is_optional: bool, at_once: bool) -> None:
        stored = pages(raw, chunk, at_once)
        self._pages = (_page(*each, chunk.compression, is_optional) for each in stored)
        self._is_text, self._is_optional = chunk.physical_type != "INT32", is_optional
        self._dictionary = np.zeros(0, np.int64)
        self._values, self._present = np.zeros(0, np.uint32), np.zeros(0, np.bool_)

    def fill(self, values: Array, present: Array) -> None:
        """Take the next cells. A missing number is MISSING, and a missing hash 0."""
        while len(values):
            while not len(self._values):
                self._decode(next(self._pages, None))
            size = min(len(values), len(self._values))
            values[:size], present[:size] = self._values[:size], self._present[:size]
            values, present = values[size:], present[size:]
            self._values, self._present = self._values[size:], self._present[size:]

    def _decode(self, page: _Page | None) -> None:
        if not page:
            raise ValueError("The column ends early.")
        is_dictionary, cells, encoding, data, bounds = page
        if is_dictionary:
            _require(encoding in (_PLAIN, _PLAIN_DICTIONARY) and not len(self._dictionary))
            self._dictionary = self._plain(data, 0, cells)
            return
        levels, at = np.ones(cells, np.uint8), bounds.stop
        if self._is_optional:
            _require(_unpack(data, bounds.start, at, 1, levels) <= 1)
        given = int(np.count_nonzero(levels))
        if encoding == _PLAIN:
            table, places = self._plain(data, at, given), np.arange(given + 1, dtype=np.uint32)
        else:
            table, places, width = self._dictionary, np.zeros(given + 1, np.uint32), int(data[at])
            _require(encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY) and width <= 32)
            largest = _unpack(data, at + 1, len(data) - _SLACK, width, places[:given])
            _require(largest < len(table) - 1)
        missing = 0 if self._is_text else MISSING
        self._values, self._present = _spread(table, places, levels, missing)

    def _plain(self, page: Array, at: int, count: int) -> Array:
        """So many values, with MISSING for an empty string, and then a spare one."""
        table = np.zeros(count + 1, np.int64)
        if self._is_text:
            _require(_hashes(page, at, table[:count]))
        else:
            table[:count] = page[at:-_SLACK][: 4 * count].view("<i4").reshape(count)
            _require(table.min() > MISSING)
        return table


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("The page is not as this reader expects.")


@loop
def _hashes(page: Array, at: int, table: Array) -> bool:
    """Convert strings that each follow their length. Returns whether all are hashes or empty."""
    for place in range(len(table)):
        if at + 4 > len(page) - _SLACK:
            return False
        length, table[place] = half_word(page, at), MISSING
        if length:
            table[place] = from_hex(word(page, at + 4))
            if length != 8 or table[place] < 0:
                return False
        at += 4 + length
    return at <= len(page) - _SLACK


@loop
def _unpack(page: Array, at: int, stop: int, width: int, out: Array) -> int:
    """Fill `out` from repeated or packed numbers. Returns the largest, or 2^32 at damage."""
    done, mask = 0, u64((1 << width) - 1)
    while done < len(out):
        if at >= stop:
            return 2**32
        header, shift, more = 0, 0, 128
        while more and shift < 35:
            header, more = header | (page[at] & 127) << shift, page[at] & 128
            at, shift = at + 1, shift + 7
        run = out[done : done + (header >> 1) * (8 if header & 1 else 1)]
        end = at + (width * (len(run) if header & 1 else 1) + 7) // 8
        if more or end > stop or not len(run):
            return 2**32
        if header & 1:
            for place in range(len(run)):
                run[place] = word(page, at + (place * width >> 3)) >> u64(place * width & 7) & mask
        else:
            repeated = word(page, at) & u64((1 << 8 * (end - at)) - 1)
            for place in range(len(run)):
                run[place] = repeated
        done, at = done + len(run), end
    largest = np.uint32(0)
    for place in range(done):  # numba's own `max` takes one number at a time.
        largest = max(largest, out[place])
    return int(largest) if done else -1


@loop
def _spread(table: Array, places: Array, levels: Array, missing: int) -> tuple[Array, Array]:
    """Give each cell whose level is 1 the next of the table's values at `places`."""
    values, present = np.empty(len(levels), np.uint32), np.empty(len(levels), np.bool_)
    if len(places) <= len(levels):  # Some are null. Each place moves out to its cell.
        by_cell, given = np.empty(len(levels), np.uint32), u64(0)
        for row in range(len(levels)):
            by_cell[row] = places[given]
            given += levels[row]
        places = by_cell
    for row in range(len(levels)):
        value = table[places[row]]  # It is read for a null cell too, which saves a branch.
        present[row] = is_present = (levels[row] != 0) & (value != MISSING)
        values[row] = value if is_present else missing
    return values, present
