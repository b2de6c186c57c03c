"""Reads data set profiles: those that ship, and a user's own TOML file."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sparkfit.dataset.model import CATEGORICAL, ROW_BYTES, Dataset
from sparkfit.errors import UsageError, unknown
from sparkfit.files import NAME_PATTERN, PROFILES, read_toml, validated

_SHIPPED = PROFILES / "datasets"
_FORMAT = "Upgrade sparkfit, or correct it: this one reads format 1."
_NAME = "Give one line of 1 to 100 characters."
_DAY_ROWS = (
    "List the rows of each day, as in [1000000, 1200000]: "
    "at most 10,000 whole numbers from 1 to 1,000,000,000,000."
)
_TEXT_BYTES = "Give the size of the plain text in bytes, or leave it out."
_CARDINALITIES = (
    "Give a [cardinalities] table with `1 = [...]`: the distinct values + 1 of each of the "
    f"{CATEGORICAL} columns. Its keys are frequency limits, such as 1, 3 and 15, so put other "
    "keys above it."
)
_Count = Annotated[int, Meta(ge=1, le=10**12)]
_Limit = Annotated[str, Meta(pattern=r"\A[1-9][0-9]{0,11}\Z")]


class _Profile(Struct, forbid_unknown_fields=True):
    format: Annotated[Literal[1], Meta(description=_FORMAT)]
    name: Annotated[str, Meta(pattern=NAME_PATTERN, description=_NAME)]
    day_rows: Annotated[
        tuple[_Count, ...], Meta(min_length=1, max_length=10_000, description=_DAY_ROWS)
    ]
    cardinalities: Annotated[dict[_Limit, tuple[_Count, ...]], Meta(description=_CARDINALITIES)]
    text_bytes: Annotated[int | None, Meta(description=_TEXT_BYTES)] = None


def dataset_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_dataset(name_or_file: str) -> Dataset:
    """Load a data set that ships, by its name, or the one that a TOML file describes."""
    name = name_or_file.lower()
    if name in dataset_names():
        return _parse(_SHIPPED / f"{name}.toml", "published")
    if name.endswith(".toml") or "/" in name:
        return _parse(Path(name_or_file).expanduser(), "given in the profile")
    raise UsageError(f"{unknown('data set', name_or_file, dataset_names())} Or name a .toml file.")


def _parse(path: Path, basis: str) -> Dataset:
    if path.is_dir():
        raise UsageError(f"{path} is a folder, not a profile. Give data files with --input.")
    # The format goes first, so that a later one is reported before any key that it adds.
    profile = validated({"format": 1, "name": path.stem} | read_toml(path), _Profile, str(path))
    rows = sum(profile.day_rows)
    text_bytes = rows * ROW_BYTES if profile.text_bytes is None else profile.text_bytes
    if not 41 * rows <= text_bytes <= 4096 * rows:
        raise UsageError(
            f"{path}: text_bytes is {text_bytes}, but {rows:,} rows take 41 to 4,096 bytes each. "
            f"{_TEXT_BYTES}"
        )
    known = dict(sorted((int(limit), sizes) for limit, sizes in profile.cardinalities.items()))
    _check_cardinalities(known, rows, path)
    return Dataset(profile.name, profile.day_rows, text_bytes, known, basis=basis)


def _check_cardinalities(known: dict[int, tuple[int, ...]], rows: int, path: Path) -> None:
    """Refuse sizes that no data set of this many rows could have."""
    if 1 not in known:
        raise UsageError(f"{path}: cardinalities.1 is missing. {_CARDINALITIES}")
    for limit, sizes in known.items():
        most = min(rows // limit, 2**32) + 1
        if len(sizes) != CATEGORICAL or max(sizes) > most:
            raise UsageError(
                f"{path}: cardinalities.{limit} must list {CATEGORICAL} whole numbers from 1 to "
                f"{most:,}, the most that {rows:,} rows allow at that limit."
            )
    for low, high in pairwise(known):
        for column in range(CATEGORICAL):
            if known[high][column] > known[low][column]:
                raise UsageError(
                    f"{path}: C{column + 1} has {known[high][column]:,} values at limit {high} "
                    f"but {known[low][column]:,} at limit {low}. A higher limit cannot keep more: "
                    "check the order of the columns."
                )
