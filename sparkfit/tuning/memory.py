"""Heaps that were too small for the work, or far too large."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB, human, plural
from sparkfit.runs.run import Run
from sparkfit.spark import Conf, keys, version
from sparkfit.tuning.partitions import is_skewed, matters, others
from sparkfit.tuning.settings import cutting_keys, follows_settings, manager
from sparkfit.tuning.symptom import Symptom, named, seconds

_GC_SHARE = 0.1  # documented: where Spark's web UI marks GC time in red
_SPILL_SHARE = 0.01  # assumed: spilling less than this share of the bytes read costs nothing
_MARGIN = 1.25  # assumed: the room to leave over a peak that was measured
_MOST_SHRINKING = 4  # assumed: the most that a heap shrinks at once, as a log may miss its peak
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
    heap = manager(run).heap
    has = conf.unified_memory(conf.size(heap)) / run.tasks_at_once
    message = (
        f"Tasks spilled {human(sum(stage.total.spilled for stage in stages))} from memory "
        f"({human(on_disk)} on disk), in {named(stage.id for stage in stages)}. One needed up to "
        f"{human(max(stage.most_memory for stage in stages))}, and each had about {human(has)}."
    )
    at_least, note = {}, ""
    if fixed := [stage for stage in stages if not follows_settings(stage, conf)]:
        needed = max(others(s, "memory") if is_skewed(run, s) else s.most_memory for s in fixed)
        at_least[heap] = conf.heap_for(needed * run.tasks_at_once * _MARGIN)
        note = f"The code chose the partitions of {named(s.id for s in fixed)}: give it more."
    fix = f"No setting helps, with the RAM that there is. {note}".strip()
    finding, (counts, sizes) = Finding.warning("spill", message, fix), cutting_keys(stages, conf)
    yield Symptom(finding, raises=(heap, *counts), lowers=sizes, at_least=at_least, note=note)


def gc(run: Run, conf: Conf) -> Iterator[Symptom]:
    total, heap = run.total, manager(run).heap
    share = total.gc_ms / max(1, total.ms)
    if share > _GC_SHARE and matters(run, run.busy_ms * share):
        worst = max(run.stages.values(), key=lambda stage: stage.total.gc_ms)
        message = (
            f"Garbage collection took {share:.0%} of the tasks' {seconds(total.ms)}, most of all "
            f"in stage {worst.id}. A heap of {human(conf.size(heap))} ran "
            f"{plural(run.tasks_at_once, 'task')} at once."
        )
        fix = "There is no RAM for a larger heap. Run fewer tasks at once, or cache less."
        yield Symptom(
            Finding.warning("gc", message, fix),
            raises=(heap, keys.PARTITIONS),
            lowers=(keys.ADVISORY,),
            at_least={heap: 2 * conf.size(heap)},
        )


def oversized_heap(run: Run, conf: Conf, planned: Conf) -> Iterator[Symptom]:
    """A heap far above its need. The plugin logs no execution memory, so GPU runs are left out."""
    key = manager(run).heap
    most = max((stage.most_memory for stage in run.stages.values()), default=0)
    seen = max(run.heap_peak, most * run.tasks_at_once)
    heap, enough = conf.size(key), max(planned.size(key), int(seen * _MARGIN))
    enough = max(enough, heap // _MOST_SHRINKING)
    if run.ended and not conf.on_gpu and heap - enough >= max(_LEAST_SAVING, heap // 2):
        message = f"{key} is {human(heap)}, and by the model {human(planned.size(key))} is enough."
        if run.heap_peak:
            message += f" At most {human(run.heap_peak)} of the heap was seen in use."
        note = (
            "That only leaves RAM to others. A log samples the heap every 10 s, and may miss what "
            "the job collects or holds itself, so try it before you rely on it."
        )
        finding = Finding.info("heap-oversized", message)
        yield Symptom(finding, lowers=(key,), at_least={key: enough}, note=note)


def sorted_joins(run: Run, conf: Conf, planned: Conf) -> Iterator[Symptom]:
    """Offer hash joins, unless memory ran out or a key is hot: a hash table cannot spill."""
    stages = [stage for stage in run.stages.values() if stage.does("SortMergeJoin")]
    taken, heap = sum(stage.ms for stage in stages), manager(run).heap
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
