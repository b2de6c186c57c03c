"""A job's time on any cluster, from a run of it. This is arithmetic only.

A stage's measured time is first freed of what the run's own cluster added to it: the JVM's warm-up,
spill and sharing a machine. What remains grows with the data, and is charged the new cluster's
costs. The stages then take the slots in the order in which they ran, and wait for the driver.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparkfit.base.units import GIB, MIB
from sparkfit.runs.workload import Cluster, Step, Workload
from sparkfit.spark.gpu_costs import GPU_START, slot_speed

# Measured, on the jobs that benchmarks/replay.py lists as fitted. Times are milliseconds.
WARM_UP = 3000  # the most that a slot loses to code that is not yet compiled, in a new stage
WARM_UP_WORK = 600  # It has lost half of that when it has done this much work.
ALONE = 0.45  # An executor of one slot loses this share of it, as the compiler gets other cores.
CROWDING = 0.2  # Tasks that fill a machine are this much slower than one that is alone.
HASHING = 0.8  # a stage's work with hash joins, over that with sort-merge joins
SHUFFLED_ROW = 0.0003  # to shuffle a row and join it, beyond looking it up in a broadcast table
SPILLED_MIB = 3.0  # to write a MiB of memory to disk, and to read it again
TASK = 10  # to send a task, and to collect its result

EXECUTORS_START = 8000  # derived from published logs: a cluster's start, beyond local mode's
USUAL_DISK = GIB  # assumed: bytes a second, where a machine's disks are not described
SPREAD = (0.72, 1.4)  # The real time lies between these multiples. The benchmark checks that.
GPU_DOUBT = 1.5  # assumed: a GPU may be so many times faster, or slower, than we take it to be
LEAST_GAIN = 0.1  # assumed: more machines are of no help if they save less than this share
_OPEN_COST, _LEAST_PARTITION = 4 * MIB, MIB  # documented: Spark cuts no smaller pieces
# Assumed: Spark reckons a table at between all and this share of its files, by the columns read.
_LEAST_READ = 1 / 8


@dataclass(frozen=True)
class Estimate:
    """An application's seconds, from Spark's start to its end."""

    expected: float
    low: float
    high: float


class _Load(NamedTuple):
    """What a step asks of a cluster, in milliseconds."""

    work: float  # of all its tasks together
    longest: float  # of one task
    tail: float  # for which its last tasks go on, when the other slots are free
    disks: float


def estimate(job: Workload, cluster: Cluster) -> Estimate:
    expected = fastest = slowest = replay(job, cluster)
    if cluster.gpu_cores and not job.ran_on.gpu_cores:
        fastest, slowest = (replay(job, cluster, by) for by in (GPU_DOUBT, 1 / GPU_DOUBT))
    elif job.ran_on.gpu_cores and not cluster.gpu_cores:
        fastest, slowest = (replay(job, cluster, by) for by in (1 / GPU_DOUBT, GPU_DOUBT))
    return Estimate(*(round(s, 1) for s in (expected, fastest * SPREAD[0], slowest * SPREAD[1])))


def replay(job: Workload, cluster: Cluster, gpu_factor: float = 1) -> float:
    """The expected seconds, if a GPU is `gpu_factor` times as fast as we take it to be."""
    ready = full_until = opens = disks_until = 0.0
    is_cached = sum(step.moved * step.growth for step in job.steps) * 2 < _ram(cluster)
    ends, ran_on = list[float](), job.ran_on
    if (
        ran_on.gpu_cores and cluster.gpu_cores
    ):  # A log does not name its GPUs, so they may be these.
        ran_on = replace(ran_on, gpu_cores=cluster.gpu_cores)
    for step in job.steps:
        ready = max([ready, *(ends[at] for at in step.waits_for)]) + step.gap
        load = _load(step, ran_on, cluster, gpu_factor)
        start = max(ready, opens)
        full_until = max(full_until, ready) + load.work / cluster.slots
        disks_until = max(disks_until, ready) + (0 if is_cached else load.disks)
        ends.append(max(full_until + load.tail, start + load.longest, disks_until))
        opens = max(start, full_until - load.longest)
    total = max(ends, default=0) + job.last_gap
    idle = job.last_gap + sum(step.gap for step in job.steps)
    # A run that took less time to start than we assume cannot be spared more than it took.
    return (total + max(-idle, _start(cluster) - _start(ran_on))) / 1000


def with_machines(cluster: Cluster, machines: int) -> Cluster:
    """More or fewer of the same machines, with the partitions that a plan would give them."""
    slots = max(1, round(cluster.slots * machines / cluster.machines))
    partitions = max(cluster.partitions, slots) if machines > cluster.machines else None
    is_local = cluster.is_local and machines == 1
    changed = replace(cluster, slots=slots, machines=machines, is_local=is_local)
    return replace(changed, partitions=partitions or cluster.partitions)


def useful_machines(job: Workload, cluster: Cluster, most: int) -> int:
    """The fewest such machines that are nearly as fast as any number up to `most`."""
    enough = replay(job, with_machines(cluster, most)) * (1 + LEAST_GAIN)
    counts = range(1, most + 1)
    return 1 + bisect_left(
        counts, True, key=lambda n: replay(job, with_machines(cluster, n)) <= enough
    )


def _ram(cluster: Cluster) -> int:
    return (cluster.ram_bytes or 0) * cluster.machines


def _start(cluster: Cluster) -> float:
    return (0 if cluster.is_local else EXECUTORS_START) + (
        GPU_START * 1000 if cluster.gpu_cores else 0
    )


def piece(size: float, cut: str, cluster: Cluster) -> float:
    """The bytes that Spark's rules give a task, of files or a shuffle of this size."""
    share = size / cluster.slots
    if cut == "splits":
        return min(cluster.split, max(_OPEN_COST, share))
    return max(size / cluster.partitions, min(cluster.advisory, max(_LEAST_PARTITION, share)))


