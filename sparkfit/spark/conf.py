"""Spark settings, read with Spark's defaults and written with their reasons."""

import math
from collections.abc import Mapping

from sparkfit.units import GIB, MIB, parse_spark_size, spark_size

CORES = "spark.executor.cores"
CORES_MAX = "spark.cores.max"
INSTANCES = "spark.executor.instances"
TASK_CPUS = "spark.task.cpus"
HEAP = "spark.executor.memory"
OVERHEAD = "spark.executor.memoryOverhead"
DRIVER_HEAP = "spark.driver.memory"
MAX_RESULT = "spark.driver.maxResultSize"
EXECUTOR_GPUS = "spark.executor.resource.gpu.amount"
TASK_GPUS = "spark.task.resource.gpu.amount"
WORKER_GPUS = "spark.worker.resource.gpu.amount"
SPLIT = "spark.sql.files.maxPartitionBytes"
PARTITIONS = "spark.sql.shuffle.partitions"
BROADCAST = "spark.sql.autoBroadcastJoinThreshold"
PINNED = "spark.rapids.memory.pinnedPool.size"
SPILL = "spark.rapids.memory.host.spillStorageSize"
GPU_TASKS = "spark.rapids.sql.concurrentGpuTasks"
BATCH_BYTES = "spark.rapids.sql.batchSizeBytes"
BATCH_ROWS = "spark.rapids.sql.reader.batchSizeRows"
IMAGE = "spark.kubernetes.container.image"
PULL_POLICY = "spark.kubernetes.container.image.pullPolicy"
YARN_JAVA_HOMES = ("spark.executorEnv.JAVA_HOME", "spark.yarn.appMasterEnv.JAVA_HOME")
DRIVER_CLASS_PATH = "spark.driver.extraClassPath"
PLUGIN, PLUGIN_JAR = "com.nvidia.spark.SQLPlugin", "rapids-4-spark"

_DEFAULT_SIZES = {HEAP: GIB, DRIVER_HEAP: GIB, MAX_RESULT: GIB, SPLIT: 128 * MIB}
_DEFAULT_SIZES[BROADCAST] = 10 * MIB
_BARE_MEBIBYTES = ("memoryOverhead", "pyspark.memory")


class Conf:
    """Anybody's settings. A job's own flags sit beside them, under keys that begin `--`.

    A value that Spark would reject reads as unset: `checks.keys` reports those.
    """

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def size(self, key: str, default: int = 0) -> int:
        unit = MIB if key.endswith(_BARE_MEBIBYTES) else 1
        size = parse_spark_size(self.values.get(key, ""), unit)
        return _DEFAULT_SIZES.get(key, default) if size is None else size

    def number(self, key: str, default: float = 0) -> float:
        try:
            number = float(self.values[key])
        except (KeyError, ValueError):
            return default
        return number if math.isfinite(number) else default

    def count(self, key: str, default: int = 0) -> int:
        """A positive whole number, else the default."""
        return max(0, int(self.number(key))) or default

    def flag(self, key: str) -> bool:
        return self.values.get(key, "").strip().lower() == "true"

    @property
    def jars(self) -> list[str]:
        """The files and Maven coordinates that Spark sends to every executor."""
        lists = (self.values.get(name, "") for name in ("spark.jars", "spark.jars.packages"))
        return [each.strip() for text in lists for each in text.split(",") if each.strip()]

    @property
    def on_gpu(self) -> bool:
        explain_only = self.values.get("spark.rapids.sql.mode", "").lower() == "explainonly"
        return PLUGIN in self.values.get("spark.plugins", "") and not explain_only


class Draft(Conf):
    """Settings being planned. What the user pinned wins, and is what later steps read back."""

    def __init__(self, pins: Mapping[str, str]) -> None:
        super().__init__(pins)
        self._pins = pins
        self.reasons = dict.fromkeys(pins, "pinned with --set")

    def put(self, key: str, value: object, reason: str) -> None:
        if key not in self._pins:
            self.values[key] = str(value).lower() if isinstance(value, bool) else str(value)
            self.reasons[key] = reason

    def put_in_list(self, key: str, entry: str, reason: str) -> None:
        """Set a list to one entry, or add that to the list which is pinned."""
        pinned = self._pins.get(key)
        self.values[key] = f"{pinned},{entry}" if pinned else entry
        self.reasons[key] = f"pinned with --set, and {entry}: {reason}" if pinned else reason

    def put_size(self, key: str, size: int, reason: str) -> int:
        """Set a size, and return the one in force."""
        self.put(key, spark_size(size), reason)
        return self.size(key)

    def put_count(self, key: str, count: int, reason: str) -> int:
        """Set a count, and return the one in force."""
        self.put(key, count, reason)
        return self.count(key, count)
