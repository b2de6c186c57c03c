"""A job's time on any cluster, from a run of it. This is arithmetic only.

The stages take the slots in the order in which they ran. Each waits for those that had ended before
it began, and then for as long as the driver took.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace

from sparkfit.hardware.values import MAX_NODES
from sparkfit.runs.costs import load
from sparkfit.runs.workload import Cluster, Workload
from sparkfit.spark.gpu_costs import GPU_START

EXECUTORS_START = 8  # derived from published logs: a cluster's start in seconds, over local mode's
SPREAD = (0.71, 1.4)  # The real time lies between these multiples. The benchmark checks that.
GPU_DOUBT = 1.5  # assumed: a GPU may be so many times faster, or slower, than we take it to be
LEAST_GAIN = 0.1  # assumed: more machines are of no help if they save less than this share


@dataclass(frozen=True)
class Estimate:
    """A job's seconds."""

    expected: float
    low: float
    high: float


def estimate(job: Workload, cluster: Cluster) -> Estimate:
    """The time from Spark's start to its end."""
    ran_on, times = job.ran_on, [replay(job, cluster)]
    if bool(cluster.gpu_cores) != bool(ran_on.gpu_cores):
        for by in (GPU_DOUBT, 1 / GPU_DOUBT):
            old, new = (replace(each, gpu_cores=each.gpu_cores * by) for each in (ran_on, cluster))
            times.append(replay(replace(job, ran_on=old), new))
    seconds = (times[0], min(times) * SPREAD[0], max(times) * SPREAD[1])
    return Estimate(*(round(each, 2) for each in seconds))


def replay(job: Workload, cluster: Cluster) -> float:
    """The expected seconds."""
    ends, ran_on = list[float](), job.ran_on
    if ran_on.gpu_cores and cluster.gpu_cores:  # A log does not name its GPUs. They may be these.
        ran_on = replace(ran_on, gpu_cores=cluster.gpu_cores)
    moved = sum(step.moved * step.growth for step in job.steps)
    is_in_page_cache = moved < (cluster.ram_bytes or 0) * cluster.machines / 2
    ready = first_free = all_busy = disks_busy = 0.0
    for step in job.steps:
        ready = max([ready, *(ends[at] for at in step.waits_for)]) + step.gap
        asked, start = load(step, ran_on, cluster), max(ready, first_free)
        all_busy = max(all_busy, ready) + asked.work / cluster.slots
        disks_busy = max(disks_busy, ready) + (0 if is_in_page_cache else asked.disks)
        ends.append(
            max(all_busy + asked.tail, start + max(asked.longest, asked.launches), disks_busy)
        )
        first_free = max(start, all_busy - asked.longest)
    # A run that was quicker to start than we assume cannot be spared more than it took.
    starting = max(-job.driver_ms / 1000, _start(cluster) - _start(ran_on))
    return (max(ends, default=0) + job.last_gap) / 1000 + starting


def _start(cluster: Cluster) -> float:
    return (0 if cluster.is_local else EXECUTORS_START) + (GPU_START if cluster.gpu_cores else 0)


def with_machines(cluster: Cluster, machines: int) -> Cluster:
    """More or fewer of the same machines. With more, each slot gets a partition at least."""
    slots = max(1, round(cluster.slots * machines / cluster.machines))
    partitions = max(cluster.partitions, slots if machines > cluster.machines else 0)
    is_local = cluster.is_local and machines == 1
    return replace(
        cluster, slots=slots, machines=machines, is_local=is_local, partitions=partitions
    )


def useful_machines(job: Workload, cluster: Cluster) -> int:
    """The fewest such machines that are nearly as fast as any number of them."""

    def seconds(machines: int) -> float:
        return replay(job, with_machines(cluster, machines))

    # Very many machines are slower again, as the driver must launch a task for each slot.
    fastest = min((2**power for power in range(MAX_NODES.bit_length())), key=seconds)
    enough = seconds(fastest) / (1 - LEAST_GAIN)
    if seconds(1) <= enough:  # One machine may do without a cluster, and so be faster than two.
        return 1
    return bisect_left(range(fastest), True, lo=2, key=lambda count: seconds(count) <= enough)
