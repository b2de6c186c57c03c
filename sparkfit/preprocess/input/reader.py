"""Cut the input into pieces, one for each task, and read a piece as blocks of valid rows.

This runs inside tasks, so it may require no other libraries than numpy and pyarrow.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedIOBase, BufferedReader
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from sparkfit.base.errors import UsageError
from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.input.dataset import COMPRESSION, Encoding
from sparkfit.preprocess.input.layout import Layout
from sparkfit.preprocess.input.rows import BadInput, BadRow, Rows
from sparkfit.preprocess.input.source import InputFile, Source
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.places import Place, StorePath, open_until

OnBad = Callable[[BadRow], None] | None
Blocks = Iterator[Rows | BadRow]
# Cells, which are needed only to quote a bad row, their valid rows, and the faults of the others.
Batches = Iterator[tuple[list[Any], Rows, dict[int, str]]]

# Measured: smaller blocks lose time to the overhead of calls, and larger ones to CPU cache misses.
BLOCK_BYTES = 2 * MIB
_CODED_CELL = 3  # A cell of fewer bytes is a code, as a string's length alone takes 4.
GZIP_RATIO = COMPRESSION["gzip"]


@dataclass(frozen=True)
class Piece:
    """A part of one file that a single task reads, like an input split in Spark.

    What `start` and `stop` mean depends on the file's encoding:

    - For plain text they are byte offsets, and the piece has the lines that start in that range.
    - For gzip they are multiplied by GZIP_RATIO to give offsets in the inflated text. The real
      ratio is unknown, so a file's last piece reads on to the end.
    - For Parquet they are the numbers of row groups.
    """

    file: InputFile
    start: int
    stop: int

    @staticmethod
    def whole(file: InputFile) -> "Piece":
        stop = len(file.layout.row_groups) if file.encoding == "parquet" else file.size
        return Piece(file, 0, stop)

    @property
    def text_range(self) -> tuple[int, int]:
        """The offsets in the text, inflated if it is gzip, between which its rows start."""
        if self.file.encoding != "gzip":
            return self.start, self.stop
        stop = self.stop * GZIP_RATIO if self.stop < self.file.size else sys.maxsize
        return self.start * GZIP_RATIO, stop

    @property
    def text_bytes(self) -> int:
        """Roughly its size as text."""
        layout = self.file.layout
        if self.file.encoding == "parquet":
            return sum(layout.row_groups[self.start : self.stop]) * layout.row_bytes
        return (self.stop - self.start) * (GZIP_RATIO if self.file.encoding == "gzip" else 1)


def pieces(source: Source, piece_bytes: int, gzip_pieces: int = 1) -> list[Piece]:
    """Cut the input, in order, into pieces of about `piece_bytes` of text.

    A gzip file is cut into at most `gzip_pieces`, because the task for each piece must inflate
    everything that comes before it.
    """
    result = []
    for file in source.files:
        if file.encoding == "parquet":
            cuts, size = list[int](), 0
            for group, rows in enumerate(file.layout.row_groups):
                if size + rows * file.layout.row_bytes > piece_bytes or not cuts:
                    cuts.append(group)
                    size = 0
                size += rows * file.layout.row_bytes
            cuts.append(len(file.layout.row_groups))
        else:
            count = ceil_div(file.size, piece_bytes)
            if file.encoding == "gzip":
                count = min(gzip_pieces, ceil_div(file.size * GZIP_RATIO, piece_bytes))
            cuts = [file.size * n // count for n in range(count + 1)]
        result += [Piece(file, start, stop) for start, stop in pairwise(cuts)]
    return result


class ParquetSource(NamedTuple):
    raw: BufferedReader
    footer: Any
    reads_whole: bool  # A row group's columns are read whole and in order, as suits a store.

    def open(self, groups: Sequence[int]) -> Any:
        """The ParquetFile, for reading these row groups."""
        import pyarrow.parquet as pq

        return pq.ParquetFile(
            self.raw,
            metadata=self.footer,
            read_dictionary=coded_columns(self.footer, groups),
            buffer_size=0 if self.reads_whole else MIB // 16,
            pre_buffer=False,
            page_checksum_verification=True,
            # Spark writes times as INT96. In nanoseconds, the year 9999 would wrap.
            coerce_int96_timestamp_unit="us",
        )


def coded_columns(footer: Any, groups: Sequence[int]) -> list[str]:
    """The string columns that are too small to hold much but codes into a dictionary.

    pyarrow reads those three times as fast if it need not spell each cell out, and others slower.
    """

    def holds_codes(chunk: Any) -> bool:
        is_small = chunk.total_uncompressed_size < _CODED_CELL * chunk.num_values
        return bool(chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and is_small)

    read, columns = [footer.row_group(group) for group in groups], range(footer.num_columns)
    coded = (at for at in columns if all(holds_codes(each.column(at)) for each in read))
    return [footer.schema.column(at).path for at in coded]


class Reader(Protocol):
    """What criteo/reader.py and named/reader.py provide."""

    BYTE_SECONDS: float  # the rough time to ingest a byte, to balance tasks

    def sniff(self, path: Place, schema: Schema) -> tuple[Encoding, Layout]: ...

    def block_bytes(self, file: InputFile, chunk_rows: int) -> int:
        """How much text the ingest parses at once."""

    def text(self, piece: Piece, raw: BufferedIOBase, size: int, dtype: str) -> Blocks: ...

    def parquet(self, piece: Piece, source: ParquetSource, size: int, dtype: str) -> Batches: ...


def reader_of(schema: Schema) -> Reader:
    if schema.is_criteo:
        from sparkfit.preprocess.input.criteo import reader as criteo

        return criteo
    from sparkfit.preprocess.input.named import reader as named

    return named


def read(
    piece: Piece,
    block_bytes: int,
    on_bad: OnBad = None,
    dense_dtype: str = "float32",
    *,
    in_part: bool = False,
) -> Iterator[Rows]:
    """Yield the piece's rows in order, in blocks of about `block_bytes` of text. Some may be empty.

    A bad row is passed to `on_bad`, or raised as BadInput if there is no `on_bad`. A damaged file
    or an overlong line always raises BadInput, because what follows cannot be split into rows.
    `dense_dtype` is the output's type, which the dense values must fit. `in_part` says that only
    the first rows are wanted.
    """
    # An error of `on_bad`, such as a full disk, is raised here, where the input is not blamed.
    for found in _found(piece, block_bytes, dense_dtype, in_part):
        if isinstance(found, Rows):
            yield found
        elif on_bad:
            on_bad(found)
        else:
            raise BadInput(found)


def _found(piece: Piece, size: int, dense_dtype: str, in_part: bool) -> Blocks:
    file = piece.file
    try:
        with open_until(file.place, piece.stop if file.encoding == "text" else file.size) as raw:
            if raw.seek(0, 2) != file.size:
                raise UsageError(f"{file.path} is changing. Let its download finish, then retry.")
            raw.seek(0)
            if file.encoding == "parquet":
                reads_whole = isinstance(file.place, StorePath) and not in_part
                yield from _parquet(piece, raw, size, dense_dtype, reads_whole)
            else:
                yield from reader_of(file.schema).text(piece, raw, size, dense_dtype)
    except OSError as error:
        fix = "Check that every machine sees the input at this path."
        raise UsageError(f"Cannot read {file.path}: {error.strerror or error}. {fix}") from None


def _parquet(piece: Piece, raw: BufferedReader, size: int, dtype: str, reads_whole: bool) -> Blocks:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sparkfit.preprocess.input.cells import row_texts

    file, row = piece.file, sum(piece.file.layout.row_groups[: piece.start]) + 1
    try:
        source = ParquetSource(raw, pq.read_metadata(raw), reads_whole)
        for columns, rows, faults in reader_of(file.schema).parquet(piece, source, size, dtype):
            for index, text in zip(sorted(faults), row_texts(columns, sorted(faults)), strict=True):
                yield BadRow(file.path, row + index, faults[index], text, "row")
            yield rows
            row += len(rows) + len(faults)
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged ({error})"
        raise BadInput(BadRow(file.path, row, cause, "", "row")) from None
    except TypeError as error:
        raise UsageError(f"{file.path}: {error}. Export it again from the raw logs.") from None
