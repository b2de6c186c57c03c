"""Draft a data set profile: guess each column's role from its name, its type and its first rows."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tomli_w

from sparkfit.dataset import cells, own_csv, own_layout
from sparkfit.dataset.days import find_days
from sparkfit.dataset.inspection import Inspection, inspect
from sparkfit.dataset.layout import NoRows
from sparkfit.dataset.own_columns import labels, loses_digits
from sparkfit.dataset.pieces import Piece
from sparkfit.dataset.rows import BadInput, with_line_number
from sparkfit.dataset.schema import CRITEO, MAX_CATEGORICAL, MAX_DENSE, Schema
from sparkfit.dataset.source import InputFile, reading
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.units import MIB

_SAMPLE_BYTES, _SAMPLE_ROWS = 4 * MIB, 20_000
_MOSTLY = 0.9  # assumed: the other cells of such a column are bad rows
_LIMITS = (1, 3, 15)
# Patterns for names, in lower case with _ between the words. Labels are in order of preference.
_LABELS = ("label|target|y", "(is_|has_)?click(ed|s)?", r"(.*_)?(label|click(ed)?)(_.*)?")
_OUTCOME = r"(.*_)?(label|click(ed)?|conversion|converted|purchased?|install(ed)?|target)(_.*)?"
_ROW_NAME = (
    r"|id|index|uuid|unnamed_\d+|index_level_\d+"
    r"|(auction|bid|click|event|imp|impression|log|req|request|row|search)_?id"
)
_TIME = r"(.*_)?(timestamp|ts|datetime|time|date|dt|at)"
_INSTANT = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"  # how a value of ISO 8601 begins
_CATEGORY = r"(.*_)?(id|code|type|zip|version)|(c|cat|categorical|sparse)_?(feature|f)?_?\d+"
_AMOUNT = (
    r"(.*_)?(age|amount|bid|clicks|cnt|cost|count|days|duration|impressions|n|num|price|seconds"
    r"|total|views)(_.*)?"
    r"|(i|int|integer|num|numerical|dense)_?(feature|f)?_?\d+"
)


def draft(path: str) -> Inspection:
    """Inspect the input as Criteo's logs or, if it is not that, with columns that are guessed."""
    with suppress(UsageError):
        return inspect(path)
    with reading(path) as root:
        schema, left_out = _guess(*_sample(root))
    found = inspect(path, schema=schema)
    notes = (
        Finding.info("column-left-out", f"{n!r} is left out: {why}.") for n, why in left_out.items()
    )
    return replace(found, findings=(*found.findings, *notes))


def _sample(root: Path) -> tuple[Path, dict[str, pa.Array]]:
    """The first rows of the last file that has any, as the newest columns are the ones in use."""
    for path in (path for _, files in reversed(find_days(root)[0]) for path in files):
        try:
            encoding, layout = own_layout.sniff(path, None)
            if encoding == "parquet":
                with path.open("rb") as raw:
                    batch = next(pq.ParquetFile(raw).iter_batches(_SAMPLE_ROWS), None)
                columns = batch.columns if batch else []
            else:
                file = InputFile(str(path), 0, path.stat().st_size, 0, encoding, layout, CRITEO)
                with path.open("rb") as raw:
                    found = own_csv.blocks(Piece(file, 0, file.size), raw, _SAMPLE_BYTES)
                    columns = next(found).columns
        except NoRows:
            continue
        except BadInput as error:
            raise UsageError(with_line_number(error.row).message) from None
        except pa.ArrowException as error:
            raise UsageError(f"{path} is damaged ({error}). Download it again.") from None
        if columns and len(columns[0]):
            return path, dict(zip(layout.names, columns, strict=True))
    raise UsageError(f"{root} has no row with as many fields as its header. Give CSV or Parquet.")


