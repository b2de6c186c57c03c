"""Which work is finished, and which must run again.

Each finished stage has a marker, and so has each finished task of a long stage, as in `write-3`. A
marker has the result, the files that were made with their CRCs, and the inputs that were used up.
There is one rule: work runs again if something that must run needs a file of its that is unsound.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sparkfit.preprocess.knobs import STAGES
from sparkfit.preprocess.output.raw import flush
from sparkfit.preprocess.packs import Damaged, load_json, save_json
from sparkfit.storage.checksums import Checksums

# Each stage has a folder of its name in scratch. The ingest has these too: for the copy of an input
# behind a URL, for the rows that it sets aside, and for the counts that it takes in passing.
COPY, SKIPPED, TALLIES = "copy", "skipped", "tallies"
OUTPUT = "output"  # stands for the staging folder in a marker, whose paths are relative
_MARKERS = "markers"
# A stage that must run needs the files in these folders, unless one of its tasks has used them up.
_READS = {
    "ingest": (COPY, SKIPPED),
    "count": ("ingest", TALLIES),
    "rank": ("count",),
    "encode": ("ingest", "rank"),
    "write": ("encode",),
    "verify": (OUTPUT,),
}
# These stay when no stage needs them, so that a repair is of only the damaged tasks.
_KEPT = (OUTPUT, SKIPPED, "rank", "encode")
# The share of the chunks that may be made again beside the written rows. A row of output is about
# so much smaller than the record whose room it took.
_REPAIRED_SHARE = 1 / 8

ReadChecksums = Callable[[Iterable[Path]], Checksums]
_Made = Mapping[Path, int | None]


class _Marker(NamedTuple):
    result: Any
    files: dict[str, int | None]  # A file that is not yet, or no longer, whole has no CRC.
    inputs: list[str]


@dataclass(frozen=True)
class Journal:
    """The markers of one run. The driver and every task see the same folders."""

    scratch: Path
    staging: Path  # the output, until it is verified

    def is_done(self, work: str) -> bool:
        return (self.scratch / _MARKERS / work).exists()

    def result(self, work: str) -> Any:
        return _Marker(*load_json(self.scratch / _MARKERS / work)).result

    def finish(
        self, work: str, result: Any, files: _Made, used: Sequence[Path] = (), durably: bool = False
    ) -> None:
        """Mark work as done, and delete the inputs that it has used up.

        A stage's marker lists its tasks' files too, so that the loss of their markers is harmless.
        """
        tasks = self._markers(f"{work}-*").values() if work in STAGES else ()
        named = {name: crc for task in tasks for name, crc in task.files.items()}
        named |= {self._name(path): crc for path, crc in files.items()}
        marker = self.scratch / _MARKERS / work
        save_json(marker, _Marker(result, named, list(map(self._name, used))))
        if durably:
            flush([marker, marker.parent])
        for path in used:
            path.unlink(missing_ok=True)

    def files(self, *folders: str) -> Checksums:
        """The CRCs of all that finished work has made in these folders."""
        listed = (pair for marker in self._markers().values() for pair in marker.files.items())
        return {self._path(n): crc for n, crc in listed if _top(n) in folders and crc is not None}

    def check_inputs(self, stage: str, read: ReadChecksums) -> None:
        """Raise Damaged unless they are sound. This is for readers that check nothing."""
        written = self.files(*_READS[stage])
        if unsound := written.items() - read(written).items():
            raise Damaged(str(min(unsound)[0]))

    def rewind(self, read: ReadChecksums | None) -> list[Path]:
        """Forget the work that must run again, and return the files that are to blame.

        Without a way to `read` them, files count as sound if they exist.
        """
        for folder in (_MARKERS, SKIPPED, TALLIES, *STAGES):
            (self.scratch / folder).mkdir(parents=True, exist_ok=True)
        self.staging.mkdir(parents=True, exist_ok=True)
        self.forget("verify")
        markers = self._markers()
        blamed = [p for p in (self.scratch / _MARKERS).glob("[!.]*") if p.name not in markers]
        if read:
            written = self.files(*(folder for each in _READS.values() for folder in each))
            blamed += [path for path, crc in read(written).items() if crc != written[path]]
        for path in blamed:
            path.unlink()
        chunks, remade = _listed(markers, ["ingest"]), 0
        while lost := {name for name in _needed(markers) if not self._path(name).exists()}:
            blamed = blamed or sorted(map(self._path, lost))  # Later rounds find what was freed.
            for work, marker in markers.items():
                if not lost.isdisjoint(marker.files):
                    self.forget(work, work.partition("-")[0])
            remade += len(lost & chunks)
            markers = self._markers()
        # The disk has no room for many chunks beside what was made of them.
        needs_room = "count" not in markers or remade > max(1, len(chunks) * _REPAIRED_SHARE)
        if needs_room and self.forget("encode*", "write*"):
            self.rewind(None)
        self.tidy()
        return blamed

    def forget(self, *patterns: str) -> bool:
        """Delete the markers with such names, and tell whether there were any."""
        found = {path for each in patterns for path in (self.scratch / _MARKERS).glob(each)}
        for path in found:
            path.unlink()
        return bool(found)

    def tidy(self) -> None:
        """Delete what is needed no more, and what unfinished work has left."""
        markers = self._markers()
        wanted = _needed(markers, _KEPT) | {f"{_MARKERS}/{work}" for work in markers}
        for path in (*self.scratch.rglob("*"), *self.staging.rglob("*")):
            if self._name(path) not in wanted and not path.is_dir():
                path.unlink(missing_ok=True)

    def discard(self) -> None:
        """Delete all the work, so that the job starts afresh."""
        for folder in (self.staging.parent, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)

    def _markers(self, pattern: str = "*") -> dict[str, _Marker]:
        """Those that are sound, by the names of their work."""
        markers = {}
        for path in (self.scratch / _MARKERS).glob(pattern):
            with suppress(Damaged):
                markers[path.name] = _Marker(*load_json(path))
        return markers

    def _name(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.scratch}/").replace(str(self.staging), OUTPUT, 1)

    def _path(self, name: str) -> Path:
        top, _, rest = name.partition("/")
        return self.staging / rest if top == OUTPUT else self.scratch / name


def _needed(markers: Mapping[str, _Marker], also: Iterable[str] = ()) -> set[str]:
    """The files that the unfinished stages will read, and those in the folders `also`."""
    folders = (folder for stage in STAGES if stage not in markers for folder in _READS[stage])
    used_up = (name for marker in markers.values() for name in marker.inputs)
    return _listed(markers, {*folders, *also}).difference(used_up)


def _listed(markers: Mapping[str, _Marker], folders: Collection[str]) -> set[str]:
    return {name for marker in markers.values() for name in marker.files if _top(name) in folders}


def _top(name: str) -> str:
    return name.partition("/")[0]
