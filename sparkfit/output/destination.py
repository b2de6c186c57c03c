"""The output folder: whose it is, whether it is already this job's result, and replacing it."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec

from sparkfit.errors import UsageError
from sparkfit.findings import Finding

MANIFEST = "sparkfit.json"
FORMAT = 1


@dataclass(frozen=True)
class Summary:
    """What a finished data set holds."""

    rows: dict[str, int]  # by split
    cardinalities: tuple[int, ...]  # ids in use, 0 among them
    skipped_rows: int
    undefined_dense: int  # values of -3 or less, written as 0
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Manifest:
    """sparkfit.json, the record that is written with an output."""

    format: int
    fingerprint: str  # of the input and the options
    options: dict[str, Any]
    summary: Summary
    files: dict[str, int]  # sizes


@dataclass(frozen=True)
class Entry:
    name: str  # relative to the folder that was listed
    size: int
    modified: int


class Destination(Protocol):
    """Where an output goes: a local folder, or one on a Hadoop file system."""

    def files(self) -> Iterator[Entry]:
        """Every file in it, at any depth; none if it does not exist."""

    def manifest(self) -> bytes | None:
        """The manifest file's content, if there is one."""

    def replace_with(self, staging: Path) -> None:
        """Make the finished folder appear here in one step."""


@dataclass(frozen=True)
class LocalFolder:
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

    def replace_with(self, staging: Path) -> None:
        if self.path.exists():
            self.path.rename(staging.with_name("replaced"))
        staging.rename(self.path)

    def flush(self) -> None:
        """Put the files on the disk, so that a crash cannot leave a finished name over holes."""
        for entry in self.files():
            with (self.path / entry.name).open("rb") as file:
                os.fsync(file.fileno())


def write_manifest(
    staging: Path, fingerprint: str, options: dict[str, Any], summary: Summary
) -> None:
    files = sorted((entry.name, entry.size) for entry in LocalFolder(staging).files())
    sizes = {name: size for name, size in files if name != MANIFEST}
    with (staging / MANIFEST).open("w") as file:
        json.dump(asdict(Manifest(FORMAT, fingerprint, options, summary, sizes)), file, indent=1)
        file.flush()
        os.fsync(file.fileno())


def examine(destination: Destination) -> Manifest | None:
    """Return the manifest of an unchanged earlier output, and refuse anybody else's files."""
    manifest = _decode(destination)
    ours = {*manifest.files, MANIFEST} if manifest else set()
    found = {}
    for entry in destination.files():
        if entry.name not in ours:
            message = f"The output {destination} holds {entry.name}, which sparkfit did not write."
            raise UsageError(f"{message} Name a new or empty folder, or move that away.")
        found[entry.name] = entry
    if manifest is None:
        return None
    sealed = found.pop(MANIFEST).modified
    sizes = {name: entry.size for name, entry in found.items() if entry.modified <= sealed}
    return manifest if sizes == manifest.files else None


def against_manifest(folder: LocalFolder) -> Iterator[Finding]:
    """How sparkfit's own output differs from the record that was written with it."""
    fix = "Run the same `sparkfit run` again, or copy the files again."
    manifest = _decode(folder)
    if manifest is None:
        if folder.manifest() is not None:
            yield Finding.warning("manifest", f"{MANIFEST} in {folder} is damaged.", fix)
        return
    splits = manifest.summary.rows
    names = {
        *manifest.files,
        *(f"{s}/{p.name}" for s in splits for p in folder.path.glob(f"{s}/[!._]*")),
    }
    sizes = {
        n: p.stat().st_size if (p := folder.path / n).is_file() else None for n in sorted(names)
    }
    changed = [name for name, size in sizes.items() if size != manifest.files.get(name)]
    rows = [name for name in changed if name.partition("/")[0] in splits]
    if named := rows or changed:
        message = f"{len(named)} file(s), first {named[0]}, are not as {MANIFEST} records them."
        yield Finding("manifest", "error" if rows else "warning", message, fix)


def _decode(destination: Destination) -> Manifest | None:
    try:
        document = json.loads(destination.manifest() or b"")
        if document["format"] > FORMAT:
            raise UsageError(
                f"The output {destination} was written by a newer sparkfit (format"
                f" {document['format']}). Upgrade sparkfit, or name another folder."
            )
        return msgspec.convert(document, Manifest)
    except (ValueError, LookupError, TypeError, msgspec.ValidationError):
        return None
