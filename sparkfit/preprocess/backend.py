"""What the stages ask of a back end, and how both write the dictionaries and the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import Source
from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import Array, Encoded, Shape, cut_range
from sparkfit.preprocess.output.raw import flush, write_at
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.progress import Reporter
from sparkfit.preprocess.records import Cut, Entries, Found, Job, Ranks, Receipt, Table
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage.checksums import Checksums, Span, join, merge

_BLOCK_KEYS = 2**18  # At up to 8 bytes each, 2 MiB of a dictionary is read back at once.
_ROW_SECONDS = 3e-7  # the rough time to sort and write a row, to balance tasks
_Done = tuple["Written", list[Span]]


class Part(NamedTuple):
    """Consecutive rows of one split. It is small, as thousands pass through the driver."""

    split: str
    offset: int
    rows: int
    source: range  # the rows' place, in its back end's terms


class Written(NamedTuple):
    """What some rows of the output hold."""

    split: str
    clicks: int
    with_ids: list[int]  # each column's ids that are not 0


class Wave(NamedTuple):
    """The parts that are written together."""

    parts: Callable[[], list[Part]]  # This works only while the files are there.
    read: Callable[[Part], Encoded]
    files: Sequence[Path]  # These can go once the wave is written.


@dataclass
class Backend(ABC):
    """Each step leaves its work in its stage's folder, and raises Damaged for an unsound input.

    It returns the checksums of those of its files that its tasks have not put in the journal.
    """

    job: Job
    runner: Runner
    reporter: Reporter

    @abstractmethod
    def ingest(self, source: Source, cut: Cut, pieces: dict[int, Piece]) -> list[Receipt]:
        """Validate all of the input, and store what later steps need of it."""

    @abstractmethod
    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        """Count values.

        A value's count is its earlier count and its fresh rows, or its rows in this input if those
        are more. It earns an id at the limit, but only in a run that adds ids and sees it, as its
        text is not carried. Otherwise its count stays below the limit.
        """

    @abstractmethod
    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        """Write the new ids and the pending values to the output. Returns their `entry_sum`."""

    @abstractmethod
    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        """Replace keys by ids, and group the rows by where they go."""

    @abstractmethod
    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        """The encoded rows, for the writer."""

    def write(self, table: Table, shape: Shape) -> tuple[list[Written], Checksums]:
        """Write the rows in waves, so that scratch shrinks as the output grows."""
        job, journal, waves = self.job, self.job.journal, self.waves(table, shape.sizes)
        with ThreadPoolExecutor(1) as background:
            recorded = background.submit(lambda: None)
            for number, wave in enumerate(waves):
                if not journal.is_done(task := f"write-{number}"):
                    parts, write = wave.parts(), partial(_write_part, job, shape, wave.read)
                    seconds = [part.rows * _ROW_SECONDS for part in parts]
                    done = self.runner.as_round(number, len(waves)).map(write, parts, seconds)
                    recorded.result()  # So at most two waves are on the disk twice.
                    recorded = background.submit(_record, journal, task, wave, done)
            recorded.result()
        results = [journal.result(f"write-{number}") for number in range(len(waves))]
        spans = [Span(journal.staging / name, *at) for _, some in results for name, *at in some]
        files = join([*spans, *job.format.finish(journal.staging, shape)])
        written = [Written(*each) for some, _ in results for each in some]
        return written, {path: span.crc for path, span in files.items()}


def entry_sum(ids: Array, keys: Array) -> int:
    """A checksum of dictionary entries. Those of any parts add up to the whole's, modulo 2^64."""
    return int(ids.astype(np.uint64) @ keys.astype(np.uint64))


def write_keys(job: Job, ranks: Ranks, column: int, ranked: Array, keys: Array) -> int:
    """Record the keys whose ranks give a new id or make them pending. Returns their `entry_sum`."""
    files, size, total = job.dictionary(column), ranks.sizes[column], 0
    for path, after, last, base in (
        (files.paths[0], job.earlier.sizes[column], size, 0),
        (files.pending_path, size, ranks.last(column), size),
    ):
        chosen = (ranked > after) & (ranked <= last)
        if len(numbers := ranked[chosen] - base):
            some, width = keys[chosen], keys.itemsize
            write_at(path, (((int(numbers[a]) - 1) * width, some[a:b]) for a, b in _runs(numbers)))
            total += entry_sum(numbers, some)
    return total


def write_texts(job: Job, column: int, ids: Array, texts: Texts, ends: Array) -> None:
    """Record these ids' values. `ends` has the offset at which each ends in the file of text."""
    (_, ends_path, text_path), runs = job.dictionary(column).paths, _runs(ids)
    write_at(ends_path, (((int(ids[a]) - 1) * 8, ends[a:b]) for a, b in runs))
    pieces = ((ends[b - 1], texts.data[texts.offsets[a] : texts.offsets[b]]) for a, b in runs)
    write_at(text_path, ((int(end) - len(text), text) for end, text in pieces))


def _runs(numbers: Array) -> list[tuple[int, int]]:
    """Where each run of consecutive numbers starts and stops. Each is one write."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    return list(pairwise([*starts, len(numbers)]))


def sum_entries(job: Job, part: Entries) -> int:
    """Read entries back, and return the `entry_sum` of the new ones.

    Raises Damaged if an earlier one has changed, or if a value is not the one that its key is of.
    """
    files, total = job.dictionary(part.column), 0
    paths = [files.pending_path] if part.is_pending else files.paths
    known = 0 if part.is_pending else job.earlier.sizes[part.column]
    try:
        sizes = [path.stat().st_size for path in paths]
        step = _BLOCK_KEYS * (sizes[0] + 1) // (sum(sizes) + 1) + 1
        for places in cut_range(part.places, step):
            keys = files.keys(places, part.is_pending)
            old = len(range(places.start, min(known, places.stop)))
            earlier = job.dictionary(part.column, job.earlier.folder)
            if old and not np.array_equal(earlier.keys(places[:old]), keys[:old]):
                raise Damaged(str(paths[0]))
            if len(paths) > 1 and not np.array_equal(files.texts(places).keys(), keys):
                raise Damaged(str(paths[-1]))
            total += entry_sum(np.arange(places.start + old, places.stop) + 1, keys[old:])
    except (FileNotFoundError, ValueError):
        raise Damaged(str(paths[0])) from None
    return total


def _write_part(job: Job, shape: Shape, read: Callable[[Part], Encoded], part: Part) -> _Done:
    rows = read(part)
    spans = job.format.write(job.journal.staging, shape, part.split, part.offset, rows)
    clicks, *with_ids = (int(np.count_nonzero(column)) for column in (rows.labels, *rows.ids))
    return Written(part.split, clicks, with_ids), spans


def _record(journal: Journal, task: str, wave: Wave, done: Sequence[_Done]) -> None:
    """Free a wave's scratch, once its rows are on the disk and a crash cannot take them too."""
    spans = merge(span for _, some in done for span in some)
    flush(files := dict.fromkeys(span.path for span in spans))  # Later waves add to these.
    named = [(str(span.path.relative_to(journal.staging)), *span[1:]) for span in spans]
    journal.finish(task, ([written for written, _ in done], named), files, wave.files, durably=True)
