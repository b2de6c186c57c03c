"""Peak memory and scratch of a run, sampled from a thread."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sparkfit.job.storage import folder_bytes

_INTERVAL_SECONDS = 0.25
_CPU_SHARE = 0.02  # of one core: reading PSS walks every page table


@dataclass
class Peaks:
    memory_bytes: int = 0
    scratch_bytes: int = 0


@contextmanager
def meter(scratch: Path, root: psutil.Process) -> Iterator[Peaks]:
    peaks, stop = Peaks(), threading.Event()

    def sample() -> None:
        cost = 0.0
        while not stop.wait(max(_INTERVAL_SECONDS, cost / _CPU_SHARE)):
            began = time.thread_time()
            peaks.memory_bytes = max(peaks.memory_bytes, tree_memory(root))
            peaks.scratch_bytes = max(peaks.scratch_bytes, folder_bytes(scratch))
            cost = time.thread_time() - began

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield peaks
    finally:
        stop.set()
        thread.join()


def tree_memory(root: psutil.Process) -> int:
    """The proportional set size of a process and its descendants: shared pages count once."""
    total, tree = 0, [root]
    with suppress(psutil.Error):
        tree += root.children(recursive=True)
    for process in tree:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
