"""Putting a verified data set in its place in a store, which has no rename.

While the files are replaced, the manifest's place holds a record of all their names, old and new.
So no reader takes the mixture for a data set, and the next run knows that it is sparkfit's.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sparkfit.base.errors import failure
from sparkfit.preprocess.output.destination import Folder
from sparkfit.preprocess.output.layout import cut_range, holds_rows
from sparkfit.preprocess.output.manifest import (
    MANIFEST,
    Manifest,
    decode_manifest,
    unfinished_record,
)
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage import checksums
from sparkfit.storage.checksums import Checksums
from sparkfit.storage.files import Stretch, copy_stretch, remove
from sparkfit.storage.locks import Lock
from sparkfit.storage.pieces import PiecedPath
from sparkfit.storage.places import Place, StorePath
from sparkfit.storage.threads import do_all

_BYTE_SECONDS = 3e-9  # the rough time to stream a byte, to balance tasks


@dataclass(frozen=True)
class StoreFolder(Folder):
    """The output of a running job, whose tasks do whatever would move rows."""

    path: StorePath
    runner: Runner
    lock: Lock

    @property
    def is_far(self) -> bool:
        return False

    def _read(self, paths: Iterable[Place]) -> Checksums:
        return self.runner.checksums(paths)

    def has_sibling(self, suffix: str) -> bool:
        """A partial copy of this output, which a killed run left, does not count and is reused."""
        sibling = self.path.with_name(self.path.name + suffix).listed()
        if not sibling.exists():
            return False
        theirs = Folder(sibling).files() if sibling.is_dir() else ()
        ours = {entry[:2] for entry in self.files() if not holds_rows(entry.name)}
        return sibling.is_file() or not ours.issuperset(entry[:2] for entry in theirs)

    def replace_with(self, staging: Place, keep_as: str | None) -> None:
        assert isinstance(staging, PiecedPath)
        staged, path, bucket = staging.listed(), self.path, self.path.bucket
        record = (staged / MANIFEST).read_bytes()
        manifest, old = decode_manifest(record, staging), {e.name: e.size for e in self.files()}
        assert manifest
        names = {*old, *manifest.files, MANIFEST}
        try:
            if keep_as:
                kept = [name for name in old if not holds_rows(name)]
                aside = path.with_name(path.name + keep_as)
                do_all(lambda n: bucket.join((aside / n).key, [((path / n).key, old[n])]), kept)
            self._commit(staging, unfinished_record(names))
            remove(path / name for name in old if name != MANIFEST)
            self._copy_in(staged, manifest)
        finally:
            self.lock.check()  # Otherwise the uploads could be another run's.
            bucket.abort_uploads(*((path / name).key for name in names), f"{path.key}.replaced-")
        self._commit(staging, record)

    def _copy_in(self, staged: PiecedPath, manifest: Manifest) -> None:
        """The store joins a file's pieces where it can. Otherwise tasks stream them."""
        path, bucket = self.path, self.path.bucket
        in_pieces = {name: (staged / name).joinable() for name in manifest.files}
        streams, segments = [], defaultdict[str, list[tuple[str, int]]](list)
        for name in [name for name, pieces in in_pieces.items() if not pieces]:
            whole = range(manifest.files[name])
            if len(whole) <= bucket.longest_upload:
                streams.append(Stretch(staged / name, whole, path / name))
                continue
            for some in cut_range(whole, bucket.longest_upload):
                segment = StorePath(path.root, f"{staged.key}/.joined/{name}/{some.start}")
                streams.append(Stretch(staged / name, some, segment))
                segments[name].append((segment.key, len(some)))

        def join_all(files: Mapping[str, list[tuple[str, int]]]) -> None:
            do_all(lambda n: bucket.join((path / n).key, files[n]), filter(files.get, files))

        seconds = [len(each.offsets) * _BYTE_SECONDS for each in streams]
        with ThreadPoolExecutor(1) as background:
            joining = background.submit(join_all, in_pieces)
            spans = checksums.join(self.runner.map_reads(copy_stretch, streams, seconds))
            joining.result()
        join_all(segments)

        sizes = {entry.name: entry.size for entry in self.files()}
        for name, size in manifest.files.items():
            streamed = spans.get(staged / name)
            if sizes.get(name) != size or (streamed and streamed.crc != manifest.crc32[name]):
                message = f"{path / name} is not as it was verified."
                raise failure("output-damaged", message, "The same command makes it again.")

    def _commit(self, staging: PiecedPath, record: bytes) -> None:
        """A write may publish less than it was given, but a copy is whole or absent."""
        (draft := (staging / f"{MANIFEST}.draft").first_piece()).write_bytes(record)
        self.lock.check()
        self.path.bucket.join((self.path / MANIFEST).key, [(draft.key, len(record))])
