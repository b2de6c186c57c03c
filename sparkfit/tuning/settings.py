"""A run's settings with Spark's defaults filled in, so that two values can be compared."""

from sparkfit.base.units import MIB, spark_size
from sparkfit.runs.run import Run, StageRun
from sparkfit.spark import Conf, Manager, Stack, gpu, keys, version
from sparkfit.spark.grants import overhead
from sparkfit.spark.managers import STANDALONE, manager_of
from sparkfit.spark.values import seconds
from sparkfit.spark.versions import stack_of, versions

_INITIAL_PARTITIONS = "spark.sql.adaptive.coalescePartitions.initialPartitionNum"
_NUMBERS = (keys.PARTITIONS, keys.GPU_TASKS, gpu.ALLOC, gpu.MAX_ALLOC)


def manager(run: Run) -> Manager:
    master = run.conf.values.get(keys.MASTER, "local")
    return STANDALONE if master.startswith("local-cluster") else manager_of(master)


def stack(run: Run) -> Stack:
    """The newest plugin stands in for one that the log does not name, or that is not listed."""
    plugin = versions().plugin(run.rapids) or versions().plugins[0]
    return stack_of(
        "current", run.spark or plugin.spark[-1], plugin if run.conf.on_gpu else None, []
    )


def in_force(run: Run) -> Conf:
    conf = run.conf
    defaults = {
        **{key: spark_size(conf.size(key)) for key in (keys.HEAP, keys.DRIVER_HEAP, keys.SPLIT)},
        keys.OVERHEAD: spark_size(overhead(conf, manager(run)) // MIB * MIB),
        keys.PARTITIONS: "200",
        keys.ADAPTIVE: str(version(run.spark or "4") >= (3, 2)).lower(),
        keys.NETWORK_TIMEOUT: "120s",
        gpu.DYNAMIC_TASKS: "true",
        keys.BATCH_BYTES: "1g",
        keys.READER_BATCH_BYTES: "2g",
        gpu.ALLOC: "1",
        gpu.MAX_ALLOC: "1",
    }
    # A number that the plugin may exceed is no limit, and so any planned one is lower.
    limit = {keys.GPU_TASKS: str(gpu.most_tasks(conf, stack(run), run.tasks_at_once))}
    conf = Conf(defaults) | conf.values | limit
    return conf | {keys.PARTITIONS: conf.values[partitions_key(conf)]}


def partitions_key(conf: Conf) -> str:
    """The setting that decides how many partitions a shuffle has."""
    is_outranked = conf.flag(keys.ADAPTIVE) and _INITIAL_PARTITIONS in conf
    return _INITIAL_PARTITIONS if is_outranked else keys.PARTITIONS


def amount(conf: Conf, key: str) -> float:
    """A setting as a number, whatever its type."""
    if key in (keys.ADAPTIVE, gpu.DYNAMIC_TASKS):
        return conf.flag(key)
    if key == keys.NETWORK_TIMEOUT:
        return seconds(conf.values.get(key, "")) or 0
    return conf.number(key) if key in _NUMBERS else conf.size(key)


def follows_settings(stage: StageRun, conf: Conf) -> bool:
    """Whether the settings cut it into tasks, and not a repartition(n) or the like in the code."""
    if stage.total.shuffle_read:
        return stage.is_coalesced or stage.partitions == conf.count(keys.PARTITIONS)
    return stage.does("FileScanRDD") or stage.does("BatchScan") or stage.does("GpuScan")