def _tasks(step: Step, old: Cluster, new: Cluster) -> int:
    def pieces(size: float, cluster: Cluster) -> int:
        return max(1, math.ceil(round(size / piece(size, step.cut, cluster), 6))) if size else 1

    factor = {"slots": new.slots / old.slots, "files": step.growth, "code": 1.0}.get(step.cut)
    if factor is None:
        factor = pieces(step.bytes * step.growth, new) / pieces(step.bytes, old)
    return max(1, round(step.tasks * factor))


def _most_warm_up(step: Step, cluster: Cluster) -> float:
    return WARM_UP * step.novelty * (ALONE if cluster.tasks == 1 else 1)


def _warm_up(step: Step, cluster: Cluster, work: float) -> float:
    """What a slot loses while it does this much work."""
    return _most_warm_up(step, cluster) * work / (work + WARM_UP_WORK)


def _without_warm_up(step: Step, cluster: Cluster, ms: float) -> float:
    """The work that takes a slot this long. It solves ms = work + _warm_up(work)."""
    half = (ms - _most_warm_up(step, cluster) - WARM_UP_WORK) / 2
    return half + math.sqrt(half**2 + ms * WARM_UP_WORK)


def _spilling(step: Step, cluster: Cluster, tasks: int, growth: float) -> float:
    """The time that tasks spill for. One that outgrows its memory ends with half of it filled."""
    if cluster.gpu_cores:
        return 0
    room, each = cluster.task_memory, step.memory * growth * (1 - step.hot) / tasks
    hot = each + step.memory * growth * step.hot
    spilled = sum(n * (need - room / 2) for n, need in ((tasks - 1, each), (1, hot)) if need > room)
    return spilled / MIB * SPILLED_MIB


def _pace(step: Step, cluster: Cluster, tasks: int, gpu_factor: float) -> float:
    """The time that a unit of work takes on this cluster."""
    at_once = min(cluster.slots, tasks) / cluster.machines
    pace = 1 + CROWDING * (1 - 1 / max(1, at_once))
    if cluster.gpu_cores and not step.stays_on_cpus:
        return pace / slot_speed(cluster.tasks, cluster.gpu_cores) / gpu_factor
    return pace * (HASHING if step.sorts_join and cluster.hashes_joins else 1)


def plain_work(step: Step, ran_on: Cluster, gpu_factor: float = 1) -> float:
    """The milliseconds that one warm core would have taken, without spill."""
    width = min(step.tasks, ran_on.slots)
    warm = width * _without_warm_up(step, ran_on, (step.ms - step.idle_ms) / width)
    warm -= min(warm / 2, _spilling(step, ran_on, step.tasks, 1))
    return warm / _pace(step, ran_on, step.tasks, gpu_factor)


def outgrows(table: int, scale: float, old: Cluster, new: Cluster) -> float:
    """The chance that a table is no longer broadcast, once it is `scale` times as large."""
    least, most = table * _LEAST_READ, min(table, old.broadcast)
    if least >= most:  # Spark would not have chosen to, so the code asks for it.
        return 0
    over = math.log(most * scale / max(1, new.broadcast)) / math.log(most / least)
    return min(1, max(0, over))


def _load(step: Step, old: Cluster, new: Cluster, gpu_factor: float) -> _Load:
    tasks = _tasks(step, old, new)
    width, old_width = min(tasks, new.slots), min(step.tasks, old.slots)
    plain = plain_work(step, old, gpu_factor) * step.work_growth
    for table, growth, rows in step.joins:
        plain += outgrows(table, growth, old, new) * rows * step.growth * SHUFFLED_ROW
    work = plain * _pace(step, new, tasks, gpu_factor) + _spilling(step, new, tasks, step.growth)
    # Each task has a cost of its own. What they waited beyond that, each slot waits once.
    each = min(TASK, step.idle_ms / step.tasks)
    once = (step.idle_ms - each * step.tasks) / old_width + _warm_up(step, new, work / width)

    hot = 0 if step.is_hot_split and step.growth > 1 else step.hot
    usual = each + work * (1 - hot) / tasks
    # What the slowest task took beyond its share is kept, unless tasks become smaller.
    old_warm = _without_warm_up(step, old, (step.ms - step.idle_ms) / old_width) * old_width
    old_usual = each + old_warm * (1 - step.hot) / step.tasks
    old_once = (step.ms - old_warm - each * step.tasks) / old_width
    late = step.slowest_ms - old_once - old_usual - old_warm * step.hot
    late = max(0, late) * min(1, usual / max(1, old_usual))

    # Equal tasks end in whole waves. Of unequal ones, the last is half done when slots fall free.
    waves, uneven = tasks / new.slots, min(1, late / max(1, usual))
    tail = (1 - uneven) * (math.ceil(waves) - waves) + uneven * (1 - 1 / new.slots) / 2
    speed = new.disk_speed or max(
        USUAL_DISK, step.moved / old.machines / max(1, step.ms) * old_width * 1000
    )
    return _Load(
        work=work + each * tasks + once * width,
        longest=once + usual + work * hot + late,
        tail=usual * tail if waves > 1 else 0,
        disks=step.moved * step.growth / new.machines / speed * 1000,
    )
