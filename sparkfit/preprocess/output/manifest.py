"""sparkfit.json, the record that is written with an output, and what a later run takes from it."""

import json
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import AGAIN, DICTIONARIES, FileRows, Levels, Shape
from sparkfit.preprocess.schema import CRITEO, EarlierValues, Schema
from sparkfit.storage.checksums import Checksums, crc32
from sparkfit.storage.files import flush
from sparkfit.storage.places import Place, each_near, listed, name_in, place

MANIFEST = "sparkfit.json"
FORMAT = 4
_FIRST_VALUES = 10_000
_SEAL = "seal"  # the key of the checksum of all the rest, which format 1 lacks
_UNFINISHED = "unfinished"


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
    folder: Place, fingerprint: str, options: dict[str, Any], summary: Summary, files: Checksums
) -> None:
    crcs = dict(sorted((name_in(folder, path), crc) for path, crc in files.items()))
    found = listed(folder)
    sizes = {name: (found / name).stat().st_size for name in crcs}
    document = asdict(Manifest(FORMAT, fingerprint, options, summary, sizes, crcs))
    (folder / MANIFEST).write_text(json.dumps(document | {_SEAL: _seal(document)}, indent=1))
    flush([folder / MANIFEST])


def unfinished_record(names: Iterable[str]) -> bytes:
    """It stands in the manifest's place while a store's files are replaced, and names them all."""
    document = {"format": FORMAT, _UNFINISHED: sorted(names)}
    return json.dumps(document | {_SEAL: _seal(document)}, indent=1).encode()


def unfinished_names(content: bytes | None) -> set[str]:
    """The names in such a record, or none if it is anything else."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(content or b"")
        if document.pop(_SEAL) == _seal(document):
            return set(document[_UNFINISHED])
    return set()


def refuse_unfinished(content: bytes | None, folder: Place) -> None:
    if unfinished_names(content):
        fix = "Let the run that writes it finish or, if that has ended, repeat its command."
        raise UsageError(f"The data set in {folder} is not yet whole. {fix}")


def decode_manifest(content: bytes | None, folder: object) -> Manifest | None:
    """Return None if the record is absent, damaged or edited. `folder` is for the message."""
    try:
        document = json.loads(content or b"")
        if document["format"] > FORMAT:
            cause = f"{folder} was written by a newer sparkfit (format {document['format']})"
            raise UsageError(f"The output {cause}. Upgrade sparkfit, or name another folder.")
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


def read_manifest(folder: Place, is_needed: Callable[[str], bool]) -> Manifest:
    """Return an output's record. Raises UsageError unless the files that are needed are whole."""
    path = (folder := listed(folder)) / MANIFEST
    refuse_unfinished(content := path.read_bytes() if path.is_file() else None, folder)
    manifest = decode_manifest(content, folder)
    if manifest is None:
        state = "is damaged or edited" if path.exists() else "does not exist"
        raise UsageError(f"{path} {state}. Give a folder that `sparkfit run` wrote.")
    for name in filter(is_needed, manifest.files):
        if not (folder / name).is_file() or (folder / name).stat().st_size != manifest.files[name]:
            raise UsageError(f"{folder / name} is missing, or is not as it was written. {AGAIN}")
    return manifest


def _seal(document: dict[str, Any]) -> int:
    return crc32(json.dumps(document, sort_keys=True).encode())


def open_earlier(location: str, schema: Schema, max_ids: int | None = None) -> Manifest:
    """The record of the output that --dictionaries names. Its ids must serve these columns."""
    manifest = read_manifest(place(location), lambda name: name.startswith(DICTIONARIES))
    # Neither of these changes what an id or a dense value means.
    if replace(manifest.summary.schema, keep=schema.keep, verbatim=schema.verbatim) != schema:
        difference = _difference(manifest.summary.schema, schema)
        cause = f"The dictionaries in {location} are for another schema: {difference}."
        raise UsageError(f"{cause} Give the --dataset that they were made with.")
    if max_ids and (largest := max(manifest.summary.cardinalities)) > max_ids:
        cause = f"A table in {location} already has {largest:,} rows, more than --max-ids {max_ids}"
        raise UsageError(f"{cause}, and no id may move. Raise --max-ids.")
    return manifest


def earlier_values(location: str, manifest: Manifest) -> EarlierValues | None:
    """The first values of each dictionary, if they are text."""
    from sparkfit.preprocess.output.dictionaries import DictionaryFiles

    summary, folder = manifest.summary, place(location)
    if not summary.schema.keys.has_text:
        return None

    def first_values(column: int) -> list[str]:
        files = DictionaryFiles(folder, summary.schema.keys, column)
        places = range(min(summary.shape.sizes[column], _FIRST_VALUES))
        try:
            return list(files.texts(places).arrow().to_pylist())
        except ValueError:
            raise has_changed(files.paths[-1]) from None

    values = each_near(folder, first_values, range(len(summary.cardinalities)))
    return EarlierValues(location, list(values), summary.respelt)


def has_changed(path: Place) -> UsageError:
    return UsageError(f"{path} has changed since it was written. Copy it again.")


def _difference(theirs: Schema, ours: Schema) -> str:
    if theirs.is_criteo or ours.is_criteo:
        return f"{'theirs' if theirs.is_criteo else 'this run'} is Criteo's, and the other is not"
    for role in ("categorical", "dense"):
        for at, (old, new) in enumerate(zip_longest(getattr(theirs, role), getattr(ours, role))):
            if old != new:
                old, new = (repr(name) if name else "absent" for name in (old, new))
                return f"{role} column {at} is {old} there, and {new} here"
    role = "label" if theirs.label != ours.label else "dense_transform"
    return f"{role} is {getattr(theirs, role)!r} there, and {getattr(ours, role)!r} here"
