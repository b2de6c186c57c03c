"""What every runner does alike: batching items into tasks, and tidying up after each task."""

import copy
import ctypes
import errno
import heapq
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Self, TypeVar

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.compiled import compiling
from sparkfit.preprocess.knobs import READS_AT_ONCE
from sparkfit.preprocess.packs import task_pack
from sparkfit.storage.buckets import patiently
from sparkfit.storage.checksums import Checksums, Span, join, read_span
from sparkfit.storage.locations import cloud_of
from sparkfit.storage.places import Place, existing
from sparkfit.storage.threads import staggered

T = TypeVar("T")
R = TypeVar("R")
Batch = list[tuple[int, T]]  # some items or results, each with its place among all of them
Task = Callable[[Batch[T]], Batch[R]]
Report = Callable[[int, int], None]  # takes the numbers of finished tasks and of all tasks

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
POLL_SECONDS = 0.5
# A task opens its packs anew, and on Spark takes 0.1 s to start. So small items share a task.
_TASK_SECONDS = 4
BYTE_SECONDS, _REQUEST_SECONDS = 1e-9, 0.02  # rough times to read, only to balance tasks
_SPAN_BYTES = 2**30  # A larger file's checksum is taken by several tasks.


class Runner(ABC):
    """Applies functions to items, in up to `slots` processes that all see the same files."""

    errors: tuple[type[Exception], ...]  # what it raises when a task fails

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.stores: Sequence[str] = ()  # the job's locations that are in object stores
        self.at_once = 1  # the items that a task works on together, each in a thread
        self.compiles = False  # whether tasks use the compiled loops
        self.report: Report = lambda done, total: None

    def overlapping(self, items: int) -> Self:
        """This runner, with tasks that go on with other items while one waits for a store."""
        runner = copy.copy(self)
        runner.at_once = items
        return runner

    def compiling(self, wanted: bool) -> Self:
        runner = copy.copy(self)
        runner.compiles = wanted
        return runner

    def reaching(self, locations: Iterable[str | None]) -> Self:
        runner = copy.copy(self)
        runner.stores = [each for each in locations if each and cloud_of(each)]
        return runner

    def reporting_to(self, report: Report) -> Self:
        runner = copy.copy(self)
        runner.report = report
        return runner

    def as_round(self, number: int, rounds: int) -> Self:
        """This runner, for one of several equal maps whose progress is reported as a whole."""
        return self.reporting_to(lambda done, of: self.report(number * of + done, rounds * of))

    def warm_up(self) -> None:  # noqa: B027
        """Start the processes now, so that they load while the driver is busy."""

    def map(self, function: Callable[[T], R], items: Sequence[T], seconds: list[float]) -> list[R]:
        """Apply `function` to each item in tasks, and return the results in order.

        `seconds` has a rough time for each item, which is used to balance the tasks.
        """
        if not items:
            return []
        # A task's first and last items overlap with none, so one that overlaps takes many more.
        rounds = math.ceil(sum(seconds) / (self.slots * _TASK_SECONDS * self.at_once**2))
        rounds = max(1, min(rounds, ceil_div(len(items), self.slots * self.at_once)))
        shares = _balance(seconds, min(len(items), self.slots * rounds))
        batches = [[(index, items[index]) for index in share] for share in shares]
        task = partial(_run_batch, function, self.at_once, self.compiles)
        results = dict(self._run(task, batches, sum(seconds)))
        return [results[index] for index in range(len(items))]

    def map_or_run(self, work: Callable[[T], R], items: list[T], seconds: list[float]) -> list[R]:
        """As `map`, but on the driver if starting the tasks would take longer than the work."""
        is_brief = sum(seconds) < POLL_SECONDS and not self.stores
        return list(map(work, items)) if is_brief else self.map(work, items, seconds)

    def map_reads(self, work: Callable[[T], R], items: list[T], seconds: list[float]) -> list[R]:
        """The same, for items that take little memory. A task waits for a store on several."""
        if not self.stores:
            return self.map_or_run(work, items, seconds)
        runner = self.overlapping(READS_AT_ONCE)
        return runner.map(work, items, [each + _REQUEST_SECONDS for each in seconds])

    def checksums(self, paths: Iterable[Place]) -> Checksums:
        """Read those of `paths` that are files."""
        return {path: span.crc for path, span in join(self.spans(paths, {})).items()}

    def spans(self, paths: Iterable[Place], cuts: Mapping[Place, int]) -> list[Span]:
        """Read those of `paths` that are files. No span crosses its file's offset in `cuts`."""
        items = []
        for path in existing(paths):
            size = path.stat().st_size
            starts = sorted({*range(0, size, _SPAN_BYTES), 0, min(size, cuts.get(path, 0))})
            items += [(path, a, b - a) for a, b in pairwise([*starts, size]) if a < b or not size]
        return self.map_reads(_read, items, [size * BYTE_SECONDS for *_, size in items])

    @abstractmethod
    def _run(self, task: Task[T, R], batches: list[Batch[T]], seconds: float) -> Batch[R]:
        """Call `task` on each batch. If this raises, no task is left running."""


def _read(item: tuple[Place, int, int]) -> Span:
    return read_span(*item)


def _run_batch(
    function: Callable[[T], R], at_once: int, compiles: bool, batch: Batch[T]
) -> Batch[R]:
    try:
        with patiently(), compiling(compiles):
            return list(staggered(lambda each: (each[0], function(each[1])), batch, at_once))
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
