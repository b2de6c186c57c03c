"""Read a piece of the input as blocks of valid rows.

Each block of Criteo's text goes to the fast parser in clean_text.py first, and to the general one
in columns.py if that declines it. Its Parquet always goes to the general one. The columns that a
profile names go to own_columns.py. This module runs inside Spark tasks, so it may require no other
libraries than numpy and pyarrow.
"""

from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from sparkfit import fast_zlib
from sparkfit.dataset import clean_text
from sparkfit.dataset.clean_text import PADDING
from sparkfit.dataset.layout import (
    GZIP_ERRORS,
    MAX_LINE_BYTES,
    gzip_damage,
    preprocessed,
    restore_separators,
)
from sparkfit.dataset.pieces import Piece
from sparkfit.dataset.rows import BadInput, BadRow, Rows
from sparkfit.errors import UsageError
from sparkfit.units import MIB, ceil_div

OnBad = Callable[[BadRow], None] | None

# Measured: smaller blocks lose time to the overhead of calls, and larger ones to CPU cache misses.
BLOCK_BYTES = 2 * MIB
_PROBE_ROWS = 8192  # of a piece of Parquet, which are read first to see how long its rows are


def read(
    piece: Piece, block_bytes: int, on_bad: OnBad = None, dense_dtype: str = "float32"
) -> Iterator[Rows]:
    """Yield the piece's rows in order, in blocks of about `block_bytes` of text. Some may be empty.

    A bad row is passed to `on_bad`, or raised as BadInput if there is no `on_bad`. A damaged file
    or an overlong line always raises BadInput, because what follows cannot be split into rows.
    `dense_dtype` is the output's type, which the dense values must fit.
    """
    file = piece.file
    try:
        with Path(file.path).open("rb") as raw:
            if raw.seek(0, 2) != file.size:
                raise UsageError(f"{file.path} is changing. Let its download finish, then retry.")
            raw.seek(0)
            if file.encoding == "parquet":
                yield from _parquet(piece, raw, block_bytes, on_bad, dense_dtype)
            elif file.schema.is_criteo:
                yield from _text(piece, raw, block_bytes, on_bad)
            else:
                yield from _csv(piece, raw, block_bytes, on_bad, dense_dtype)
    except _CallerError as error:
        raise error.args[0] from None
    except OSError as error:
        raise UsageError(
            f"Cannot read {file.path}: {error.strerror or error}. "
            "Check that every machine sees the input at this path."
        ) from None


class _CallerError(Exception):
    """Wraps an OSError from `on_bad`, such as a full disk, so that the input is not blamed."""


def _report(row: BadRow, on_bad: OnBad) -> None:
    if on_bad is None:
        raise BadInput(row)
    try:
        on_bad(row)
    except OSError as error:
        raise _CallerError(error) from None


def _text(piece: Piece, raw: BufferedIOBase, chunk_bytes: int, on_bad: OnBad) -> Iterator[Rows]:
    file, layout = piece.file, piece.file.layout
    zipped = file.encoding == "gzip"
    stream: BufferedIOBase = fast_zlib.gzip.open(raw) if zipped else raw
    line = 1  # reported only for gzip, which is always read from its start

    def bad(index: int, start: int, cause: str, text: str = "") -> BadRow:
        stripped = layout.looks_stripped(text.split(layout.separator))
        fix = restore_separators(layout.fields) if stripped else ""
        if zipped:
            return BadRow(file.path, line + index, cause, text, "line", fix)
        return BadRow(file.path, start, cause, text, "byte", fix)

    start, stop = piece.text_range
    if start <= layout.start:
        line += stream.read(layout.start).count(b"\n")
        position = layout.start
    elif zipped:
        position = 0
    else:  # skip the line that crosses the start, which belongs to the previous piece
        position = stream.seek(start - 1)
        position += len(stream.readline(MAX_LINE_BYTES + 1))

    buffer = bytearray(PADDING + chunk_bytes + MAX_LINE_BYTES + 2 + PADDING)
    text = np.frombuffer(buffer, np.uint8)
    separator = ord(layout.separator or "\t")
    while position < stop:
        wanted = min(chunk_bytes, (start if position < start else stop) - position)
        size, damage = _fill(stream, buffer, wanted)
        if damage:
            raise BadInput(bad(buffer.count(b"\n", PADDING, PADDING + size), position, damage))
        if not size:
            return
        ends = np.flatnonzero(text[PADDING : PADDING + size] == ord("\n")) + PADDING
        if position < start:  # gzip cannot seek, so earlier pieces' lines are read and dropped
            position, line = position + size, line + len(ends)
            continue
        rows = clean_text.parse(text, ends, separator) if layout.is_usual else None
        if rows is None:
            from sparkfit.dataset.columns import from_lines

            bounds = np.concatenate(([PADDING], ends + 1))
            starts = (bounds + position - PADDING).tolist()
            for index in np.flatnonzero(np.diff(bounds) > MAX_LINE_BYTES + 1).tolist():
                cause = f"the line is over the limit of {MAX_LINE_BYTES:,} bytes"
                raise BadInput(bad(index, starts[index], cause))
            rows, faults = from_lines(text, bounds, layout)
            for index, cause in sorted(faults.items()):
                as_found = buffer[bounds[index] : ends[index]].decode(errors="backslashreplace")
                _report(bad(index, starts[index], cause, as_found.removesuffix("\r")), on_bad)
        yield rows
        position += size
        line += len(ends)


