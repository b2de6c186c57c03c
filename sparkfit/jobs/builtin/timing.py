"""The time of the built-in job's stages, and the rates that a calibration gives for it."""

from collections.abc import Mapping
from typing import NamedTuple

from sparkfit.base.units import ceil_div
from sparkfit.hardware.model import GPU_RATES
from sparkfit.jobs.builtin.work import Work, is_scanned, row_costs
from sparkfit.jobs.joins import operator_cores
from sparkfit.preprocess.knobs import STAGES, gzip_shares
from sparkfit.sizing.demand import OTHER_CPUS, Concurrency
from sparkfit.sizing.plan import Plan

# Measured on plain text: core-seconds for a million rows, and the seconds that it takes to start.
# `sparkfit calibrate` saves rates under these names, or with GPU_RATES for `sql` if it ran on GPUs.
RATES = {
    **{"arrow.ingest": 0.9, "arrow.count": 0.13, "arrow.rank": 0.04, "arrow.encode": 0.4},
    **{"arrow.write": 0.45, "arrow.verify": 0.07, "arrow.start": 9.0},
    **{"sql.ingest": 34.0, "sql.count": 1.5, "sql.rank": 0.4, "sql.encode": 28.0},
    **{"sql.write": 0.5, "sql.verify": 0.3, "sql.start": 55.0},
}
POOL_RATES = {"arrow.start": 1.0}  # measured: where no JVM is started
QUERY_STAGES = ("count", "rank", "encode")  # `sql` runs these as queries, and the scan too.
# Derived: for rows that Python has read, the count does the tally too, and the encoding no parsing.
FROM_PYTHON = {"count": 4.0, "encode": 0.6}
PYTHON_INGEST = 3.0  # measured: the rate at which Python reads for `sql`, in place of its ingest
INFLATE = 0.21  # measured: the time to inflate gzip, as a share of the ingest of plain text


class StageTime(NamedTuple):
    """What a `Demand` says of time."""

    seconds: float
    start: float
    spread: tuple[float, float]


class Timing(NamedTuple):
    """The wall time of one calibration run, in all and by stage."""

    rows: int
    seconds: float
    stages: Mapping[str, float]


def stage_time(
    work: Work, stage: str, at_once: Concurrency, rates: Mapping[str, float]
) -> StageTime:
    measured = _measured_as(work, at_once)
    rate = rates.get(f"{measured}.{stage}", RATES[f"{work.backend}.{stage}"])
    start = rates.get(f"{measured}.start", RATES[f"{work.backend}.start"])
    calibrated = f"{measured}.{stage}" in rates and work.dataset.schema.is_criteo
    if work.backend == "sql" and not is_scanned(work):
        rate = PYTHON_INGEST if stage == "ingest" else rate * FROM_PYTHON.get(stage, 1)
        calibrated = False
    millions = work.dataset.rows * row_costs(work).time / 1e6
    seconds = rate * millions / _busy(work, stage, at_once)
    spread = OTHER_CPUS
    if calibrated:  # That was on plain text.
        spread = (1, 1 if work.dataset.encoding == "text" else 2)
    return StageTime(seconds, start if stage == STAGES[0] else 0, spread)


def rates_from(plan: Plan, work: Work, small: Timing, large: Timing) -> dict[str, float]:
    """The rates that predict both runs, from a line through each stage's times."""
    first, millions = plan.stages[0], (large.rows - small.rows) / 1e6
    at_once = Concurrency(first.slots // first.executors, first.slots, bool(plan.stack.rapids))
    slopes = {name: max(0, large.stages[name] - small.stages[name]) / millions for name in STAGES}
    rates = {name: slope * _busy(work, name, at_once) for name, slope in slopes.items()}
    rates["start"] = max(0, large.seconds - sum(slopes.values()) * large.rows / 1e6)
    measured = _measured_as(work, at_once)
    return {f"{measured}.{name}": max(0.001, round(rate, 3)) for name, rate in rates.items()}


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
