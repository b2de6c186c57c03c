"""The final values of the dense features."""

from functools import cache
from typing import NamedTuple

import numpy as np

from sparkfit.preprocess.input.rows import MISSING, Rows
from sparkfit.preprocess.kernels import Array
from sparkfit.preprocess.output import Format
from sparkfit.preprocess.schema import Schema

_LOG_TABLE = 2**16  # logarithms of smaller numbers are looked up, not computed


class Dense(NamedTuple):
    values: Array  # rows x columns, in the output's type
    undefined: int  # values of -3 or less, for which ln(x+3) is undefined. They became 0
    vanished: int  # values that are too near 0 for the output's type, and became 0


def transform(rows: Rows, schema: Schema, output: Format) -> Dense:
    raw, dtype, undefined, vanished = rows.dense, output.DENSE_DTYPE, 0, 0
    if schema.dense_transform == "log3":
        undefined = int(np.count_nonzero((raw <= -3) & ~rows.missing_dense()))
    if schema.is_criteo:
        values = criteo_features(raw, output)
    else:
        exact = _own_features(raw, schema, output)
        values = exact.astype(np.float32).astype(dtype, copy=False)
        vanished = int(np.count_nonzero(exact) - np.count_nonzero(values))
    return Dense(np.ascontiguousarray(values.T), undefined, vanished)


def _own_features(raw: Array, schema: Schema, output: Format) -> Array:
    missing = np.isnan(raw)
    features = np.where(missing, 0, raw) + 0.0  # which turns -0.0 into 0.0
    if schema.dense_transform == "signed-log1p":
        features = np.copysign(np.log1p(abs(features)), features)
    elif schema.dense_transform == "log3":
        is_zero = (features <= -3) | (missing & (not output.LOGS_MISSING))
        features = np.log(np.where(is_zero, 1, features + 3))
    return features


def _log(shifted: Array, dtype: str) -> Array:
    # NVIDIA's pipeline rounds a double to a float and then to a half. Rounding only once would
    # sometimes give another result.
    logarithm: Array = np.log(np.maximum(shifted, 1), dtype=np.float64)
    return logarithm.astype(np.float32).astype(dtype)


@cache
def _log_table(dtype: str) -> Array:
    return _log(np.arange(_LOG_TABLE), dtype)


def criteo_features(raw: Array, output: Format) -> Array:
    """Compute ln(x+3). The result is 0 for x <= -3, and in most formats for the MISSING marker."""
    dtype = output.DENSE_DTYPE
    if output.LOGS_MISSING:
        # TorchRec takes the logarithm in float32, which often rounds otherwise than a double's.
        shifted = np.where(raw == MISSING, 0, raw).astype(np.int64) + 3
        return np.asarray(np.log(np.maximum(shifted, 1).astype(np.float32)))
    index = np.clip(raw, -3, _LOG_TABLE - 4)
    index += 3
    features = _log_table(dtype).take(index)
    large = np.flatnonzero(raw > _LOG_TABLE - 4)
    features.put(large, _log(raw.take(large).astype(np.int64) + 3, dtype))
    return features
