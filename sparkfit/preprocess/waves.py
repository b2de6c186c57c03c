"""The write stage, on the driver. It goes in waves, so that scratch shrinks as the output grows."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from operator import add

from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.model import Job, Part, Wave, Written
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import Shape
from sparkfit.preprocess.output.writing import flush
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.writer import write_part
from sparkfit.storage.checksums import Checksums, Span, join, merge

_ROW_SECONDS = 3e-7  # roughly, to sort and write a row; only to balance tasks


def write_all(
    job: Job, runner: Runner, shape: Shape, waves: Sequence[Wave]
) -> tuple[dict[str, Written], Checksums]:
    """Write the unfinished waves. Returns what each split holds."""
    journal = Journal(job.scratch, job.staging)
    with ThreadPoolExecutor(1) as background:
        recorded = background.submit(lambda: None)
        for number, wave in enumerate(waves):
            if not journal.is_done(step := f"write/{number}"):
                parts, write = wave.parts(), partial(write_part, job, shape, wave.read)
                seconds = [part.rows * _ROW_SECONDS for part in parts]
                written = runner.as_round(number, len(waves)).map(write, parts, seconds)
                recorded.result()  # so that at most two waves are on the disk twice
                recorded = background.submit(_record, journal, step, wave, parts, written)
        recorded.result()
    results = [journal.result(step) for step in journal.steps("write")]
    spans = [Span(job.staging / name, *rest) for each in results for name, *rest in each["spans"]]
    files = join([*spans, *format_named(job.output_format).finish(job.staging, shape)])
    totals = _totals(pair for each in results for pair in each["counts"].items())
    return totals, {path: span.crc for path, span in files.items()}


def _record(
    journal: Journal,
    step: str,
    wave: Wave,
    parts: Sequence[Part],
    written: Sequence[tuple[Written, list[Span]]],
) -> None:
    """Free a wave's scratch, once its rows are on the disk and a crash cannot take them too."""
    spans = merge(chain(*(spans for _, spans in written)))
    # Later waves add to these files, so the record lists them without a CRC.
    flush(files := dict.fromkeys((span.path for span in spans), 0))
    result = {
        "counts": _totals((p.split, n) for p, (n, _) in zip(parts, written, strict=True)),
        "spans": [(str(each.path.relative_to(journal.staging)), *each[1:]) for each in spans],
    }
    journal.finish(step, result, files, wave.files)
    journal.flush(step)
    journal.free(step)


def _totals(counts: Iterable[tuple[str, Written]]) -> dict[str, Written]:
    totals: dict[str, Written] = {}
    for split, (clicks, with_ids) in counts:
        before = totals.get(split, Written(0, [0] * len(with_ids)))
        totals[split] = Written(before.clicks + clicks, list(map(add, before.with_ids, with_ids)))
    return totals
