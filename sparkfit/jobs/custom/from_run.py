"""--from-run: which of the named runs to plan from, and how much larger the new input is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import human
from sparkfit.jobs.custom.measured import MARGIN, measured
from sparkfit.jobs.custom.sizing import INPUT_BYTES, Sizes
from sparkfit.jobs.custom.tables import Tables
from sparkfit.runs.history import latest_runs
from sparkfit.runs.learn import basis
from sparkfit.runs.pairing import is_same_job
from sparkfit.runs.run import Run

_MOST_RUNS = 10  # of a folder
_LEAST_SCANNED = 1 / 8  # assumed: a run that scanned less of its planned input had another


def from_logs(
    logs: Sequence[str], scale: float | None, tables: Tables | None
) -> tuple[Sizes, list[Finding]]:
    """`scale` outranks the size of `tables`, which are the new input."""
    given = [run for log in logs for run in latest_runs(log, _MOST_RUNS)]
    whole = [run for run in given if run.is_whole and run.total.tasks]
    latest = max(whole or given, key=lambda run: run.began)
    runs = [run for run in whole if is_same_job(run, latest)] or [latest]
    run, new_bytes = basis(runs), tables.stored_bytes if tables else None
    _refuse_unless_replayable(run)
    findings, old_bytes = list(_left_out(given, runs, latest)), _input_of(run)
    if new_bytes and scale:
        findings += _check_scale(scale, new_bytes, old_bytes)
    elif new_bytes:
        findings += _check_input(run, old_bytes)
        scale = new_bytes / old_bytes
    sizes = measured(runs, scale or 1, new_bytes or round(old_bytes * (scale or 1)) or None)
    assert sizes.seen
    # A heap is made smaller only by what it was seen to hold.
    seen = replace(
        sizes.seen, heap=sizes.seen.heap if run.heap_peak else max(run.heap, sizes.seen.heap)
    )
    files = tables.files if tables else None
    return replace(sizes, seen=seen, tables=replace(sizes.tables, files=files)), findings


def _refuse_unless_replayable(run: Run) -> None:
    if not (run.total.tasks and run.slots):
        raise UsageError(f"{run.log} has no task that ran on an executor. Give another run's log.")
    if run.stage_count > len(run.stages):
        raise UsageError(
            f"{run.log} has {run.stage_count:,} stages, which are too many to replay. Run the job "
            "for fewer of its rounds, and give the rest as --scale."
        )


def _left_out(given: Sequence[Run], taken: Sequence[Run], latest: Run) -> Iterator[Finding]:
    for run in (run for run in given if all(run is not each for each in taken)):
        if run.is_whole:
            message = f"{run.log} is left out, as its stages are not those of {latest.log}."
            yield Finding.info("run-left-out", message)
        elif run.began > latest.began:
            message = f"The later run {run.log} failed or has not ended, so it is left out."
            fix = (
                "This plan may fail likewise. `sparkfit tune` on that log gives settings to --set."
            )
            yield Finding.warning("run-left-out", message, fix)


def _input_of(run: Run) -> int:
    """The size of the run's input, or 0. A bundle may have run on other input than its plan's."""
    planned, scanned = run.conf.count(INPUT_BYTES), run.scanned_bytes
    return 0 if not planned or 0 < scanned < planned * _LEAST_SCANNED else max(planned, scanned)


def _check_input(run: Run, old_bytes: int) -> Iterator[Finding]:
    planned, scanned = run.conf.count(INPUT_BYTES), run.scanned_bytes
    what = f"The run of {run.log} was " + (
        f"planned for {human(planned)}" if planned else "not planned by sparkfit"
    )
    what += f", and its queries scanned {human(scanned)}" if scanned else ""
    fix = "--scale, the new input's size over that one's."
    if not old_bytes:
        raise UsageError(f"{what}, so the size of its input is not known. Give {fix}")
    if 0 < scanned < old_bytes / MARGIN:
        fix = f"If it ran on other input than that, give {fix}"
        yield Finding.info("input-changed", f"{what} of that.", fix)


def _check_scale(scale: float, new_bytes: int, old_bytes: int) -> Iterator[Finding]:
    if old_bytes and not 1 / MARGIN < new_bytes / old_bytes / scale < MARGIN:
        message = (
            f"The plan is for --scale {scale:g}, but {human(new_bytes)} is "
            f"{new_bytes / old_bytes:,.2f} times the run's {human(old_bytes)}."
        )
        yield Finding.warning("input-changed", message, "Drop --scale to plan for that input.")
