"""sparkfit.json, the record that is written with an output."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sparkfit.checksums import Checksums, crc32
from sparkfit.errors import UsageError
from sparkfit.findings import Finding

MANIFEST = "sparkfit.json"
FORMAT = 2
_SEAL = "seal"  # the key of the checksum of all the rest, which format 1 lacks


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
    format: int
    fingerprint: str  # of the input and the options
    options: dict[str, Any]
    summary: Summary
    files: dict[str, int]  # sizes
    crc32: dict[str, int] = field(default_factory=dict)  # format 1 has none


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
        manifest = msgspec.convert(document, Manifest)
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError):
        return None
    whole = manifest.format == 1 or document.pop(_SEAL, None) == _seal(document)
    return manifest if whole and manifest.fingerprint.isalnum() else None


def _seal(document: dict[str, Any]) -> int:
    return crc32(json.dumps(document, sort_keys=True).encode())
