"""Measure a run's peak memory and scratch space by sampling them in background threads."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from sparkfit.job.storage import folder_bytes

_INTERVAL_SECONDS = 0.25
# Each thread slows down so as to use at most this share of a core. Reading a process's
# proportional set size is costly, because the kernel walks all its page tables.
_CPU_SHARE = 0.02


@dataclass
class Peaks:
    memory_bytes: int = 0
    scratch_bytes: int = 0


@contextmanager
def meter(scratch: Path, root: psutil.Process) -> Iterator[Peaks]:
    """Track the peak size of `scratch`, and the peak memory of `root` and its descendants."""
    peaks, stop = Peaks(), threading.Event()

    def watch(peak: str, read: Callable[[], int]) -> None:
        cost = 0.0
        while not stop.wait(max(_INTERVAL_SECONDS, cost / _CPU_SHARE)):
            began = time.thread_time()
            setattr(peaks, peak, max(getattr(peaks, peak), read()))
            cost = time.thread_time() - began

    with ThreadPoolExecutor(2) as threads:
        threads.submit(watch, "memory_bytes", partial(tree_memory, root))
        threads.submit(watch, "scratch_bytes", partial(folder_bytes, scratch))
        try:
            yield peaks
        finally:
            stop.set()


def tree_memory(root: psutil.Process) -> int:
    """Add up the proportional set sizes of a process tree, so that shared pages count once."""
    total, tree = 0, [root]
    with suppress(psutil.Error):
        tree += root.children(recursive=True)
    for process in tree:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
