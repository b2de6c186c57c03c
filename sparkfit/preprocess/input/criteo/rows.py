"""Criteo's rows once they are parsed, and their dense features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from sparkfit.preprocess.input.rows import Hashed, Rows
from sparkfit.preprocess.output import Format
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import CATEGORICAL, DENSE, Schema

MISSING = -(2**31)  # stands for an empty integer field
MARKS = 4096  # There are so few because Spark's own scan groups the rows by their marks.
_LOG_TABLE = 2**16  # The logarithms of smaller numbers are looked up.


@dataclass(frozen=True, kw_only=True)
class CriteoRows(Rows):
    """The dense values are int32, with MISSING."""

    hashes: Array  # [categorical, n], with 0 for none

    @classmethod
    def empty(cls, count: int) -> Self:
        labels, dense = np.empty(count, np.uint8), np.empty((DENSE, count), np.int32)
        shape = CATEGORICAL, count
        return cls(labels, dense, np.empty(shape, np.bool_), hashes=np.empty(shape, np.uint32))

    def keys(self, column: int) -> Array:
        return np.asarray(self.hashes[column][self.present[column]])

    def mark(self) -> int:
        return int((self.hashes.sum(0, np.uint32) % MARKS).sum())

    def missing_dense(self) -> Array:
        return np.asarray(self.dense == MISSING)

    def features(self, schema: Schema, output: Format) -> tuple[Array, int]:
        return features(self.dense, output), 0

    @classmethod
    def column(cls, blocks: Sequence[Self], at: int) -> Hashed:
        hashes = np.concatenate([block.hashes[at] for block in blocks])
        return Hashed(hashes, np.concatenate([block.present[at] for block in blocks]))


def _log(shifted: Array, dtype: str) -> Array:
    # NVIDIA's pipeline rounds a double to a float and then to a half. Rounding only once would
    # sometimes give another result.
    logarithm: Array = np.log(np.maximum(shifted, 1), dtype=np.float64)
    return logarithm.astype(np.float32).astype(dtype)


@cache
def _log_table(dtype: str) -> Array:
    return _log(np.arange(_LOG_TABLE), dtype)


def features(raw: Array, output: Format) -> Array:
    """Compute ln(x+3). The result is 0 for x <= -3, and in most formats for the MISSING marker."""
    dtype = output.DENSE_DTYPE
    if output.LOGS_MISSING:
        # TorchRec takes the logarithm in float32, which often rounds otherwise than a double's.
        shifted = np.where(raw == MISSING, 0, raw).astype(np.int64) + 3
        return np.asarray(np.log(np.maximum(shifted, 1).astype(np.float32)))
    index = np.clip(raw, -3, _LOG_TABLE - 4)
    index += 3
    found = _log_table(dtype).take(index)
    large = np.flatnonzero(raw > _LOG_TABLE - 4)
    found.put(large, _log(raw.take(large).astype(np.int64) + 3, dtype))
    return found
