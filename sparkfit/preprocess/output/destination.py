"""The output folder: whose files it holds, and replacing it."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sparkfit.base.errors import UsageError
from sparkfit.base.units import MIB
from sparkfit.preprocess.output.layout import holds_rows
from sparkfit.preprocess.output.manifest import MANIFEST, Manifest, decode_manifest
from sparkfit.preprocess.output.raw import flush
from sparkfit.storage.checksums import checksum

if TYPE_CHECKING:
    from sparkfit.preprocess.hadoop import HadoopFolder


class Entry(NamedTuple):
    name: str  # the path below the folder that was listed
    size: int
    modified: int


@dataclass(frozen=True)
class LocalFolder:
    """An output on this machine. `HadoopFolder` does the same for one behind a URL."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def files(self) -> Iterator[Entry]:
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"The output {self} is a file. Name a new or empty folder.")
        for path in self.path.rglob("*"):
            if path.is_symlink() or not path.is_dir():
                stat = path.lstat()
                yield Entry(str(path.relative_to(self.path)), stat.st_size, stat.st_mtime_ns)

    def manifest(self) -> bytes | None:
        return (self.path / MANIFEST).read_bytes() if (self.path / MANIFEST).is_file() else None

    def checksum(self, name: str) -> int | None:
        return checksum(self.path / name)

    def has_sibling(self, suffix: str) -> bool:
        return os.path.lexists(f"{self}{suffix}")

    def replace_with(self, staging: Path, keep_as: str | None) -> None:
        """With `keep_as`, what was here is renamed with that suffix, and loses only its rows."""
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
        flush(self.path / entry.name for entry in self.files())


def examine(folder: "LocalFolder | HadoopFolder", *, read_all: bool = False) -> Manifest | None:
    """Return the record of sparkfit's earlier output, and refuse files that were added or edited.

    Without `read_all`, a large file of the recorded size is read only if it is newer than the
    record. Files may be missing.
    """
    manifest = decode_manifest(content := folder.manifest(), folder)
    if content is not None and not manifest:
        cause = f"{MANIFEST} is damaged or edited, so sparkfit cannot tell which files are its own"
        fix = "Name another folder, or delete this one."
        raise UsageError(f"In the output {folder}, {cause}. {fix}")
    ours, found = {*manifest.files, MANIFEST} if manifest else set(), {}
    for entry in folder.files():
        if entry.name not in ours:
            message = f"The output {folder} holds {entry.name}, which sparkfit did not write."
            raise UsageError(f"{message} Name a new or empty folder, or move that away.")
        found[entry.name] = entry
    if manifest is None:
        return None
    sealed, crcs = found.pop(MANIFEST).modified, manifest.crc32

    def is_changed(entry: Entry) -> bool:
        if entry.size != manifest.files[entry.name]:
            return True
        is_read = entry.name in crcs and (read_all or entry.modified > sealed or entry.size <= MIB)
        return is_read and folder.checksum(entry.name) != crcs[entry.name]

    with ThreadPoolExecutor() as threads:
        changed = sorted(compress(found, threads.map(is_changed, found.values())))
    if changed:
        more = f" and {len(changed) - 1:,} more" if changed[1:] else ""
        cause = f"In the output {folder}, {changed[0]}{more} changed after sparkfit wrote it"
        fix = "To make this one again, first move what changed away, or delete it."
        raise UsageError(f"{cause}, and a run would overwrite that. Name another folder. {fix}")
    return manifest
