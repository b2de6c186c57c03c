"""The parts of Spark's events that are read. Documented: JsonProtocol."""

from typing import Any

from msgspec import Struct, field

_CAPITALS = {"id": "ID", "jvm": "JVM", "gc": "GC", "rdd": "RDD"}


def _title(name: str) -> str:
    return " ".join(_CAPITALS.get(word, word.title()) for word in name.split("_"))


class _Titled(Struct, rename=_title, gc=False):
    """Spark's own events have keys such as "Stage ID"."""


class Kind(_Titled):
    event: str


class Accumulable(_Titled):
    id: int = 0
    name: str | None = None
    update: Any = None  # what one task added
    value: Any = None  # the sum so far


class TaskInfo(_Titled):
    launch_time: int
    finish_time: int = 0
    accumulables: list[Accumulable] = []


class ShuffleRead(_Titled):
    remote_bytes_read: int = 0
    local_bytes_read: int = 0
    total_records_read: int = 0


class ShuffleWrite(_Titled):
    shuffle_bytes_written: int = 0
    shuffle_records_written: int = 0


class Input(_Titled):
    bytes_read: int = 0
    records_read: int = 0


class Output(_Titled):
    bytes_written: int = 0


class TaskMetrics(_Titled):
    executor_deserialize_time: int = 0
    executor_run_time: int = 0
    executor_cpu_time: int = field(default=0, name="Executor CPU Time")  # in nanoseconds
    result_size: int = 0
    jvm_gc_time: int = 0
    peak_execution_memory: int = 0
    memory_bytes_spilled: int = 0
    disk_bytes_spilled: int = 0
    shuffle_read_metrics: ShuffleRead = field(default_factory=ShuffleRead)
    shuffle_write_metrics: ShuffleWrite = field(default_factory=ShuffleWrite)
    input_metrics: Input = field(default_factory=Input)
    output_metrics: Output = field(default_factory=Output)


class ExecutorMetrics(Struct):
    heap: int = field(default=0, name="JVMHeapMemory")
    storage: int = field(default=0, name="OnHeapStorageMemory")
    python: int = field(default=0, name="ProcessTreePythonRSSMemory")


class EndReason(_Titled):
    reason: str = "Success"
    class_name: str | None = None
    description: str | None = None


class Task(_Titled):
    """A task's start or end."""

    stage_id: int
    task_info: TaskInfo
    task_end_reason: EndReason = field(default_factory=EndReason)
    task_metrics: TaskMetrics | None = None
    task_executor_metrics: ExecutorMetrics = field(default_factory=ExecutorMetrics)


class StorageLevel(_Titled):
    use_memory: bool = False
    use_disk: bool = False


class Rdd(_Titled):
    rdd_id: int = 0
    parent_ids: list[int] = field(default_factory=list, name="Parent IDs")
    storage_level: StorageLevel = field(default_factory=StorageLevel)
    name: str | None = None
    scope: str | None = None  # JSON, with the name of the operator that made it


class StageInfo(_Titled):
    stage_id: int
    stage_name: str = ""
    number_of_tasks: int = field(default=0, name="Number of Tasks")
    submission_time: int = 0
    completion_time: int = 0
    rdd_info: list[Rdd] = []
    accumulables: list[Accumulable] = []


class Stage(_Titled):
    """A stage's submission or completion."""

    stage_info: StageInfo
    properties: dict[str, str] | None = None


class Thrown(_Titled):
    message: str | None = None


class JobResult(_Titled):
    exception: Thrown | None = None


class JobEnd(_Titled):
    job_result: JobResult


class ExecutorInfo(_Titled):
    host: str
    total_cores: int


class ExecutorAdded(_Titled):
    executor_id: str
    executor_info: ExecutorInfo


class ExecutorRemoved(_Titled):
    executor_id: str
    removed_reason: str | None = None


class Environment(_Titled):
    spark_properties: dict[str, str]
    system_properties: dict[str, str] = {}
    classpath_entries: dict[str, str] = {}


class LogStart(_Titled):
    spark_version: str


class ApplicationEvent(_Titled):
    """An application's start or end."""

    timestamp: int
    app_name: str = ""


class Metric(Struct, rename="camel"):
    accumulator_id: int
    name: str = ""


class PlanNode(Struct, rename="camel"):
    node_name: str
    children: list["PlanNode"] = []
    metrics: list[Metric] = []
    metadata: dict[str, str] = {}


class Query(Struct, rename="camel"):
    """A query's start or end, or a new plan for it."""

    execution_id: int
    spark_plan_info: PlanNode | None = None
    description: str | None = None
    error_message: str | None = None
    modified_configs: dict[str, str] = {}


class DriverMetrics(Struct, rename="camel"):
    execution_id: int
    accum_updates: list[tuple[int, int]]
