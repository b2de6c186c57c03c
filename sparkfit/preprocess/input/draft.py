"""Draft a data set profile for some click logs, and save it.

Each column's role is guessed from its name, its type and its first rows.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tomli_w

from sparkfit.base.errors import UsageError, unknown
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB
from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.inspection import Inspection, inspect
from sparkfit.preprocess.input.layout import NoRows
from sparkfit.preprocess.input.named.columns import labels, loses_digits
from sparkfit.preprocess.input.named.layout import sniff, unusable
from sparkfit.preprocess.input.named.reader import csv_blocks
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.rows import BadInput, with_line_number
from sparkfit.preprocess.input.source import InputFile, reading, split_days
from sparkfit.preprocess.schema import CRITEO, MAX_CATEGORICAL, MAX_DENSE, Schema
from sparkfit.storage.places import Place

_Columns = dict[str, pa.Array]

_SAMPLE_BYTES, _SAMPLE_ROWS = 4 * MIB, 20_000
_MOSTLY = 0.9  # assumed: the other cells of such a column are bad rows
_OFTEN = 0.02  # assumed: many rows of a list have only one item, and many numbers no comma

# Patterns for names, in lower case with _ between the words. Labels are in order of preference.
_CLICK = "click(ed)?|clk"
_LABELS = ("label|target|y", f"(is_|has_)?({_CLICK}|clicks)", f"(.*_)?(label|{_CLICK})(_.*)?")
_OUTCOME = (
    rf"(.*_)?(label|{_CLICK}|n(o|on)clk|conv|conversion|converted|purchased?|buy|bought|cart"
    r"|order(ed)?|liked?|install(ed)?|target)\d*(_.*)?"
)
_WEIGHT = (
    r"w|(.*_)?(weights?|wt|propensity|pscore|ipw|ips|importance|(sample|sampling)_(rate|prob))"
    r"(_.*)?"
)
_ROW_NAME = (
    r"|id|index|uuid|unnamed_\d+|index_level_\d+"
    r"|(auction|bid|click|event|imp|impression|log|req|request|row|search)_?id"
)
_TIME = r"(.*_)?(timestamp|ts|datetime|time|date|dt|at)"
_CATEGORY = (
    r"(.*_)?(id|code|type|zip|version|level|bucket|bin|band|group|segment|tier|class)"
    r"|(c|cat|categorical|sparse)_?(feature|f)?_?\d+"
)
_AMOUNT = (
    r"(.*_)?(age|amount|bid|clicks|cnt|cost|count|days|duration|impressions|n|num|price|seconds"
    r"|total|views)(_.*)?"
    r"|(i|int|integer|num|numerical|dense)_?(feature|f)?_?\d+"
)

# Patterns for values.
_DATE = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/](\d\d?|[A-Z][a-z]{2})[-/]\d{4}|\d\d\.\d\d\.\d{4})"
    r"([T :]\d\d?:\d\d|$)"
)
_EPOCH = (1e9, 2.2e9)  # the seconds from 1970 to 2001, and to 2039
_MARKED_NUMBER = r"^[-+]?[$€£]? ?\d+([.,' \x{a0}]\d{3})*([.,]\d+)?[ \x{a0}]?[$€£%]?$"
_LIST = (
    r"^\[.*\]$|[^|^\x01]+[|^\x01][^|^\x01]"  # JSON, or a mark that prose does not use
    r"|^[^\s,;]+([,;][^\s,;]+)+$|^[^\s,;]+([,;] [^\s,;]+){2,}$|^\w*\d[\w:.]*( \w*\d[\w:.]*)+$"
    r"|^\d+([:#]\d+)+$"
)
_KEEP = "Name it under keep to carry it to the output"


def draft(path: str, label: str | None = None) -> Inspection:
    """Inspect the input as Criteo's logs or, if it is not that, with columns that are guessed."""
    if label is None:
        with suppress(UsageError):
            return inspect(path)
    with reading(path) as root:
        schema, left_out = _guess(*_sample(root), label)
    found = inspect(path, schema=schema)
    messages = (f"{name!r} is left out: {why}." for name, why in left_out.items())
    notes = (Finding.info("column-left-out", message) for message in messages)
    return replace(found, findings=(*found.findings, *notes))


