"""The reader of Criteo's logs, the rows that it makes, and their dense features.

Rows go to the general parser in columns.py, unless a compiled one takes them.
Each parser is loaded only if it is needed, as both take much memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from io import BufferedIOBase
from typing import Self

import numpy as np

from sparkfit.base.units import ceil_div
from sparkfit.preprocess import compiled
from sparkfit.preprocess.input.criteo import layout as layouts
from sparkfit.preprocess.input.criteo.layout import MAX_LINE_BYTES, TOO_LONG
from sparkfit.preprocess.input.layout import GZIP_ERRORS, gzip_damage
from sparkfit.preprocess.input.reader import BLOCK_BYTES, Batches, Blocks, ParquetSource, Piece
from sparkfit.preprocess.input.rows import BadInput, BadRow, Hashed, Rows
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.kernels import gather
from sparkfit.preprocess.output import Format
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import CATEGORICAL, DENSE, Schema
from sparkfit.storage import fast_zlib

MISSING = -(2**31)  # stands for an empty integer field
MARKS = 4096  # There are so few because Spark's own scan groups the rows by their marks.
_LOG_TABLE = 2**16  # The logarithms of smaller numbers are looked up.
BYTE_SECONDS = 3e-9
_BATCH_ROWS = 2**16  # measured: pyarrow reads no faster in larger batches

sniff = layouts.sniff


@dataclass(frozen=True, kw_only=True)
class CriteoRows(Rows):
    """The dense values are int32, with MISSING."""

    hashes: Array  # [categorical, n], with 0 for none

    @classmethod
    def empty(cls, count: int) -> Self:
        labels, dense = np.empty(count, np.uint8), np.empty((DENSE, count), np.int32)
        shape = CATEGORICAL, count
        return cls(labels, dense, np.empty(shape, np.bool_), hashes=np.empty(shape, np.uint32))

    def keys(self, column: int) -> Array:
        return np.asarray(self.hashes[column][self.present[column]])

    def mark(self) -> int:
        return int((self.hashes.sum(0, np.uint32) % MARKS).sum())

    def missing_dense(self) -> Array:
        return np.asarray(self.dense == MISSING)

    def features(self, schema: Schema, output: Format) -> tuple[Array, int]:
        return features(self.dense, output), 0

    @classmethod
    def column(cls, blocks: Sequence[Self], at: int) -> Hashed:
        hashes = np.concatenate([block.hashes[at] for block in blocks])
        return Hashed(hashes, np.concatenate([block.present[at] for block in blocks]))


def _log(shifted: Array, dtype: str) -> Array:
    # NVIDIA's pipeline rounds a double to a float and then to a half. Rounding only once would
    # sometimes give another result.
    logarithm: Array = np.log(np.maximum(shifted, 1), dtype=np.float64)
    return logarithm.astype(np.float32).astype(dtype)


@cache
def _log_table(dtype: str) -> Array:
    return _log(np.arange(_LOG_TABLE), dtype)


def features(raw: Array, output: Format) -> Array:
    """Compute ln(x+3). The result is 0 for x <= -3, and in most formats for the MISSING marker."""
    dtype = output.DENSE_DTYPE
    if output.LOGS_MISSING:
        # TorchRec takes the logarithm in float32, which often rounds otherwise than a double's.
        shifted = np.where(raw == MISSING, 0, raw).astype(np.int64) + 3
        return np.asarray(np.log(np.maximum(shifted, 1).astype(np.float32)))
    index = np.clip(raw, -3, _LOG_TABLE - 4).astype(np.int32, copy=False)
    index += 3
    # It is stored by row, as the output is. numba has no float16, so the table is of its bits.
    found = np.empty(raw.shape, dtype, order="F")
    bits = f"u{found.itemsize}"
    for places, column in zip(*np.atleast_2d(index.view(np.uint32), found.view(bits)), strict=True):
        gather(_log_table(dtype).view(bits), places, column)
    large = np.flatnonzero(raw > _LOG_TABLE - 4)
    found[np.unravel_index(large, raw.shape)] = _log(raw.take(large).astype(np.int64) + 3, dtype)
    return found


def block_bytes(file: InputFile, chunk_rows: int) -> int:
    rows = min(ceil_div(chunk_rows, 4), _BATCH_ROWS)
    return rows * file.layout.row_bytes if file.encoding == "parquet" else BLOCK_BYTES


def text(piece: Piece, raw: BufferedIOBase, size: int, dtype: str) -> Blocks:
    file, layout, zipped = piece.file, piece.file.layout, piece.file.encoding == "gzip"
    stream: BufferedIOBase = fast_zlib.gzip.open(raw) if zipped else raw
    line = 1  # reported only for gzip, which is always read from its start

    def bad(index: int, start: int, cause: str, row: str = "") -> BadRow:
        stripped = layouts.looks_stripped(layout, row.split(layout.separator))
        fix = layouts.restore_separators(layout.fields) if stripped else ""
        if zipped:
            return BadRow(file.path, line + index, cause, row, "line", fix)
        return BadRow(file.path, start, cause, row, "byte", fix)

    start, stop = piece.text_range
    if start <= layout.start:
        line += stream.read(layout.start).count(b"\n")
        position = layout.start
    elif zipped:
        position = 0
    else:  # Skip the line that crosses the start, which belongs to the previous piece.
        position = stream.seek(start - 1)
        position += len(stream.readline(MAX_LINE_BYTES + 1))

    buffer = bytearray(size + MAX_LINE_BYTES + 2 + compiled.STRIDE)
    data = np.frombuffer(buffer, np.uint8)
    while position < stop:
        wanted = min(size, (start if position < start else stop) - position)
        filled, damage = _fill(stream, buffer, wanted)
        if damage:
            raise BadInput(bad(buffer.count(b"\n", 0, filled), position, damage))
        if not filled:
            return
        if position < start:  # gzip cannot seek, so earlier pieces' lines are read and dropped
            lines = int(np.count_nonzero(data[:filled] == ord("\n")))
            position, line = position + filled, line + lines
            continue
        rows = None
        if compiled.is_on() and layout.is_usual:
            from sparkfit.preprocess.compiled.criteo_text import parse

            rows = parse(data, filled, ord(layout.separator))
        if rows is not None:
            lines = len(rows)
        else:
            from sparkfit.preprocess.input.criteo.columns import from_lines

            lines = len(ends := np.flatnonzero(data[:filled] == ord("\n")))
            bounds = np.append(0, ends + 1)
            starts = (bounds + position).tolist()
            for index in np.flatnonzero(np.diff(bounds) > MAX_LINE_BYTES + 1).tolist():
                raise BadInput(bad(index, starts[index], TOO_LONG))
            rows, faults = from_lines(data, bounds, layout)
            for index, cause in sorted(faults.items()):
                as_found = buffer[bounds[index] : ends[index]].decode(errors="backslashreplace")
                yield bad(index, starts[index], cause, as_found.removesuffix("\r"))
        yield rows
        position, line = position + filled, line + lines


def _fill(stream: BufferedIOBase, buffer: bytearray, wanted: int) -> tuple[int, str | None]:
    """Read `wanted` bytes, and the rest of their last line, into `buffer`.

    Returns the number of bytes read, and a description of the damage if a gzip file has any.
    """
    view, size = memoryview(buffer), 0
    try:
        while size < wanted and (more := stream.readinto1(view[size:wanted])):
            size += more
        if size and view[size - 1] != ord("\n"):
            rest = stream.readline(MAX_LINE_BYTES + 1).removesuffix(b"\n") + b"\n"
            view[size : size + len(rest)] = rest
            size += len(rest)
    except GZIP_ERRORS as error:
        return size, gzip_damage(error)
    return size, None


def parquet(piece: Piece, source: ParquetSource, size: int, dtype: str) -> Batches:
    from sparkfit.preprocess.input.criteo.columns import from_columns, holds_ids

    layout, footer = piece.file.layout, source.footer
    rows, names = ceil_div(size, layout.row_bytes), layout.used_names
    is_first = True
    for group in range(piece.start, piece.stop):
        done = 0
        if compiled.is_on():
            from sparkfit.preprocess.compiled.criteo_parquet import blocks

            for block in blocks(source.raw, footer, group, layout, rows, source.reads_whole):
                done += len(block)
                yield [], block, {}
            if done == layout.row_groups[group]:
                continue
        file = source.open([group])
        for batch in file.iter_batches(rows, [group], names, use_threads=False):
            batch, done = batch[done:], max(0, done - len(batch))
            if not len(batch):
                continue
            parsed = from_columns(columns := list(map(batch.column, names)))
            if is_first and holds_ids(columns):
                raise layouts.preprocessed(piece.file.path)
            is_first = False
            yield columns, *parsed