def _guess(file: Path, columns: Mapping[str, pa.Array]) -> tuple[Schema, dict[str, str]]:
    left_out = {n: why for n, c in columns.items() if (why := own_layout.unusable(c.type, False))}
    usable = {name: cells.plain(c, name) for name, c in columns.items() if name not in left_out}
    binary = [n for n, c in usable.items() if np.isin(labels(c), (0, 1)).mean() >= _MOSTLY]
    named = [name for pattern in _LABELS for name in binary if _is_named(name, pattern)]
    if not (named or len(binary) == 1):
        fix = (
            f"Each of {', '.join(binary[:5])} could be. Write a profile with [columns] label, dense"
            " and categorical, and give it as --dataset."
            if binary
            else "None could be. Save labels such as -1 and 1, or no and yes, as 0 and 1."
        )
        raise UsageError(
            f"Cannot tell which column of {file} is the label, which holds 0 and 1, or booleans."
            f" {fix}"
        )
    label, dense, categorical = (named or binary)[0], list[str](), list[str]()
    for name, column in usable.items():
        if name == label:
            continue
        if name in binary and _is_named(name, _OUTCOME):
            left_out[name] = "it looks like another label, which would give the answer away"
        elif _is_named(name, _ROW_NAME):
            left_out[name] = "its name says that it tells rows apart, and describes none"
        elif _is_timestamp(name, column):
            left_out[name] = "it looks like a timestamp"
        elif _is_named(name, _CATEGORY) and loses_digits(column).any():
            left_out[name] = "its ids are stored as floats, which have lost digits"
        else:
            (dense if _is_dense(name, column, columns[name].type) else categorical).append(name)
    if len(dense) > MAX_DENSE or not 1 <= len(categorical) <= MAX_CATEGORICAL:
        raise UsageError(
            f"{file} seems to have {len(dense):,} dense and {len(categorical):,} categorical "
            f"columns, and sparkfit takes up to {MAX_DENSE:,} dense and 1 to {MAX_CATEGORICAL} "
            "categorical ones. Name those that you need in a profile's [columns]."
        )
    return Schema(label, tuple(dense), tuple(categorical)), left_out


def _is_named(name: str, pattern: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return re.fullmatch(pattern, "_".join(words)) is not None


def _is_timestamp(name: str, column: pa.Array) -> bool:
    if column.type == pa.string() and pc.any(pc.match_substring_regex(column, _INSTANT)).as_py():
        matches = pc.match_substring_regex(column, f"^$|{_INSTANT}").fill_null(True)
        if pc.mean(matches).as_py() >= _MOSTLY:
            return True
    return _is_named(name, _TIME) and 2 * len(column.unique()) > len(column)


def _is_dense(name: str, column: pa.Array, stored: pa.DataType) -> bool:
    """Fractions are dense and words are categorical. Whole numbers go by the column's name."""
    numbers = cells.numbers(column)
    given = numbers[~np.isnan(numbers)]
    is_text = column.type == pa.string()
    # The CSV reader gives bytes. Digits that a Parquet file stores as strings are meant as words.
    if (is_text and stored != pa.binary()) or np.isfinite(given).sum() < _MOSTLY * len(given):
        return False
    if (given != np.floor(given)).any():
        return not (is_text and _is_named(name, _CATEGORY))
    if _is_named(name, _CATEGORY):
        return False
    has_point = is_text and pc.any(pc.match_substring(column, ".")).as_py()
    return bool(has_point or pa.types.is_floating(column.type) or _is_named(name, _AMOUNT))


def save_profile(found: Inspection, path: Path) -> None:
    """Write the profile. Another file of that name may have been edited, so it is refused."""
    text = "".join(_profile(found)).encode()
    if path.suffix.lower() != ".toml":
        raise UsageError(f"--dataset would not take {path} for a profile. End its name in .toml.")
    if path.exists() and path.read_bytes() != text:
        raise UsageError(f"{path} exists, and may have been edited. Delete it, or name another.")
    path.write_bytes(text)


def _profile(found: Inspection) -> Iterator[str]:
    dataset, schema = found.dataset, found.dataset.schema
    yield "format = 1\n\n# The sizes are used only for a plan that has no --input.\n"
    yield f"day_rows = {[max(1, rows) for rows in dataset.day_rows]}\n"
    yield f"text_bytes = {dataset.text_bytes}\n"
    for limit in _LIMITS:
        yield f"cardinalities.{limit} = {list(dataset.cardinalities(limit))}\n"
    if not schema.is_criteo:
        yield "\n# Check each column's role. Those that are not named are ignored.\n"
        roles = ("label", "dense", "categorical", "dense_transform")
        yield tomli_w.dumps({"columns": {role: getattr(schema, role) for role in roles}})
        for note in (each.message for each in found.findings if each.id == "column-left-out"):
            yield f"# {''.join(filter(str.isprintable, note))}\n"
