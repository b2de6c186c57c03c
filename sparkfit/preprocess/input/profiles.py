"""Reads data set profiles: those that ship, and a user's own TOML file."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from sparkfit.base.errors import UsageError, unknown
from sparkfit.base.files import NAME_PATTERN, PROFILES, read_toml, validated
from sparkfit.preprocess import schema as limits
from sparkfit.preprocess.input.dataset import ROW_BYTES, VALUE_BYTES, Dataset, Known
from sparkfit.preprocess.schema import CRITEO, Schema, Transform
from sparkfit.storage.locations import refuse_url

_SHIPPED = PROFILES / "datasets"
_FORMAT = "Upgrade sparkfit, or correct it: this one reads format 1."
_NAME = "Give one line of 1 to 100 characters."
_DAY_ROWS = (
    "List the rows of each day, as in [1000000, 1200000]: "
    "at most 10,000 whole numbers from 1 to 1,000,000,000,000."
)
_TEXT_BYTES = "Give the size of the plain text in bytes, or leave it out."
_CARDINALITIES = (
    "Give a [cardinalities] table with `1 = [...]`: the distinct values + 1 of each "
    "categorical column. Its keys are frequency limits, such as 1, 3 and 15, so put other "
    "keys above it."
)
_EDITED = (
    " After a change to [columns], give --input, or save the profile again with"
    " `sparkfit inspect PATH --dataset FILE --save NEW`."
)
_COLUMNS = "Give a [columns] table with label, dense and categorical."
_DENSE = f'List up to {limits.MAX_DENSE:,} names, as in dense = ["price"], or none.'
_CATEGORICAL = f'List 1 to {limits.MAX_CATEGORICAL} names, as in categorical = ["site_id"].'
_KEEP = f'List up to {limits.MAX_KEPT} names, as in keep = ["weight"], or none.'
_VERBATIM = 'List some of the categorical columns, as in verbatim = ["version"], or none.'
_TRANSFORM = 'Give "signed-log1p", "log3" or "none".'
_Names = tuple[str, ...]
_Categorical = Annotated[_Names, Meta(min_length=1, max_length=limits.MAX_CATEGORICAL)]
_Counts = tuple[Annotated[int, Meta(ge=1, le=10**12)], ...]
_Limit = Annotated[str, Meta(pattern=r"\A[1-9][0-9]{0,11}\Z")]


class _Columns(Struct, forbid_unknown_fields=True):
    label: Annotated[str, Meta(description='Name the column of 0 and 1, as in label = "click".')]
    categorical: Annotated[_Categorical, Meta(description=_CATEGORICAL)]
    dense: Annotated[_Names, Meta(max_length=limits.MAX_DENSE, description=_DENSE)] = ()
    dense_transform: Annotated[Transform, Meta(description=_TRANSFORM)] = "signed-log1p"
    keep: Annotated[_Names, Meta(max_length=limits.MAX_KEPT, description=_KEEP)] = ()
    verbatim: Annotated[_Names, Meta(description=_VERBATIM)] = ()


class _Profile(Struct, forbid_unknown_fields=True):
    format: Annotated[Literal[1], Meta(description=_FORMAT)]
    name: Annotated[str, Meta(pattern=NAME_PATTERN, description=_NAME)]
    day_rows: Annotated[_Counts, Meta(min_length=1, max_length=10_000, description=_DAY_ROWS)] = ()
    cardinalities: Annotated[dict[_Limit, _Counts] | None, Meta(description=_CARDINALITIES)] = None
    text_bytes: Annotated[int | None, Meta(description=_TEXT_BYTES)] = None
    columns: Annotated[dict[str, Any] | None, Meta(description=_COLUMNS)] = None


def dataset_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_dataset(name_or_file: str) -> Dataset:
    """Load a data set that ships, by its name, or the one that a TOML file describes."""
    path, profile, schema = _read(name_or_file)
    if not profile.day_rows:
        instead = "" if schema.is_criteo else " Or give --input, to size the plan for the files."
        raise UsageError(f"{path}: day_rows is missing. {_DAY_ROWS}{instead}")
    rows = sum(profile.day_rows)
    usual, least, most = ROW_BYTES, 41, 4096
    if not schema.is_criteo:
        usual, least, most = len(schema.names) * VALUE_BYTES, 1, 2**21
    text_bytes = rows * usual if profile.text_bytes is None else profile.text_bytes
    if not least * rows <= text_bytes <= most * rows:
        possible = f"{rows:,} rows take {least} to {most:,} bytes each"
        raise UsageError(f"{path}: text_bytes is {text_bytes}, but {possible}. {_TEXT_BYTES}")
    known = dict(sorted((int(limit), n) for limit, n in (profile.cardinalities or {}).items()))
    _check_cardinalities(known, rows, schema, path)
    basis = "published" if path.parent == _SHIPPED else "given in the profile"
    return Dataset(profile.name, profile.day_rows, text_bytes, known, basis=basis, schema=schema)


def load_schema(name_or_file: str) -> Schema:
    """Load only the columns, so that they can be edited without the sizes."""
    schema = _read(name_or_file)[2]
    return load_dataset(name_or_file).schema if schema.is_criteo else schema


def _read(name_or_file: str) -> tuple[Path, _Profile, Schema]:
    name, path = name_or_file.lower(), Path(name_or_file).expanduser()
    if name in dataset_names():
        path = _SHIPPED / f"{name}.toml"
    elif not (name.endswith(".toml") or "/" in name):
        error = unknown("data set", name_or_file, dataset_names())
        raise UsageError(f"{error} Or name a .toml file.")
    refuse_url(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder, not a profile. Give data files with --input.")
    # The format goes first, so that a later one is reported before any key that it adds.
    profile = validated({"format": 1, "name": path.stem} | read_toml(path), _Profile, str(path))
    if profile.columns is None:
        return path, profile, CRITEO
    named = validated(profile.columns, _Columns, f"{path}, [columns]")
    schema = Schema(**structs.asdict(named))
    for name in schema.verbatim:
        if name not in schema.categorical:
            cause = f"{name!r} is under verbatim, and is not categorical"
            raise UsageError(f"{path}: {cause}. {_VERBATIM}")
    for name, times in Counter(schema.names).items():
        if times > 1:
            raise UsageError(f"{path}: [columns] names {name!r} twice. Give each column one role.")
    return path, profile, schema


def _check_cardinalities(known: Known, rows: int, schema: Schema, path: Path) -> None:
    """Refuse sizes that no data set of this many rows could have."""
    if 1 not in known:
        raise UsageError(f"{path}: cardinalities.1 is missing. {_CARDINALITIES}")
    for limit, sizes in known.items():
        most = min(rows // limit, 2**32) + 1
        if len(sizes) != len(schema.categorical) or max(sizes) > most:
            edited = "" if schema.is_criteo else _EDITED
            raise UsageError(
                f"{path}: cardinalities.{limit} must list {len(schema.categorical)} whole numbers "
                f"from 1 to {most:,}, the most that {rows:,} rows allow at that limit.{edited}"
            )
    for low, high in pairwise(known):
        for name, more, fewer in zip(schema.categorical, known[high], known[low], strict=True):
            if more > fewer:
                cause = f"{name} has {more:,} values at limit {high} but {fewer:,} at limit {low}"
                fix = "A higher limit cannot keep more: check the order of the columns."
                raise UsageError(f"{path}: {cause}. {fix}")
