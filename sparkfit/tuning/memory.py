"""Heaps that were too small for the work, or far too large."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB, human, plural, spark_size
from sparkfit.jobs.custom.measured import MARGIN
from sparkfit.runs.run import Run
from sparkfit.sizing.demand import rounded
from sparkfit.spark import Conf, keys, version
from sparkfit.tuning.partitions import is_skewed
from sparkfit.tuning.settings import cutting_keys
from sparkfit.tuning.symptom import Symptom, matters, named, seconds

_GC_SHARE = 0.1  # documented: where Spark's web UI marks GC time in red
_SPILL_SHARE = 0.01  # assumed: spilling less than this share of the bytes read costs nothing
_EMPTY = 1 / 3  # assumed: a heap that was never fuller than this is not what made garbage costly
_STORAGE_FRACTION = "spark.memory.storageFraction"
_LEAST_SAVING = 6 * GIB  # assumed: less is not worth a change


def spill(run: Run, conf: Conf) -> Iterator[Symptom]:
    """Stages that spilled to disk. The spill of a hot key's task is left to `skew`."""
    stages = [
        stage
        for stage in run.stages.values()
        if stage.total.spilled_to_disk
        and not stage.total.gpu_spilled
        and not (is_skewed(run, stage) and stage.slowest.spilled * 2 > stage.total.spilled)
    ]
    on_disk = sum(stage.total.spilled_to_disk for stage in stages)
    if on_disk <= (run.total.input_bytes + run.total.shuffle_read) * _SPILL_SHARE:
        return
    heap = run.manager.heap
    has = conf.unified_memory(conf.size(heap)) / run.tasks_at_once
    message = (
        f"Tasks spilled {human(sum(stage.total.spilled for stage in stages))} from memory "
        f"({human(on_disk)} on disk), in {named(stage.id for stage in stages)}. One needed up to "
        f"{human(max(stage.most_memory for stage in stages))}, and each had about {human(has)}."
    )
    at_least, note = {}, ""
    if fixed := [stage for stage in stages if not run.follows_settings(stage)]:
        needed = max(
            s.others(s.slowest, "memory") if is_skewed(run, s) else s.most_memory for s in fixed
        )
        at_least[heap] = conf.heap_for(needed * run.tasks_at_once * MARGIN)
        note = f"The code chose the partitions of {named(s.id for s in fixed)}: give it more."
    fix = f"No setting helps, with the RAM that there is. {note}".strip()
    finding, (counts, sizes) = Finding.warning("spill", message, fix), cutting_keys(run, stages)
    yield Symptom(finding, raises=(heap, *counts), lowers=sizes, at_least=at_least, note=note)


def gc(run: Run, conf: Conf) -> Iterator[Symptom]:
    total, heap = run.total, run.manager.heap
    share = total.gc_ms / max(1, total.ms)
    if share > _GC_SHARE and matters(run, run.busy_ms * share):
        worst = max(run.stages.values(), key=lambda stage: stage.total.gc_ms)
        message = (
            f"Garbage collection took {share:.0%} of the tasks' {seconds(total.ms)}, most of all "
            f"in stage {worst.id}. A heap of {human(conf.size(heap))} ran "
            f"{plural(run.tasks_at_once, 'task')} at once."
        )
        if 0 < run.heap_peak < run.heap * _EMPTY:
            message += f" At most {human(run.heap_peak)} of it was seen in use."
            fix = (
                "A larger heap would not help. The JVM may still have been growing it, which -Xms "
                "prevents, or the code may make many short-lived objects, as UDFs do."
            )
            yield Symptom(Finding.warning("gc", message, fix))
            return
        fix = "There is no RAM for a larger heap. Run fewer tasks at once, or cache less."
        counts, sizes = cutting_keys(run, [worst])
        finding, twice = Finding.warning("gc", message, fix), {heap: 2 * run.heap}
        yield Symptom(finding, raises=(heap, *counts), lowers=sizes, at_least=twice)


def cache_overflow(run: Run, conf: Conf) -> Iterator[Symptom]:
    """Tasks may evict cached data down to its protected share, but only as far as they need to."""
    unified, heap = conf.unified_memory(run.heap), run.manager.heap
    tasks = run.most_memory * run.tasks_at_once
    room = max(unified * conf.number(_STORAGE_FRACTION, 0.5), unified - tasks) * run.executors
    if (cached := run.cached_bytes) > max(room, run.storage_peak * run.executors):
        readers = named(stage.id for stage in run.stages.values() if stage.cache is not None)
        message = (
            f"The cache that {readers} read has {human(cached)}, and there was memory for "
            f"{human(room)} of it. The rest went to disk, or was computed again."
        )
        note = "Or else cache fewer columns, or unpersist() what is no longer needed."
        finding = Finding.warning("cache-overflow", message, f"Use machines with more RAM. {note}")
        enough = conf.heap_for(cached / run.executors * MARGIN + min(tasks, unified / 2))
        yield Symptom(finding, raises=(heap,), at_least={heap: enough}, note=note)


def oversized_heap(run: Run, conf: Conf, planned: Conf, least: int) -> Iterator[Symptom]:
    """A heap far above its need. The plugin logs no execution memory, so GPU runs are left out."""
    key = run.manager.heap
    heap = conf.size(key)
    enough = rounded(max(planned.size(key), least, run.most_memory * run.tasks_at_once * MARGIN))
    if run.ended and not conf.on_gpu and heap - enough >= max(_LEAST_SAVING, heap // 2):
        message = f"{key} is {human(heap)}, and by the model {human(enough)} is enough."
        if run.heap_peak:
            message += f" At most {human(run.heap_peak)} of the heap was seen in use."
        note = (
            "That only leaves RAM to others. A log samples the heap every 10 s, and may miss what "
            "the job collects or holds itself, so try it before you rely on it."
        )
        finding = Finding.info("heap-oversized", message)
        yield Symptom(finding, sets={key: spark_size(enough)}, note=note)


def sorted_joins(run: Run, conf: Conf, planned: Conf) -> Iterator[Symptom]:
    """Offer hash joins, unless memory ran out or a key is hot: a hash table cannot spill."""
    stages = [stage for stage in run.stages.values() if stage.does("SortMergeJoin")]
    taken, heap = sum(stage.ms for stage in stages), run.manager.heap
    is_risky = run.mishaps.keys() & {"heap-oom", "killed"} or any(is_skewed(run, s) for s in stages)
    is_new = keys.HASH_JOIN_BYTES in planned and keys.HASH_JOIN_BYTES not in conf
    if version(run.spark) >= (3, 2) and is_new and not is_risky and matters(run, taken / 2):
        message = (
            f"Sort-merge joins took {seconds(taken)}, in {named(stage.id for stage in stages)}. "
            "Where a partition fits in memory, a hash join saves the sorting."
        )
        broadcasts = [keys.ADAPTIVE_BROADCAST] if conf.size(keys.BROADCAST) > 0 else []
        yield Symptom(
            Finding.info("sorted-joins", message),
            raises=(keys.HASH_JOIN_BYTES, *broadcasts, heap, keys.PARTITIONS, keys.ADAPTIVE),
            lowers=(keys.ADVISORY,),
            note=f"A hash table cannot spill: if one fails, set {keys.HASH_JOIN_BYTES}=0.",
        )
