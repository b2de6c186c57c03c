"""The reader of the columns that a profile names."""

from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import Any

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.input.cells import plain
from sparkfit.preprocess.input.named import csv_reader, layout
from sparkfit.preprocess.input.named.columns import from_columns
from sparkfit.preprocess.input.pieces import Piece
from sparkfit.preprocess.input.reader import Batches
from sparkfit.preprocess.input.rows import BadRow, Rows
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.knobs import block_row

BYTE_SECONDS = 16e-9
_PROBE_ROWS = 8192  # So many rows of Parquet are read first, to see how long they are.

sniff = layout.sniff


def block_bytes(file: InputFile, chunk_rows: int) -> int:
    """In a larger block more values repeat, and are hashed once. But it is beside the chunk."""
    return chunk_rows * min(file.layout.row_bytes // 4 + 1, block_row(len(file.schema.names)))


def text(
    piece: Piece, raw: BufferedIOBase, size: int, dense_dtype: str, compiled: bool
) -> Iterator[Rows | BadRow]:
    for block in csv_reader.blocks(piece, raw, size):
        rows, found = from_columns(block.columns, piece.file, dense_dtype)
        faults = block.faults | {block.places[row]: cause for row, cause in found.items()}
        yield from filter(None, (block.bad_row(*fault) for fault in sorted(faults.items())))
        yield rows


def parquet(piece: Piece, opened: Callable[..., Any], size: int, dense_dtype: str) -> Batches:
    file, names, groups = opened(), piece.file.layout.used_names, range(piece.start, piece.stop)
    most = ceil_div(size, piece.file.layout.row_bytes)
    for batch in file.iter_batches(min(most, _PROBE_ROWS), groups, names, use_threads=False):
        columns = [plain(batch.column(name), name) for name in names]
        # The footer does not show how long the values in a dictionary page are.
        fit = ceil_div(size * len(batch), sum(each.nbytes for each in columns) or 1)
        file.reader.set_batch_size(min(most, fit))
        yield columns, *from_columns(columns, piece.file, dense_dtype)
