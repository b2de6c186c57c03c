"""What an event log says of one application. Times are milliseconds."""

import re
from dataclasses import dataclass, field
from typing import Literal

from sparkfit.runs.timeline import Timeline
from sparkfit.runs.workload import BroadcastJoin
from sparkfit.spark import Conf, Manager, keys, version
from sparkfit.spark.conf import STOCK_PARTITIONS
from sparkfit.spark.managers import STANDALONE, manager_of
from sparkfit.spark.slots import task_slots

_INITIAL_PARTITIONS = "spark.sql.adaptive.coalescePartitions.initialPartitionNum"
CANNOT_HASH = "to build (the )?hash (relation|map)"  # documented: HashedRelation's two errors
MishapKind = Literal[
    "gpu-oom", "heap-oom", "killed", "lost", "task-failed", "driver-oom", "job-failed", "stopped"
]
PYTHON = "Python|Pandas|InArrow"  # These are patterns for operators' names.
SHUFFLED_JOIN = "SortMergeJoin|Shuffled.*Join"
FILE_SCAN, COALESCE = "FileScanRDD|BatchScan|GpuScan", "Coalesce(dRDD)?$"
_VERBS = {"scan": "(?<!Table)Scan", "join": "Join|Cartesian", "aggregate": "Aggregate"}
_VERBS |= {"window": "Window", "sort": "Sort$", "Python": PYTHON, "write": "Write|Insert"}


