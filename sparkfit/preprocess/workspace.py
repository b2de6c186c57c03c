"""The folders that hold a run's unfinished work, and the lock on them.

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
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.packs import Damaged, folder_bytes, load_json, save_json
from sparkfit.storage.locations import local_path, log_of

_SCRATCH_RECORD = "scratch.json"
_LOCK_SECONDS = 2  # how long to wait for the lock, which a run that was just killed may still hold


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Workspace:
    """The working folders for one output. Both are deleted when the job succeeds."""

    home: Path  # It has the lock and the unfinished output, which is renamed into place.
    scratch: Path
    log: Path  # Spark's log, which is kept

    @classmethod
    def of(cls, output: str, scratch: str | None) -> "Workspace":
        """Name the folders for an output. The paths must have passed `locations.check_places`."""
        folder, root = local_path(output), local_path(scratch) if scratch else None
        apart = root / f"sparkfit-{digest(str(folder or output))}" if root else None
        if folder is None:
            assert apart
            return cls(apart, apart / "scratch", log_of(output, str(root)))
        home = folder.with_name(f".{folder.name}.sparkfit")
        return cls(home, apart or home / "scratch", log_of(output, None))

    def sizes(self) -> tuple[int, int]:
        """Return the bytes that scratch holds now, and those of the unfinished output."""
        scratch, home = folder_bytes(self.scratch), folder_bytes(self.home)
        return scratch, home - scratch if self.scratch.is_relative_to(self.home) else home

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Lock other runs out. After a failure the folders stay, so that the next run resumes.

        Yields the lock's file descriptor. A process that inherits it holds the lock while it lives.
        """
        try:
            lock = self._lock()
            self.scratch.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = f"Cannot create {error.filename}: {error.strerror}."
            raise UsageError(f"{cause} Check the output and scratch.") from None
        with lock:
            try:
                yield lock.fileno()
            except BaseException:
                if not any(self.home.glob("run-*")):  # There is nothing to resume.
                    self._remove()
                raise
            self._remove()

    def _lock(self) -> IO[str]:
        path, deadline = self.home / "lock", time.monotonic() + _LOCK_SECONDS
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
        fix = "Wait for it, stop it, or name another output."
        raise SparkfitError(f"Another run is writing this output (it holds {path}). {fix}")

    def _remove(self) -> None:
        for folder in (self._earlier_scratch(), self.scratch, self.home):
            shutil.rmtree(folder, ignore_errors=True)

    def _earlier_scratch(self) -> Path:
        """The scratch folder of the last run, which may have had another --scratch."""
        with suppress(Damaged):
            home, scratch = load_json(self.home / _SCRATCH_RECORD)
            # A link or a mount can give one folder two names.
            both_exist = Path(scratch).exists() and self.scratch.exists()
            same = both_exist and self.scratch.samefile(scratch)
            # A copy of this folder does not own the original's scratch.
            if home == str(self.home) and not same:
                return Path(scratch)
        return self.scratch

    def unfinished_backend(self) -> str | None:
        """The back end of the work that is there to be resumed."""
        return next((run.name.rpartition("-")[2] for run in self.home.glob("run-*-*")), None)

    def journal(self, fingerprint: str, backend: str) -> tuple[Journal, list[Finding]]:
        """Open the record of the work done for these two, and delete any other work."""
        name, earlier, notes = f"run-{fingerprint}-{backend}", self._earlier_scratch(), []
        journal = Journal(self.scratch / name, self.home / name / "output")
        if earlier != self.scratch:
            if (earlier / name).is_dir():
                shutil.rmtree(journal.scratch, ignore_errors=True)  # A move may have been cut off.
                shutil.move(earlier / name, journal.scratch)
                message = f"The unfinished work in {earlier} was moved to {self.scratch}."
                notes.append(Finding.info("scratch-moved", message))
            shutil.rmtree(earlier, ignore_errors=True)
        if journal.staging.exists() and not journal.scratch.exists():
            message = f"The unfinished work in {earlier} is not there, so the job starts over."
            fix = "If that folder is on another host's disk, delete it there."
            notes.append(Finding.warning("scratch-dropped", message, fix))
        save_json(self.home / _SCRATCH_RECORD, [str(self.home), str(self.scratch)])
        runs = (*self.scratch.glob("run-*"), *self.home.glob("run-*"))
        if others := [run for run in runs if run.name != name]:
            message = "The unfinished work was for other input or options, so the job starts over."
            notes.append(Finding.warning("scratch-dropped", message))
        for folder in others:
            shutil.rmtree(folder)
        return journal, notes
