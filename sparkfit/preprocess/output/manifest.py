"""sparkfit.json, the record that is written with an output."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import AGAIN, FileRows, Levels, Shape
from sparkfit.preprocess.schema import CRITEO, Schema
from sparkfit.storage.checksums import Checksums, crc32

MANIFEST = "sparkfit.json"
FORMAT = 4
_SEAL = "seal"  # the key of the checksum of all the rest, which format 1 lacks


@dataclass(frozen=True)
class Summary:
    """What a finished data set holds."""

    rows: dict[str, int]
    cardinalities: tuple[int, ...]  # ids in use, 0 among them
    skipped_rows: int
    undefined_dense: int  # values of -3 or less, written as 0
    findings: tuple[Finding, ...]
    schema: Schema
    integers: tuple[bool, ...]  # whether each categorical column's values were stored as numbers
    unseen: tuple[float, ...] | None  # None without --dictionaries
    kept: tuple[str, ...]  # NumPy's name for the type of each column under `keep`
    respelt: tuple[str, ...]  # the categorical columns that have one spelling of each number
    pending: tuple[Levels, ...]  # each column's values that have no id yet
    counted: tuple[FileRows, ...]  # the rows of this run and the earlier ones that count

    @property
    def shape(self) -> Shape:
        sizes = tuple(n - 1 for n in self.cardinalities)
        return Shape(len(self.schema.dense), sizes, self.rows, self.kept)


@dataclass(frozen=True)
class Manifest:
    format: int
    fingerprint: str  # a digest of the input and the options
    options: dict[str, Any]
    summary: Summary
    files: dict[str, int]  # sizes
    crc32: dict[str, int]

    @property
    def has_checksums(self) -> bool:
        """Whether those are of every file, and were taken as it was written."""
        return self.format > 1

    @property
    def has_counts(self) -> bool:
        """Whether the values without an id were counted for a later run."""
        return self.format > 3


def write_manifest(
    folder: Path, fingerprint: str, options: dict[str, Any], summary: Summary, files: Checksums
) -> None:
    crcs = dict(sorted((str(path.relative_to(folder)), crc) for path, crc in files.items()))
    sizes = {name: (folder / name).stat().st_size for name in crcs}
    document = asdict(Manifest(FORMAT, fingerprint, options, summary, sizes, crcs))
    with (folder / MANIFEST).open("w") as file:
        json.dump(document | {_SEAL: _seal(document)}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())


def decode_manifest(content: bytes | None, folder: object) -> Manifest | None:
    """Return None if the record is absent, damaged or edited. `folder` is for the message."""
    try:
        document = json.loads(content or b"")
        if document["format"] > FORMAT:
            raise UsageError(
                f"The output {folder} was written by a newer sparkfit (format"
                f" {document['format']}). Upgrade sparkfit, or name another folder."
            )
        is_whole = document["format"] == 1 or document.pop(_SEAL, None) == _seal(document)
        manifest = msgspec.convert(upgrade(document), Manifest)
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError):
        return None
    return manifest if is_whole and manifest.fingerprint.isalnum() else None


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """Give a record of any format all the fields of the newest. It keeps its number."""
    columns = len(document["summary"]["cardinalities"])
    added: dict[str, Any] = {"schema": asdict(CRITEO), "unseen": None}  # Format 3 added these.
    added |= dict.fromkeys(("kept", "respelt", "counted"), ())  # Format 4 added these.
    document["summary"] = summary = added | document["summary"]
    summary["integers"] = summary.get("integers") or [False] * columns
    summary["pending"] = summary.get("pending") or [()] * columns
    if document["format"] == 1:
        # It has no checksums, but the files that people edit follow from the record.
        finish = format_named(document["options"]["output_format"]).finish
        with tempfile.TemporaryDirectory(prefix="sparkfit-") as folder:
            spans = finish(Path(folder), msgspec.convert(summary, Summary).shape)
        document["crc32"] = {span.path.name: span.crc for span in spans}
    return document


def read_manifest(folder: Path, is_needed: Callable[[str], bool]) -> Manifest:
    """Return an output's record. Raises UsageError unless the files that are needed are whole."""
    path = folder / MANIFEST
    manifest = decode_manifest(path.read_bytes(), folder) if path.is_file() else None
    if manifest is None:
        state = "is damaged or edited" if path.exists() else "does not exist"
        raise UsageError(f"{path} {state}. Give a folder that `sparkfit run` wrote.")
    for name in filter(is_needed, manifest.files):
        if not (folder / name).is_file() or (folder / name).stat().st_size != manifest.files[name]:
            raise UsageError(f"{folder / name} is missing, or is not as it was written. {AGAIN}")
    return manifest


def _seal(document: dict[str, Any]) -> int:
    return crc32(json.dumps(document, sort_keys=True).encode())