def _sample(root: Place) -> tuple[Place, _Columns]:
    """The first rows of the last file that has any, as the newest columns are the ones in use."""
    for path in (path for _, files in reversed(split_days(root, None)[0]) for path in files):
        try:
            encoding, layout = sniff(path, None)
            file = InputFile(str(path), 0, path.stat().st_size, 0, encoding, layout, CRITEO)
            with path.open("rb") as raw:
                if encoding == "parquet":
                    batch = next(pq.ParquetFile(raw).iter_batches(_SAMPLE_ROWS), None)
                    columns = batch.columns if batch else []
                else:
                    columns = next(csv_blocks(Piece.whole(file), raw, _SAMPLE_BYTES)).columns
        except NoRows:
            continue
        except BadInput as error:
            raise UsageError(with_line_number(error.row).message) from None
        except pa.ArrowException as error:
            raise UsageError(f"{path} is damaged ({error}). Download it again.") from None
        if columns and len(columns[0]):
            return path, dict(zip(layout.names, columns, strict=True))
    raise UsageError(f"{root} has no row with as many fields as its header. Give CSV or Parquet.")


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
    for limit in (1, 3, 15):
        yield f"cardinalities.{limit} = {list(dataset.cardinalities(limit))}\n"
    if not schema.is_criteo:
        yield "\n# Check each column's role. Those that are not named are ignored.\n"
        roles = ["label", "dense", "categorical", "dense_transform"]
        roles += [role for role in ("keep", "verbatim") if getattr(schema, role)]
        yield tomli_w.dumps({"columns": {role: getattr(schema, role) for role in roles}})
        for note in (each.message for each in found.findings if each.id == "column-left-out"):
            yield f"# {''.join(filter(str.isprintable, note))}\n"


def _guess(file: Place, columns: _Columns, label: str | None) -> tuple[Schema, dict[str, str]]:
    """Guess the roles. A column whose role is in doubt is left out, with a clause that says why."""
    left_out, usable = {}, {}
    for name, column in columns.items():
        if why := unusable(column.type, "keep"):
            left_out[name] = why
        elif pa.types.is_temporal((column := cells.plain(column, name)).type):
            left_out[name] = f"it is a time. {_KEEP}"
        else:
            usable[name] = cells.trimmed(column) if column.type == pa.string() else column
    binary = [n for n, c in usable.items() if np.isin(labels(c), (0, 1)).mean() >= _MOSTLY]
    if label is None:
        label = _label(file, binary)
    elif label not in columns:
        raise unknown(f"column of {file}:", label, columns)
    elif label not in binary:
        fix = "Name another --label, or save labels such as -1 and 1, or no and yes, as 0 and 1."
        cause = f"In {file}, {label!r} holds other values than 0 and 1, or booleans."
        raise UsageError(f"{cause} {fix}")
    dense, categorical = list[str](), list[str]()
    del usable[label]
    for name, column in usable.items():
        is_dense = _is_dense(name, column, columns[name].type)
        if why := _doubt(name, column, name in binary, is_dense):
            left_out[name] = why
        else:
            (dense if is_dense else categorical).append(name)
    if len(dense) > MAX_DENSE or not 1 <= len(categorical) <= MAX_CATEGORICAL:
        raise UsageError(
            f"{file} seems to have {len(dense):,} dense and {len(categorical):,} categorical "
            f"columns, and sparkfit takes up to {MAX_DENSE:,} dense and 1 to {MAX_CATEGORICAL} "
            "categorical ones. Name those that you need in a profile's [columns]."
        )
    return Schema(label, tuple(dense), tuple(categorical)), left_out


