"""What the stages of the job pass to one another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.kernels import Array
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.dictionaries import DictionaryFiles
from sparkfit.preprocess.output.layout import Encoded, Levels, values_in, windows
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.schema import Schema
from sparkfit.preprocess.texts import Texts
from sparkfit.storage.checksums import Checksums

TALLIES = "tallies"  # a folder in scratch, for the counts that the ingest takes in passing


@dataclass(frozen=True)
class Earlier:
    """The dictionaries whose ids stay as they are. Without --dictionaries, they are empty."""

    folder: Path | None
    sizes: tuple[int, ...]  # each column's largest id
    text_bytes: tuple[int, ...]  # of each column's values
    pending: tuple[Levels, ...]


class EarlierSlice(NamedTuple):
    """Some entries of an earlier dictionary, or of its pending values."""

    number: int
    column: int
    entries: slice
    is_pending: bool


@dataclass(frozen=True)
class Job:
    """All that a task needs to know. Both folders are shared by every executor."""

    schema: Schema
    frequency_limit: int  # for a value to get a new id
    adds_ids: bool
    last_id: int  # the largest that may be given
    earlier: Earlier
    seed: int
    output_format: str
    skip_bad_rows: bool
    chunk_rows: int  # the most rows that a task holds at once
    broadcast_bytes: int
    split_bytes: int  # of a file that Spark scans
    raw_dense: bool  # the chunks keep Criteo's integers, and the writer makes features of them
    scratch: Path  # a folder for each stage
    staging: Path  # the output, until it is verified
    compiles: bool = False  # whether a task of the ingest uses the kernels that numba compiles

    @property
    def dense_dtype(self) -> str:
        return format_named(self.output_format).DENSE_DTYPE

    @property
    def columns(self) -> range:
        """The numbers of the categorical columns."""
        return range(len(self.schema.categorical))

    def dictionary(self, column: int, folder: Path | None = None) -> DictionaryFiles:
        return DictionaryFiles(folder or self.staging, self.schema, column)

    def earlier_slices(self) -> list[EarlierSlice]:
        """Cut the earlier dictionaries and pending values to fit tasks."""
        cuts = []
        for column, size in enumerate(self.earlier.sizes):
            pending = values_in(self.earlier.pending[column])
            for length, is_pending in ((size, False), (pending, True)):
                cuts += [(column, w, is_pending) for w in windows(length, 4 * self.chunk_rows)]
        return [EarlierSlice(number, *cut) for number, cut in enumerate(cuts)]

    def read_earlier(self, part: EarlierSlice) -> tuple[Array, Array]:
        """The slice's keys, and their ids or, if they are pending, their counts."""
        files = self.dictionary(part.column, self.earlier.folder)
        places = np.arange(part.entries.start, part.entries.stop)
        if not part.is_pending:
            return files.keys(part.entries), places + 1
        counts, values = np.array(self.earlier.pending[part.column]).T
        return files.pending(part.entries), counts[values.cumsum().searchsorted(places, "right")]

    def file(self, stage: str, name: str | int) -> Path:
        return self.scratch / stage / str(name)


class Cut(NamedTuple):
    """What decides how the input is cut, and so which files scratch has."""

    chunk_rows: int
    gzip_shares: int
    packs: int


@dataclass
class Receipt:
    """The counts and checksums from finished pieces of the input, under the first one's number."""

    day: int
    chunk_rows: list[int]
    files: dict[str, int]  # their CRCs, by their paths in scratch. A scanned file leaves none
    present: list[int]  # the values in each categorical column
    pieces: list[list[int]] = field(default_factory=list)  # each one's rows, and their mark
    kinds: list[list[str]] = field(default_factory=list)  # of the blocks of each kept column
    clicks: int = 0
    skipped: int = 0  # bad rows that were set aside
    skipped_crc: int = 0
    undefined: int = 0  # dense values of -3 or less, for which ln(x+3) is undefined
    vanished: int = 0  # dense values that are too near 0 for the output's type


@dataclass(frozen=True)
class Scan:
    """The input files that Spark reads by itself. Each of their splits counts as a chunk."""

    files: Mapping[int, InputFile]  # by the number of their first piece
    split_bytes: int


@dataclass(frozen=True)
class Chunk:
    """Consecutive input rows. Rows are numbered over all days, from 0."""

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
    scan: Scan
    cut: Cut
    kept: tuple[str, ...]  # the types of those columns
    deciding: int  # So many of the first rows decide the ids.
    fresh: tuple[range, ...]  # those of them that no earlier run has counted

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
    dense: Array  # rows x dense columns; final, unless the job has `raw_dense`
    columns: Iterator[Hashed | Coded]
    kept: Sequence[Array]


class Found(NamedTuple):
    """What the count found in one column."""

    present: int  # cells with a value, in the rows that decide the ids
    levels: Levels  # of the values that have no id. Those that earn one are counted at the limit


@dataclass(frozen=True)
class Part:
    """Consecutive rows of one split. It is small, as thousands pass through the driver."""

    split: str
    offset: int
    rows: int
    source: range  # where its back end has the rows


class Written(NamedTuple):
    """What some rows of the output hold."""

    clicks: int
    with_ids: list[int]  # each column's ids that are not 0


ReadPart = Callable[[Part], Encoded]
Store = Callable[[Job, int, Iterator[Parsed]], Checksums]  # takes a piece's number and its chunks


@dataclass(frozen=True)
class Wave:
    """The parts that are written together."""

    parts: Callable[[], list[Part]]  # which works only while the files are there
    read: ReadPart
    files: Sequence[Path]  # that can go once it is written


class Backend(Protocol):
    """Counts, ranks, encodes and shuffles. Each step leaves its work in its stage's folder.

    A step returns the checksums of the files that it left there.
    """

    checks_reads: bool  # if not, the files that a stage reads are checked before it starts

    @property
    def store(self) -> Store:
        """The function with which an ingest task writes its chunks."""

    def scan(self, scan: Scan) -> dict[int, Receipt]:
        """Validate these files in Spark, and return the receipts of those that need no Python."""

    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        """Count values.

        A value's count is its earlier count and its fresh rows, or its rows in this input if those
        are more. It earns an id at the limit, but only in a run that adds ids and sees it, as its
        text is not carried. Otherwise its count stays below the limit.
        """

    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        """Write the new ids and the pending values to the output. Returns their `entry_sum`."""

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        """Replace hashes by ids, and group the rows by where they go."""

    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        """The encoded rows, for the writer."""
