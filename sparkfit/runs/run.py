"""What an event log says of one application. Times are milliseconds."""

import re
from dataclasses import dataclass, field
from typing import Literal

from sparkfit.spark import Conf
from sparkfit.spark.slots import task_slots

CANNOT_HASH = "to build (the )?hash (relation|map)"  # documented: HashedRelation's two errors
MishapKind = Literal["gpu-oom", "heap-oom", "killed", "lost", "driver-oom", "job-failed", "stopped"]


@dataclass(slots=True)
class Usage:
    """What one task took, or several together."""

    tasks: int = 0
    ms: int = 0
    gc_ms: int = 0
    rows: int = 0  # read from files or from a shuffle
    input_bytes: int = 0  # Spark 4 leaves out what Parquet's reader fetches in other threads
    shuffle_read: int = 0
    shuffle_written: int = 0
    memory: int = 0  # the execution memory with which it would not have spilled
    spilled: int = 0  # the spilled data's size in memory
    spilled_to_disk: int = 0
    gpu_retried: int = 0  # This and the next two count tasks.
    gpu_split: int = 0
    gpu_spilled: int = 0

    def __iadd__(self, other: "Usage") -> "Usage":
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


@dataclass(slots=True)
class StageRun:
    """All attempts of one stage."""

    id: int
    name: str = ""  # its job's description, or else where the code started it
    partitions: int = 0
    operators: frozenset[str] = frozenset()
    builds_broadcast: bool = False  # Such a stage reads a small table.
    total: Usage = field(default_factory=Usage)
    slowest: Usage = field(default_factory=Usage)
    most_memory: int = 0  # This and the next are the most that any one task took.
    most_input: int = 0
    # Each moment is shared among the stages by the tasks that they are running, so the stages'
    # times add up to the run's. `slot_ms` is that share of all the slots, busy or not.
    ms: float = 0
    slot_ms: float = 0

    def does(self, pattern: str) -> bool:
        return any(re.search(pattern, name) for name in self.operators)

    @property
    def idle_ms(self) -> float:
        """The time that it would have saved by keeping every slot busy."""
        return self.ms * max(0, 1 - self.total.ms / self.slot_ms) if self.slot_ms else 0

    @property
    def is_coalesced(self) -> bool:
        """Whether adaptive execution chose its partitions."""
        return self.does("AQEShuffleRead|CustomShuffleReader")


@dataclass
class Mishap:
    """Failed tasks, lost executors or failed jobs of one kind."""

    text: str  # the first one's message
    line: int
    count: int = 0
    stages: set[int] = field(default_factory=set)


@dataclass
class Run:
    log: str
    name: str = ""
    spark: str = ""
    rapids: str | None = None
    kernel: str = ""  # the release that the driver's machine ran
    conf: Conf = field(default_factory=lambda: Conf({}))
    set_by_code: set[str] = field(default_factory=set)  # the keys that it changed as it ran
    # These four are from the moment at which it had the most slots.
    executors: int = 0
    executor_cores: int = 0
    hosts: int = 0
    host_cores: int = 0
    ms: int = 0
    busy_ms: float = 0  # the time in which any task ran
    ended: bool = False
    unread_lines: int = 0
    total: Usage = field(default_factory=Usage)
    stages: dict[int, StageRun] = field(default_factory=dict)  # Only the longest of very many.
    stage_count: int = 0
    mishaps: dict[MishapKind, Mishap] = field(default_factory=dict)
    # The most that any executor was seen to hold.
    heap_peak: int = 0
    storage_peak: int = 0
    device_peak: int = 0
    gpu_tasks_peak: int = 0

    @property
    def tasks_at_once(self) -> int:
        """The task slots of one executor."""
        return max(1, task_slots(self.conf, self.executor_cores))

    @property
    def slots(self) -> int:
        return self.executors * self.tasks_at_once
