"""The folders that hold a run's unfinished work, and the lock on them.

The output is built in a hidden folder beside its final place, and moved once it is verified.
Intermediate files go to a scratch folder. Both have a subfolder named after a fingerprint of the
input and the options, so a run resumes only work that was done for the same ones.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.knobs import STAGES
from sparkfit.preprocess.packs import Damaged, load_json, save_json
from sparkfit.preprocess.progress import OnProgress, Progress
from sparkfit.storage.files import folder_bytes, remove_tree
from sparkfit.storage.locations import log_of
from sparkfit.storage.locks import Lock, locked
from sparkfit.storage.places import Place, StorePath, place, real_place
from sparkfit.storage.trial import try_writing

_SCRATCH_RECORD = "scratch.json"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Workspace:
    """The working folders for one output. Both are deleted when the job succeeds."""

    home: Place  # It has the lock and the unfinished output.
    scratch: Place
    log: Path  # Spark's log, which is kept

    @classmethod
    def of(cls, output: str, scratch: str | None) -> "Workspace":
        """Name the folders for an output. The paths must have passed `locations.check_places`."""
        folder, root = (real_place(each) if each else None for each in (output, scratch))
        apart = root / f"sparkfit-{digest(str(folder or output))}" if root else None
        if folder is None:
            assert apart
            return cls(apart, apart / "scratch", log_of(output, scratch))
        home = folder.with_name(f".{folder.name}.sparkfit")
        return cls(home, apart or home / "scratch", log_of(output, scratch))

    def sizes(self) -> tuple[int, int]:
        """Return the bytes that scratch holds now, and those of the unfinished output."""
        scratch, home = folder_bytes(self.scratch), folder_bytes(self.home)
        return scratch, home - scratch if self.home in self.scratch.parents else home

    @contextmanager
    def claim(self, progress: OnProgress) -> Iterator[Lock]:
        """Lock other runs out. After a failure the folders stay, so that the next run resumes."""

        def tell(finding: Finding) -> None:
            progress(Progress(STAGES[0], "running", 0, 0, (finding,)))

        with ExitStack() as stack:
            try:
                lock = stack.enter_context(locked(self.home / "lock", tell))
                self.scratch.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                cause = f"Cannot create {error.filename}: {error.strerror}."
                raise UsageError(f"{cause} Check the output and scratch.") from None
            try:
                for folder in self._stored_folders():
                    try_writing(folder)
                yield lock
            except BaseException:
                with suppress(SparkfitError):  # The first error says more.
                    lock.check()
                    self._abandon(lock)
                raise
            lock.check()
            self._remove(lock)

    def _stored_folders(self) -> list[StorePath]:
        apart = () if self.home in self.scratch.parents else (self.scratch,)
        return [folder for folder in (self.home, *apart) if isinstance(folder, StorePath)]

    def _abandon(self, lock: Lock) -> None:
        if not self.unfinished_backend():
            self._remove(lock)
        for folder in self._stored_folders():
            folder.bucket.abort_uploads(f"{folder.key}/")

    def _remove(self, lock: Lock) -> None:
        for folder in dict.fromkeys((self._earlier_scratch(), self.scratch)):
            remove_tree(folder)
        lock.stop_renewing()
        remove_tree(self.home)

    def _earlier_scratch(self) -> Place:
        """The scratch folder of the last run, which may have had another --scratch."""
        with suppress(Damaged):
            home, scratch = load_json(self.home / _SCRATCH_RECORD)
            # A copy of this folder does not own the original's scratch.
            if home == str(self.home) and not _is_same(place(scratch), self.scratch):
                return place(scratch)
        return self.scratch

    def unfinished_backend(self) -> str | None:
        """The back end of the work that is there to be resumed."""
        return next((run.name.rpartition("-")[2] for run in self.home.glob("run-*-*")), None)

    def journal(self, fingerprint: str, backend: str) -> tuple[Journal, list[Finding]]:
        """Open the record of the work done for these two, and delete any other work."""
        name, earlier, notes = f"run-{fingerprint}-{backend}", self._earlier_scratch(), []
        journal = Journal(self.scratch / name, self.home / name)
        if earlier != self.scratch:
            source, target = earlier / name, journal.scratch
            if isinstance(source, Path) and isinstance(target, Path) and source.is_dir():
                remove_tree(target)  # A move may have been cut off.
                shutil.move(source, target)
                message = f"The unfinished work in {earlier} was moved to {self.scratch}."
                notes.append(Finding.info("scratch-moved", message))
            remove_tree(earlier)
        if journal.home.exists() and not journal.scratch.exists():
            message = f"The unfinished work in {earlier} is not at hand, so the job starts over."
            fix = "If that folder is on another host's disk, delete it there."
            notes.append(Finding.warning("scratch-dropped", message, fix))
        save_json(self.home / _SCRATCH_RECORD, [str(self.home), str(self.scratch)])
        runs: list[Place] = [*self.scratch.glob("run-*"), *self.home.glob("run-*")]
        if others := [run for run in runs if run.name != name]:
            message = "The unfinished work was for other input or options, so the job starts over."
            notes.append(Finding.warning("scratch-dropped", message))
        for folder in others:
            remove_tree(folder)
        return journal, notes


def _is_same(one: Place, other: Place) -> bool:
    """A link or a mount can give one folder two names."""
    if isinstance(one, Path) and isinstance(other, Path) and one.exists() and other.exists():
        return one.samefile(other)
    return one == other