@dataclass(slots=True)
class Usage:
    """What one task took, or several together."""

    tasks: int = 0
    ms: int = 0
    cpu_ms: int = 0  # of the task's own thread in the JVM
    gc_ms: int = 0
    idle_ms: int = 0  # before and after its work, as it was sent, unpacked and collected
    unpacking_ms: int = 0  # the part of that in which it was deserialized
    failed_ms: int = 0
    rows: int = 0  # read from files or from a shuffle
    input_bytes: int = 0  # Spark 4 leaves out what Parquet's reader fetches in other threads
    shuffle_read: int = 0
    shuffle_written: int = 0
    rows_shuffled: int = 0
    output_bytes: int = 0
    result_bytes: int = 0  # sent to the driver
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
    line: str = ""  # the user's file and line, as in etl.py:31
    partitions: int = 0
    operators: frozenset[str] = frozenset()
    in_query: bool = False  # It is a part of a SQL or DataFrame query, and not of RDD code.
    tables: dict[str, int] = field(default_factory=dict)  # the size of the files of each location
    joins: tuple[BroadcastJoin, ...] = ()
    row_bytes: int = 0  # the rows that it shuffled, before they were compressed
    fills_cache: bool = False
    cache: int | None = None  # the RDD that it read from the cache
    builds_broadcast: bool = False  # Such a stage reads a small table.
    total: Usage = field(default_factory=Usage)
    slowest: Usage = field(default_factory=Usage)
    largest: Usage = field(default_factory=Usage)  # the task with the most rows
    next_rows: int = 0  # the most that any other task had
    late: Usage = field(default_factory=Usage)  # the tasks that began after one had ended
    first_end: int = 0  # when that was, since the epoch
    most_memory: int = 0  # This and the next are the most that any one task took.
    most_input: int = 0
    # Each moment is shared among the stages by the tasks that they are running, so the stages'
    # times add up to the run's. `slot_ms` is that share of all the slots, busy or not.
    ms: float = 0
    slot_ms: float = 0
    began: int = 0  # This and the next count from the application's start.
    ended: int = 0

    def does(self, pattern: str) -> bool:
        return any(re.search(pattern, name) for name in self.operators)

    @property
    def verbs(self) -> tuple[str, ...]:
        """What it does, in the order in which a stage usually does it."""
        if self.name.startswith("Listing leaf files"):
            return ("list files",)
        does = {"read cache": self.cache is not None}
        does |= {verb: self.does(operators) for verb, operators in _VERBS.items()}
        does["sort"] &= not (does["join"] or does["window"])  # They sort for themselves.
        does |= {"broadcast": self.builds_broadcast, "cache": self.fills_cache}
        return tuple(filter(does.get, does)) or (("shuffle",) if self.total.shuffle_read else ())

    @property
    def table_names(self) -> tuple[str, ...]:
        return tuple(sorted({re.split("[/@]", each.rstrip("/"))[-1] for each in self.tables}))

    @property
    def label(self) -> str:
        """The same for people, as in "scan orders, join, aggregate"."""
        scan = f"scan {' and '.join(self.table_names)}".strip()
        return ", ".join(scan if verb == "scan" else verb for verb in self.verbs)

    def others(self, task: Usage, figure: str) -> float:
        """The average of all tasks but this one."""
        rest = getattr(self.total, figure) - getattr(task, figure)
        return float(rest / max(1, self.total.tasks - 1))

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
    slots: int = 0
    executors: int = 0
    executor_cores: int = 0  # of the largest
    hosts: tuple[int, ...] = ()  # the executors' cores on each machine, with the most first
    began: int = 0  # since the epoch
    ms: int = 0
    busy_ms: float = 0  # the time in which any task ran
    timeline: Timeline = field(default_factory=Timeline)
    ended: bool = False
    unread_lines: int = 0
    total: Usage = field(default_factory=Usage)
    stages: dict[int, StageRun] = field(default_factory=dict)  # Only the longest of very many.
    stage_count: int = 0
    mishaps: dict[MishapKind, Mishap] = field(default_factory=dict)
    # The most that any executor was seen to hold.
    heap_peak: int = 0
    storage_peak: int = 0
    python_peak: int = 0
    device_peak: int = 0
    gpu_tasks_peak: int = 0

    @property
    def tasks_at_once(self) -> int:
        """The task slots of one executor."""
        return max(1, task_slots(self.conf, self.executor_cores))

    @property
    def manager(self) -> Manager:
        master = self.conf.values.get(keys.MASTER, "local")
        return STANDALONE if master.startswith("local-cluster") else manager_of(master)

    @property
    def heap(self) -> int:
        """The heap in which its tasks ran."""
        return self.conf.size(self.manager.heap)

    @property
    def is_adaptive(self) -> bool:
        if keys.ADAPTIVE in self.conf:
            return self.conf.flag(keys.ADAPTIVE)
        return version(self.spark or "4") >= (3, 2)

    @property
    def partitions_key(self) -> str:
        """The setting that decides how many partitions a shuffle has."""
        is_outranked = self.is_adaptive and _INITIAL_PARTITIONS in self.conf
        return _INITIAL_PARTITIONS if is_outranked else keys.PARTITIONS

    def follows_settings(self, stage: StageRun) -> bool:
        """Whether settings cut the stage into tasks, and not code such as repartition(n)."""
        if stage.does(COALESCE):
            return False
        if not stage.total.shuffle_read:
            return stage.does(FILE_SCAN)
        partitions = self.conf.count(self.partitions_key, STOCK_PARTITIONS)
        return stage.is_coalesced or stage.partitions == partitions

    @property
    def most_memory(self) -> int:
        """The most execution memory that any one task needed."""
        return max((stage.most_memory for stage in self.stages.values()), default=0)

    @property
    def runs_python(self) -> bool:
        return any(stage.does(PYTHON) for stage in self.stages.values())

    @property
    def size(self) -> int:
        """A measure of its input, by which runs of one job compare."""
        first = [
            s.total for s in self.stages.values() if s.cache is None and not s.total.shuffle_read
        ]
        return max(1, sum(each.rows for each in first) or sum(each.input_bytes for each in first))

    @property
    def scanned_bytes(self) -> int:
        """The files that its queries read. To infer a schema, Spark reads a folder's by name."""
        tables = dict(
            sorted(each for stage in self.stages.values() for each in stage.tables.items())
        )
        folders = tuple(f"{location.rstrip('/')}/" for location in tables)
        return sum(
            {size for name, size in tables.items() if not name.rstrip("/").startswith(folders)}
        )

    @property
    def cached_bytes(self) -> int:
        """Spark logs no size for a cache, but a stage that reads one counts it as its input."""
        sizes = dict[int, int]()
        for stage in self.stages.values():
            if stage.cache is not None:
                sizes[stage.cache] = max(sizes.get(stage.cache, 0), stage.total.input_bytes)
        # The peak of storage counts broadcast tables too.
        caches = any(stage.fills_cache for stage in self.stages.values())
        return max(*sizes.values(), 0, self.storage_peak * self.executors if caches else 0)

    @property
    def is_whole(self) -> bool:
        """Whether it ran to its end, and no job failed."""
        return self.ended and not self.mishaps.keys() & {"job-failed", "driver-oom", "stopped"}
