"""Measure a run's peak memory and scratch space by sampling them in background threads."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import psutil

from sparkfit.storage.files import folder_bytes
from sparkfit.storage.places import Place, StorePath

_INTERVAL_SECONDS, _LISTING_SECONDS = 0.25, 2
# Each thread slows down so as to use at most this share of a core. Reading a process's
# proportional set size is costly, because the kernel walks all its page tables.
_CPU_SHARE = 0.02


@contextmanager
def meter(root: psutil.Process, *folders: Place) -> Iterator[list[int]]:
    """Track the peak memory of `root` and its descendants, and then that of each folder."""
    readers = [partial(tree_memory, root), *(partial(folder_bytes, each) for each in folders)]
    peaks, stop = [0] * len(readers), threading.Event()

    def watch(at: int, read: Callable[[], int], pause: float) -> None:
        cost, is_over = 0.0, False
        while not is_over:  # It reads once more at the end, or a short run would measure nothing.
            is_over = stop.wait(max(pause, cost / _CPU_SHARE))
            began = time.thread_time()
            peaks[at] = max(peaks[at], read())
            cost = time.thread_time() - began

    with ThreadPoolExecutor(len(readers)) as threads:
        for at, read in enumerate(readers):
            is_billed = at and isinstance(folders[at - 1], StorePath)
            threads.submit(watch, at, read, _LISTING_SECONDS if is_billed else _INTERVAL_SECONDS)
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
