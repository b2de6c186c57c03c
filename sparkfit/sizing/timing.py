"""How long a plan should take."""

import math
from collections.abc import Sequence

from sparkfit.base.units import GIB, MIB
from sparkfit.hardware.model import Node
from sparkfit.runs.costs import USUAL_DISK
from sparkfit.runs.replay import Estimate
from sparkfit.sizing.demand import Disk
from sparkfit.sizing.executor import ExecutorShape, Inputs, Stages
from sparkfit.sizing.job import Job
from sparkfit.spark import Site

# Assumed: speed goes as size to this power, so halving a chunk or a batch costs a tenth.
SIZE_EXPONENT = 0.15
EXECUTOR_CORES = 0.25  # assumed: what each executor's JVM takes for itself, on CPUs
ANY_DISK = (500 * MIB, 10 * GIB)  # assumed: bytes a second, of a SATA SSD and an NVMe array
SLOW_URL = 250 * MIB  # assumed: the fewest bytes a second that the driver copies from or to a URL
# Assumed, as the slowest, the usual and the fastest: a machine's bytes a second from or to a store,
# those of one stream, and the seconds that a store takes to answer.
STORE_SPEEDS, STREAM_SPEEDS = (250 * MIB, GIB, 3 * GIB), (80 * MIB, 200 * MIB, 400 * MIB)
STORE_LATENCIES = (0.1, 0.03, 0.01)
REQUESTS_AT_ONCE = 4  # assumed: what a task averages, as some of its requests wait for others
ROUND_TRIPS = 300  # assumed: the requests that the driver makes one after another
DISK_LOSS = 2  # assumed: mixed reads and writes may get only half of a disk's stated speed


def slowdown(inputs: Inputs, scale: float, cores: int) -> float:
    """What small working sizes and narrow executors cost, as a factor on the time of the work."""
    for_jvms = 0 if inputs.site.manager.in_driver or inputs.gpus else EXECUTOR_CORES / cores
    return float(scale**-SIZE_EXPONENT * (1 + for_jvms))


def work_seconds(inputs: Inputs, shape: ExecutorShape, stages: Stages) -> float:
    """The time that the executors decide. For a job that has no rates, only a proportion."""
    times = [demand.seconds for _, demand in stages.values()]
    if None in times:
        # A GPU does most of its executor's work, so cores count for less there.
        return float(1 / shape.executors / shape.cores ** (0.5 if inputs.gpus else 1))
    return sum(filter(None, times))


def disk_speeds(node: Node) -> tuple[int, int]:
    """The least and the most that the speed of its disks may be, as --disk-speed would state it."""
    return (node.disk_speed, node.disk_speed) if node.disk_speed else ANY_DISK


def with_disks(
    seconds: float, spread: tuple[float, float], site: Site, job: Job, disk: Disk, slots: int
) -> Estimate:
    """The time of a job whose cores and GPUs are predicted `seconds`.

    All rates were measured in the page cache, so the disks may take longer. Each machine's own
    takes its share of the shuffle, and all else goes through one folder, on the first machine's.
    """
    machines = site.hardware.machines
    moved, exchanged = disk.moved, disk.exchanged
    if job.data_bytes <= machines[0].memory_bytes:
        moved, exchanged = min(moved, job.stored_bytes + disk.output), 0

    def bounded(work: float, speeds: Sequence[float], case: int, url: float = math.inf) -> int:
        waiting = disk.copied / min(speeds[0], url)  # No task runs while the driver copies.
        if traffic := disk.traffic:  # A task that waits for a store keeps its slot.
            sent = traffic.read_bytes + traffic.written_bytes
            trips = ROUND_TRIPS + traffic.requests / REQUESTS_AT_ONCE / slots
            waiting += sent / len(machines) / STORE_SPEEDS[case] + trips * STORE_LATENCIES[case]
            waiting += traffic.serial_bytes / STREAM_SPEEDS[case]
        return math.ceil(max(work, moved / speeds[0] + exchanged / sum(speeds)) + waiting)

    slow, fast = zip(*map(disk_speeds, machines), strict=True)
    return Estimate(
        expected=bounded(seconds, [node.disk_speed or USUAL_DISK for node in machines], 1),
        low=bounded(seconds * spread[0], fast, 2),
        high=bounded(seconds * spread[1], [speed / DISK_LOSS for speed in slow], 0, SLOW_URL),
    )
