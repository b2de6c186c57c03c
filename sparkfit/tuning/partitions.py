"""Work that was cut up badly: unevenly, into too few tasks, or into too many."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.base.units import KIB, MIB, human, plural, spark_size
from sparkfit.runs.run import SHUFFLED_JOIN, Run, StageRun
from sparkfit.spark import Conf, keys, version
from sparkfit.tuning.settings import cutting_keys
from sparkfit.tuning.symptom import WARM_UP_MS, Symptom, matters, named, seconds

# These are assumed.
_SKEWED_DATA, _SKEWED_TIME = 3, 2  # the slowest task, over the average of the others
_STRAGGLING = 5  # the same ratio of times, for a task that read no more than the others
_BRIEF_TASK_MS, _MANY_WAVES = 100, 8
_MOST_SKEWED = 3

_SKEW_JOIN = "spark.sql.adaptive.skewJoin.enabled"
_SKEW_FACTOR = "spark.sql.adaptive.skewJoin.skewedPartitionFactor"
_FORCE_SKEW_JOIN = "spark.sql.adaptive.forceOptimizeSkewedJoin"
_LEAST_PARTITION = "spark.sql.adaptive.coalescePartitions.minPartitionSize"
_PARALLELISM_FIRST = "spark.sql.adaptive.coalescePartitions.parallelismFirst"


def is_skewed(run: Run, stage: StageRun) -> bool:
    task = stage.slowest
    if stage.total.tasks == 1:
        return _could_not_be_cut(run, stage) and matters(run, stage.idle_ms * 2)
    return (
        any(
            getattr(task, f) > _SKEWED_DATA * stage.others(task, f)
            for f in ("rows", "shuffle_read")
        )
        and task.ms > _SKEWED_TIME * stage.others(stage.slowest, "ms")
        and (task.shuffle_read > 0 or task.ms > WARM_UP_MS)
        and matters(run, task.ms - stage.others(stage.slowest, "ms"))
    )


def _could_not_be_cut(run: Run, stage: StageRun) -> bool:
    """Whether adaptive execution wanted several tasks, so that one partition must hold it all."""
    conf, size = run.conf, stage.total.shuffle_read
    target = conf.size(keys.ADVISORY)
    if _PARALLELISM_FIRST not in conf or conf.flag(_PARALLELISM_FIRST):
        target = max(conf.size(_LEAST_PARTITION, MIB), min(target, size // run.slots))
    could_be_several = stage.is_coalesced and conf.count(run.partitions_key) != 1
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
            theirs = _read(
                stage.others(stage.slowest, "rows"), stage.others(stage.slowest, "shuffle_read")
            )
            message += f"The other {f'{rest:,} averaged' if rest > 1 else 'read'} {theirs} in "
            message += f"{seconds(stage.others(stage.slowest, 'ms'))}."
        else:
            message += "The other partitions held too little to make a second task."
        splitting = _splitting_join(run, stage, conf)
        finding = Finding.warning("skew", message, _beyond_settings(stage))
        note = "Adaptive execution then splits the join's hot partition, if its join type allows."
        yield Symptom(finding, sets=splitting, note=note)


def _read(rows: float, shuffled: float) -> str:
    return f"{rows:,.0f} rows ({human(shuffled)})" if shuffled else f"{rows:,.0f} rows"


def _beyond_settings(stage: StageRun) -> str:
    if not stage.slowest.shuffle_read:
        return (
            "No setting helps if a file cannot be split, as with gzip or one large row group. "
            "Write the input as files of like size, or repartition after reading it."
        )
    if stage.does(SHUFFLED_JOIN):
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
    if not stage.does(SHUFFLED_JOIN):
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
    usual = stage.others(stage.slowest, "shuffle_read")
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
        and (worked := stage.slowest.ms - stage.slowest.unpacking_ms) > WARM_UP_MS
        and worked > _STRAGGLING * stage.others(stage.slowest, "ms")
        and matters(run, stage.idle_ms)
        and not is_skewed(run, stage)
    ]
    if worst := max(slow, key=lambda stage: stage.idle_ms, default=None):
        usual = worst.others(worst.slowest, "ms")
        message = (
            f"In stage {worst.id}, one task took {seconds(worst.slowest.ms)} and the others "
            f"averaged {seconds(usual)}, though it read no more than they did."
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
    long = [s for s in narrow if s.id not in ids and s.slowest.ms > WARM_UP_MS]
    long = [s for s in long if not (is_skewed(run, s) or s.builds_broadcast)]
    if not matters(run, sum(stage.idle_ms for stage in capped + long)):
        return
    if capped:
        message = (
            f"{run.partitions_key} is {partitions}, so {named(s.id for s in capped)} had only "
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
    # Only a shuffle that was cut by the setting gets more tasks from it.
    merged_few = (
        any(s.is_coalesced and run.follows_settings(s) for s in long) and partitions < run.slots
    )
    fixed = [
        stage for stage in long if not (stage.total.shuffle_read and run.follows_settings(stage))
    ]
    look = (
        "Look in the code for a coalesce(), a repartition() or a window with few partitions, for a "
        "key with few values, or for files that cannot be split."
    )
    note = f"That does not change {named(s.id for s in fixed)}. {look}" if fixed else ""
    finding = Finding.warning("idle-cores", message, f"No setting helps. {look}")
    yield Symptom(finding, [keys.PARTITIONS] if capped or merged_few else [], sets=sets, note=note)


def too_many(run: Run, conf: Conf) -> Iterator[Symptom]:
    brief = [
        stage
        for stage in run.stages.values()
        if stage.total.tasks > _MANY_WAVES * run.slots
        and stage.total.ms < stage.total.tasks * _BRIEF_TASK_MS
        and (stage.total.shuffle_read or run.follows_settings(stage))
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
    counts, sizes = cutting_keys(run, brief)
    raises = [keys.ADAPTIVE, *sizes] if counts else sizes
    yield Symptom(Finding.warning("too-many-partitions", message, fix), raises, lowers=counts)
