"""The sizes of a job that has been run, for an input of any size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkfit.base.errors import UsageError
from sparkfit.base.units import KIB, MIB, human
from sparkfit.jobs.custom.sizing import INPUT_BYTES, PYTHON_WORKER, SHUFFLE_GROWTH, Seen, Sizes
from sparkfit.jobs.custom.tables import UNREAD_GROWTH, Tables
from sparkfit.runs import learn
from sparkfit.runs.costs import outgrows
from sparkfit.runs.history import latest_runs
from sparkfit.runs.run import PYTHON, SHUFFLED_JOIN, Run, StageRun
from sparkfit.runs.workload import Step, Workload
from sparkfit.sizing.footprint import jvm_overhead
from sparkfit.sizing.search import TEXT_FOR_A_SLOT
from sparkfit.spark import keys

MARGIN = 1.25  # assumed: the room to leave over a peak that was measured
MOST_RUNS = 10  # of a folder
_MOST_SHRINKING = 4  # assumed: the most that a heap shrinks at once, as a log may miss its peak
_ROW_OVERHEAD = 2  # assumed: a row in a hash table or a sort, over the row alone
_SHUFFLED_OVER_STORED = 2  # assumed: a row in a shuffle, over the whole row in its file
_MOST_UNMERGED = 3  # assumed: the most that an aggregate's shuffle grows, beyond its input
_OWN_FILES = 64 * MIB  # assumed: the job's code, and the native libraries that Spark unpacks
_TASK_STATUS = 16 * KIB  # assumed: a task's result has this much that is not the job's rows
_WHOLE_GROUPS = "(Groups|Aggregate|Window)In(Pandas|Arrow)|Arrow(Aggregate|Window)Python"
# These settings are a part of how the job works, so a plan takes them as the run had them.
_KEPT = (keys.TASK_CPUS, keys.MEMORY_FRACTION, keys.BROADCAST)

Pairs = Sequence[tuple[StageRun, Step]]


def from_logs(logs: Sequence[str], scale: float | None, tables: Tables | None) -> Sizes:
    """`scale` outranks the size of `tables`, which are the new input."""
    input_bytes = tables.stored_bytes if tables else None
    runs = [run for log in logs for run in latest_runs(log, MOST_RUNS)]
    runs = [run for run in runs if run.is_whole and run.total.tasks] or runs[-1:]
    run = learn.basis(runs)
    if not (run.total.tasks and run.slots):
        raise UsageError(f"{run.log} has no task that ran on an executor. Give another run's log.")
    if run.stage_count > len(run.stages):
        raise UsageError(
            f"{run.log} has {run.stage_count:,} stages, which are too many to replay. Run the job "
            "for fewer of its rounds, and give the rest as --scale."
        )
    # The input may have grown since that run was planned.
    planned = run.conf.count(INPUT_BYTES)
    ran_for = planned and max(planned, _scanned(run))
    if scale is None and input_bytes and not ran_for:
        scanned = f" Its queries scanned {human(_scanned(run))}." if _scanned(run) else ""
        raise UsageError(
            f"sparkfit did not plan the run of {run.log}, so the size of its input is not known."
            f"{scanned} Give --scale, the new input's size over that one's."
        )
    scale = scale or (input_bytes / ran_for if input_bytes else 1)
    sizes = measured(runs, scale, input_bytes or round(ran_for * scale) or None)
    return replace(sizes, tables=replace(sizes.tables, files=tables.files if tables else None))


def _scanned(run: Run) -> int:
    """The files that its queries read, with each table counted once."""
    tables = sorted(each for stage in run.stages.values() for each in stage.tables.items())
    return sum(dict(tables).values())


def measured(runs: Sequence[Run], scale: float = 1, input_bytes: int | None = None) -> Sizes:
    run, job = learn.basis(runs), learn.learn(runs, scale, input_bytes)
    pairs = list(zip(learn.keyed(run).values(), job.steps, strict=True))
    shuffled = _most(
        (max(s.total.shuffle_read, s.total.shuffle_written), step) for s, step in pairs
    )
    stored = input_bytes or max(1, round((_scanned(run) or run.total.input_bytes) * scale))
    # The planner gives no slot less than some data, but a second of work is worth one too.
    seconds = sum(step.ms * step.work_growth for step in job.steps) / 1000
    unpacked = max(max(stored, shuffled) * UNREAD_GROWTH, int(seconds * TEXT_FOR_A_SLOT))
    shuffle_growth, scan_growth = _growths(run, pairs)
    cached = round(run.cached_bytes * scale)
    return Sizes(
        Tables(stored, unpacked, "the event log"),
        shuffled,
        shuffle_growth,
        scan_growth,
        scratch_bytes=round(MARGIN * (sum(_on_disk(pairs, job)) + cached)),
        cached_bytes=cached,
        python_bytes=_python(run, pairs),
        seen=_seen(run, pairs, job),
    )


def _most(sizes: Iterator[tuple[float, Step]]) -> int:
    """The largest of these sizes, once each has grown as its step does."""
    return round(max((size * step.growth for size, step in sizes), default=0))


def _growths(run: Run, pairs: Pairs) -> tuple[float, float]:
    """What a byte of a shuffle partition, and a byte of a split, took in a task's memory."""
    telling = [
        stage
        for stage, step in pairs
        if learn.tells_memory(stage) and run.follows_settings(stage)
        if not (stage.total.gpu_spilled or step.hot)
    ]
    shuffles = [s.total.memory / s.total.shuffle_read for s in telling if s.total.shuffle_read]
    split = max(1, run.conf.size(keys.SPLIT))
    scans = [stage.most_memory / split for stage in telling if not stage.total.shuffle_read]
    by_rows = learn.shuffle_growth(run) * _ROW_OVERHEAD
    return max([by_rows, *shuffles]) or SHUFFLE_GROWTH, max([UNREAD_GROWTH, *scans])


