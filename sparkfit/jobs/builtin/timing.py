"""The time of the built-in job's stages, and the rates that a calibration gives for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sparkfit.base.units import ceil_div
from sparkfit.hardware.model import GPU_RATES
from sparkfit.jobs.builtin.work import Work, is_scanned, value_bytes
from sparkfit.jobs.joins import operator_cores
from sparkfit.preprocess.knobs import STAGES, gzip_shares
from sparkfit.sizing.demand import OTHER_CPUS, Concurrency, widest
from sparkfit.sizing.plan import Plan
from sparkfit.spark import gpu
from sparkfit.spark.gpu_costs import GPU_START, gpu_cores

# Measured on plain text: core-seconds for a million rows, and the seconds that it takes to start.
# `sparkfit calibrate` saves rates under these names, or with GPU_RATES for `sql` if it ran on GPUs.
RATES = {
    **{"arrow.ingest": 0.6, "arrow.count": 0.11, "arrow.rank": 0.04, "arrow.encode": 0.3},
    **{"arrow.write": 0.32, "arrow.verify": 0.06, "arrow.start": 7.0},
    **{"sql.ingest": 34.0, "sql.count": 1.5, "sql.rank": 0.4, "sql.encode": 28.0},
    **{"sql.write": 0.5, "sql.verify": 0.3, "sql.start": 55.0},
}
# Measured on other logs: further core-seconds for each byte of text that a stage moves.
TEXT_RATES = {"ingest": 3.4e-9, "count": 1.8e-9, "rank": 1.8e-9}
EARLIER_RATE = 1e-7  # measured: core-seconds to count against an entry of --dictionaries
# Measured on Parquet: a file's core-seconds in the ingest, and its seconds on the driver.
FILE_RATE, FILE_SECONDS = 0.004, 0.002
OTHER_LOGS = (0.7, 1.4)  # assumed: the next logs may have other columns than those that were timed
POOL_RATES = {"arrow.start": 2.0}  # measured: where no JVM is started
QUERY_STAGES = ("count", "rank", "encode")  # `sql` runs these as queries, and the scan too.
# Derived: for rows that Python has read, the count does the tally too, and the encoding no parsing.
FROM_PYTHON = {"count": 4.0, "encode": 0.6}
PYTHON_INGEST = 3.0  # measured: the rate at which Python reads for `sql`, in place of its ingest
INFLATE = 0.6  # measured: the time to inflate gzip, as a share of the ingest of plain text


class StageTime(NamedTuple):
    """What a `Demand` says of time."""

    seconds: float
    start: float
    spread: tuple[float, float]


class Timing(NamedTuple):
    """The wall time of one run, in all and by stage."""

    rows: int
    seconds: float
    stages: Mapping[str, float]


def time_of(
    work: Work, stages: Sequence[str], at_once: Concurrency, rates: Mapping[str, float]
) -> StageTime:
    times = [_stage_time(work, stage, at_once, rates) for stage in stages]
    seconds, starts, spreads = zip(*times, strict=True)
    return StageTime(sum(seconds), sum(starts), widest(spreads))


def _stage_time(
    work: Work, stage: str, at_once: Concurrency, rates: Mapping[str, float]
) -> StageTime:
    engine, own = _measured_as(work, at_once), _measured_on(work, at_once)
    rate = rates.get(f"{engine}.{stage}", RATES[f"{work.backend}.{stage}"])
    start = RATES[f"{work.backend}.start"] + (GPU_START if at_once.gpu_tasks else 0)
    start = rates.get(f"{engine}.start", start)
    spread = OTHER_CPUS
    if work.backend == "sql" and not is_scanned(work):
        rate = PYTHON_INGEST if stage == "ingest" else rate * FROM_PYTHON.get(stage, 1)
    elif f"{engine}.{stage}" in rates and work.dataset.schema.is_criteo:
        spread = (1, 2)  # That was on plain text.
    further = _text_seconds(work, stage)
    if f"{own}.{stage}" in rates:
        rate, spread = rates[f"{own}.{stage}"], (1, 1)
        if not work.dataset.schema.is_criteo:  # The run that was timed had its text too.
            spread, further = OTHER_LOGS, 0
    further += _fixed_seconds(work, stage)
    seconds = (rate * _millions(work, work.dataset.rows) + further) / _busy(work, stage, at_once)
    start += work.dataset.files * FILE_SECONDS
    return StageTime(seconds, start if stage == STAGES[0] else 0, spread)


def _text_seconds(work: Work, stage: str) -> float:
    """Core-seconds for values that are text."""
    data = work.dataset
    text = value_bytes(work) * data.rows if data.schema.keys.has_text else 0
    if text and stage == "ingest":  # It also reads the values that repeat.
        text = max(text, data.text_bytes)
    return text * TEXT_RATES.get(stage, 0)


def _fixed_seconds(work: Work, stage: str) -> float:
    """Core-seconds that do not grow with the rows: for files, and for earlier dictionaries."""
    files, earlier = work.dataset.files * FILE_RATE, work.earlier_entries * EARLIER_RATE
    return {"ingest": files, "count": earlier}.get(stage, 0)


def rates_from(plan: Plan, work: Work, small: Timing, large: Timing) -> dict[str, float]:
    """The rates that predict both runs, from a line through each stage's times."""
    at_once, rows = _concurrency(plan), large.rows - small.rows
    longer = {name: max(0, large.stages[name] - small.stages[name]) for name in STAGES}
    start = large.seconds - sum(longer.values()) * large.rows / rows
    rates = rates_of_run(plan, work, Timing(rows, 0, longer))
    return rates | {f"{_measured_as(work, at_once)}.start": _stored(start)}


