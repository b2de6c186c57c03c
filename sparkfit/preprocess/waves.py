"""The write stage. It goes in waves, so that scratch shrinks as the output grows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.output.layout import Encoded, Shape
from sparkfit.preprocess.output.writing import flush
from sparkfit.preprocess.records import Job, Part, Wave, Written
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage.checksums import Checksums, Span, join, merge

_ROW_SECONDS = 3e-7  # the rough time to sort and write a row, to balance tasks

_Done = tuple[Written, list[Span]]


def write_all(
    job: Job, runner: Runner, shape: Shape, waves: Sequence[Wave]
) -> tuple[list[Written], Checksums]:
    """Write the unfinished waves. Returns what all the parts hold."""
    journal = job.journal
    with ThreadPoolExecutor(1) as background:
        recorded = background.submit(lambda: None)
        for number, wave in enumerate(waves):
            if not journal.is_done(task := f"write-{number}"):
                parts, write = wave.parts(), partial(_write_part, job, shape, wave.read)
                seconds = [part.rows * _ROW_SECONDS for part in parts]
                done = runner.as_round(number, len(waves)).map(write, parts, seconds)
                recorded.result()  # So at most two waves are on the disk twice.
                recorded = background.submit(_record, journal, task, wave, done)
        recorded.result()
    results = [journal.result(f"write-{number}") for number in range(len(waves))]
    spans = [Span(journal.staging / name, *rest) for _, some in results for name, *rest in some]
    files = join([*spans, *job.format.finish(journal.staging, shape)])
    written = [Written(*each) for some, _ in results for each in some]
    return written, {path: span.crc for path, span in files.items()}


def _write_part(job: Job, shape: Shape, read: Callable[[Part], Encoded], part: Part) -> _Done:
    rows = read(part)
    spans = job.format.write_part(job.journal.staging, shape, part.split, part.offset, rows)
    clicks, *with_ids = (int(np.count_nonzero(column)) for column in (rows.labels, *rows.ids))
    return Written(part.split, clicks, with_ids), spans


def _record(journal: Journal, task: str, wave: Wave, done: Sequence[_Done]) -> None:
    """Free a wave's scratch, once its rows are on the disk and a crash cannot take them too."""
    spans = merge(span for _, some in done for span in some)
    flush(files := dict.fromkeys(span.path for span in spans))  # Later waves add to these.
    named = [(str(span.path.relative_to(journal.staging)), *span[1:]) for span in spans]
    journal.finish(task, ([written for written, _ in done], named), files, wave.files, durably=True)
