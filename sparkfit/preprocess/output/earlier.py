"""The earlier output whose ids --dictionaries keeps."""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.output.layout import DICTIONARIES
from sparkfit.preprocess.output.manifest import Manifest, read_manifest
from sparkfit.preprocess.schema import EarlierValues, Schema
from sparkfit.storage.locations import is_url

_FIRST_VALUES = 10_000


def open_earlier(location: str, schema: Schema, max_ids: int | None = None) -> Manifest:
    """Return its record, or raise UsageError if its ids cannot serve these columns."""
    if is_url(location):
        raise UsageError(f"--dictionaries cannot be a URL ({location}). Copy it to a folder.")
    manifest = read_manifest(Path(location), lambda name: name.startswith(DICTIONARIES))
    # Neither of these changes what an id or a dense value means.
    if replace(manifest.summary.schema, keep=schema.keep, verbatim=schema.verbatim) != schema:
        raise UsageError(
            f"The dictionaries in {location} are for another schema: "
            f"{_difference(manifest.summary.schema, schema)}. "
            "Give the --dataset that they were made with."
        )
    largest = max(manifest.summary.cardinalities)
    if max_ids and largest > max_ids:
        raise UsageError(
            f"A table in {location} already has {largest:,} rows, more than --max-ids {max_ids}, "
            "and no id may move. Raise --max-ids."
        )
    return manifest


def earlier_values(location: str, manifest: Manifest) -> EarlierValues | None:
    """The first values of each dictionary, if they are text."""
    from sparkfit.preprocess.output.dictionaries import DictionaryFiles

    summary, values = manifest.summary, []
    if not summary.schema.keys.has_text:
        return None
    for column, size in enumerate(summary.shape.sizes):
        files = DictionaryFiles(Path(location), summary.schema.keys, column)
        try:
            values.append(files.texts(range(min(size, _FIRST_VALUES))).arrow().to_pylist())
        except ValueError:
            raise has_changed(files.paths[-1]) from None
    return EarlierValues(location, values, summary.respelt)


def has_changed(path: Path) -> UsageError:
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
