"""What the stages of the job pass to one another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from sparkfit.checksums import Checksums
from sparkfit.dataset.schema import Schema
from sparkfit.dataset.texts import Texts
from sparkfit.job.kernels import Array
from sparkfit.output import format_named
from sparkfit.output.dictionaries import DictionaryFiles
from sparkfit.output.layout import Encoded, windows


@dataclass(frozen=True)
class Earlier:
    """The dictionaries whose ids stay as they are. Without --dictionaries, they are empty."""

    folder: Path | None
    sizes: tuple[int, ...]  # each column's largest id
    text_bytes: tuple[int, ...]  # of each column's values


@dataclass(frozen=True)
class Job:
    """All that a task needs to know. Both folders are shared by every executor."""

    schema: Schema
    frequency_limit: int  # for a value to get a new id
    last_id: int  # the largest that may be given
    earlier: Earlier
    seed: int
    output_format: str
    skip_bad_rows: bool
    chunk_rows: int  # the most rows that a task holds at once
    broadcast_bytes: int
    scratch: Path  # a folder for each stage
    staging: Path  # the output, until it is verified

    @property
    def dense_dtype(self) -> str:
        return format_named(self.output_format).DENSE_DTYPE

    @property
    def columns(self) -> range:
        """The numbers of the categorical columns."""
        return range(len(self.schema.categorical))

    def dictionary(self, column: int, folder: Path | None = None) -> DictionaryFiles:
        return DictionaryFiles(folder or self.staging, self.schema, column)

    def earlier_slices(self) -> list[tuple[int, int, slice]]:
        """Cut the earlier dictionaries to fit tasks. A cut is a number, a column and entries."""
        sizes = enumerate(self.earlier.sizes)
        cuts = ((c, entries) for c, size in sizes for entries in windows(size, 4 * self.chunk_rows))
        return [(number, *cut) for number, cut in enumerate(cuts)]

    def earlier_keys(self, column: int, entries: slice) -> Array:
        return self.dictionary(column, self.earlier.folder).keys(entries)

    def file(self, stage: str, name: str | int) -> Path:
        return self.scratch / stage / str(name)


@dataclass(frozen=True)
class Chunk:
    """Consecutive input rows in one scratch file. Rows are numbered over all days, from 0."""

    piece: int
    number: int  # within the piece
    first_row: int
    rows: int

    @property
    def name(self) -> str:
        return chunk_name(self.piece, self.number)


def chunk_name(piece: int, number: int) -> str:
    return f"{piece}-{number}.chunk"


@dataclass(frozen=True)
class Table:
    """The ingested input. Train, test and validation follow one another in it."""

    chunks: tuple[Chunk, ...]
    split_rows: dict[str, int]

    @property
    def rows(self) -> int:
        return sum(self.split_rows.values())

    def held_out(self, step: int) -> Iterator[tuple[str, int, range]]:
        """Cut test and validation into parts, each as its split, its offset there, and its rows."""
        first = self.split_rows["train"]
        for split in list(self.split_rows)[1:]:
            for window in windows(self.split_rows[split], step):
                yield split, window.start, range(first + window.start, first + window.stop)
            first += self.split_rows[split]


class Hashed(NamedTuple):
    """One of Criteo's categorical columns in a chunk."""

    hashes: Array
    present: Array


class Coded(NamedTuple):
    """A categorical column in a chunk, as its distinct values and a code for each row."""

    keys: Array  # sorted
    counts: Array
    codes: Array  # a place among the keys, from 1. A missing value has 0
    texts: Texts | None = None  # of the keys, unless they are Criteo's


@dataclass(frozen=True)
class Parsed:
    """One chunk as the ingest hands it to a back end, which stores it as suits it."""

    labels: Array
    dense: Array  # rows x dense columns, final
    columns: Iterator[Hashed | Coded]


@dataclass(frozen=True)
class Part:
    """Consecutive rows of one split. It is small, as thousands pass through the driver."""

    split: str
    offset: int
    rows: int
    source: range  # where its back end has the rows


ReadPart = Callable[[Part], Encoded]


class Backend(Protocol):
    """Counts, ranks, encodes and shuffles. Each step leaves its work in its stage's folder.

    A step returns the checksums of the files that it left there.
    """

    checks_reads: bool  # if not, the files that a stage reads are checked before it starts

    @staticmethod
    def store(job: Job, piece: int, number: int, parsed: Parsed) -> int:
        """Write one chunk, and return its CRC-32. Runs inside an ingest task."""

    def count(self, table: Table) -> tuple[list[int], Checksums]:
        """Count values. Also returns how many of each column's are new and reach the limit."""

    def rank(self, table: Table) -> tuple[int, Checksums]:
        """Give the new ids, and append them to the dictionaries. Returns their `entry_sum`."""

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        """Replace hashes by ids, and group the rows by where they go.

        It may replace a chunk in `ingest` by a file of arrays with the same name in `encode`.
        """

    def parts(self, table: Table, sizes: Sequence[int]) -> tuple[list[Part], ReadPart]:
        """The encoded rows, for the writer, and how a task gets them."""