def _on_disk(pairs: Pairs, job: Workload) -> Iterator[float]:
    """Shuffle files may stay until the application ends. Spills go when their task does."""
    yield _OWN_FILES
    for stage, step in pairs:
        total = stage.total
        # With more keys, a task's aggregate merges fewer of its rows before they are shuffled.
        merged = total.rows / max(1, total.rows_shuffled) if stage.does("Aggregate") else 1
        yield total.shuffle_written * step.growth * max(1, min(merged, step.growth, _MOST_UNMERGED))
        row = _SHUFFLED_OVER_STORED * step.bytes / max(1, stage.total.rows)
        for table, growth, rows in step.joins:
            if outgrows(table, growth, job.ran_on, job.ran_on):
                yield rows * step.growth * row + table * growth * _SHUFFLED_OVER_STORED
    yield _most((_spills(stage, step), step) for stage, step in pairs)


def _spills(stage: StageRun, step: Step) -> float:
    """What no setting cuts into smaller tasks may all be spilled at once."""
    uncut = 1 if step.cut in ("code", "slots") else step.hot
    return max(stage.total.spilled_to_disk, stage.total.shuffle_read * uncut)


def _python(run: Run, pairs: Pairs) -> int:
    """A task's Python worker, or whatever else it holds outside the JVM."""
    conf, tasks = run.conf, run.tasks_at_once
    each = PYTHON_WORKER if any(stage.does(PYTHON) for stage, _ in pairs) else 0
    if run.python_peak and each:
        each = max(each, int(run.python_peak * MARGIN / tasks))
    elif run.manager.has_containers and not conf.on_gpu:  # Only what it was given is known.
        given = conf.size(keys.OVERHEAD) - jvm_overhead(run.heap)
        each = max(each, (max(0, given) + conf.size(keys.PYTHON_MEMORY)) // tasks)
    return each


def _seen(run: Run, pairs: Pairs, job: Workload) -> Seen:
    heap = min(run.heap, max(int(run.heap_peak * MARGIN), run.heap // _MOST_SHRINKING))
    ran_out = "heap-oom" in run.mishaps
    groups = ((s.total.shuffle_read * step.hot, step) for s, step in pairs if s.does(_WHOLE_GROUPS))
    sent = ((stage.total, step) for stage, step in pairs if not stage.builds_broadcast)
    results = ((total.result_bytes - total.tasks * _TASK_STATUS, step) for total, step in sent)
    # A table that is too large to have been Spark's choice stays broadcast, however it grows.
    broadcasts = (
        join.built_bytes * (growth if table > job.ran_on.broadcast else 1)
        for stage, step in pairs
        for join, (table, growth, _) in zip(stage.joins, step.joins, strict=True)
    )
    scans = ((s, step) for s, step in pairs if step.cut == "splits" and step.bytes > MIB)
    uncut = ((s.most_memory, step) for s, step in pairs if step.cut == "code" and step.memory)
    return Seen(
        job,
        heap=2 * run.heap if ran_out else heap,
        heap_peak=run.heap_peak,
        scan_held=max((s.total.memory / step.bytes for s, step in scans), default=0),
        task_bytes=_most(uncut),
        group_bytes=_most(groups),
        result_bytes=max(0, _most(results)),
        broadcast_bytes=round(max(broadcasts, default=0)),
        may_hash=not ran_out and any(s.does(SHUFFLED_JOIN) or s.joins for s, _ in pairs),
        shuffles_rdds=any(s.total.shuffle_read and not s.in_query for s, _ in pairs),
        settings={key: run.conf.values[key] for key in _KEPT if key in run.conf},
    )
