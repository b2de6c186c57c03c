"""The event logs that a bundle keeps of its runs, in bounded room."""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RUNS = "runs"
ENABLED = "spark.eventLog.enabled"
PART = re.compile(r"events_(\d+)_.*")  # documented: RollingEventLogFilesWriter
MOST_LOGS, MOST_BYTES, LONGEST_LOG = 20, 2**30, 2**28
_PRUNE_SECONDS = 60
_SETTINGS = {
    ENABLED: "true",
    "spark.eventLog.compress": "true",
    "spark.eventLog.compression.codec": "zstd",
    # A log in parts can be cut short while Spark still writes it.
    "spark.eventLog.rolling.enabled": "true",
    "spark.eventLog.rolling.maxFileSize": "32m",
    # By default memory is sampled every 10 s, and Python's not at all.
    "spark.executor.metrics.pollingInterval": "2s",
    "spark.executor.processTreeMetrics.enabled": "true",
}


@contextmanager
def kept_in(folder: Path) -> Iterator[dict[str, str]]:
    """Yield the settings that log to this folder, or none if it cannot be written."""
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)  # A log has the job's settings and its queries.
        (folder / ".gitignore").write_text("*\n")
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        yield {}
        return
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_PRUNE_SECONDS):
            prune(folder)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield {**_SETTINGS, "spark.eventLog.dir": folder.absolute().as_uri()}
    finally:
        ended.set()
        prune(folder)


def prune(folder: Path) -> None:
    """Keep the latest logs, and of a long one its beginning. Only Spark's own files are deleted."""
    with suppress(OSError):  # Another run of the bundle may be doing the same.
        logs = sorted(folder.glob("eventlog_v2_*"), key=lambda log: -log.stat().st_mtime)
        total = 0
        for number, log in enumerate(logs, 1):
            total += _shortened(log)
            if number > MOST_LOGS or total > MOST_BYTES:
                shutil.rmtree(log)


def _shortened(log: Path) -> int:
    """Delete the parts past the limit, and return the size of the others."""
    matches = filter(None, (PART.fullmatch(each.name) for each in log.glob("events_*")))
    size = 0
    for _, name in sorted((int(match[1]), match[0]) for match in matches):
        if size < LONGEST_LOG:
            size += (log / name).stat().st_size
        else:
            for each in log.glob(f"*{name}*"):  # Hadoop writes a checksum beside it.
                each.unlink()
    return size
