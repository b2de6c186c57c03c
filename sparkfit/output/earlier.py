"""The earlier output whose ids --dictionaries keeps."""

from itertools import zip_longest
from pathlib import Path

from sparkfit.dataset.schema import Schema
from sparkfit.errors import UsageError
from sparkfit.locations import is_url
from sparkfit.output.layout import DICTIONARIES
from sparkfit.output.manifest import Manifest, read_manifest


def open_earlier(location: str, schema: Schema, max_ids: int | None) -> Manifest:
    """Return its record, or raise UsageError if its ids cannot serve these columns."""
    if is_url(location):
        raise UsageError(f"--dictionaries cannot be a URL ({location}). Copy it to a folder.")
    manifest = read_manifest(Path(location), lambda name: name.startswith(DICTIONARIES))
    if manifest.summary.schema != schema:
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
