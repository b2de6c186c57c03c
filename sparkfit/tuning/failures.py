"""Tasks that ran out of memory, executors that were lost, and jobs that failed."""

import re
from collections.abc import Iterator

from sparkfit.base.findings import Finding, Severity
from sparkfit.base.units import MIB, human, plural, spark_size
from sparkfit.diagnose.causes import find_causes
from sparkfit.runs.run import CANNOT_HASH, Mishap, Run
from sparkfit.spark import Conf, gpu, keys
from sparkfit.spark.gpu_costs import task_vram
from sparkfit.storage.log_files import Log
from sparkfit.tuning.settings import stack
from sparkfit.tuning.symptom import Symptom, named, quoted

_RARE = 0.01  # assumed: the share of a stage's tasks that may retry or spill on a GPU unremarked
_TOLD = f"OutOfMemory|RetryOOM|bad_alloc|{CANNOT_HASH}|ExecutorLostFailure"
_COLLECT_LESS = "It is safer still to collect or broadcast less."
_OUTSIDE_THE_HEAP = (
    "That makes room for Python workers and native buffers. Exit code 137 alone is any SIGKILL, so "
    "first see in the machine's or the manager's log that it was for memory."
)
_PARTITION_SIZES = (keys.SPLIT, keys.ADVISORY)


def failures(run: Run, conf: Conf) -> Iterator[Symptom]:
    failed = run.mishaps.get("job-failed")
    # A JVM that runs out of memory may die before it logs the end of its job.
    died = not run.ended and "heap-oom" in run.mishaps
    severity: Severity = "error" if failed or died else "warning"
    found = [*_on_gpus(run, conf, severity), *_on_hosts(run, conf, severity)]
    yield from (*found, *_in_driver(run, conf))
    # An executor that was lost along the way need not be what ended the job.
    if failed and not (found and re.search(_TOLD, failed.text)):
        yield from _why_it_failed(run, failed)


def _why_it_failed(run: Run, failed: Mishap) -> Iterator[Symptom]:
    """Put the job's exception, as the one line that it is in the log, to the known signatures."""
    text = f"org.apache.spark.SparkException: {failed.text}".replace("\n", "\f")
    causes = find_causes([Log(run.log, False, iter([text]), failed.line)])
    message = f"A job failed: {quoted(failed)}"
    fix = "`sparkfit diagnose` on the driver's log may tell more."
    sets = {}
    if keys.MAX_RESULT in failed.text:  # Spark stops counting at the limit, so the need is unknown.
        sets[keys.MAX_RESULT] = spark_size(2 * run.conf.size(keys.MAX_RESULT))
    for finding in causes or [Finding.error("job-failed", message, fix)]:
        yield Symptom(finding, sets=sets, note=_COLLECT_LESS)


def _in_driver(run: Run, conf: Conf) -> Iterator[Symptom]:
    if oom := run.mishaps.get("driver-oom"):
        key, heap = keys.DRIVER_HEAP, conf.size(keys.DRIVER_HEAP)
        message = f"The driver's heap of {human(heap)} ran out: {quoted(oom)}"
        finding = Finding.error("heap-oom", message, _COLLECT_LESS)
        if run.manager.in_driver:
            yield Symptom(finding, (key,), at_least={key: 2 * heap}, note=_COLLECT_LESS)
        else:
            yield Symptom(finding, sets={key: spark_size(2 * heap)}, note=_COLLECT_LESS)
    if "stopped" in run.mishaps and not run.mishaps.keys() & {"job-failed", "heap-oom"}:
        message = "The application was stopped during a job, as by a signal or a time limit."
        yield Symptom(Finding.warning("log-incomplete", message, "The findings are for that part."))


