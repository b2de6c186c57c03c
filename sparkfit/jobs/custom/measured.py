"""The sizes of a job that has been run, for an input of any size."""

from collections.abc import Iterable, Iterator, Sequence

from sparkfit.base.units import MIB
from sparkfit.jobs.custom.sizing import PYTHON_WORKER, SHUFFLE_GROWTH, Seen, Sizes
from sparkfit.jobs.custom.tables import UNREAD_GROWTH, Tables
from sparkfit.runs.costs import is_hinted, outgrows
from sparkfit.runs.learn import basis, learn
from sparkfit.runs.pairing import in_order
from sparkfit.runs.run import SHUFFLED_JOIN, Run, StageRun
from sparkfit.runs.steps import shuffle_growth, tells_memory
from sparkfit.runs.workload import Step, Workload
from sparkfit.sizing.footprint import jvm_overhead
from sparkfit.sizing.search import TEXT_FOR_A_SLOT
from sparkfit.spark import keys
from sparkfit.spark.grants import overhead

# These are assumed.
MARGIN = 1.25  # the room to leave over a peak that was measured
_MOST_SHRINKING = 4  # the most that a heap shrinks at once, as a log may miss its peak
_ROW_OVERHEAD = 2  # a row in a hash table or a sort, over the row alone
_SHUFFLED_OVER_STORED = 2  # a row in a shuffle, over the whole row in its file
_MOST_UNMERGED = 3  # the most that an aggregate's shuffle grows, beyond its input
_OWN_FILES = 64 * MIB  # the job's code, and the native libraries that Spark unpacks

_WHOLE_GROUPS = "(Groups|Aggregate|Window)In(Pandas|Arrow)|Arrow(Aggregate|Window)Python"
# These settings are a part of how the job works, so a plan takes them as the run had them.
RELIED_ON = (keys.TASK_CPUS, keys.MEMORY_FRACTION)
# It must take these too if the job's code sets them, as that outranks it.
_CUTTING = {keys.PARTITIONS, keys.SPLIT, keys.ADAPTIVE, keys.ADVISORY, keys.SKEW_BYTES}
_CUTTING |= {keys.ADAPTIVE_BROADCAST, keys.HASH_JOIN_BYTES}

_Pairs = Sequence[tuple[StageRun, Step]]


def measured(runs: Sequence[Run], scale: float = 1, input_bytes: int | None = None) -> Sizes:
    run, job = basis(runs), learn(runs, scale, input_bytes)
    pairs = list(zip(in_order(run), job.steps, strict=True))
    shuffled = _most(
        (max(s.total.shuffle_read, s.total.shuffle_written), step) for s, step in pairs
    )
    stored = input_bytes or max(1, round((run.scanned_bytes or run.total.input_bytes) * scale))
    # The planner gives no slot less than some data, but a second of work is worth one too.
    seconds = sum(step.ms * step.work_growth for step in job.steps) / 1000
    unpacked = max(max(stored, shuffled) * UNREAD_GROWTH, int(seconds * TEXT_FOR_A_SLOT))
    cached = round(run.cached_bytes * scale)
    return Sizes(
        Tables(stored, unpacked, "the event log"),
        shuffled,
        *_bytes_in_memory(run, pairs),
        scratch_bytes=round(MARGIN * (sum(_on_disk(pairs, job)) + cached)),
        cached_bytes=cached,
        python_bytes=_python(run),
        seen=_seen(run, pairs, job),
    )


def _most(sizes: Iterable[tuple[float, Step]]) -> int:
    """The largest of these sizes, once each has grown as its step does."""
    return round(max((size * step.growth for size, step in sizes), default=0))


def _bytes_in_memory(run: Run, pairs: _Pairs) -> tuple[float, float]:
    """What a byte of a shuffle partition, and a byte of a split, took in a task's memory."""
    telling = [
        stage
        for stage, step in pairs
        if tells_memory(stage) and run.follows_settings(stage)
        if not (stage.total.gpu_spilled or step.hot)
    ]
    shuffles = [s.total.memory / s.total.shuffle_read for s in telling if s.total.shuffle_read]
    split = max(1, run.conf.size(keys.SPLIT))
    scans = [stage.most_memory / split for stage in telling if not stage.total.shuffle_read]
    by_rows = shuffle_growth(run) * _ROW_OVERHEAD
    return max([by_rows, *shuffles]) or SHUFFLE_GROWTH, max([UNREAD_GROWTH, *scans])


