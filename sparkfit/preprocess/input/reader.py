"""Read a piece of the input as blocks of valid rows, with the reader that its schema takes.

This runs inside tasks, so it may require no other libraries than numpy and pyarrow.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Protocol

from sparkfit.base.errors import UsageError
from sparkfit.base.units import MIB
from sparkfit.preprocess.input.dataset import Encoding
from sparkfit.preprocess.input.layout import Layout
from sparkfit.preprocess.input.pieces import Piece
from sparkfit.preprocess.input.rows import BadInput, BadRow, Rows
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.schema import Schema

OnBad = Callable[[BadRow], None] | None
Batches = Iterator[tuple[list[Any], Rows, dict[int, str]]]  # cells, their valid rows, and faults

# Measured: smaller blocks lose time to the overhead of calls, and larger ones to CPU cache misses.
BLOCK_BYTES = 2 * MIB


class Reader(Protocol):
    """What criteo/reader.py and named/reader.py provide."""

    BYTE_SECONDS: float  # the rough time to ingest a byte, to balance tasks

    def sniff(self, path: Path, schema: Schema) -> tuple[Encoding, Layout]: ...

    def block_bytes(self, file: InputFile, chunk_rows: int) -> int:
        """How much text the ingest parses at once."""

    def text(
        self, piece: Piece, raw: BufferedIOBase, size: int, dense_dtype: str, compiled: bool
    ) -> Iterator[Rows | BadRow]: ...

    def parquet(
        self, piece: Piece, opened: Callable[..., Any], size: int, dense_dtype: str
    ) -> Batches:
        """`opened` gives the ParquetFile, and takes further options for it."""


def reader_of(schema: Schema) -> Reader:
    if schema.is_criteo:
        from sparkfit.preprocess.input.criteo import reader as criteo

        return criteo
    from sparkfit.preprocess.input.named import reader as named

    return named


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
    # An error of `on_bad`, such as a full disk, is raised here, where the input is not blamed.
    for found in _found(piece, block_bytes, dense_dtype, compiled):
        if isinstance(found, Rows):
            yield found
        elif on_bad:
            on_bad(found)
        else:
            raise BadInput(found)


def _found(piece: Piece, size: int, dense_dtype: str, compiled: bool) -> Iterator[Rows | BadRow]:
    file = piece.file
    try:
        with Path(file.path).open("rb") as raw:
            if raw.seek(0, 2) != file.size:
                raise UsageError(f"{file.path} is changing. Let its download finish, then retry.")
            raw.seek(0)
            if file.encoding == "parquet":
                yield from _parquet(piece, raw, size, dense_dtype)
            else:
                yield from reader_of(file.schema).text(piece, raw, size, dense_dtype, compiled)
    except OSError as error:
        raise UsageError(
            f"Cannot read {file.path}: {error.strerror or error}. "
            "Check that every machine sees the input at this path."
        ) from None


def _parquet(piece: Piece, raw: BufferedIOBase, size: int, dtype: str) -> Iterator[Rows | BadRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sparkfit.preprocess.input.cells import row_texts

    file, row = piece.file, sum(piece.file.layout.row_groups[: piece.start]) + 1
    opened = partial(
        pq.ParquetFile,
        raw,
        buffer_size=MIB // 16,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # Spark writes those. In nanoseconds, 9999 wraps.
    )
    try:
        for columns, rows, faults in reader_of(file.schema).parquet(piece, opened, size, dtype):
            for index, text in zip(sorted(faults), row_texts(columns, sorted(faults)), strict=True):
                yield BadRow(file.path, row + index, faults[index], text, "row")
            yield rows
            row += len(columns[0])
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged ({error})"
        raise BadInput(BadRow(file.path, row, cause, "", "row")) from None
    except TypeError as error:
        raise UsageError(f"{file.path}: {error}. Export it again from the raw logs.") from None
