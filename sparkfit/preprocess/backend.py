"""What the stages ask of a back end, and how both write the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkfit.preprocess.background import Background
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import Source
from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.output.layout import Encoded, Shape
from sparkfit.preprocess.progress import Reporter
from sparkfit.preprocess.records import Cut, Found, Job, Ranks, Receipt, Table
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage.checksums import Checksums, Span, join, merge
from sparkfit.storage.files import flush
from sparkfit.storage.places import Place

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

    # It gives them, and what a task reads one with. This works only while the files are there.
    open: Callable[[], tuple[list[Part], Callable[[Part], Encoded]]]
    files: Sequence[Place]  # These can go once the wave is written.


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
        background = Background()
        try:
            for number, wave in enumerate(waves):
                if not journal.is_done(task := f"write-{number}"):
                    parts, read = wave.open()
                    write = partial(_write_part, job, shape, read)
                    seconds = [part.rows * _ROW_SECONDS for part in parts]
                    done = self.runner.as_round(number, len(waves)).map(write, parts, seconds)
                    background.finish()  # So at most two waves are on the disk twice.
                    background.begin(_record, journal, task, wave, done)
        finally:
            background.finish()
        results = [journal.result(f"write-{number}") for number in range(len(waves))]
        spans = [span for _, named in results for span in journal.spans(named)]
        files = join([*spans, *job.format.finish(journal.staging, shape)])
        written = [Written(*each) for some, _ in results for each in some]
        return written, {path: span.crc for path, span in files.items()}


def _write_part(job: Job, shape: Shape, read: Callable[[Part], Encoded], part: Part) -> _Done:
    rows = read(part)
    spans = job.format.write(job.journal.staging, shape, part.split, part.offset, rows)
    clicks, *with_ids = (int(np.count_nonzero(column)) for column in (rows.labels, *rows.ids))
    return Written(part.split, clicks, with_ids), spans


def _record(journal: Journal, task: str, wave: Wave, done: Sequence[_Done]) -> None:
    """Free a wave's scratch, once its rows are on the disk and a crash cannot take them too."""
    spans = merge(span for _, some in done for span in some)
    flush(files := dict.fromkeys(span.path for span in spans))  # Later waves add to these.
    result = [written for written, _ in done], journal.named(spans)
    journal.finish(task, result, files, wave.files, durably=True)
