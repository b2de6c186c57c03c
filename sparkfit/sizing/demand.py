"""What the planner tells a job about an executor, and what the job answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sparkfit.base.units import GIB, MIB, round_up
from sparkfit.spark.gpu_costs import GPU_CORES

MIN_HEAP = 512 * MIB  # documented: Spark needs 450 MiB, and a JVM reports less than its -Xmx
OTHER_CPUS = (0.8, 2.3)  # assumed: the time on other machines, over that at the built-in rates


def rounded(size: float) -> int:
    """Memory, rounded up to a figure that a person would write."""
    return round_up(size, GIB if size > 2 * GIB else 256 * MIB)


def widest(spreads: Iterable[tuple[float, float]]) -> tuple[float, float]:
    return max(spreads, key=lambda ends: ends[1] - ends[0])


@dataclass(frozen=True)
class Concurrency:
    """How many tasks run at once."""

    tasks: int  # in one executor
    slots: int  # in all executors together
    gpu_tasks: int = 0  # on one GPU; 0 on CPUs
    gpu_cores: float = GPU_CORES  # That GPU is as fast as so many cores.


@dataclass(frozen=True)
class MemoryBudget:
    """The memory that a job may plan on for one executor."""

    scale: float  # 1 for the working sizes that run fastest; halved until the plan fits
    ram_bytes: int  # the executor's share of its node
    pool_bytes: int = 0  # the RMM pool of its GPU
    pinned_heap: int | None = None  # the executor's heap, if the user chose it
    is_tight: bool = False  # Nothing fits with all that a run of the job used.


@dataclass(frozen=True)
class Demand:
    """What one stage needs under given settings. Executor figures are for one executor."""

    heap: int = MIN_HEAP  # with less, the stage fails or spends its time in GC
    heap_wanted: int = 0  # with this much, it does not spill
    heap_seen: int = 0  # by a run of it, garbage included
    driver_heap: int = MIN_HEAP
    driver_wanted: int = 0  # with this much, the driver has room to spare
    driver_seen: int = 0  # by the heap that it had in a run
    idle_heap: int = 0  # all that a driver touches of its heap, if it only schedules tasks
    off_heap: int = 0  # what its JIT compiler and its buffers take beyond any JVM's overhead
    python: int = 0  # an executor's Python workers
    driver_python: int = 0  # the driver's Python, and its off-heap buffers
    buffers: int = 0  # the plugin's off-heap read buffers
    shuffle_buffers: int = 0  # the most that its shuffle manager may hold, also off the heap
    vram: dict[str, int] = field(default_factory=dict)
    largest_broadcast: int = 0
    seconds: float | None = None  # of work, which more cores or GPUs shorten
    start: float = 0  # the seconds that they do not
    spread: tuple[float, float] = OTHER_CPUS  # The real time lies between these multiples.


@dataclass(frozen=True)
class Traffic:
    """What a job asks of object stores."""

    read_bytes: int
    written_bytes: int
    reads: int  # requests
    writes: int  # These are billed at a higher rate, and so are listings.
    scratch_bytes: int  # the part of its scratch that is there
    serial_bytes: int  # the most that one task must move alone
    has_output: bool = False  # The output goes there.

    @property
    def requests(self) -> int:
        return self.reads + self.writes


@dataclass(frozen=True)
class Disk:
    """The bytes that a job writes."""

    scratch: int  # at its peak
    shuffle: int  # the part of that which is in the executors' local directories
    output: int
    moved: int = 0  # all that is read and written in the job's folders, the input included
    freed: int = 0  # the room that the output takes over from scratch, if they share a disk
    exchanged: int = 0  # all that is written to shuffle files, and read from them
    ingested: int = 0  # scratch, when the input has just been read
    after_shuffle: int = 0  # its peak once the shuffle files are gone, if it then grows again
    copied: int = 0  # what the driver copies from Hadoop's URLs and to them
    traffic: Traffic | None = None

    @property
    def together(self) -> int:
        """The peak of scratch and output on one disk."""
        return self.scratch + self.output - self.freed
