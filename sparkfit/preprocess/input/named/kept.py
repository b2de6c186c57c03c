"""The types of the columns under `keep`.

CSV has no types, and each Parquet file has its own. So a block of rows takes the type that its kept
cells need, and a column's type is settled when all of its blocks have been read.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.output.layout import Array

EXACT = 2**53  # A float64 holds every integer up to this.
# The kinds of block that are not NumPy's types: missing throughout, and with integers past EXACT.
_EMPTY, LARGE = "empty", "large"


def kinds(values: Array) -> set[str]:
    """What `common_type` must know of a block."""
    if values.dtype.kind in "fM" and np.isnan(values).all():
        return {_EMPTY} if len(values) else set()
    if values.dtype.kind in "iu" and ((values > EXACT) | (values < -EXACT)).any():
        return {values.dtype.name, LARGE}
    return {values.dtype.name} if len(values) else set()


def common_type(name: str, found: Iterable[str]) -> str:
    """The type that holds blocks of these kinds. Raises UsageError if it would change a value."""
    found = set(found)
    types = [np.dtype(each) for each in sorted(found - {_EMPTY, LARGE})] or [np.dtype("float64")]
    if len({each.kind == "M" for each in types}) > 1:
        raise mixed(name)
    common = np.result_type(*types)
    if _EMPTY in found and common.kind not in "fM":
        common = np.dtype("float64")
    if LARGE in found and common.kind == "f":
        raise rounded(name)
    return common.name


def converted(name: str, values: Array, dtype: str) -> Array:
    if _EMPTY in kinds(values):
        return np.full(len(values), None, dtype)
    result = values.astype(dtype)
    if not np.array_equal(result.astype(values.dtype), values, equal_nan=True):
        what = "times in nanoseconds, and one outside their range of the years 1678 to 2262"
        raise UsageError(f"The kept column {name!r} has {what}. Save it in microseconds.")
    return result


def joined(name: str, blocks: Sequence[Array]) -> Array:
    dtype = common_type(name, (kind for each in blocks for kind in kinds(each)))
    return np.concatenate([converted(name, each, dtype) for each in blocks])


def mixed(name: str) -> UsageError:
    return UsageError(f"The kept column {name!r} has both times and numbers. Save it as one.")


def rounded(name: str) -> UsageError:
    what = "integers past 2^53, which floats would round, and values that only floats can hold"
    return UsageError(f"The kept column {name!r} has {what}. Save it as int64, with none missing.")
