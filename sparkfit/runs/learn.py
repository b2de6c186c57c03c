"""From one or more runs of a job, to what it would ask of a cluster at another size."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import linear_regression

from sparkfit.base.units import MIB
from sparkfit.runs.costs import piece, plain_work
from sparkfit.runs.run import COALESCE, PYTHON, SHUFFLED_JOIN, Run, StageRun
from sparkfit.runs.workload import Cluster, Cut, Step, Workload
from sparkfit.spark import keys
from sparkfit.spark.gpu_costs import GPU_CORES

# Assumed, as are the others: runs whose inputs differ by less than this count as of one size.
_OTHER_SIZE = 1.25
_TELLING_WORK = 2000  # With fewer milliseconds of work, a stage's time says little of its growth.
_FEW_ROWS, _LONG_TASK_MS = 10_000, 5000  # A brief stage with few rows only starts or ends a query.
_STEEP, _STEEPEST = 1.3, 2  # the powers of the input above which a stage grows by one, and the most
_CPU_SHARE = 0.6  # measured: a busy task's thread gets this much of a core beside the compiler
_FAMILIAR = 4  # After so many stages with an operator, the next has less to compile.
_COLUMNS_READ = 1 / 4  # Spark 4 does not count all the bytes that a scan reads of its files.

Key = tuple[str, int]


def size(run: Run) -> int:
    """A measure of a run's input, by which runs of one job compare."""
    first = [s.total for s in run.stages.values() if s.cache is None and not s.total.shuffle_read]
    return max(1, sum(each.rows for each in first) or sum(each.input_bytes for each in first))


def basis(runs: Sequence[Run]) -> Run:
    """The run to replay: the largest or, of several such, the latest."""
    largest = max(map(size, runs))
    return max((r for r in runs if size(r) * _OTHER_SIZE >= largest), key=lambda run: run.began)


def keyed(run: Run) -> dict[Key, StageRun]:
    """The stages in the order in which they began, under keys that hold from run to run.

    Their numbers do not: adaptive execution submits stages as others end, and leaves some out.
    """
    stages, seen = {}, Counter[str]()
    for stage in sorted(run.stages.values(), key=lambda each: (each.began, each.id)):
        if stage.total.tasks:
            seen[stage.label] += 1
            stages[stage.label, seen[stage.label]] = stage
    return stages


def cluster_of(run: Run) -> Cluster:
    partitions = run.conf.values.get(run.partitions_key)
    conf = run.conf | {keys.ADAPTIVE: str(run.is_adaptive), keys.PARTITIONS: partitions}
    shape = (max(1, run.slots), run.tasks_at_once, max(1, len(run.hosts)), run.manager.in_driver)
    # A log does not name its GPUs.
    return replace(Cluster.of(conf, *shape), gpu_cores=GPU_CORES if conf.on_gpu else 0)


def learn(runs: Sequence[Run], scale: float = 1, input_bytes: int | None = None) -> Workload:
    """The job for an input `scale` times that of the runs' `basis`."""
    run = basis(runs)
    fitted = [run, *(each for each in runs if size(each) * _OTHER_SIZE < size(run))]
    measured = [(size(each), cluster_of(each), _steps(each)) for each in fitted]
    steps = []
    for key, step in measured[0][2].items():
        twins = [(rows, ran_on, theirs[key]) for rows, ran_on, theirs in measured if key in theirs]
        steps.append(_grown(step, twins, scale) if step.grows else step)
    ended = max((stage.ended for stage in run.stages.values()), default=0)
    facts = (run.log, len(fitted), scale, input_bytes, run.is_whole, measured[0][1])
    return Workload(*facts, tuple(steps), run.ms - ended)


def _grown(step: Step, twins: Sequence[tuple[int, Cluster, Step]], scale: float) -> Step:
    """`twins` has each run's size and cluster, and its step that does the same as this one."""

    def growth(figure: Callable[[Step, Cluster], float], least: float, default: float) -> float:
        points = [(rows / twins[0][0], figure(twin, ran_on)) for rows, ran_on, twin in twins]
        points = [point for point in points if point[1] >= least]
        return _extended(points, scale) if len(points) > 1 and points[0][0] == 1 else default

    data = growth(lambda twin, _: twin.bytes, 1, scale)
    tables = growth(lambda twin, _: sum(join[0] for join in twin.joins), 1, scale)
    joins = tuple((table, tables, rows) for table, _, rows in step.joins)
    work = growth(plain_work, _TELLING_WORK, data)
    return replace(step, growth=round(data, 9), work_growth=round(work, 9), joins=joins)


def _extended(points: Sequence[tuple[float, float]], scale: float) -> float:
    """A figure at `scale`, over its first value, which is at 1.

    A line keeps what is fixed apart from what grows, and does not magnify noise as a power would.
    """
    sizes, values = zip(*points, strict=True)
    power = linear_regression(list(map(math.log, sizes)), list(map(math.log, values))).slope
    if power > _STEEP or scale < min(sizes):
        return float(scale ** min(_STEEPEST, max(0, power)))
    slope = max(0, linear_regression(sizes, values).slope / values[0])
    return max(1 + slope * (scale - 1), min(1, scale) ** _STEEPEST)


