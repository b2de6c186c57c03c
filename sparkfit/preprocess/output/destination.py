"""The output folder: whose files it holds, and replacing it on a disk."""

import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sparkfit.base.errors import UsageError
from sparkfit.base.units import MIB
from sparkfit.preprocess.output.layout import holds_rows
from sparkfit.preprocess.output.manifest import (
    MANIFEST,
    Manifest,
    decode_manifest,
    unfinished_names,
)
from sparkfit.storage.checksums import Checksums, checksums
from sparkfit.storage.files import flush
from sparkfit.storage.places import Place, StorePath, listed, name_in

if TYPE_CHECKING:
    from sparkfit.preprocess.hadoop import HadoopFolder


class Entry(NamedTuple):
    name: str  # the path below the folder that was listed
    size: int
    modified: int


@dataclass(frozen=True)
class Folder:
    """An output on a disk, or one in a store that is only looked at."""

    path: Place

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_far(self) -> bool:
        """Whether reading its rows would download them to this process."""
        return isinstance(self.path, StorePath)

    def files(self) -> Iterator[Entry]:
        folder = listed(self.path)
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"The output {self} is a file. Name a new or empty folder.")
        for path in folder.glob("**/*"):
            if path.is_symlink() or not path.is_dir():
                stat = path.lstat()
                yield Entry(name_in(folder, path), stat.st_size, stat.st_mtime_ns)

    def manifest(self) -> bytes | None:
        path = listed(self.path) / MANIFEST
        return path.read_bytes() if path.is_file() else None

    def checksums(self, names: Iterable[str]) -> dict[str, int]:
        folder = listed(self.path)
        crcs = self._read(folder / name for name in names)
        return {name_in(folder, path): crc for path, crc in crcs.items()}

    def _read(self, paths: Iterable[Place]) -> Checksums:
        return checksums(paths)

    def has_sibling(self, suffix: str) -> bool:
        return os.path.lexists(f"{self}{suffix}")

    def replace_with(self, staging: Place, keep_as: str | None) -> None:
        """With `keep_as`, what was here is renamed with that suffix, and loses only its rows."""
        assert isinstance(self.path, Path) and isinstance(staging, Path)
        shutil.rmtree(dropped := staging.with_name("replaced"), ignore_errors=True)
        old = Path(f"{self}{keep_as}") if keep_as else dropped
        if self.path.exists():
            self.path.rename(old)
        staging.rename(self.path)
        for path in [each for each in old.glob("*") if holds_rows(each.name)]:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()

    def flush(self) -> None:
        if isinstance(self.path, Path):
            flush(self.path / entry.name for entry in self.files())


def examine(folder: "Folder | HadoopFolder", *, read_all: bool = False) -> Manifest | None:
    """Return the record of sparkfit's earlier output, and refuse files that were added or edited.

    Without `read_all`, a large file of the recorded size is read only if it is newer than the
    record. Files may be missing.
    """
    manifest = decode_manifest(content := folder.manifest(), folder)
    ours = set(manifest.files) if manifest else unfinished_names(content)
    if content is not None and not ours:
        cause = f"{MANIFEST} is damaged or edited, so sparkfit cannot tell which files are its own"
        fix = "Name another folder, or delete this one."
        raise UsageError(f"In the output {folder}, {cause}. {fix}")
    found = {}
    for entry in folder.files():
        if entry.name not in ours and not (ours and entry.name == MANIFEST):
            message = f"The output {folder} holds {entry.name}, which sparkfit did not write."
            raise UsageError(f"{message} Name a new or empty folder, or move that away.")
        found[entry.name] = entry
    if manifest is None:
        return None
    sealed, crcs = found.pop(MANIFEST).modified, manifest.crc32

    def is_read(entry: Entry) -> bool:
        is_doubted = (read_all or entry.modified > sealed) and not folder.is_far
        return entry.name in crcs and (is_doubted or entry.size <= MIB)

    resized = {name for name, entry in found.items() if entry.size != manifest.files[name]}
    doubted = [name for name in found.keys() - resized if is_read(found[name])]
    read = folder.checksums(doubted)
    if changed := sorted(resized.union(name for name in doubted if read.get(name) != crcs[name])):
        more = f" and {len(changed) - 1:,} more" if changed[1:] else ""
        cause = f"In the output {folder}, {changed[0]}{more} changed after sparkfit wrote it"
        fix = "To make this one again, first move what changed away, or delete it."
        raise UsageError(f"{cause}, and a run would overwrite that. Name another folder. {fix}")
    return manifest
