"""Folds an event log of any size into a `Run`, in bounded memory. No task is kept."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from msgspec import DecodeError
from msgspec.json import decode

from sparkfit.base.errors import UsageError
from sparkfit.base.units import KIB, MIB
from sparkfit.runs import events
from sparkfit.runs.operators import Operators
from sparkfit.runs.run import CANNOT_HASH, Mishap, MishapKind, Run, StageRun, Usage
from sparkfit.spark import Conf
from sparkfit.spark.slots import task_slots
from sparkfit.spark.versions import plugin_in
from sparkfit.storage.log_files import DamagedLog, Log

LONGEST_EVENT = 64 * MIB  # Only a query's plan is ever longer, and is then passed over.
MOST_STAGES = 5_000
_START_LINES = 1000  # Executors may register before the application is said to start.
_HANDOVER_MS = 50  # A slot gets its next task a moment before the last one's end is noted.
_LONGEST_TEXT = 64 * KIB

_GPU_OOM = re.compile(r"Gpu\w*OOM|GPU OutOfMemory|bad_alloc|Could not allocate native memory")
_HEAP_OOM = re.compile(f"Java heap space|GC overhead limit|SparkOutOfMemoryError|{CANNOT_HASH}")
_DRIVER_OOM = re.compile("OutOfMemoryError|Not enough memory to build and broadcast")
_EXIT_OF_HEAP_OOM = re.compile(r"(?i)(code|status):? 52\b")  # documented: SparkExitCode.OOM
_KILLED = re.compile(r"(?i)(code|status):? 137\b|OOMKilled|exceeding.* memory limits")
_LET_GO = re.compile(r"(?i)(killed|removed) by (the )?driver|decommission|idle|explicit terminat")
_DATABRICKS = "DBCEventLoggingListener"  # Its events' names begin so, in place of SparkListener.


def read_run(log: Log) -> Run:
    """Fold the log into a run. Raise UsageError if it is no event log, or tells too little."""
    if not log.has_events:
        raise UsageError(
            f"{log.name} is not an event log. Spark writes one into spark.eventLog.dir if "
            "spark.eventLog.enabled is true. For a text log, use `sparkfit diagnose`."
        )
    reader = _Reader(Run(log.name))
    with suppress(DamagedLog):  # The log of a running or killed job breaks off.
        for reader.line, line in enumerate(_lines(log.texts), 1):
            reader.read(line)
    # A Databricks cluster outlives its jobs, so its log seldom has the application's end.
    reader.run.ended |= reader.on_databricks and reader.is_between_jobs
    if not reader.run.conf.values:
        raise UsageError(
            f"{log.name} does not have the settings that an event log begins with. Give the whole "
            "log or, if it is rolling, its folder."
        )
    return reader.run


def read_start(log: Log) -> Run:
    """Read only as far as the application's name and the time at which it began."""
    reader = _Reader(Run(log.name))
    with suppress(DamagedLog):
        for line in islice(_lines(log.texts), _START_LINES):
            reader.read(line)
            if reader.run.began:
                break
    return reader.run


def _lines(texts: Iterable[str]) -> Iterator[str]:
    pieces, length = list[str](), 0
    for text in texts:
        *ends, rest = text.split("\n")
        for end in ends:
            yield "".join([*pieces, end])
            pieces, length = [], 0
        if (length := length + len(rest)) <= LONGEST_EVENT:
            pieces.append(rest)
        else:
            pieces = ["..."]  # That is no event, so the line counts as unread.
    yield "".join(pieces)


