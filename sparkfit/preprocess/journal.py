"""Which work is finished, and which must run again.

Each finished stage has a marker, and so has each finished task of a long stage, as in `write-3`. A
marker has the result, the files that were made with their CRCs, and the inputs that were used up.
There is one rule: work runs again if something that must run needs a file of its that is unsound.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sparkfit.preprocess.knobs import STAGES
from sparkfit.preprocess.packs import Damaged, load_json, save_json
from sparkfit.storage.checksums import Checksums, ReadChecksums, Span
from sparkfit.storage.files import flush, remove, remove_tree
from sparkfit.storage.pieces import for_many_writers
from sparkfit.storage.places import Place, StorePath, each_near, files_in, listed
from sparkfit.storage.threads import do_all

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

_Made = Mapping[Place, int | None]
_Named = tuple[str, int, int, int]


class _Marker(NamedTuple):
    result: Any
    files: dict[str, int | None]  # A file that is not yet, or no longer, whole has no CRC.
    inputs: list[str]


@dataclass(frozen=True)
class Journal:
    """The markers of one run. The driver and every task see the same folders."""

    scratch: Place
    home: Place  # It is beside the output.

    @cached_property
    def staging(self) -> Place:
        """The output, until it is verified."""
        return for_many_writers(self.home / OUTPUT)

    @property
    def is_in_store(self) -> bool:
        return isinstance(self.scratch, StorePath) or isinstance(self.home, StorePath)

    def is_done(self, work: str) -> bool:
        return (self.scratch / _MARKERS / work).exists()

    def result(self, work: str) -> Any:
        return _Marker(*load_json(self.scratch / _MARKERS / work)).result

    def results(self, pattern: str) -> dict[str, Any]:
        """Those of all the finished work that has such a name."""
        return {work: marker.result for work, marker in self._markers(pattern).items()}

    def finish(
        self,
        work: str,
        result: Any,
        files: _Made,
        used: Sequence[Place] = (),
        durably: bool = False,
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
        do_all(lambda path: path.unlink(missing_ok=True), used)

    def files(self, *folders: str) -> Checksums:
        """The CRCs of all that finished work has made in these folders."""
        made = (pair for marker in self._markers().values() for pair in marker.files.items())
        return {self._path(n): crc for n, crc in made if _top(n) in folders and crc is not None}

    def named(self, spans: Iterable[Span]) -> list[_Named]:
        """These as a marker's result can hold them."""
        return [(self._name(path), start, size, crc) for path, start, size, crc in spans]

    def spans(self, named: Iterable[_Named]) -> list[Span]:
        return [Span(self._path(name), start, size, crc) for name, start, size, crc in named]

    def check_inputs(self, stage: str, read: ReadChecksums) -> None:
        """Raise Damaged unless they are sound. This is for readers that check nothing."""
        written = self.files(*_READS[stage])
        if unsound := written.items() - read(written).items():
            raise Damaged(min(str(path) for path, _ in unsound))

    def rewind(self, read: ReadChecksums | None) -> list[Place]:
        """Forget the work that must run again, and return the files that are to blame.

        Without a way to `read` them, files count as sound if they exist.
        """
        for folder in (_MARKERS, SKIPPED, TALLIES, *STAGES):
            (self.scratch / folder).mkdir(parents=True, exist_ok=True)
        self.staging.mkdir(parents=True, exist_ok=True)
        (self.home / "begun").write_bytes(b"")  # Without a file, a store would not list this run.
        self.forget("verify")
        markers = self._markers()
        blamed = [p for p in files_in(self.scratch / _MARKERS, "[!.]*") if p.name not in markers]
        if read:
            written = self.files(*(folder for each in _READS.values() for folder in each))
            blamed += [path for path, crc in read(written).items() if crc != written[path]]
        remove(blamed)
        chunks, remade, there = _listed(markers, ["ingest"]), 0, set(map(self._name, self._all()))
        while lost := _needed(markers) - there:
            blamed = blamed or list(map(self._path, sorted(lost)))  # Later rounds find the freed.
            unsound = [work for work, marker in markers.items() if lost & marker.files.keys()]
            self.forget(*unsound, *(work.partition("-")[0] for work in unsound))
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
        folder = listed(self.scratch / _MARKERS)
        remove(found := {path for each in patterns for path in files_in(folder, each)})
        return bool(found)

    def tidy(self) -> None:
        remove(self.unneeded())

    def unneeded(self) -> list[Place]:
        """What is needed no more, and what unfinished work has left."""
        markers = self._markers()
        wanted = _needed(markers, _KEPT) | {f"{_MARKERS}/{work}" for work in markers}
        return [path for path in self._all() if self._name(path) not in wanted]

    def _all(self) -> list[Place]:
        return [*files_in(self.scratch, "**/*"), *files_in(self.staging, "**/*")]

    def discard(self) -> None:
        """Delete all the work, so that the job starts afresh."""
        for folder in (self.home, self.scratch):
            remove_tree(folder)

    def _markers(self, pattern: str = "*") -> dict[str, _Marker]:
        """Those that are sound, by the names of their work."""
        paths = files_in(self.scratch / _MARKERS, pattern)
        loaded = zip(paths, each_near(self.scratch, _load, paths), strict=True)
        return {path.name: marker for path, marker in loaded if marker}

    def _name(self, path: Place) -> str:
        return str(path).removeprefix(f"{self.scratch}/").replace(str(self.staging), OUTPUT, 1)

    def _path(self, name: str) -> Place:
        top, _, rest = name.partition("/")
        return self.staging / rest if top == OUTPUT else self.scratch / name


def _load(path: Place) -> _Marker | None:
    with suppress(Damaged):
        return _Marker(*load_json(path))
    return None


def _needed(markers: Mapping[str, _Marker], also: Iterable[str] = ()) -> set[str]:
    """The files that the unfinished stages will read, and those in the folders `also`."""
    folders = (folder for stage in STAGES if stage not in markers for folder in _READS[stage])
    used_up = (name for marker in markers.values() for name in marker.inputs)
    return _listed(markers, {*folders, *also}).difference(used_up)


def _listed(markers: Mapping[str, _Marker], folders: Collection[str]) -> set[str]:
    return {name for marker in markers.values() for name in marker.files if _top(name) in folders}


def _top(name: str) -> str:
    return name.partition("/")[0]
