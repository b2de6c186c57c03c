"""Which stages are finished, what they left, and which must run again when some of that is lost."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparkfit.checksums import Checksums
from sparkfit.job.storage import Damaged, is_sealed, load_json, save_json
from sparkfit.output.writing import UNFINISHED
from sparkfit.workloads.builtin.knobs import STAGES

# The stages whose scratch files each stage reads. `arrow` also reads the chunks while it ranks, but
# then the encoding is still to come, and keeps them.
READS = {
    "count": ("ingest",),
    "rank": ("count",),
    "encode": ("ingest", "rank"),
    "write": ("encode",),
}
_OUTPUT = "output"  # stands for the staging folder in a record, whose paths are relative


def is_kept(path: Path) -> bool:
    """Tell whether a file exists, or is a chunk of the ingest that has been encoded since."""
    encoded = path.parent.with_name("encode") / path.name
    return path.exists() or (path.parent.name == "ingest" and encoded.exists())


@dataclass(frozen=True)
class Journal:
    """Keeps a record for each finished stage: its result, and the checksums of its files."""

    scratch: Path
    staging: Path

    def is_done(self, stage: str) -> bool:
        return self._record(stage).exists()

    def result(self, stage: str) -> Any:
        return load_json(self._record(stage))["result"]

    def files(self, *stages: str) -> Checksums:
        """The files of those of `stages` that are finished, in scratch and in the output."""
        files = {}
        for stage in filter(self.is_done, stages):
            for name, crc in load_json(self._record(stage))["files"].items():
                top, _, rest = name.partition("/")
                files[self.staging / rest if top == _OUTPUT else self.scratch / name] = crc
        return files

    def output(self) -> Checksums:
        return {p: crc for p, crc in self.files(*STAGES).items() if p.is_relative_to(self.staging)}

    def finish(self, stage: str, result: Any, files: Checksums) -> None:
        record = {"result": result, "files": {self._name(p): crc for p, crc in files.items()}}
        # Only the ingest runs again under its own record, which later stages have built on.
        if self.is_done(stage) and load_json(self._record(stage)) != record:
            self.discard()
            raise Damaged("the input, which read differently the second time")
        save_json(self._record(stage), record)

    def rewind(self) -> tuple[list[str], list[Path]]:
        """Return the stages that must run, and the files whose loss is a reason for that.

        A stage must run if it is unfinished, if the output lacks one of its files, or if scratch
        lacks one that a stage which must run reads. All later stages then run too. The ingest is
        the exception: it makes the same pieces again, so what was built on them stays.
        """
        first, *others = STAGES
        todo, lost = others[-1:] if self.is_done(first) else others, list[Path]()
        for index, stage in reversed(list(enumerate(others))):
            missing = self._missing(stage, todo)
            if stage not in todo and (missing or not self.is_done(stage)):
                # Only the first loss is reported, as earlier stages also lack what was freed.
                todo, lost = others[index:], lost or missing
        for stage in todo:
            self._record(stage).unlink(missing_ok=True)
        if "rank" in todo:
            self.release("encode")  # every chunk is needed again, and the disk may not hold both
        missing = self._missing(first, todo)
        again = missing or not self.is_done(first)
        return [first, *todo] if again else todo, lost or missing

    def _missing(self, stage: str, todo: list[str]) -> list[Path]:
        is_read = any(stage in READS.get(later, ()) for later in todo)
        needed = (
            path for path in self.files(stage) if is_read or path.is_relative_to(self.staging)
        )
        return [path for path in needed if not is_kept(path)]

    def sweep(self) -> list[Path]:
        """Delete and return the damaged ones among the files that make the job skip work."""
        for folder in (self.scratch, self.staging):
            folder.mkdir(parents=True, exist_ok=True)
        self.tidy()
        patterns = ("*.json", "ingest/*.json", "encode/*.chunk")
        damaged = [p for each in patterns for p in self.scratch.glob(each) if not is_sealed(p)]
        for path in damaged:
            path.unlink()
        return damaged

    def tidy(self) -> None:
        """Delete the temporary files of tasks that were killed."""
        for folder in (self.scratch, self.staging):
            for leftover in folder.rglob(f"*{UNFINISHED}"):
                leftover.unlink(missing_ok=True)

    def release(self, stage: str) -> None:
        """Delete a stage's folder."""
        shutil.rmtree(self.scratch / stage, ignore_errors=True)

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
