"""What a job's model is asked, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sparkfit.model.plan import Work
from sparkfit.spark.conf import Conf, Draft
from sparkfit.units import MIB

RESERVED_HEAP = 300 * MIB  # documented: UnifiedMemoryManager
MIN_HEAP = 512 * MIB  # documented: 450 MiB, tested against less than -Xmx
QUERY_PLANS = 256 * MIB  # assumed: the joins' plans and generated code, in the driver
GPU_COPIES = 4  # documented: the plugin budgets 4 batches for each task
SQL_JVM = (
    "-XX:-DontCompileHugeMethods -XX:+UseParallelGC",
    "the code for 26 joins is one method, too long for the JVM to compile unless told to; and a "
    "batch job wants throughput of its collector, not short pauses",
)


@dataclass(frozen=True)
class Load:
    """How many tasks run at once."""

    tasks: int  # in one executor
    slots: int  # in all of them
    gpu_tasks: int = 0  # on one GPU; 0 on CPUs


@dataclass(frozen=True)
class Room:
    """What the planner lets a job plan with."""

    scale: float  # 1 for the sizes that run fastest, halved until the plan fits
    ram_bytes: int  # one executor's share of its node
    pool_bytes: int = 0  # of each GPU


@dataclass(frozen=True)
class Demand:
    """What one stage needs under given settings. Executor figures are for one executor."""

    heap: int = MIN_HEAP  # with less, the stage fails or thrashes
    heap_wanted: int = 0  # with this, it does not spill
    driver_heap: int = MIN_HEAP
    idle_heap: int = 0  # all that a driver touches of its heap, if it only hands out tasks
    python: int = 0  # an executor's Python workers
    driver_python: int = 0  # with the driver's off-heap buffers
    buffers: int = 0  # the plugin's off-heap read buffers
    shuffle_buffers: int = 0  # the most that its shuffle manager may hold, also off the heap
    vram: dict[str, int] = field(default_factory=dict)
    largest_broadcast: int = 0
    seconds: float | None = None


class JobModel(Protocol):
    """A module that knows one job: how to set it up, and what any settings cost it."""

    STAGES: tuple[str, ...]

    def tune(self, draft: Draft, work: Work, stage: str, load: Load, room: Room) -> None:
        """Add the job's settings for one stage."""

    def demand(
        self, conf: Conf, work: Work, stage: str, load: Load, rates: Mapping[str, float]
    ) -> Demand:
        """The stage's needs. `rates` are the machine's, if it was calibrated."""

    def disk(self, conf: Conf, work: Work) -> tuple[int, int]:
        """Scratch at its peak, and output."""

    def shuffle_files(self, conf: Conf, work: Work) -> int:
        """The part of that scratch which is in the executors' local directories."""


def heap_for(unified: float, conf: Conf) -> int:
    """The heap that leaves this much to Spark's execution and storage."""
    return RESERVED_HEAP + int(unified / (conf.number("spark.memory.fraction") or 0.6))


def binary_row_bytes(cardinalities: tuple[int, ...]) -> int:
    """A label, 13 half floats, and each id in the narrowest type that NVIDIA's loader takes."""
    return 27 + sum(1 if size < 127 else 2 if size < 32767 else 4 for size in cardinalities)
