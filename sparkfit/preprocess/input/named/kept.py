"""The parser for the columns under `keep`: numbers and times, which stay as they came."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.named.kept_types import EXACT, LARGE, kinds, mixed, rounded

# ISO 8601, or the form in which BigQuery exports it.
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?$"


def invalid(column: pa.Array) -> NDArray[np.bool_]:
    """Mark the cells of a plain column that are neither numbers, nor times, nor missing."""
    if column.type != pa.string():
        return np.zeros(len(column), np.bool_)
    return np.asarray(np.isinf(_read(column)[2]))


def _read(column: pa.Array) -> tuple[pa.Array, NDArray[np.bool_], NDArray[np.float64]]:
    """The cells' tidy texts, a mask of the times, and the others as `cells.numbers` gives them."""
    texts = cells.as_digits(cells.trimmed(column))
    is_time = cells.mask(pc.match_substring_regex(texts, _TIME))
    return texts, is_time, cells.numbers(pc.if_else(is_time, "", texts))


def parse(name: str, column: pa.Array) -> NDArray[Any]:
    """Convert a plain column of valid cells. A missing value is NaN or NaT."""
    if column.type == pa.string() or pa.types.is_decimal(column.type):
        column = _from_text(name, column.cast(pa.string()))
    elif column.null_count and not (
        pa.types.is_temporal(column.type) or pa.types.is_floating(column.type)
    ):
        if LARGE in kinds(column.drop_null().to_numpy(zero_copy_only=False)):
            raise rounded(name)
        column = column.cast(pa.float64())
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _from_text(name: str, column: pa.Array) -> pa.Array:
    texts, is_time, floats = _read(column)
    if is_time.any():
        if not np.isnan(floats).all():
            raise mixed(name)
        return _times(name, pc.if_else(is_time, texts, None))
    if not np.isnan(floats).any():
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.int64())
    large = texts.filter(abs(floats) >= EXACT)
    if pc.any(pc.match_substring_regex(large, r"^[-+]?\d+(\.0*)?$")).as_py():
        raise rounded(name)
    return pa.array(floats)


def _times(name: str, texts: pa.Array) -> pa.Array:
    """A time without a zone is taken as UTC, so it stays as it was written."""
    texts = pc.replace_substring_regex(texts, r"^(.{10})$", r"\1T00:00")
    texts = pc.replace_substring_regex(texts, r"^(.{11}[\d:.]+)( UTC)?$", r"\1Z")
    try:
        has_nanoseconds = pc.any(pc.match_substring_regex(texts, r"\.\d{7}")).as_py()
        return texts.cast(pa.timestamp("ns" if has_nanoseconds else "us", "UTC"))
    except pa.ArrowInvalid as error:
        raise UsageError(
            f"The kept column {name!r} has a time that cannot be read ({error}). Correct it."
        ) from None
