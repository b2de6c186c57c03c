"""A run's settings with Spark's defaults filled in, so that two values can be compared."""

from collections.abc import Iterable

from sparkfit.base.units import MIB, spark_size
from sparkfit.runs.run import Run, StageRun
from sparkfit.spark import Conf, Stack, gpu, keys
from sparkfit.spark.conf import STOCK_PARTITIONS
from sparkfit.spark.grants import overhead
from sparkfit.spark.values import seconds
from sparkfit.spark.versions import assumed_stack

_NUMBERS = (keys.PARTITIONS, keys.GPU_TASKS, gpu.ALLOC, gpu.MAX_ALLOC)


def stack(run: Run) -> Stack:
    return assumed_stack("current", run.spark, run.rapids, [], run.conf.on_gpu)


def in_force(run: Run) -> Conf:
    conf = run.conf
    defaults = {
        **{key: spark_size(conf.size(key)) for key in (keys.HEAP, keys.DRIVER_HEAP, keys.SPLIT)},
        keys.OVERHEAD: spark_size(overhead(conf, run.manager) // MIB * MIB),
        keys.PARTITIONS: str(STOCK_PARTITIONS),
        keys.ADAPTIVE: str(run.is_adaptive).lower(),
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
    return conf | {keys.PARTITIONS: conf.values[run.partitions_key]}


def amount(conf: Conf, key: str) -> float:
    """A setting as a number, whatever its type."""
    if key in (keys.ADAPTIVE, gpu.DYNAMIC_TASKS):
        return conf.flag(key)
    if key == keys.NETWORK_TIMEOUT:
        return seconds(conf.values.get(key, "")) or 0
    return conf.number(key) if key in _NUMBERS else conf.size(key)


def cutting_keys(run: Run, stages: Iterable[StageRun]) -> tuple[list[str], list[str]]:
    """The settings that cut these stages into tasks: those of their number, and of their size."""
    tunable = [stage for stage in stages if run.follows_settings(stage)]
    sizes = [] if all(stage.total.shuffle_read for stage in tunable) else [keys.SPLIT]
    if any(stage.total.shuffle_read for stage in tunable):
        return [keys.PARTITIONS], [keys.ADVISORY, *sizes]
    return [], sizes
