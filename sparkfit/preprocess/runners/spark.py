"""Run Spark jobs, reporting their progress and cancelling them as soon as anything goes wrong.

Each Spark action runs in a background thread, under its own job group. The calling thread polls
Spark's status tracker, so it stays free to cancel the group on Ctrl-C, on a failure that no retry
can cure, or when no executor takes a task.
"""

import errno
import heapq
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pyspark import Accumulator, SparkContext
from pyspark.accumulators import AddingAccumulatorParam

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.preprocess.allocators import release_memory
from sparkfit.preprocess.packs import task_pack
from sparkfit.storage.checksums import Checksums, read_span

T = TypeVar("T")
R = TypeVar("R")

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Starting a Python task costs about 0.1 s, so small items are batched into tasks of this length.
_TASK_SECONDS = 4
_POLL_SECONDS = 0.5
_CANCEL_SECONDS = 20
_READ_BYTE_SECONDS = 1e-9  # roughly, to balance tasks


class Tasks:
    """Runs Spark jobs, and calls `report` with the numbers of finished tasks and of all tasks."""

    def __init__(
        self, context: SparkContext, slots: int, report: Callable[[int, int], None]
    ) -> None:
        self._context = context
        self.slots = slots
        self._report = report
        # A job fails if it waits this long with no task running. The variable can only lengthen
        # the wait here; run.sh enforces a shorter one itself.
        asked = os.environ.get("EXECUTOR_WAIT_SECONDS", "")
        self._max_wait_seconds = max(120, int(asked) if asked.isdecimal() else 0)

    def as_round(self, number: int, rounds: int) -> "Tasks":
        """The same, for one of several equal Spark jobs whose progress is reported as a whole."""

        def report(done: int, total: int) -> None:
            self._report(number * total + done, rounds * total)

        return Tasks(self._context, self.slots, report)

    def map(
        self, function: Callable[[T], R], items: Sequence[T], seconds: Sequence[float]
    ) -> list[R]:
        """Apply `function` to each item in Spark tasks, and return the results in order.

        `seconds` has a rough time for each item, which is used to balance the tasks.
        """
        if not items:
            return []
        waves = max(1, math.ceil(sum(seconds) / (self.slots * _TASK_SECONDS)))
        shares = _balance(seconds, min(len(items), self.slots * waves))
        batches = [[(index, items[index]) for index in share] for share in shares]
        failures = self._context.accumulator([], AddingAccumulatorParam[Any]([]))
        rdd = self._context.parallelize(batches, len(batches))
        with _safe_imports(self._context):
            action = rdd.flatMap(partial(_run_batch, function, failures)).collect
            results = dict(self.watch(action, failures))
        return [results[index] for index in range(len(items))]

    def map_or_run(
        self, function: Callable[[T], R], items: Sequence[T], seconds: Sequence[float]
    ) -> list[R]:
        """As `map`, but on the driver if starting the tasks would take longer than the work."""
        is_brief = sum(seconds) < _POLL_SECONDS
        return list(map(function, items)) if is_brief else self.map(function, items, seconds)

    def checksums(self, paths: Iterable[Path]) -> Checksums:
        """Read those of `paths` that are files."""
        files = list(filter(Path.is_file, paths))
        seconds = [file.stat().st_size * _READ_BYTE_SECONDS for file in files]
        return {span.path: span.crc for span in self.map_or_run(read_span, files, seconds)}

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
        began = last_activity = time.monotonic()
        last_done, ended = 0, dict[int, int]()
        try:
            while True:
                # Each look costs dozens of calls to the JVM, so a long job gets fewer of them.
                thread.join(_POLL_SECONDS * min(4, 1 + (time.monotonic() - began) / 10))
                finished = outcome.done()
                if failures is not None and failures.value:
                    raise failures.value[0]
                if finished:
                    return outcome.result()
                done, total, waiting = self._status(group, ended)
                self._report(done, total)
                if not waiting or done != last_done:
                    last_activity, last_done = time.monotonic(), done
                elif time.monotonic() - last_activity > self._max_wait_seconds:
                    raise _no_executor_error(self._max_wait_seconds)
        finally:
            deadline = time.monotonic() + _CANCEL_SECONDS
            while not outcome.done() and time.monotonic() < deadline:
                self._context.cancelJobGroup(group)
                thread.join(_POLL_SECONDS)

    def _status(self, group: str, ended: dict[int, int]) -> tuple[int, int, bool]:
        """Return the finished tasks, all tasks, and whether a job waits with no task running.

        `ended` keeps the tasks of each job that is over, as a query has dozens and asking is slow.
        """
        tracker = self._context.statusTracker()
        done = total = active = 0
        running = False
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


@contextmanager
def _safe_imports(context: SparkContext) -> Iterator[None]:
    """In local mode Python workers start in the current folder, and would import from it."""
    theirs = context.environment
    context.environment = theirs | {"PYTHONSAFEPATH": "1"}
    try:
        yield
    finally:
        context.environment = theirs


def _balance(costs: Sequence[float], tasks: int) -> list[list[int]]:
    """Divide the indexes of `costs` among tasks, giving the costliest left to the least loaded."""
    shares: list[list[int]] = [[] for _ in range(tasks)]
    loads = [(0.0, task) for task in range(tasks)]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, task = loads[0]
        shares[task].append(index)
        heapq.heapreplace(loads, (load + costs[index], task))
    return shares


def _run_batch(
    function: Callable[[T], R], failures: "Accumulator[list[Exception]]", batch: list[tuple[int, T]]
) -> Iterator[tuple[int, R]]:
    """Run one task's items on an executor.

    Bad input, damaged scratch and a full disk are sent to the driver through the accumulator. If
    they were raised, Spark would retry the task in vain, and the driver would get only the text of
    a stack trace.
    """
    try:
        for index, item in batch:
            yield index, function(item)
    except (SparkfitError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in NO_SPACE:
            raise
        failures.add([error])
    finally:
        task_pack.cache_clear()  # An open file keeps its room on the disk, and may be made again.
        release_memory()


def _no_executor_error(seconds: float) -> SparkfitError:
    message = f"No executor took a task in {seconds:.0f} s."
    fix = "`sparkfit dry-run` with the same options names the resource that is lacking."
    return failure("no-resources", message, fix)
