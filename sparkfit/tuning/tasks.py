"""Tasks that failed and ran again, were slow to start, or held cores that they did not use."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.base.units import plural
from sparkfit.runs.run import Run
from sparkfit.spark import Conf, keys
from sparkfit.tuning.symptom import WARM_UP_MS, Symptom, matters, named, quoted, seconds


def retries(run: Run, conf: Conf) -> Iterator[Symptom]:
    """Failures that the job survived. Those that ended it, or were for memory, are told apart."""
    failed = run.mishaps.get("task-failed")
    stages = [stage for stage in run.stages.values() if failed and stage.id in failed.stages]
    lost = sum(stage.ms * stage.total.failed_ms / max(1, stage.total.ms) for stage in stages)
    if failed and "job-failed" not in run.mishaps and matters(run, lost):
        message = (
            f"{plural(failed.count, 'attempt')} failed and had to be made again, in "
            f"{named(failed.stages)}, which cost {seconds(lost)}. The first: {quoted(failed)}"
        )
        fix = "No setting helps. `sparkfit diagnose` on the executors' logs may name the cause."
        yield Symptom(Finding.warning("task-retries", message, fix))


def slow_starts(run: Run, conf: Conf) -> Iterator[Symptom]:
    """Stages whose slowest task spent most of its time in being deserialized."""
    slow = [
        stage
        for stage in run.stages.values()
        if stage.slowest.unpacking_ms > max(WARM_UP_MS, stage.slowest.ms / 2)
    ]
    if matters(run, sum(s.ms * s.slowest.unpacking_ms / (s.ended - s.began or 1) for s in slow)):
        worst = max(slow, key=lambda stage: stage.slowest.unpacking_ms)
        message = (
            f"In stage {worst.id}, a task spent {seconds(worst.slowest.unpacking_ms)} of its "
            f"{seconds(worst.slowest.ms)} in being deserialized, before it began to work."
        )
        fix = (
            "That is when an executor fetches the job's jars and files, and the task's closure. "
            "Put large libraries on the machines, and broadcast what closures capture."
        )
        yield Symptom(Finding.warning("slow-task-start", message, fix))


def reserved_cores(run: Run, conf: Conf) -> Iterator[Symptom]:
    """A log does not count the threads that a task starts, so no change is made."""
    cpus = conf.count(keys.TASK_CPUS, 1)
    queued = sum(stage.ms for stage in run.stages.values() if stage.partitions > run.slots)
    if cpus > 1 and matters(run, queued * (1 - 1 / cpus)):
        message = (
            f"{keys.TASK_CPUS} is {cpus}, so {plural(sum(run.hosts), 'core')} gave only "
            f"{plural(run.slots, 'task slot')}, while more tasks waited."
        )
        fix = (
            f"Unless each task runs threads of its own, set {keys.TASK_CPUS}=1. Then {cpus} times "
            "as many tasks share an executor's memory."
        )
        yield Symptom(Finding.warning("idle-cores", message, fix, (keys.TASK_CPUS,)))
