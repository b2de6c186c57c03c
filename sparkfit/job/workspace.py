"""The folders that hold a run's unfinished work, the lock on them, and the record for resuming.

The output is built in a hidden folder beside its final place, and renamed once it is verified.
Intermediate files go to a scratch folder. Both have a subfolder named after a fingerprint of the
input and the options, so a run resumes only work that was done for the same ones.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sparkfit.errors import SparkfitError, UsageError
from sparkfit.job.storage import folder_bytes, load_json, save_json
from sparkfit.locations import local_path
from sparkfit.output.writing import UNFINISHED

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_LOCK_SECONDS = 2  # how long to wait for the lock, which a run that was just killed may still hold


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Workspace:
    """The working folders for one output. Both are deleted when the job succeeds."""

    home: Path  # has the lock and the unfinished output; beside a local output, for the rename
    scratch: Path
    log: Path  # Spark's log, which is kept

    @classmethod
    def of(cls, output: str, scratch: str | None) -> "Workspace":
        """Name the folders for an output. The paths must have passed `locations.check_places`."""
        folder = local_path(output)
        root = local_path(scratch) if scratch else None
        own = root / f"sparkfit-{digest(str(folder or output))}" if root else None
        if folder is None:
            assert own
            name = output.rstrip("/").rpartition("/")[2]
            return cls(own, own / "scratch", own.with_name(f"{name}.sparkfit.log"))
        home = folder.with_name(f".{folder.name}.sparkfit")
        return cls(home, own or home / "scratch", Path(f"{folder}.sparkfit.log"))

    def size(self) -> int:
        """Return the bytes that the folders hold now."""
        apart = not self.scratch.is_relative_to(self.home)
        return folder_bytes(self.home) + (folder_bytes(self.scratch) if apart else 0)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Lock other runs out. After a failure the folders stay, so that the next run resumes."""
        try:
            lock = self._lock()
            self.scratch.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot create {error.filename}: {error.strerror}. Check the output and scratch."
            ) from None
        with lock:
            try:
                yield
            except BaseException:
                if not any(self.home.glob("run-*")):  # there is nothing to resume
                    self._remove()
                raise
            self._remove()

    def _lock(self) -> IO[str]:
        path = self.home / "lock"
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            self.home.mkdir(parents=True, exist_ok=True)
            file = path.open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The previous holder may have deleted the file after we opened it.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
            except (BlockingIOError, FileNotFoundError):
                time.sleep(0.1)
            file.close()
        raise SparkfitError(
            f"Another run is writing this output (it holds {path})."
            " Wait for it, stop it, or name another output."
        )

    def _remove(self) -> None:
        for folder in (self.scratch, self.home):
            shutil.rmtree(folder, ignore_errors=True)

    def journal(self, fingerprint: str) -> "Journal":
        """Open the record of the work done for this fingerprint, and delete any other work."""
        # Scratch is not flushed to disk, for speed, so it is not trusted after a reboot.
        boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
        name = f"run-{digest((fingerprint, boot))}"
        journal = Journal(self.scratch / name, self.home / name / "output")
        whole = journal.scratch.is_dir() and journal.staging.is_dir()
        for folder in (*self.scratch.glob("run-*"), *self.home.glob("run-*")):
            if folder.name != name or not whole:
                shutil.rmtree(folder)
        for folder in (journal.scratch, journal.staging):
            folder.mkdir(parents=True, exist_ok=True)
            for leftover in folder.rglob(f"*{UNFINISHED}"):
                leftover.unlink(missing_ok=True)
        return journal


@dataclass(frozen=True)
class Journal:
    """Records which stages are finished, and what each returned, as JSON files in scratch."""

    scratch: Path
    staging: Path

    def is_done(self, stage: str) -> bool:
        return (self.scratch / f"{stage}.json").exists()

    def result(self, stage: str) -> Any:
        return load_json(self.scratch / f"{stage}.json")

    def finish(self, stage: str, result: Any) -> None:
        save_json(self.scratch / f"{stage}.json", result)

    def release(self, stage: str) -> None:
        """Delete a stage's files."""
        shutil.rmtree(self.scratch / stage, ignore_errors=True)

    def discard(self) -> None:
        """Delete all the work, so that the next run starts afresh."""
        for folder in (self.staging.parent, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)