class _Reader:
    """The method `on_NAME` takes each SparkListenerNAME, decoded as the type that it declares."""

    def __init__(self, run: Run) -> None:
        self.run, self.line = run, 0
        self.on_databricks = False
        self._now = self._slots = self._last_task_end = self._jobs_begun = self._jobs_ended = 0
        self._executors: dict[str, events.ExecutorInfo] = {}
        self._running = Counter[int]()  # the tasks of each stage that has been submitted
        self._operators = Operators()

    @property
    def is_between_jobs(self) -> bool:
        return 0 < self._jobs_begun <= self._jobs_ended

    def read(self, line: str) -> None:
        try:
            kind = decode(line, type=events.Kind).event.rpartition("SparkListener")[2]
            if handle := getattr(self, f"on_{kind.removeprefix(_DATABRICKS)}", None):
                handle(decode(line, type=handle.__annotations__["event"]))
        except (DecodeError, RecursionError):
            if line.strip():
                self.run.unread_lines += 1

    def on_LogStart(self, event: events.LogStart) -> None:
        self.run.spark = event.spark_version

    def on_Metadata(self, event: events.LogStart) -> None:
        self.run.spark, self.on_databricks = event.spark_version, True

    def on_EnvironmentUpdate(self, event: events.Environment) -> None:
        run = self.run
        run.conf = Conf(event.spark_properties) | {k: run.conf.values[k] for k in run.set_by_code}
        run.kernel = event.system_properties.get("os.version", "")
        run.rapids = plugin_in(" ".join([*event.classpath_entries, *run.conf.values.values()]))[1]

    def on_ApplicationStart(self, event: events.ApplicationEvent) -> None:
        if self.run.began:
            raise UsageError(f"{self.run.log} holds several applications. Give one at a time.")
        self.run.name, self.run.began = event.app_name, event.timestamp
        self._now = event.timestamp

    def on_ApplicationEnd(self, event: events.ApplicationEvent) -> None:
        self._advance(event.timestamp)
        self._running.clear()
        self.run.ended = True

    def _advance(self, now: int) -> None:
        """Share the time since the last event among the stages that had tasks running."""
        passed, tasks = now - (self._now or now), self._running.total()
        if passed > 0 and tasks:
            self.run.busy_ms += passed
            for id, count in self._running.items():
                stage = self.run.stages[id]
                stage.ms += passed * count / tasks
                stage.slot_ms += passed * count / tasks * max(tasks, self._slots)
        if passed > 0:
            self.run.timeline.add(passed, tasks, max(tasks, self._slots))
            self.run.ms += passed
        self._now = max(self._now, now)

    def on_ExecutorAdded(self, event: events.ExecutorAdded) -> None:
        run, executors = self.run, self._executors
        executors[event.executor_id] = event.executor_info
        self._slots += task_slots(run.conf, event.executor_info.total_cores)
        if self._slots >= run.slots:
            hosts = Counter[str]()
            for each in executors.values():
                hosts[each.host] += each.total_cores
            run.slots, run.executors = self._slots, len(executors)
            run.executor_cores = max(each.total_cores for each in executors.values())
            run.hosts = tuple(sorted(hosts.values(), reverse=True))

    def on_ExecutorRemoved(self, event: events.ExecutorRemoved) -> None:
        if gone := self._executors.pop(event.executor_id, None):
            self._slots -= task_slots(self.run.conf, gone.total_cores)
        reason = event.removed_reason or "no reason was logged"
        if self.run.ended or _LET_GO.search(reason):
            return
        if _EXIT_OF_HEAP_OOM.search(reason):
            self._mishap("heap-oom", reason)
        elif _KILLED.search(reason):
            self._mishap("killed", reason)
        elif not self.is_between_jobs:  # A machine that leaves then takes no task with it.
            self._mishap("lost", reason)

    def _mishap(self, kind: MishapKind, text: str, stage: int | None = None) -> None:
        mishap = self.run.mishaps.setdefault(kind, Mishap(text[:_LONGEST_TEXT], self.line))
        mishap.count += 1
        if stage is not None and len(mishap.stages) < MOST_STAGES:
            mishap.stages.add(stage)

    def _stage(self, id: int) -> StageRun:
        stages = self.run.stages
        if id not in stages:
            if len(stages) >= 2 * MOST_STAGES:
                for brief in sorted(stages.values(), key=lambda each: each.ms)[:MOST_STAGES]:
                    if brief.id not in self._running:
                        del stages[brief.id]
            stages[id] = StageRun(id, began=self.run.ms)
            self.run.stage_count += 1
        return stages[id]

    def on_StageSubmitted(self, event: events.Stage) -> None:
        self._advance(event.stage_info.submission_time)
        self._operators.name(self._stage(event.stage_info.stage_id), event)

    def on_StageCompleted(self, event: events.Stage) -> None:
        info = event.stage_info
        self._advance(info.completion_time)
        self._running.pop(info.stage_id, None)
        self._operators.measure(self._stage(info.stage_id), info)

    def on_DriverAccumUpdates(self, event: events.DriverMetrics) -> None:
        self._operators.update(event)

    def on_SQLExecutionStart(self, event: events.Query) -> None:
        self._operators.follow(event)
        self._failure(event.error_message, of_job=False)
        conf = self.run.conf.values
        changed = {k: v for k, v in event.modified_configs.items() if conf.get(k) != v}
        conf |= changed
        self.run.set_by_code |= changed.keys()

    on_SQLAdaptiveExecutionUpdate = on_SQLExecutionEnd = on_SQLExecutionStart

    def on_TaskStart(self, event: events.Task) -> None:
        self._advance(event.task_info.launch_time)
        stage = self._stage(event.stage_id)
        if not (self._running or stage.total.tasks) and self._last_task_end <= stage.began:
            stage.began = self.run.ms  # It has waited for an executor, and not for other tasks.
        self._running[stage.id] += 1

    def on_TaskEnd(self, event: events.Task) -> None:
        run, reason = self.run, event.task_end_reason
        if reason.reason == "Resubmitted":  # It repeats a task whose output was lost.
            return
        self._advance(event.task_info.finish_time)
        self._running -= Counter([event.stage_id])
        stage, on_gpu = self._stage(event.stage_id), _gpu_metrics(event.task_info)
        task = _usage(event, on_gpu)
        stage.total += task
        run.total += task
        stage.first_end = stage.first_end or event.task_info.finish_time
        if event.task_info.launch_time >= stage.first_end - _HANDOVER_MS and stage.total.tasks > 1:
            stage.late += task
        stage.ended = self._last_task_end = run.ms
        if reason.reason == "Success":
            stage.slowest = max(stage.slowest, task, key=lambda each: each.ms)
            stage.next_rows = max(stage.next_rows, min(task.rows, stage.largest.rows))
            stage.largest = max(stage.largest, task, key=lambda each: each.rows)
        stage.most_memory = max(stage.most_memory, task.memory)
        stage.most_input = max(stage.most_input, task.input_bytes)
        run.heap_peak = max(run.heap_peak, event.task_executor_metrics.heap)
        run.storage_peak = max(run.storage_peak, event.task_executor_metrics.storage)
        run.python_peak = max(run.python_peak, event.task_executor_metrics.python)
        # The plugin sometimes leaves out the pool's peak, which is at least any one task's.
        peaks = (on_gpu.get(name, 0) for name in ("gpuMaxDeviceMemoryBytes", "gpuMaxTaskFootprint"))
        run.device_peak = max(run.device_peak, *peaks)
        run.gpu_tasks_peak = max(run.gpu_tasks_peak, on_gpu.get("gpuMaxConcurrentGpuTasks", 0))
        if reason.class_name:
            thrown = f"{reason.class_name}: {reason.description}"
            if run.conf.on_gpu and _GPU_OOM.search(thrown) and "Python" not in reason.class_name:
                self._mishap("gpu-oom", thrown, stage.id)
            elif _HEAP_OOM.search(thrown):
                self._mishap("heap-oom", thrown, stage.id)
            else:
                self._mishap("task-failed", thrown, stage.id)
        elif reason.reason == "FetchFailed":
            self._mishap("task-failed", "FetchFailed: a shuffle file could not be read", stage.id)

    def on_JobStart(self, event: events.Kind) -> None:
        self._jobs_begun += 1

    def on_JobEnd(self, event: events.JobEnd) -> None:
        self._jobs_ended += 1
        thrown = event.job_result.exception
        self._failure(thrown.message if thrown else None, of_job=True)

    def _failure(self, message: str | None, *, of_job: bool) -> None:
        """A query fails with its job, or by itself in the driver."""
        if not message:
            return
        if "SparkContext was shut down" in message:
            self._mishap("stopped", message)
        elif not of_job and _DRIVER_OOM.search(message) and "Job aborted" not in message:
            self._mishap("driver-oom", message)
        # Adaptive execution cancels jobs that it no longer needs, and so does a job's owner.
        elif not re.search(r"Job \d+ cancelled", message.partition("\n")[0]):
            self._mishap("job-failed", message)


