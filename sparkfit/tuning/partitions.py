"""Work that was cut up badly: unevenly, into too few tasks, or into too many."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.base.units import KIB, MIB, human, plural, spark_size
from sparkfit.runs.run import Run, StageRun
from sparkfit.spark import Conf, keys, version
from sparkfit.tuning.settings import cutting_keys, follows_settings, partitions_key
from sparkfit.tuning.symptom import Symptom, named, seconds

# Assumed, as are the others: a loss is worth a finding if it is this long, and this share of the
# time in which tasks ran. A JVM's first tasks take a second or two just to warm up.
_LEAST_MS, _LEAST_SHARE, _WARM_UP_MS = 1000, 0.1, 3000
_SKEWED_DATA, _SKEWED_TIME = 3, 2  # the slowest task, over the average of the others
_STRAGGLING = 5  # the same ratio of times, for a task that read no more than the others
_BRIEF_TASK_MS, _MANY_WAVES = 100, 8
_MOST_SKEWED = 3

_SKEW_JOIN = "spark.sql.adaptive.skewJoin.enabled"
_SKEW_FACTOR = "spark.sql.adaptive.skewJoin.skewedPartitionFactor"
_FORCE_SKEW_JOIN = "spark.sql.adaptive.forceOptimizeSkewedJoin"
_LEAST_PARTITION = "spark.sql.adaptive.coalescePartitions.minPartitionSize"
_PARALLELISM_FIRST = "spark.sql.adaptive.coalescePartitions.parallelismFirst"


def matters(run: Run, lost_ms: float) -> bool:
    return lost_ms >= max(_LEAST_MS, run.busy_ms * _LEAST_SHARE)


def others(stage: StageRun, figure: str) -> float:
    """The average of all tasks but the slowest."""
    total, slowest = getattr(stage.total, figure), getattr(stage.slowest, figure)
    return float((total - slowest) / max(1, stage.total.tasks - 1))


def is_skewed(run: Run, stage: StageRun) -> bool:
    task = stage.slowest
    if stage.total.tasks == 1:
        return _could_not_be_cut(run, stage) and matters(run, stage.idle_ms * 2)
    return (
        any(getattr(task, f) > _SKEWED_DATA * others(stage, f) for f in ("rows", "shuffle_read"))
        and task.ms > _SKEWED_TIME * others(stage, "ms")
        and (task.shuffle_read > 0 or task.ms > _WARM_UP_MS)
        and matters(run, task.ms - others(stage, "ms"))
    )


def _could_not_be_cut(run: Run, stage: StageRun) -> bool:
    """Whether adaptive execution wanted several tasks, so that one partition must hold it all."""
    conf, size = run.conf, stage.total.shuffle_read
    target = conf.size(keys.ADVISORY)
    if _PARALLELISM_FIRST not in conf or conf.flag(_PARALLELISM_FIRST):
        target = max(conf.size(_LEAST_PARTITION, MIB), min(target, size // run.slots))
    could_be_several = stage.is_coalesced and conf.count(partitions_key(conf)) != 1
    return could_be_several and stage.partitions == 1 and size > 1.5 * target


def skew(run: Run, conf: Conf) -> Iterator[Symptom]:
    skewed = (each for each in run.stages.values() if is_skewed(run, each))
    for stage in sorted(skewed, key=lambda each: -each.slowest.ms)[:_MOST_SKEWED]:
        task = stage.slowest
        message = (
            f"In stage {stage.id}, one task read {_read(task.rows, task.shuffle_read)} and took "
            f"{seconds(task.ms)}{f', spilling {human(task.spilled)}' if task.spilled else ''}. "
        )
        if rest := stage.total.tasks - 1:
            theirs = _read(others(stage, "rows"), others(stage, "shuffle_read"))
            message += f"The other {f'{rest:,} averaged' if rest > 1 else 'read'} {theirs} in "
            message += f"{seconds(others(stage, 'ms'))}."
        else:
            message += "The other partitions held too little to make a second task."
        splitting = _splitting_join(run, stage, conf)
        finding = Finding.warning("skew", message, _beyond_settings(stage))
        note = "Adaptive execution then splits the join's hot partition, if its join type allows."
        yield Symptom(finding, sets=splitting, note=note)


def _read(rows: float, shuffled: float) -> str:
    return f"{rows:,.0f} rows ({human(shuffled)})" if shuffled else f"{rows:,.0f} rows"


def _is_shuffled_join(stage: StageRun) -> bool:
    return stage.does("SortMergeJoin|Shuffled.*Join")


def _beyond_settings(stage: StageRun) -> str:
    if not stage.slowest.shuffle_read:
        return (
            "No setting helps if a file cannot be split, as with gzip or one large row group. "
            "Write the input as files of like size, or repartition after reading it."
        )
    if _is_shuffled_join(stage):
        return (
            "No setting helps, as adaptive execution already may split this join. Join the hot "
            "key apart from the rest, or add a random salt to it."
        )
    if stage.does("Window"):
        return (
            "No setting helps: a window needs all rows of its key in one task. Partition it by a "
            "finer key, or take the hot key apart from the rest."
        )
    return (
        "No setting helps: all rows of one key go to one task, however many partitions there are. "
        "Filter the hot key out, or add a random salt to it and aggregate in two steps."
    )


def _splitting_join(run: Run, stage: StageRun, conf: Conf) -> dict[str, str]:
    """The changes with which the hot partition meets the conditions of OptimizeSkewedJoin."""
    if not _is_shuffled_join(stage):
        return {}
    hot, spark = stage.slowest.shuffle_read, version(run.spark)
    piece = max(64 * KIB, hot // max(4, 2 * run.slots) // (64 * KIB) * 64 * KIB)
    piece = piece // MIB * MIB or piece
    off = (keys.ADAPTIVE, _SKEW_JOIN)
    changes = {key: "true" for key in off if key in conf and not conf.flag(key)}
    if conf.size(keys.SKEW_BYTES) > hot // 2:
        changes[keys.SKEW_BYTES] = spark_size(piece)
    if conf.size(keys.ADVISORY) > hot // 2:
        changes[keys.ADVISORY] = spark_size(piece)
    usual = others(stage, "shuffle_read")
    if not stage.is_coalesced and hot < conf.number(_SKEW_FACTOR, 5) * usual:
        changes[_SKEW_FACTOR] = "2"
    # Otherwise it is not split where the next operator relies on the join's partitioning.
    if spark >= (3, 3) and not conf.flag(_FORCE_SKEW_JOIN):
        changes[_FORCE_SKEW_JOIN] = "true"
    return changes


def stragglers(run: Run, conf: Conf) -> Iterator[Symptom]:
    """A task that kept the other slots waiting, though it read no more than the others."""
    slow = [
        stage
        for stage in run.stages.values()
        if stage.total.tasks >= max(2, run.slots)
        and stage.total.rows
        and stage.slowest.ms > max(_WARM_UP_MS, _STRAGGLING * others(stage, "ms"))
        and matters(run, stage.idle_ms)
        and not is_skewed(run, stage)
    ]
    if worst := max(slow, key=lambda stage: stage.idle_ms, default=None):
        message = (
            f"In stage {worst.id}, one task took {seconds(worst.slowest.ms)} and the others "
            f"averaged {seconds(others(worst, 'ms'))}, though it read no more than they did."
        )
        fix = (
            "No setting helps if some rows cost far more than others: repartition to spread them. "
            "If one machine is slow, spark.speculation=true runs such a task again elsewhere."
        )
        yield Symptom(Finding.warning("skew", message, fix))


def too_few(run: Run, conf: Conf) -> Iterator[Symptom]:
    """Stages with fewer tasks than slots, by what it was that limited them."""
    partitions = conf.count(keys.PARTITIONS)
    narrow = [
        stage
        for stage in run.stages.values()
        if stage.total.rows and stage.partitions * stage.ms < 0.9 * stage.slot_ms
    ]
    capped = [s for s in narrow if s.total.shuffle_read and s.partitions == partitions]
    ids = {stage.id for stage in capped}
    long = [s for s in narrow if s.id not in ids and s.slowest.ms > _WARM_UP_MS]
    long = [s for s in long if not (is_skewed(run, s) or s.builds_broadcast)]
    if not matters(run, sum(stage.idle_ms for stage in capped + long)):
        return
    if capped:
        message = (
            f"{partitions_key(conf)} is {partitions}, so {named(s.id for s in capped)} had only "
            f"{plural(partitions, 'task')} for {run.slots} slots."
        )
        fix = "Raise it where the job's code sets it."
        yield Symptom(Finding.warning("too-few-partitions", message, fix), (keys.PARTITIONS,))

    stages, sets = capped + long, {}
    busy = sum(stage.total.ms for stage in stages) / sum(stage.slot_ms for stage in stages)
    message = (
        f"For {seconds(sum(stage.ms for stage in stages))}, {1 - busy:.0%} of the {run.slots} "
        f"slots sat idle, as {named(stage.id for stage in stages)} had fewer tasks than that."
    )
    if merged := [s.total.shuffle_read for s in long if s.is_coalesced]:
        share = min(merged) // run.slots // KIB * KIB
        if share < conf.size(_LEAST_PARTITION, MIB):
            sets[_LEAST_PARTITION] = spark_size(max(KIB, share // 2 // KIB * KIB))
        if _PARALLELISM_FIRST in conf and not conf.flag(_PARALLELISM_FIRST):
            sets[_PARALLELISM_FIRST] = "true"
    fix = (
        "No setting helps. Look in the code for a coalesce(), a repartition() or a window with few "
        "partitions, for a key with few values, or for files that cannot be split."
    )
    raises = [keys.PARTITIONS] if capped or (long and partitions < run.slots) else []
    yield Symptom(Finding.warning("idle-cores", message, fix), raises, sets=sets)


def too_many(run: Run, conf: Conf) -> Iterator[Symptom]:
    brief = [
        stage
        for stage in run.stages.values()
        if stage.total.tasks > _MANY_WAVES * run.slots
        and stage.total.ms < stage.total.tasks * _BRIEF_TASK_MS
        and (stage.total.shuffle_read or follows_settings(stage, conf))
    ]
    # About half of so brief a task is the cost of starting it.
    if not matters(run, sum(stage.ms for stage in brief) / 2):
        return
    tasks = sum(stage.total.tasks for stage in brief)
    message = (
        f"{tasks:,} tasks averaged {sum(s.total.ms for s in brief) / tasks:.0f} ms and "
        f"{sum(s.total.rows for s in brief) // tasks:,} rows, in {named(s.id for s in brief)}, and "
        f"took {seconds(sum(s.ms for s in brief))} together. Much of that is the cost of a task."
    )
    fix = "No setting helps. Ask for fewer partitions in the code, or merge the small input files."
    counts, sizes = cutting_keys(brief, conf)
    raises = [keys.ADAPTIVE, *sizes] if counts else sizes
    yield Symptom(Finding.warning("too-many-partitions", message, fix), raises, lowers=counts)