def _label(file: Place, binary: list[str]) -> str:
    named = [name for pattern in _LABELS for name in binary if _is_named(name, pattern)]
    if named or len(binary) == 1:
        return (named or binary)[0]
    cause = f"Cannot tell which column of {file} is the label, which holds 0 and 1, or booleans."
    if binary:
        raise UsageError(f"{cause} Each of {', '.join(binary[:5])} could be. Name it with --label.")
    fix = "Save labels such as -1 and 1, or no and yes, as 0 and 1."
    raise UsageError(f"{cause} None could be. {fix}")


def _doubt(name: str, column: pa.Array, is_binary: bool, is_dense: bool) -> str | None:
    """Say why a column should not be a feature as it is, or return None."""
    numbers = cells.numbers(column)
    is_text = np.isinf(numbers).any()
    if is_binary and _is_named(name, _OUTCOME):
        return f"it looks like another label, which would give the answer away. {_KEEP}"
    if _is_named(name, _ROW_NAME):
        return "its name says that it tells rows apart, and describes none"
    if np.isnan(numbers).all() and _share(column, ".") == 0:
        return "it has no value in the first rows, so its role cannot be told"
    if _is_time(name, column):
        return f"it looks like a time. {_KEEP}"
    if is_text and not _is_named(name, _CATEGORY):
        is_marked = _share(column, _MARKED_NUMBER) >= _MOSTLY
        if is_marked and _share(column, r"[,$€£%]") > 0:
            return "its numbers have a comma or a unit. Save them as in 1234.5, to make it dense"
        if not is_dense and _share(column, r"^-?\d*\.\d+$") > 0.5:
            return "it has fractions beside other text. Save that as missing, to make it dense"
    if is_text and _share(column, _LIST) >= _OFTEN:
        return "it looks like a list. To take each cell as one value, add it to `categorical`"
    if _is_named(name, _WEIGHT) and not _is_named(name, _CATEGORY) and (is_dense or not is_text):
        return f"it looks like a row's weight, which can give the label away. {_KEEP}"
    if not is_dense and loses_digits(column).any():
        return "its ids are stored as floats, which have lost digits"
    return None


def _is_named(name: str, pattern: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return re.fullmatch(pattern, "_".join(words)) is not None


def _share(column: pa.Array, pattern: str) -> float:
    """The share of the cells that are not empty in which the pattern is found."""
    if column.type != pa.string():
        return 0
    given = column.filter(pa.array(cells.lengths_of(column) > 0))
    return pc.mean(pc.match_substring_regex(given, pattern)).as_py() or 0


def _is_time(name: str, column: pa.Array) -> bool:
    if _share(column, _DATE) >= _MOSTLY:
        return True
    numbers = cells.numbers(column)
    if len(given := numbers[numbers > 0]) and not _is_named(name, _CATEGORY):
        for seconds in (given / per_second for per_second in (1, 1e3, 1e6, 1e9)):
            if np.mean((seconds > _EPOCH[0]) & (seconds < _EPOCH[1])) >= _MOSTLY:
                return True
    if _is_named(name, f"{_TIME}|day") and len(given) and np.all((given > 2e7) & (given < 2.1e7)):
        return True  # It is a date such as 20240131.
    return _is_named(name, _TIME) and 2 * len(column.unique()) > len(column)


def _is_dense(name: str, column: pa.Array, stored: pa.DataType) -> bool:
    """Fractions are dense and words are categorical.

    Whole numbers go by the column's name, also as 7.0, which is how pandas saves ids.
    """
    numbers = cells.numbers(column)
    given = numbers[~np.isnan(numbers)]
    is_text = column.type == pa.string()
    # The CSV reader gives bytes. Digits that a Parquet file stores as strings are meant as words.
    if (is_text and stored != pa.binary()) or np.isfinite(given).sum() < _MOSTLY * len(given):
        return False
    if (given != np.floor(given)).any():
        return not (is_text and _is_named(name, _CATEGORY))
    return _is_named(name, _AMOUNT) and not _is_named(name, _CATEGORY)
