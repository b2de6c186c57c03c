"""What the stages of the job pass to one another."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap, takewhile
from typing import NamedTuple

import numpy as np

from sparkfit.preprocess.input.rows import Hashed
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.kernels import Coded
from sparkfit.preprocess.knobs import MAX_IDS, Recipe
from sparkfit.preprocess.output import Format, format_named
from sparkfit.preprocess.output.dictionaries import DictionaryFiles
from sparkfit.preprocess.output.layout import Array, Levels, cut_range, values_in
from sparkfit.storage.places import Place


class Earlier(NamedTuple):
    """The dictionaries whose ids stay as they are. Without --dictionaries, they are empty."""

    folder: Place | None
    sizes: tuple[int, ...]  # each column's largest id
    text_bytes: tuple[int, ...]  # the size of each column's texts
    pending: tuple[Levels, ...]


class Entries(NamedTuple):
    """Consecutive entries of a column's dictionary, or of its pending values."""

    number: int
    column: int
    places: range  # Place 0 is that of id 1.
    is_pending: bool


def cut_entries(sizes: Sequence[int], pending: Sequence[Levels], step: int) -> list[Entries]:
    entries: list[Entries] = []
    for column, size in enumerate(sizes):
        for length, is_pending in ((size, False), (values_in(pending[column]), True)):
            for places in cut_range(range(length), step):
                entries.append(Entries(len(entries), column, places, is_pending))
    return entries


@dataclass(frozen=True, kw_only=True)
class Job(Recipe):
    """All that a task needs to know."""

    earlier: Earlier
    journal: Journal
    chunk_rows: int  # the most rows that a task holds at once
    broadcast_bytes: int
    chunks_at_once: int
    split_bytes: int  # the share of a file that Spark scans in one task

    @property
    def adds_ids(self) -> bool:
        return self.extend or not self.earlier.folder

    @property
    def last_id(self) -> int:
        """The largest that may be given."""
        return (self.max_ids or MAX_IDS) - 1

    @property
    def format(self) -> Format:
        return format_named(self.output_format)

    @property
    def columns(self) -> range:
        """The numbers of the categorical columns."""
        return range(len(self.schema.categorical))

    def dictionary(self, column: int, folder: Place | None = None) -> DictionaryFiles:
        return DictionaryFiles(folder or self.journal.staging, self.schema.keys, column)

    def earlier_entries(self) -> list[Entries]:
        """Cut the earlier dictionaries and pending values to fit tasks."""
        return cut_entries(self.earlier.sizes, self.earlier.pending, 4 * self.chunk_rows)

    def read_earlier(self, part: Entries) -> tuple[Array, Array]:
        """The entries' keys, and their ids or, if they are pending, their counts."""
        keys = self.dictionary(part.column, self.earlier.folder).keys(part.places, part.is_pending)
        places = np.arange(part.places.start, part.places.stop)
        if not part.is_pending:
            return keys, places + 1
        counts, values = np.array(self.earlier.pending[part.column]).T
        return keys, counts[values.cumsum().searchsorted(places, "right")]

    def file(self, folder: str, name: str | int) -> Place:
        return self.journal.scratch / folder / str(name)

    def chunk_file(self, piece: int, number: int) -> Place:
        return self.file("ingest", f"{piece}-{number}.chunk")


class Cut(NamedTuple):
    """What decides how the input is cut, and so which files scratch has."""

    chunk_rows: int
    split_bytes: int
    piece_bytes: int
    gzip_shares: int
    packs: int


@dataclass
class Receipt:
    """What the ingest found in consecutive pieces of the input."""

    piece: int  # the number of the first
    day: int
    present: list[int]  # the values in each categorical column
    kinds: list[list[str]]  # the kinds of each kept column's blocks
    chunk_rows: list[int] = field(default_factory=list)
    marks: list[tuple[int, int]] = field(default_factory=list)  # each piece's rows, and their mark
    clicks: int = 0
    skipped: int = 0  # bad rows that were set aside
    undefined: int = 0  # dense values of -3 or less, for which ln(x+3) is undefined
    vanished: int = 0  # dense values that are too near 0 for the output's type
    scanned: InputFile | None = None  # a file that the back end reads itself, storing no chunk


class Chunk(NamedTuple):
    """Consecutive input rows. Rows are numbered over all days, from 0."""

    piece: int
    number: int  # its place in the piece
    first_row: int
    rows: int


class Table(NamedTuple):
    """The ingested input. Train, test and validation follow one another in it."""

    chunks: tuple[Chunk, ...]
    split_rows: dict[str, int]
    scanned: Mapping[int, InputFile]  # The key is the first piece. Each split is a chunk.
    cut: Cut
    kept: tuple[str, ...]  # the types of those columns
    deciding: int  # So many of the first rows decide the ids.
    fresh: tuple[range, ...]  # those of them that no earlier run has counted

    @property
    def rows(self) -> int:
        return sum(self.split_rows.values())

    def selections(self, chunk: Chunk) -> Iterator[tuple[str, list[range]]]:
        """Yield a chunk's deciding rows and its fresh ones, numbered within it, with a name."""
        first = chunk.first_row
        for name, rows in (("deciding", (range(self.deciding),)), ("fresh", self.fresh)):
            after = rows[bisect_right(rows, first, key=lambda each: each.stop) :]
            within = takewhile(lambda each: each.start < first + chunk.rows, after)
            ends = ((max(r.start - first, 0), min(r.stop - first, chunk.rows)) for r in within)
            yield f"{name}-{first}", list(starmap(range, ends))


class Parsed(NamedTuple):
    """One chunk as the ingest hands it to a back end, which stores it as suits it."""

    labels: Array
    dense: Array  # rows x dense columns
    columns: Iterator[Hashed | Coded]
    kept: Sequence[Array]


class Found(NamedTuple):
    """What the count found in one column, or in a part of it."""

    column: int
    present: int  # cells with a value, in the rows that decide the ids
    levels: Levels  # the values without an id. Those that earn one are counted at the limit


class Ranks(NamedTuple):
    sizes: tuple[int, ...]  # each column's largest id
    pending: tuple[Levels, ...]
    forgotten: tuple[int, ...]  # the values that are past the bound on pending ones

    def last(self, column: int) -> int:
        """The rank of the last value that is pending."""
        return self.sizes[column] + values_in(self.pending[column])