def _on_disk(pairs: _Pairs, job: Workload) -> Iterator[float]:
    """Shuffle files may stay until the application ends. Spills go when their task does."""
    yield _OWN_FILES
    for stage, step in pairs:
        total = stage.total
        # With more keys, a task's aggregate merges fewer of its rows before they are shuffled.
        merged = total.rows / max(1, total.rows_shuffled) if stage.does("Aggregate") else 1
        yield total.shuffle_written * step.growth * max(1, min(merged, step.growth, _MOST_UNMERGED))
        for join in step.joins:
            if outgrows(join.table_bytes, step.table_growth, job.ran_on, job.ran_on):
                files = step.bytes * step.growth * join.rows / max(1, total.rows)
                yield (files + join.table_bytes * step.table_growth) * _SHUFFLED_OVER_STORED
    yield _most((_spills(stage, step), step) for stage, step in pairs)


def _spills(stage: StageRun, step: Step) -> float:
    """What no setting cuts into smaller tasks may all be spilled at once."""
    uncut = 1 if step.cut in ("code", "slots") else step.hot
    return max(stage.total.spilled_to_disk, stage.total.shuffle_read * uncut)


def _python(run: Run) -> int:
    """A task's Python worker, or whatever else it holds outside the JVM."""
    conf, tasks, each = run.conf, run.tasks_at_once, PYTHON_WORKER if run.runs_python else 0
    if run.python_peak and each:
        return max(each, int(run.python_peak * MARGIN / tasks))
    if run.manager.has_containers and not conf.on_gpu:  # Only what it was given is known.
        is_chosen = keys.OVERHEAD in conf or f"{keys.OVERHEAD}Factor" in conf
        given = max(0, overhead(conf, run.manager) - jvm_overhead(run.heap)) if is_chosen else 0
        return max(each, (given + conf.size(keys.PYTHON_MEMORY)) // tasks)
    return each


def _seen(run: Run, pairs: _Pairs, job: Workload) -> Seen:
    heap = min(run.heap, max(int(run.heap_peak * MARGIN), run.heap // _MOST_SHRINKING))
    ran_out, threshold = "heap-oom" in run.mishaps, job.ran_on.broadcast
    hot = [(stage, stage.total.shuffle_read * step.hot, step) for stage, step in pairs]
    scans = ((s, step) for s, step in pairs if step.cut == "splits" and step.bytes > MIB)
    uncut = ((s.most_memory, step) for s, step in pairs if step.cut == "code" and step.memory)
    broadcasts = (
        join.built_bytes * (step.table_growth if is_hinted(join.table_bytes, threshold) else 1)
        for step in job.steps
        for join in step.joins
    )
    kept = {*RELIED_ON, keys.BROADCAST} | (run.set_by_code & _CUTTING)
    if not run.conf.size(keys.MAX_RESULT):  # Its results have no limit.
        kept.add(keys.MAX_RESULT)
    return Seen(
        job,
        heap=2 * run.heap if ran_out else heap,
        heap_peak=run.heap_peak,
        driver_heap=0
        if job.ran_on.is_local
        else run.conf.size(keys.DRIVER_HEAP) // _MOST_SHRINKING,
        scan_held=max((s.total.memory / step.bytes for s, step in scans), default=0),
        task_bytes=_most(uncut),
        hot_bytes=_most((size, step) for _, size, step in hot),
        group_bytes=_most((size, step) for stage, size, step in hot if stage.does(_WHOLE_GROUPS)),
        result_bytes=_most((step.result_bytes, step) for step in job.steps),
        broadcast_bytes=round(max(broadcasts, default=0)),
        may_hash=not ran_out and any(s.does(SHUFFLED_JOIN) or s.joins for s, _ in pairs),
        shuffles_rdds=any(s.total.shuffle_read and not s.in_query for s, _ in pairs),
        settings={key: run.conf.values[key] for key in sorted(kept) if key in run.conf},
    )
