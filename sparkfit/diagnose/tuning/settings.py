"""A run's settings with Spark's defaults filled in, so that two values can be compared."""

from sparkfit.diagnose.tuning.run import Run, StageRun
from sparkfit.spark import Conf, Manager, Stack, gpu, keys, version
from sparkfit.spark.grants import MIN_OVERHEAD
from sparkfit.spark.managers import manager_of
from sparkfit.spark.values import seconds
from sparkfit.spark.versions import stack_of, versions
from sparkfit.units import MIB, spark_size

INITIAL_PARTITIONS = "spark.sql.adaptive.coalescePartitions.initialPartitionNum"
_NUMBERS = (keys.PARTITIONS, keys.GPU_TASKS, gpu.ALLOC, gpu.MAX_ALLOC)


def manager(run: Run) -> Manager:
    return manager_of(run.conf.values.get(keys.MASTER, "local"))


def stack(run: Run) -> Stack:
    """The newest plugin stands in for one that the log does not name, or that is not listed."""
    plugin = versions().plugin(run.rapids) or versions().plugins[0]
    return stack_of(
        "current", run.spark or plugin.spark[-1], plugin if run.conf.on_gpu else None, []
    )


def in_force(run: Run) -> Conf:
    conf = run.conf
    factor = conf.number(f"{keys.OVERHEAD}Factor", manager(run).overhead_factor)
    overhead = max(MIN_OVERHEAD, int(conf.size(keys.HEAP) * factor) // MIB * MIB)
    defaults = {
        **{key: spark_size(conf.size(key)) for key in (keys.HEAP, keys.DRIVER_HEAP, keys.SPLIT)},
        keys.OVERHEAD: spark_size(overhead),
        keys.PARTITIONS: "200",
        keys.ADAPTIVE: str(version(run.spark or "4") >= (3, 2)).lower(),
        keys.NETWORK_TIMEOUT: "120s",
        keys.GPU_TASKS: str(gpu.concurrent_tasks(Conf({}), stack(run), run.tasks_at_once)),
        keys.BATCH_BYTES: "1g",
        keys.READER_BATCH_BYTES: "2g",
        gpu.ALLOC: "1",
        gpu.MAX_ALLOC: "1",
    }
    conf = Conf(defaults) | conf.values
    if conf.flag(keys.ADAPTIVE) and INITIAL_PARTITIONS in conf:  # It then takes the other's place.
        conf |= {keys.PARTITIONS: conf.values[INITIAL_PARTITIONS]}
    return conf


def amount(conf: Conf, key: str) -> float:
    """A setting as a number, whatever its type."""
    if key == keys.ADAPTIVE:
        return conf.flag(key)
    if key == keys.NETWORK_TIMEOUT:
        return seconds(conf.values.get(key, "")) or 0
    return conf.number(key) if key in _NUMBERS else conf.size(key)


def follows_settings(stage: StageRun, conf: Conf) -> bool:
    """Whether the settings cut it into tasks, and not a repartition(n) or the like in the code."""
    if stage.total.shuffle_read:
        return stage.is_coalesced or stage.partitions == conf.count(keys.PARTITIONS)
    return stage.does("FileScanRDD") or stage.does("BatchScan") or stage.does("GpuScan")
