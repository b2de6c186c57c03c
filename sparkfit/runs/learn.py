"""From one or more runs of a job, to what it would ask of a cluster at another size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import linear_regression

from sparkfit.runs.costs import plain_work
from sparkfit.runs.pairing import paired
from sparkfit.runs.run import Run
from sparkfit.runs.steps import cluster_of, steps_of
from sparkfit.runs.workload import Cluster, Step, Workload

# These are assumed.
_SAME_SIZE = 1.25  # Inputs that differ by less than this factor are of one size.
_TELLING_SIZE = 1.9  # Unless they differ by this much, noise would decide a stage's growth.
_TELLING_WORK = 2000  # With fewer milliseconds of work, a stage's time says little of its growth.
_STEEP, _STEEPEST = 1.3, 2  # A stage that grows by a power of the input has one between these.
_PLANNING_MS = 500  # So much of the driver's time after a stage is not spent on its results.

_Twin = tuple[float, Cluster, Step]  # a run's size over the replayed one's, its cluster, its step


def basis(runs: Sequence[Run]) -> Run:
    """The run to replay: the largest or, of several such, the latest."""
    largest = max(run.size for run in runs)
    return max((run for run in runs if run.size * _SAME_SIZE >= largest), key=lambda run: run.began)


def learn(runs: Sequence[Run], scale: float = 1, input_bytes: int | None = None) -> Workload:
    """The job for an input `scale` times that of the runs' `basis`."""
    run = basis(runs)
    ran_on, own = cluster_of(run), steps_of(run)
    twins: dict[int, list[_Twin]] = {id: [(1, ran_on, step)] for id, step in own.items()}
    smaller = [other for other in runs if other.size * _TELLING_SIZE <= run.size]
    for other in smaller:
        size, cluster, theirs = other.size / run.size, cluster_of(other), steps_of(other)
        for id, stage in paired(run, other).items():
            twins[id].append((size, cluster, theirs[stage.id]))
    steps = [_grown(step, twins[id], scale) if step.grows else step for id, step in own.items()]
    ended = max((run.stages[id].ended for id in own), default=0)
    last = [step for id, step in zip(own, steps, strict=True) if run.stages[id].ended == ended]
    return Workload(
        log=run.log,
        runs=1 + len(smaller),
        scale=scale,
        input_bytes=input_bytes,
        is_whole=run.is_whole,
        ran_on=ran_on,
        steps=tuple(replace(s, gap=_gap(s.gap, [steps[at] for at in s.waits_for])) for s in steps),
        last_gap=_gap(run.ms - ended, last),
    )


def _gap(ms: int, after: Sequence[Step]) -> int:
    """The driver's time does not grow, unless it follows a stage whose rows the driver collects."""
    growth = max((step.growth for step in after if step.result_bytes), default=1)
    return ms + round(max(0, ms - _PLANNING_MS) * (growth - 1))


def _grown(step: Step, twins: Sequence[_Twin], scale: float) -> Step:
    def growth(figure: Callable[[Step, Cluster], float], least: float, default: float) -> float:
        points = [(size, figure(twin, ran_on)) for size, ran_on, twin in twins]
        points = [(size, value) for size, value in points if value >= least]
        is_fitted = len(points) > 1 and points[0][0] == 1
        return round(_extended(points, scale), 9) if is_fitted else default

    data = growth(lambda twin, _: twin.bytes, 1, scale)
    tables = growth(lambda twin, _: sum(join.table_bytes for join in twin.joins), 1, scale)
    work = growth(plain_work, _TELLING_WORK, data)
    return replace(step, growth=data, work_growth=work, table_growth=tables)


def _extended(points: Sequence[tuple[float, float]], scale: float) -> float:
    """A figure at `scale`, over its first value, which is at 1.

    A line keeps what is fixed apart from what grows. A power would magnify noise, and most steep
    growth levels off, so it is followed only as far again as it was measured.
    """
    sizes, values = zip(*points, strict=True)
    power = linear_regression(list(map(math.log, sizes)), list(map(math.log, values))).slope
    if power > _STEEP or scale < min(sizes):
        reach = min(scale, 1 / min(sizes))
        return float(reach ** min(_STEEPEST, max(0, power)) * scale / reach)
    slope = max(0, linear_regression(sizes, values).slope / values[0])
    return max(1 + slope * (scale - 1), min(1, scale) ** _STEEPEST)