def _fill(stream: BufferedIOBase, buffer: bytearray, wanted: int) -> tuple[int, str | None]:
    """Read `wanted` bytes, and the rest of their last line, into `buffer` after its padding.

    Returns the number of bytes read, and a description of the damage if a gzip file has any.
    """
    view, size = memoryview(buffer)[PADDING:], 0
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


def _csv(
    piece: Piece, raw: BufferedIOBase, block_bytes: int, on_bad: OnBad, dense_dtype: str
) -> Iterator[Rows]:
    from sparkfit.dataset import own_columns, own_csv

    for block in own_csv.blocks(piece, raw, block_bytes):
        rows, found = own_columns.from_columns(block.columns, piece.file.schema, dense_dtype)
        faults = block.faults | {block.places[row]: cause for row, cause in found.items()}
        for index, cause in sorted(faults.items()):
            if row := block.bad_row(index, cause):
                _report(row, on_bad)
        yield rows


def _parquet(
    piece: Piece, raw: BufferedIOBase, chunk_bytes: int, on_bad: OnBad, dense_dtype: str
) -> Iterator[Rows]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sparkfit.dataset import own_columns
    from sparkfit.dataset.cells import plain, row_texts
    from sparkfit.dataset.columns import from_columns, holds_ids

    path, layout, schema = piece.file.path, piece.file.layout, piece.file.schema
    names = [layout.names[at] for at in layout.columns]
    row = first = sum(layout.row_groups[: piece.start]) + 1
    try:
        parquet = pq.ParquetFile(
            raw, buffer_size=MIB // 16, pre_buffer=False, page_checksum_verification=True
        )
        groups = list(range(piece.start, piece.stop))
        batch_rows = ceil_div(chunk_bytes, layout.row_bytes)
        first_rows = batch_rows if schema.is_criteo else min(batch_rows, _PROBE_ROWS)
        for batch in parquet.iter_batches(first_rows, groups, names, use_threads=False):
            columns = [batch.column(name) for name in names]
            if schema.is_criteo:
                rows, faults = from_columns(columns)
                if row == first and holds_ids(columns):
                    raise preprocessed(path, "its categorical columns hold small ids, not hashes")
            else:
                # The footer does not show how long the values in a dictionary page are.
                columns = list(map(plain, columns, names))
                fit = ceil_div(chunk_bytes * len(batch), sum(each.nbytes for each in columns) or 1)
                parquet.reader.set_batch_size(min(batch_rows, fit))
                rows, faults = own_columns.from_columns(columns, schema, dense_dtype)
            for index, text in zip(sorted(faults), row_texts(columns, sorted(faults)), strict=True):
                _report(BadRow(path, row + index, faults[index], text, "row"), on_bad)
            yield rows
            row += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged ({error})"
        raise BadInput(BadRow(path, row, cause, "", "row")) from None
    except TypeError as error:
        raise UsageError(f"{path}: {error}. Export it again from the raw logs.") from None
