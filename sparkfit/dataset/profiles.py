"""Data set profiles: those that ship, and a user's own TOML file."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from sparkfit.dataset.model import CATEGORICAL, ROW_BYTES, Dataset
from sparkfit.errors import UsageError, unknown
from sparkfit.files import PROFILES, read_toml, reject_unknown_keys

FORMAT = 1
MAX_DAYS = 10_000
MAX_DAY_ROWS = 10**12

_SHIPPED = PROFILES / "datasets"
_KEYS = ("format", "name", "day_rows", "text_bytes", "cardinalities")


def dataset_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_dataset(name_or_file: str) -> Dataset:
    """A shipped data set by name, or the one that a TOML file describes."""
    name = name_or_file.lower()
    if name in dataset_names():
        return _parse(_SHIPPED / f"{name}.toml", "published")
    if name.endswith(".toml") or "/" in name:
        return _parse(Path(name_or_file).expanduser(), "given in the profile")
    raise UsageError(f"{unknown('data set', name_or_file, dataset_names())} Or name a .toml file.")


def _parse(path: Path, basis: str) -> Dataset:
    if path.is_dir():
        raise UsageError(f"{path} is a folder, not a profile. Give data files with --input.")
    table = read_toml(path)
    version = table.get("format", FORMAT)
    if type(version) is not int or version != FORMAT:
        raise UsageError(
            f"{path} has format {version!r}, and this sparkfit reads format {FORMAT}. "
            "Upgrade sparkfit, or correct the number."
        )
    reject_unknown_keys(table, _KEYS, str(path))
    name = table.get("name", path.stem)
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= 100:
        raise UsageError(f"{path}: name must be one line of text, of at most 100 characters.")
    day_rows = table.get("day_rows")
    if not _counts(day_rows, MAX_DAY_ROWS) or len(table["day_rows"]) > MAX_DAYS:
        raise UsageError(
            f"{path}: day_rows must list the rows of each day, as in [1000000, 1200000]: "
            f"at most {MAX_DAYS:,} whole numbers from 1 to {MAX_DAY_ROWS:,}."
        )
    rows = sum(table["day_rows"])
    text_bytes = table.get("text_bytes", rows * ROW_BYTES)
    if type(text_bytes) is not int or not 41 * rows <= text_bytes <= 4096 * rows:
        raise UsageError(
            f"{path}: text_bytes is {text_bytes!r}, but {rows:,} rows take 41 to 4,096 bytes each. "
            "Give the size of the plain text in bytes, or leave it out."
        )
    known = _cardinalities(table.get("cardinalities"), rows, path)
    return Dataset(name, tuple(table["day_rows"]), text_bytes, known, basis=basis)


def _counts(value: Any, most: int) -> bool:
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(type(count) is int and 1 <= count <= most for count in value)
    )


def _cardinalities(table: Any, rows: int, path: Path) -> dict[int, tuple[int, ...]]:
    if not isinstance(table, dict) or "1" not in table:
        raise UsageError(
            f"{path} needs a [cardinalities] table with `1 = [...]`: "
            f"the distinct values + 1 of each of the {CATEGORICAL} columns."
        )
    known = {}
    for key, values in table.items():
        if not re.fullmatch(r"[1-9][0-9]{0,11}", key):
            raise UsageError(
                f"{path}: {key!r} under [cardinalities] is not a frequency limit. "
                "Use 1, 3, 15 and so on, and put other keys above the table."
            )
        most = min(rows // int(key), 2**32) + 1
        if not _counts(values, most) or len(values) != CATEGORICAL:
            raise UsageError(
                f"{path}: cardinalities.{key} must list {CATEGORICAL} whole numbers from 1 to "
                f"{most:,}, the most that {rows:,} rows allow at that limit."
            )
        known[int(key)] = tuple(values)
    for low, high in pairwise(sorted(known)):
        for column in range(CATEGORICAL):
            if known[high][column] > known[low][column]:
                raise UsageError(
                    f"{path}: C{column + 1} has {known[high][column]:,} values at limit {high} "
                    f"but {known[low][column]:,} at limit {low}. A higher limit cannot keep more: "
                    "check the order of the columns."
                )
    return dict(sorted(known.items()))
