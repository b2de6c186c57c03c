"""Run Spark jobs, reporting their progress and cancelling them as soon as anything goes wrong.

Each Spark action runs in a background thread, under its own job group. The calling thread polls
Spark's status tracker, so it stays free to cancel the group on Ctrl-C, on a failure that no retry
can cure, or when no executor takes a task.
"""

import math
import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias

from py4j.protocol import Py4JError
from pyspark import Accumulator, SparkContext, cloudpickle
from pyspark.accumulators import AddingAccumulatorParam
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.preprocess.runners.base import NO_SPACE, POLL_SECONDS, Batch, R, Runner, T, Task
from sparkfit.storage.access import task_variables

_CANCEL_SECONDS = 20
_Failures: TypeAlias = "Accumulator[list[Exception]]"


class SparkRunner(Runner):
    """A context is enough for `arrow`, which so saves the seconds that a SQL session takes."""

    errors = (OSError, Py4JError, PySparkException)

    def __init__(self, spark: SparkSession | SparkContext, slots: int) -> None:
        super().__init__(slots)
        self._spark = spark
        self.context = spark if isinstance(spark, SparkContext) else spark.sparkContext
        # A job fails if it waits this long with no task running. The variable can only lengthen
        # the wait here, as the launcher enforces a shorter one. Its 0 is for ever.
        asked = os.environ.get("EXECUTOR_WAIT_SECONDS", "")
        self._max_wait_seconds = max(120, int(asked) or math.inf) if asked.isdecimal() else 120

    def session(self) -> SparkSession:
        return SparkSession(self._spark) if isinstance(self._spark, SparkContext) else self._spark

    def _run(self, task: Task[T, R], batches: list[Batch[T]], seconds: float) -> Batch[R]:
        failures = self.context.accumulator([], AddingAccumulatorParam[Any]([]))
        rdd = self.context.parallelize(list(map(_pickled, batches)), len(batches))
        # In local mode Python workers start in the current folder, and would import from it.
        environment, added = self.context.environment, {"PYTHONSAFEPATH": "1"}
        self.context.environment = environment | added | task_variables(self.stores)
        try:
            results = rdd.flatMap(partial(_guarded, _pickled(task), failures))
            return self.watch(results.collect, failures)
        finally:
            self.context.environment = environment

    def watch(self, action: Callable[[], R], failures: "_Failures | None" = None) -> R:
        """Call `action`, which starts Spark jobs. Those are cancelled if anything goes wrong."""
        group = f"sparkfit-{uuid.uuid4().hex}"
        outcome: Future[R] = Future()

        def act() -> None:
            try:
                self.context.setJobGroup(group, "sparkfit", interruptOnCancel=True)
                outcome.set_result(action())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=act, daemon=True)
        thread.start()
        began = last_activity = time.monotonic()
        last_done, ended = 0, dict[int, int]()
        try:
            while True:
                # Each look costs dozens of calls to the JVM, so a long job gets fewer of them.
                thread.join(POLL_SECONDS * min(4, 1 + (time.monotonic() - began) / 10))
                finished = outcome.done()
                if failures is not None and failures.value:
                    raise failures.value[0]
                if finished:
                    return outcome.result()
                done, total, waiting = self._status(group, ended)
                self.report(done, total)
                if not waiting or done != last_done:
                    last_activity, last_done = time.monotonic(), done
                elif time.monotonic() - last_activity > self._max_wait_seconds:
                    message = f"No executor took a task in {self._max_wait_seconds} s."
                    fix = "`sparkfit dry-run` with the same options names the lacking resource."
                    raise failure("no-resources", message, fix)
        finally:
            deadline = time.monotonic() + _CANCEL_SECONDS
            while not outcome.done() and time.monotonic() < deadline:
                self.context.cancelJobGroup(group)
                thread.join(POLL_SECONDS)

    def _status(self, group: str, ended: dict[int, int]) -> tuple[int, int, bool]:
        """Return the finished tasks, all tasks, and whether a job waits with no task running.

        `ended` keeps the tasks of each job that is over, as a query has dozens and asking is slow.
        """
        tracker = self.context.statusTracker()
        done, total, active, running = 0, 0, 0, False
        numbers = set(tracker.getJobIdsForGroup(group)) - ended.keys()
        for job in filter(None, map(tracker.getJobInfo, numbers)):
            stages = filter(None, map(tracker.getStageInfo, job.stageIds))
            # Spark may skip the stages that have no task yet.
            begun = [stage for stage in stages if stage.numActiveTasks or stage.numCompletedTasks]
            if job.status != "RUNNING":
                ended[job.jobId] = sum(stage.numTasks for stage in begun)
                continue
            running = True
            done += sum(min(stage.numCompletedTasks, stage.numTasks) for stage in begun)
            total += sum(stage.numTasks for stage in begun)
            active += sum(stage.numActiveTasks for stage in begun)
        return done + sum(ended.values()), total + sum(ended.values()), running and not active


def _pickled(value: object) -> bytes:
    """With Spark's protocol, numpy 2 would pickle an array such that numpy 1.26 cannot load it."""
    return bytes(cloudpickle.dumps(value, protocol=4))  # type: ignore[no-untyped-call]


def _guarded(task: bytes, failures: _Failures, batch: bytes) -> Any:
    """Bad input, damaged scratch and a full disk reach the driver through the accumulator.

    If they were raised, Spark would retry the task in vain, and the driver would get only the text
    of a stack trace.
    """
    try:
        return pickle.loads(task)(pickle.loads(batch))
    except (SparkfitError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in NO_SPACE:
            raise
        failures.add([error])
        return []