def rates_of_run(plan: Plan, work: Work, run: Timing) -> dict[str, float]:
    """The rates that predict the stages of one run."""
    at_once, millions = _concurrency(plan), _millions(work, run.rows)

    def rate(stage: str) -> float:
        spent = run.stages[stage] * _busy(work, stage, at_once)
        return _stored((spent - _fixed_seconds(work, stage)) / millions)

    return {f"{_measured_on(work, at_once)}.{stage}": rate(stage) for stage in STAGES}


def _stored(rate: float) -> float:
    return max(0.001, round(rate, 3))


def _millions(work: Work, rows: int) -> float:
    """These rows, as so many millions of Criteo's."""
    return rows * work.row.time / 1e6


def _concurrency(plan: Plan) -> Concurrency:
    first = plan.stages[0]
    at_once = Concurrency(first.slots // first.executors, first.slots)
    if not plan.stack.rapids:
        return at_once
    return replace(at_once, gpu_tasks=1, gpu_cores=gpu_cores(gpu.smallest(gpu.used(plan.site))))


def _measured_on(work: Work, at_once: Concurrency) -> str:
    """Rates from other input than Criteo's plain text hold only for input of their kind."""
    data = work.dataset
    kinds = (
        None if data.schema.is_criteo else "own",
        None if data.encoding == "text" else data.encoding,
    )
    return "-".join(filter(None, (_measured_as(work, at_once), *kinds)))


def _measured_as(work: Work, at_once: Concurrency) -> str:
    return GPU_RATES if at_once.gpu_tasks else work.backend


def _busy(work: Work, stage: str, at_once: Concurrency) -> float:
    """How many cores' work is done at once. Tasks that share a gzip file each inflate all of it."""
    is_query = is_scanned(work) if stage == "ingest" else stage in QUERY_STAGES
    if work.backend == "sql" and is_query:
        return operator_cores(at_once)
    if stage == "ingest" and work.dataset.encoding == "gzip":
        days = len(work.dataset.day_rows)
        shares = gzip_shares(days, at_once.slots)
        return days / ceil_div(days, at_once.slots) / (1 / shares + INFLATE)
    return at_once.slots