def _gpu_metrics(task: events.TaskInfo) -> dict[str, int]:
    """The plugin's metrics, which it writes as digits, `1.2MB (1289750 bytes)` or `00:00:01.500`.

    Only the digits are kept, so a time tells only whether it was zero.
    """
    found = {}
    for each in task.accumulables:
        if each.name and each.name.startswith("gpu"):
            digits = re.sub(r"\D", "", str(each.update).rpartition("(")[2])
            found[each.name] = int(digits[-19:] or 0)
    return found


def _usage(event: events.Task, on_gpu: dict[str, int]) -> Usage:
    metrics, info = event.task_metrics or events.TaskMetrics(), event.task_info
    read = metrics.shuffle_read_metrics
    ms = max(0, info.finish_time - info.launch_time)
    return Usage(
        tasks=1,
        ms=ms,
        cpu_ms=metrics.executor_cpu_time // 10**6,
        gc_ms=metrics.jvm_gc_time,
        idle_ms=max(0, ms - metrics.executor_run_time) if metrics.executor_run_time else 0,
        unpacking_ms=metrics.executor_deserialize_time,
        # Spark kills the slower of two speculative attempts, which is no failure.
        failed_ms=0 if event.task_end_reason.reason in ("Success", "TaskKilled") else ms,
        rows=metrics.input_metrics.records_read + read.total_records_read,
        input_bytes=metrics.input_metrics.bytes_read,
        shuffle_read=read.local_bytes_read + read.remote_bytes_read,
        shuffle_written=metrics.shuffle_write_metrics.shuffle_bytes_written,
        rows_shuffled=metrics.shuffle_write_metrics.shuffle_records_written,
        output_bytes=metrics.output_metrics.bytes_written,
        result_bytes=metrics.result_size,
        memory=metrics.peak_execution_memory + metrics.memory_bytes_spilled,
        spilled=metrics.memory_bytes_spilled,
        spilled_to_disk=metrics.disk_bytes_spilled,
        gpu_retried=bool(on_gpu.get("gpuRetryCount")),
        gpu_split=bool(on_gpu.get("gpuSplitAndRetryCount")),
        gpu_spilled=any(size for name, size in on_gpu.items() if name.startswith("gpuSpillTo")),
    )
