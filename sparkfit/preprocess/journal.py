"""Which work is finished, what it left, and which must be done again when some of that is lost."""

import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from sparkfit.preprocess.knobs import STAGES
from sparkfit.preprocess.model import TALLIES
from sparkfit.preprocess.output.layout import holds_rows
from sparkfit.preprocess.output.writing import UNFINISHED, flush
from sparkfit.preprocess.packs import Damaged, is_sealed, load_json, save_json
from sparkfit.storage.checksums import Checksums

# The folders in scratch that each stage reads.
READS = {
    "count": ("ingest", TALLIES),
    "rank": ("count",),
    "encode": ("ingest", "rank"),
    "write": ("encode",),
}
# The share of the chunks that may be made again beside the written rows. A row of output is about
# so much smaller than the record whose room it took.
_REPAIRED_SHARE = 1 / 8
_OUTPUT = "output"  # stands for the staging folder in a record, whose paths are relative


@dataclass(frozen=True)
class Journal:
    """Keeps a record for each finished stage: its result, and the checksums of its files.

    The encode and the write also record their steps, as in `write/3`. A step frees the files that
    it has spent, and those are not missed for as long as the step's own files are not.
    """

    scratch: Path
    staging: Path

    def is_done(self, stage: str) -> bool:
        return self._record(stage).exists()

    def result(self, stage: str) -> Any:
        return load_json(self._record(stage))["result"]

    def steps(self, *stages: str) -> list[str]:
        """The finished ones."""
        found = (path for stage in stages for path in (self.scratch / stage).glob("*.json"))
        return [f"{path.parent.name}/{path.stem}" for path in found]

    def files(self, *stages: str) -> Checksums:
        """The files of those of `stages` that are finished, in scratch and in the output."""
        records = (load_json(self._record(stage)) for stage in filter(self.is_done, stages))
        return {self._path(name): crc for each in records for name, crc in each["files"].items()}

    def output(self) -> Checksums:
        return {p: crc for p, crc in self.files(*STAGES).items() if p.is_relative_to(self.staging)}

    def finish(self, stage: str, result: Any, files: Checksums, spent: Sequence[Path] = ()) -> None:
        named = {self._name(path): crc for path, crc in files.items()}
        record = {"result": result, "files": named, "spent": list(map(self._name, spent))}
        # Only the ingest runs again under its own record, which later stages have built on.
        is_repeat = stage == "ingest" and self.is_done(stage)
        if is_repeat and load_json(self._record(stage)) != json.loads(json.dumps(record)):
            self.discard()
            raise Damaged("the input, which read differently the second time")
        save_json(self._record(stage), record)

    def flush(self, step: str) -> None:
        """Make a record outlast a crash."""
        flush([self._record(step), self._record(step).parent])

    def free(self, *steps: str) -> None:
        """Delete the files that these steps have spent."""
        _delete(self._spent(*steps))

    def rewind(self) -> tuple[list[str], list[Path]]:
        """Return the stages that must run, and the files whose loss is a reason for that.

        A stage must run if it is unfinished, if the output lacks one of its files, or if scratch
        lacks one that a stage which must run reads. All later stages then run too, but for their
        finished steps. The ingest is the exception: it makes the same pieces again, so what was
        built on them stays.
        """
        lost = self._undo_steps()
        first, *others = STAGES
        todo = others[-1:] if self.is_done(first) else others
        for index, stage in reversed(list(enumerate(others))):
            missing = self.missing(stage, todo)
            if stage not in todo and (missing or not self.is_done(stage)):
                # Only the first loss is reported, as earlier stages also lack what was freed.
                todo, lost = others[index:], lost or missing
        _delete(map(self._record, todo))
        if "rank" in todo:  # Every chunk is needed again, and the disk may not hold both.
            self.release("encode", "write")
        if "write" in todo:  # Unfinished rows take room too, and may now be cut into other parts.
            written = self.files(*self.steps("write")).keys()
            found = filter(Path.is_file, self.staging.rglob("*"))
            _delete({p for p in found if holds_rows(str(p.relative_to(self.staging)))} - written)
        self.free(*self.steps("encode", "write"))  # A crash may have come before that.
        missing = self.missing(first, todo)
        again = missing or not self.is_done(first)
        return [first, *todo] if again else todo, lost or missing

    def _undo_steps(self) -> list[Path]:
        """Forget the steps that have lost a file, and delete their others. Returns the lost."""
        rows = [path for path in self.files(*self.steps("write")) if not path.exists()]
        packs = self._lost_packs()
        # To make one wave again, every chunk is needed. The disk cannot hold many beside the rows.
        if rows or len(packs) > max(1, len(self.steps("encode")) * _REPAIRED_SHARE):
            self.release("write")
        for step in self._lost_packs():
            _delete([self._record(step), *self.files(step)])
        return [*rows, *chain(*packs.values())]

    def _lost_packs(self) -> dict[str, list[Path]]:
        """The encode's steps that have lost files which no wave has spent, with those files."""
        spent = self._spent(*self.steps("write"))
        return {
            step: lost
            for step in self.steps("encode")
            if (lost := [path for path in self.files(step) if not (path in spent or path.exists())])
        }

    def _spent(self, *steps: str) -> set[Path]:
        return {self._path(n) for step in steps for n in load_json(self._record(step))["spent"]}

    def missing(self, stage: str, todo: Sequence[str]) -> list[Path]:
        """The lost files of a stage that the output needs, or one of the stages in `todo`."""
        read = [self.scratch / folder for later in todo for folder in READS.get(later, ())]
        needed = (p for p in self.files(stage) if any(map(p.is_relative_to, [self.staging, *read])))
        spent = self._spent(*self.steps("encode", "write"))
        return [path for path in needed if not (path in spent or path.exists())]

    def sweep(self) -> list[Path]:
        """Delete and return the damaged ones among the files that make the job skip work."""
        for folder in (self.scratch, self.staging):
            folder.mkdir(parents=True, exist_ok=True)
        self.tidy()
        patterns = ("*.json", "ingest/*.json", "encode/*.json", "write/*.json")
        damaged = [p for each in patterns for p in self.scratch.glob(each) if not is_sealed(p)]
        _delete(damaged)
        return damaged

    def tidy(self) -> None:
        """Delete the temporary files of tasks that were killed."""
        for folder in (self.scratch, self.staging):
            _delete(folder.rglob(f"*{UNFINISHED}"))

    def release(self, *folders: str) -> None:
        """Delete these folders of scratch."""
        for folder in folders:
            shutil.rmtree(self.scratch / folder, ignore_errors=True)

    def discard(self) -> None:
        """Delete all the work, so that the job starts afresh."""
        for folder in (self.staging.parent, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)

    def _record(self, stage: str) -> Path:
        return self.scratch / f"{stage}.json"

    def _name(self, path: Path) -> str:
        if path.is_relative_to(self.staging):
            return f"{_OUTPUT}/{path.relative_to(self.staging)}"
        return str(path.relative_to(self.scratch))

    def _path(self, name: str) -> Path:
        top, _, rest = name.partition("/")
        return self.staging / rest if top == _OUTPUT else self.scratch / name


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