def _on_hosts(run: Run, conf: Conf, severity: Severity) -> Iterator[Symptom]:
    heap = run.manager.heap
    if oom := run.mishaps.get("heap-oom"):
        where = f", in {named(oom.stages)}" if oom.stages else ""
        message = f"A heap of {human(conf.size(heap))} ran out{where}: {quoted(oom)}"
        fix = "There is no RAM for a larger heap. Run fewer tasks at once, or use larger machines."
        cannot_hash = re.search(CANNOT_HASH, oom.text) and conf.size(keys.HASH_JOIN_BYTES)
        yield Symptom(
            Finding("heap-oom", severity, message, fix),
            raises=(heap, keys.PARTITIONS),
            lowers=_PARTITION_SIZES,
            at_least={heap: 2 * conf.size(heap)},
            sets={keys.HASH_JOIN_BYTES: "0"} if cannot_hash else {},
        )
    if killed := run.mishaps.get("killed"):
        message = f"{_executors(killed)} killed, as for want of memory: {quoted(killed)}"
        fix = "Run fewer tasks at once, or use larger machines: no memory can be spared for it."
        finding, note = Finding("executor-lost", severity, message, fix), _OUTSIDE_THE_HEAP
        if run.manager.has_containers:
            more = {keys.OVERHEAD: 2 * conf.size(keys.OVERHEAD)}
            yield Symptom(finding, (keys.OVERHEAD,), (heap,), at_least=more, note=note)
        else:  # A worker reserves no overhead, so only a smaller heap leaves the machine room.
            less = {heap: conf.size(heap) * 3 // 4 // MIB * MIB}
            yield Symptom(finding, lowers=(heap,), at_most=less, note=note)
    if lost := run.mishaps.get("lost"):
        message = f"{_executors(lost)} lost: {quoted(lost)}"
        fix = "No setting is to blame. The executor's log, or its machine's, has the cause."
        raises = [keys.NETWORK_TIMEOUT] if "timed out" in lost.text else []
        yield Symptom(Finding("executor-lost", severity, message, fix), raises)


def _executors(mishap: Mishap) -> str:
    return f"{plural(mishap.count, 'executor')} {'was' if mishap.count == 1 else 'were'}"


def _on_gpus(run: Run, conf: Conf, severity: Severity) -> Iterator[Symptom]:
    stages, total = run.stages.values(), run.total
    fix = "The GPU's batches are as small as they usefully go. Use a GPU with more memory."
    if oom := run.mishaps.get("gpu-oom"):
        most = max((s.most_input for s in stages if s.id in oom.stages), default=0)
        message = (
            f"{plural(oom.count, 'task')} ran out of GPU memory, in {named(oom.stages)}, with "
            f"{oom.text.partition(':')[0].rpartition('.')[2]}. {_pool(run, conf)}"
        )
        if most:
            split = f"{keys.SPLIT}={conf.values[keys.SPLIT]}"
            message += f" One task read up to {human(most)}, under {split}."
        yield _more_vram(Finding("gpu-oom", severity, message, fix), run, conf)
    cause = "" if oom else f" {_pool(run, conf)}"
    if ids := [s.id for s in stages if s.total.gpu_retried > s.total.tasks * _RARE]:
        message = (
            f"{plural(total.gpu_retried, 'task')} had to retry for want of GPU memory, and "
            f"{total.gpu_split:,} to split their input, in {named(ids)}.{cause}"
        )
        yield _more_vram(Finding.warning("gpu-retry", message, fix), run, conf)
    if ids := [s.id for s in stages if s.total.gpu_spilled > s.total.tasks * _RARE]:
        spilled = f"spilled {human(total.spilled)}" if total.spilled else "spilled"
        message = f"{plural(total.gpu_spilled, 'task')} {spilled} from the GPU, in {named(ids)}."
        yield _more_vram(Finding.warning("gpu-spill", message + cause, fix), run, conf)


def _gpu_tasks(run: Run) -> int:
    """The tasks that shared a GPU or, if the plugin did not log that, those that it began with."""
    at_first = gpu.concurrent_tasks(run.conf, stack(run), run.tasks_at_once, run.device_peak)
    return run.gpu_tasks_peak or at_first


def _pool(run: Run, conf: Conf) -> str:
    tasks, batch = _gpu_tasks(run), conf.size(keys.BATCH_BYTES)
    more = " or more" if not run.gpu_tasks_peak and tasks < conf.count(keys.GPU_TASKS) else ""
    text = f"{plural(tasks, 'task')}{more} at once, with batches of {human(batch)}, shared a pool"
    if run.device_peak:
        text += f" that peaked at {human(run.device_peak)}"
    if _is_pool_small(conf):
        return f"{text}: {gpu.ALLOC}={conf.values[gpu.ALLOC]} leaves most of the GPU unused."
    return f"{text}."


def _is_pool_small(conf: Conf) -> bool:
    return conf.number(gpu.ALLOC) <= 0.5


def _more_vram(finding: Finding, run: Run, conf: Conf) -> Symptom:
    tasks, batch, at_most, note = _gpu_tasks(run), conf.size(keys.BATCH_BYTES), {}, ""
    if _is_pool_small(conf):
        note = "If the GPU is shared on purpose, keep its fractions, and run 1 GPU task at a time."
    elif tasks * task_vram(batch) <= run.device_peak or not run.device_peak:
        # By the model the batches fitted, so this job needs more for each than the model knows.
        at_most = {keys.GPU_TASKS: max(1, tasks // 2), keys.BATCH_BYTES: max(16 * MIB, batch // 2)}
    else:
        at_most = {keys.GPU_TASKS: tasks}
    raises = (gpu.ALLOC, gpu.MAX_ALLOC, keys.PARTITIONS)
    crowding = (keys.GPU_TASKS, gpu.DYNAMIC_TASKS, keys.BATCH_BYTES, keys.READER_BATCH_BYTES)
    return Symptom(finding, raises, (*crowding, *_PARTITION_SIZES), at_most=at_most, note=note)
