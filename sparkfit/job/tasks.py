"""Running work on Spark while watching it: progress, early failure and Ctrl-C."""

import errno
import heapq
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from pyspark import Accumulator, SparkContext
from pyspark.accumulators import AddingAccumulatorParam

from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding

T = TypeVar("T")
R = TypeVar("R")

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Starting a Python task costs about 0.1 s, so small items share one.
_TASK_SECONDS = 4
_POLL_SECONDS = 0.5
_CANCEL_SECONDS = 20


class Tasks:
    """Runs Spark jobs, and tells `report` how many of their tasks are done, of how many."""

    def __init__(
        self, context: SparkContext, slots: int, report: Callable[[int, int], None]
    ) -> None:
        self._context = context
        self.slots = slots
        self._report = report
        # Seconds that a job may wait with no task running. A shorter wait is run.sh's to enforce.
        asked = os.environ.get("EXECUTOR_WAIT_SECONDS", "")
        self._patience = max(120, int(asked) if asked.isdecimal() else 0)

    def map(
        self, function: Callable[[T], R], items: Sequence[T], seconds: Sequence[float]
    ) -> list[R]:
        """`function` of each item, in order. `seconds` are rough costs, to balance tasks."""
        if not items:
            return []
        waves = max(1, math.ceil(sum(seconds) / (self.slots * _TASK_SECONDS)))
        shares = _deal(seconds, min(len(items), self.slots * waves))
        batches = [[(index, items[index]) for index in share] for share in shares]
        failures = self._context.accumulator([], AddingAccumulatorParam[Any]([]))
        rdd = self._context.parallelize(batches, len(batches))
        results = dict(self.watch(rdd.flatMap(partial(_run, function, failures)).collect, failures))
        return [results[index] for index in range(len(items))]

    def watch(
        self, action: Callable[[], R], failures: "Accumulator[list[Exception]] | None" = None
    ) -> R:
        """Call `action`, which starts Spark jobs. Those are cancelled if anything goes wrong."""
        group = f"sparkfit-{uuid.uuid4().hex}"
        outcome: Future[R] = Future()

        def act() -> None:
            try:
                self._context.setJobGroup(group, "sparkfit", interruptOnCancel=True)
                outcome.set_result(action())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=act, daemon=True)
        thread.start()
        last_sign, last_done = time.monotonic(), 0
        try:
            while True:
                thread.join(_POLL_SECONDS)
                finished = outcome.done()
                if failures is not None and failures.value:
                    raise failures.value[0]
                if finished:
                    return outcome.result()
                done, total, waiting = self._status(group)
                self._report(done, total)
                if not waiting or done != last_done:
                    last_sign, last_done = time.monotonic(), done
                elif time.monotonic() - last_sign > self._patience:
                    raise _starved(self._patience)
        finally:
            deadline = time.monotonic() + _CANCEL_SECONDS
            while not outcome.done() and time.monotonic() < deadline:
                self._context.cancelJobGroup(group)
                thread.join(_POLL_SECONDS)

    def _status(self, group: str) -> tuple[int, int, bool]:
        """Tasks done, tasks in all, and whether a job is waiting with none running."""
        tracker = self._context.statusTracker()
        done = total = active = 0
        running = False
        for job in filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group))):
            running |= job.status == "RUNNING"
            for stage in filter(None, map(tracker.getStageInfo, job.stageIds)):
                if stage.numActiveTasks or stage.numCompletedTasks:  # others may be skipped
                    done += min(stage.numCompletedTasks, stage.numTasks)
                    total += stage.numTasks
                    active += stage.numActiveTasks
        return done, total, running and not active


def _deal(costs: Sequence[float], hands: int) -> list[list[int]]:
    """Indexes of `costs` in hands of about equal cost, with the dearest items first."""
    shares: list[list[int]] = [[] for _ in range(hands)]
    loads = [(0.0, hand) for hand in range(hands)]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, hand = loads[0]
        shares[hand].append(index)
        heapq.heapreplace(loads, (load + costs[index], hand))
    return shares


def _run(
    function: Callable[[T], R], failures: "Accumulator[list[Exception]]", batch: list[tuple[int, T]]
) -> Iterator[tuple[int, R]]:
    """One task. A failure that a retry cannot cure goes to the driver as itself, not as text."""
    try:
        for index, item in batch:
            yield index, function(item)
    except (SparkfitError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in NO_SPACE:
            raise
        failures.add([error])


def _starved(seconds: float) -> SparkfitError:
    message = f"No executor took a task in {seconds:.0f} s."
    fix = "`sparkfit dry-run` with the same options names the resource that is lacking."
    return SparkfitError(f"{message} {fix}", [Finding("no-resources", "error", message, fix)])
