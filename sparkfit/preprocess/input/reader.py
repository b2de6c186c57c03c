"""Read a piece of the input as blocks of valid rows.

Criteo's rows go to the general parser in columns.py, unless they are text that the compiled one in
clean_text.py takes. The columns that a profile names go to own_columns.py. This module runs inside
Spark tasks, so it may require no other libraries than numpy and pyarrow.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np

from sparkfit.base.errors import UsageError
from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.input.layout import (
    GZIP_ERRORS,
    MAX_LINE_BYTES,
    gzip_damage,
    preprocessed,
    restore_separators,
)
from sparkfit.preprocess.input.pieces import Piece
from sparkfit.preprocess.input.rows import BadInput, BadRow, Rows
from sparkfit.storage import fast_zlib

OnBad = Callable[[BadRow], None] | None

# Measured: smaller blocks lose time to the overhead of calls, and larger ones to CPU cache misses.
BLOCK_BYTES = 2 * MIB
_PADDING = 8  # after the text, as clean_text.py reads a hash whole before it checks it
_CODED_CELL = 3  # bytes of Parquet. A hash that is spelt out takes 12
_PROBE_ROWS = 8192  # of a piece of Parquet, which are read first to see how long its rows are


@cache
def can_compile() -> bool:
    """Tell whether this Python can load numba, which refuses a numpy that is newer than itself."""
    with suppress(ImportError, OSError):
        return bool(import_module("numba"))
    return False


def read(
    piece: Piece,
    block_bytes: int,
    on_bad: OnBad = None,
    dense_dtype: str = "float32",
    *,
    compiled: bool = False,
) -> Iterator[Rows]:
    """Yield the piece's rows in order, in blocks of about `block_bytes` of text. Some may be empty.

    A bad row is passed to `on_bad`, or raised as BadInput if there is no `on_bad`. A damaged file
    or an overlong line always raises BadInput, because what follows cannot be split into rows.
    `dense_dtype` is the output's type, which the dense values must fit. Only a Python that
    `can_compile` may ask for the `compiled` parser.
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
                yield from _text(piece, raw, block_bytes, on_bad, compiled)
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


def _text(
    piece: Piece, raw: BufferedIOBase, chunk_bytes: int, on_bad: OnBad, compiled: bool
) -> Iterator[Rows]:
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

    buffer = bytearray(chunk_bytes + MAX_LINE_BYTES + 2 + _PADDING)
    text = np.frombuffer(buffer, np.uint8)
    separator = ord(layout.separator or "\t")
    while position < stop:
        wanted = min(chunk_bytes, (start if position < start else stop) - position)
        size, damage = _fill(stream, buffer, wanted)
        if damage:
            raise BadInput(bad(buffer.count(b"\n", 0, size), position, damage))
        if not size:
            return
        is_end = text[:size] == ord("\n")
        lines, rows = int(np.count_nonzero(is_end)), None
        if position < start:  # gzip cannot seek, so earlier pieces' lines are read and dropped
            position, line = position + size, line + lines
            continue
        if compiled and layout.is_usual:
            from sparkfit.preprocess.input.criteo.clean_text import parse

            rows = parse(text, lines, separator)
        if rows is None:
            from sparkfit.preprocess.input.criteo.columns import from_lines

            ends = np.flatnonzero(is_end)
            bounds = np.append(0, ends + 1)
            starts = (bounds + position).tolist()
            for index in np.flatnonzero(np.diff(bounds) > MAX_LINE_BYTES + 1).tolist():
                cause = f"the line is over the limit of {MAX_LINE_BYTES:,} bytes"
                raise BadInput(bad(index, starts[index], cause))
            rows, faults = from_lines(text, bounds, layout)
            for index, cause in sorted(faults.items()):
                as_found = buffer[bounds[index] : ends[index]].decode(errors="backslashreplace")
                _report(bad(index, starts[index], cause, as_found.removesuffix("\r")), on_bad)
        yield rows
        position += size
        line += lines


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


def _csv(
    piece: Piece, raw: BufferedIOBase, block_bytes: int, on_bad: OnBad, dense_dtype: str
) -> Iterator[Rows]:
    from sparkfit.preprocess.input.named import columns as own_columns
    from sparkfit.preprocess.input.named import csv_reader as own_csv

    for block in own_csv.blocks(piece, raw, block_bytes):
        rows, found = own_columns.from_columns(block.columns, piece.file, dense_dtype)
        faults = block.faults | {block.places[row]: cause for row, cause in found.items()}
        for index, cause in sorted(faults.items()):
            if row := block.bad_row(index, cause):
                _report(row, on_bad)
        yield rows


def _coded_columns(footer: Any, groups: Sequence[int]) -> list[str]:
    """The string columns that are too small to hold anything but codes into a dictionary.

    pyarrow reads those three times as fast if it need not spell each cell out, and others slower.
    """

    def is_coded(chunk: Any) -> bool:
        is_small = chunk.total_uncompressed_size < _CODED_CELL * chunk.num_values
        return bool(chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and is_small)

    return [
        footer.schema.column(at).path
        for at in range(footer.num_columns)
        if all(is_coded(footer.row_group(group).column(at)) for group in groups)
    ]


def _parquet(
    piece: Piece, raw: BufferedIOBase, chunk_bytes: int, on_bad: OnBad, dense_dtype: str
) -> Iterator[Rows]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sparkfit.preprocess.input.cells import plain, row_texts
    from sparkfit.preprocess.input.criteo.columns import from_columns, holds_ids
    from sparkfit.preprocess.input.named import columns as own_columns

    path, layout, schema = piece.file.path, piece.file.layout, piece.file.schema
    names = [layout.names[at] for at in layout.columns]
    row = first = sum(layout.row_groups[: piece.start]) + 1
    try:
        footer, groups = pq.read_metadata(raw), list(range(piece.start, piece.stop))
        parquet = pq.ParquetFile(
            raw,
            metadata=footer,
            read_dictionary=_coded_columns(footer, groups) if schema.is_criteo else None,
            buffer_size=MIB // 16,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # as Spark writes them. In nanoseconds, 9999 wraps.
        )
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
                rows, faults = own_columns.from_columns(columns, piece.file, dense_dtype)
            for index, text in zip(sorted(faults), row_texts(columns, sorted(faults)), strict=True):
                _report(BadRow(path, row + index, faults[index], text, "row"), on_bad)
            yield rows
            row += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged ({error})"
        raise BadInput(BadRow(path, row, cause, "", "row")) from None
    except TypeError as error:
        raise UsageError(f"{path}: {error}. Export it again from the raw logs.") from None