def _steps(run: Run) -> dict[Key, Step]:
    stages, ran_on = keyed(run), cluster_of(run)
    growth, few_rows = shuffle_growth(run), min(_FEW_ROWS, size(run) / 100)
    growing = {key for key, stage in stages.items() if _moves_data(stage, few_rows)} or set(stages)
    steps, ends, began, times_run = {}, dict[int, int](), 0, Counter[str]()
    for at, (key, stage) in enumerate(stages.items()):
        waits_for = tuple(earlier for earlier, end in ends.items() if end <= stage.began)
        gap = stage.began - max([began, *map(ends.pop, waits_for)])
        began, ends[at] = stage.began, stage.ended
        total, verbs = stage.total, [verb.partition(" ")[0] for verb in stage.label.split(", ")]
        times_run.update(verbs)
        files = sum(stage.tables.values())
        read = max(total.input_bytes, int(files * _COLUMNS_READ)) + total.shuffle_read
        cut = _cut(run, stage, ran_on)
        by_rows = min(total.memory, int(total.shuffle_read * growth))
        steps[key] = Step(
            stage.label,
            waits_for,
            gap,
            cut,
            total.tasks,
            total.ms,
            total.idle_ms,
            round(min(1, total.cpu_ms / _CPU_SHARE / max(1, total.ms - total.idle_ms)), 3),
            stage.slowest.ms,
            stage.late.ms,
            round(stage.late.rows / max(1, total.rows), 4),
            novelty=round(
                sum(min(1, _FAMILIAR / times_run[verb]) for verb in verbs) / len(verbs), 3
            ),
            bytes=total.shuffle_read or files or total.input_bytes,
            moved=read + total.shuffle_written + total.output_bytes,
            memory=total.memory if tells_memory(stage) else by_rows,
            grows=key in growing,
            hot=_hot(run, stage, cut, ran_on),
            is_hot_split=_would_split(run, stage),
            shuffles=total.shuffle_written > 0,
            joined_rows=total.rows if stage.does(SHUFFLED_JOIN) else 0,
            starts_python="Python" in verbs and times_run["Python"] == 1,
            stays_on_cpus=_stays_on_cpus(run, stage),
            joins=tuple((join.table_bytes, 1.0, join.rows) for join in stage.joins),
        )
    return steps


def tells_memory(stage: StageRun) -> bool:
    """Memory is taken in pages of up to 64 MiB, so a task that took few says little of its data."""
    return bool(stage.total.spilled_to_disk) or stage.most_memory > 256 * MIB


def shuffle_growth(run: Run) -> float:
    """The most that the rows of any shuffle took, for each byte of its files. 0 if not known."""
    stages = (s for s in run.stages.values() if s.total.shuffle_written > MIB)
    return max((stage.row_bytes / stage.total.shuffle_written for stage in stages), default=0)


def _moves_data(stage: StageRun, few_rows: float) -> bool:
    total = stage.total
    moved = total.input_bytes + total.shuffle_read + total.shuffle_written + total.output_bytes
    is_long = total.ms - total.idle_ms > total.tasks * _LONG_TASK_MS
    return is_long or total.rows >= few_rows or moved > MIB


def _cut(run: Run, stage: StageRun, ran_on: Cluster) -> Cut:
    total, files = stage.total, sum(stage.tables.values()) or stage.total.input_bytes
    if run.follows_settings(stage):
        if total.shuffle_read:
            # A plan turns adaptive execution on, but that leaves some shuffles as they are.
            is_merged = stage.is_coalesced or (stage.in_query and not run.is_adaptive)
            return "merged" if is_merged else "partitions"
        if stage.partitions >= 0.75 * files / piece(files, "splits", ran_on):
            return "splits"  # With fewer tasks than that, its files cannot be split.
    if stage.does(COALESCE) or (total.shuffle_read and stage.in_query):
        return "code"
    if stage.cache is not None and stage.partitions == ran_on.partitions:
        return "partitions"
    if total.input_bytes:
        return "files" if stage.partitions > 1 else "code"
    return "slots" if stage.partitions == run.conf.count(keys.PARALLELISM, run.slots) else "code"


def _hot(run: Run, stage: StageRun, cut: Cut, ran_on: Cluster) -> float:
    total, task = stage.total, stage.largest
    if not task.shuffle_read or task.rows <= 1.5 * stage.others(task, "rows"):
        return 0
    if cut == "merged" and not _is_one_partition(run, stage, ran_on):
        return 0
    partitions = ran_on.partitions if cut == "merged" else stage.partitions
    return round(max(0, task.rows / total.rows - 1 / max(1, partitions)), 4)


def _is_one_partition(run: Run, stage: StageRun, ran_on: Cluster) -> bool:
    """Partitions are merged only up to a target, so the task that read more had only one."""
    task, read = stage.largest, stage.total.shuffle_read
    # A shuffle that turned out to feed a broadcast join is read as it was written, and not by key.
    is_by_key = stage.does(f"{SHUFFLED_JOIN}|Window") or not stage.does("Broadcast")
    if stage.builds_broadcast or not is_by_key:
        return False
    # Spark's own figures for a shuffle are up to a tenth too high.
    target = piece(1.1 * read, "merged", ran_on) + MIB
    if stage.total.tasks == 1 and all(s.total.shuffle_written != read for s in run.stages.values()):
        target = max(target, ran_on.advisory)  # A limit reads only the first part of its shuffle.
    stands_out = task.rows > min(1.1 * stage.next_rows, 3 * stage.others(task, "rows"))
    return stands_out and task.shuffle_read > target


def _would_split(run: Run, stage: StageRun) -> bool:
    is_small = stage.largest.shuffle_read < run.conf.size(keys.SKEW_BYTES) or not run.is_adaptive
    return stage.does(SHUFFLED_JOIN) and is_small and not stage.does(f"Window|{PYTHON}")


def _stays_on_cpus(run: Run, stage: StageRun) -> str:
    if stage.does("PythonRDD|ExistingRDD|ToObject") or not (stage.in_query or stage.operators):
        return "RDD steps"
    return "Python UDFs" if stage.does(PYTHON) else ""
