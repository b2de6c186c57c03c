"""What every runner does alike: batching items into tasks, and tidying up after each task."""

import copy
import ctypes
import errno
import heapq
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self, TypeVar

from sparkfit.preprocess.packs import task_pack
from sparkfit.storage.checksums import Checksums, read_span

T = TypeVar("T")
R = TypeVar("R")
Batch = list[tuple[int, T]]  # some items or results, each with its place among all of them
Report = Callable[[int, int], None]  # takes the numbers of finished tasks and of all tasks

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
POLL_SECONDS = 0.5
# A task opens its packs anew, and on Spark takes 0.1 s to start. So small items share a task.
_TASK_SECONDS = 4
_READ_BYTE_SECONDS = 1e-9  # the rough time to read a byte, to balance tasks


class Runner(ABC):
    """Applies functions to items, in up to `slots` processes that all see the same files."""

    errors: tuple[type[Exception], ...]  # what it raises when a task fails

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.report: Report = lambda done, total: None

    def reporting_to(self, report: Report) -> Self:
        runner = copy.copy(self)
        runner.report = report
        return runner

    def as_round(self, number: int, rounds: int) -> Self:
        """This runner, for one of several equal maps whose progress is reported as a whole."""
        return self.reporting_to(lambda done, of: self.report(number * of + done, rounds * of))

    def map(self, function: Callable[[T], R], items: Sequence[T], seconds: list[float]) -> list[R]:
        """Apply `function` to each item in tasks, and return the results in order.

        `seconds` has a rough time for each item, which is used to balance the tasks.
        """
        if not items:
            return []
        rounds = max(1, math.ceil(sum(seconds) / (self.slots * _TASK_SECONDS)))
        shares = _balance(seconds, min(len(items), self.slots * rounds))
        batches = [[(index, items[index]) for index in share] for share in shares]
        results = dict(self._run(function, batches, sum(seconds)))
        return [results[index] for index in range(len(items))]

    def map_or_run(self, work: Callable[[T], R], items: list[T], seconds: list[float]) -> list[R]:
        """As `map`, but on the driver if starting the tasks would take longer than the work."""
        is_brief = sum(seconds) < POLL_SECONDS
        return list(map(work, items)) if is_brief else self.map(work, items, seconds)

    def checksums(self, paths: Iterable[Path]) -> Checksums:
        """Read those of `paths` that are files."""
        files = list(filter(Path.is_file, paths))
        seconds = [file.stat().st_size * _READ_BYTE_SECONDS for file in files]
        return {span.path: span.crc for span in self.map_or_run(read_span, files, seconds)}

    @abstractmethod
    def _run(self, function: Callable[[T], R], batches: list[Batch[T]], seconds: float) -> Batch[R]:
        """Call `run_batch` on each batch. If this raises, no task is left running."""


def run_batch(function: Callable[[T], R], batch: Batch[T]) -> Batch[R]:
    """Run one task."""
    try:
        return [(index, function(item)) for index, item in batch]
    finally:
        task_pack.cache_clear()  # An open file keeps its room on the disk, and may be made again.
        release_memory()


def release_memory() -> None:
    """Allocators keep what was freed, and the next work's larger arrays would come on top of it."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def _balance(costs: Sequence[float], tasks: int) -> list[list[int]]:
    """Divide the indexes of `costs` among tasks, giving the costliest left to the least loaded."""
    shares: list[list[int]] = [[] for _ in range(tasks)]
    loads = [(0.0, task) for task in range(tasks)]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, task = loads[0]
        shares[task].append(index)
        heapq.heapreplace(loads, (load + costs[index], task))
    return shares
