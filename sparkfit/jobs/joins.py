"""What Spark SQL needs to join rows with broadcast dictionaries, as both DLRM jobs do."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkfit.base.units import MIB, human
from sparkfit.sizing.demand import MIN_HEAP, Concurrency, Demand
from sparkfit.spark import Conf, Draft, keys
from sparkfit.spark.conf import RESERVED_HEAP
from sparkfit.spark.gpu_costs import slot_speed

QUERY_PLANS = 256 * MIB  # assumed: the joins' plans and generated code, in the driver
GPU_ROW = 416  # derived: a row's 26 values once they are exploded, 16 bytes each
GPU_HASH_ENTRY = 16  # assumed: 8-byte slots, half full, in a hash table that each task builds
JAVA_OPTIONS = (
    "-XX:-DontCompileHugeMethods -XX:+UseParallelGC",
    "Spark generates one method for all the joins, which is too long for the JIT compiler unless "
    "the first flag is set. The parallel collector gives a batch job more throughput than G1.",
)


@dataclass(frozen=True)
class Joins:
    """The sizes, in bytes, that are particular to one job's joins."""

    heap_entry: int  # a dictionary entry in a hashed relation
    gpu_entry: int  # the same in VRAM, and serialised
    task_floor: int  # the execution memory below which a task spills without end

    def vram(self, tables: Sequence[int], gpu_tasks: int) -> dict[str, int]:
        """The VRAM for dictionaries of these lengths. One is held twice while it loads."""
        largest = max(tables, default=0)
        return {
            "broadcast tables": (sum(tables) + largest) * self.gpu_entry,
            "hash tables": gpu_tasks * largest * GPU_HASH_ENTRY,
        }

    def demand(
        self, conf: Conf, at_once: Concurrency, tables: Sequence[int], pages: int, task: float
    ) -> Demand:
        """The host memory for broadcasting `tables`, with `task` bytes for a task not to spill."""
        entry = self.gpu_entry if at_once.gpu_tasks else self.heap_entry
        held, largest = sum(tables) * entry, max(tables, default=0) * entry
        if not at_once.gpu_tasks:
            # A table is in the heap as itself, and as compressed pieces a third of its size.
            held = held * 4 // 3 + pages
        tasks, fraction = at_once.tasks, conf.memory_fraction
        return Demand(
            heap=RESERVED_HEAP + int((held + tasks * self.task_floor) / fraction) + QUERY_PLANS,
            heap_wanted=RESERVED_HEAP + int((held + tasks * task) / fraction),
            driver_heap=MIN_HEAP + held + largest,
            driver_python=2 * largest if at_once.gpu_tasks else 0,
            largest_broadcast=largest,
        )


def operator_cores(at_once: Concurrency) -> float:
    """How many cores would run the SQL operators as fast as these executors do."""
    if not at_once.gpu_tasks:
        return at_once.slots
    return at_once.slots * slot_speed(at_once.tasks, at_once.gpu_cores)


def put_java_options(draft: Draft, options: str, reason: str) -> None:
    for role in ("driver", "executor"):
        draft.put_fallback(f"spark.{role}.extraJavaOptions", options, reason)


def put_batch_rows(draft: Draft, row: int = GPU_ROW) -> int:
    """Limit the plugin's reader to the rows that fill one GPU batch, and return that limit."""
    batch = draft.size(keys.BATCH_BYTES)
    why = f"This many rows fill a batch of {human(batch)}, at {row} B a row on the GPU."
    return draft.put_count(keys.BATCH_ROWS, max(1, batch // row), why)
