"""The rows of named columns, once they are parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkfit.preprocess import xxh64
from sparkfit.preprocess.input.rows import Rows
from sparkfit.preprocess.kernels import Coded, Texts, gather, merge_keys, take_texts
from sparkfit.preprocess.output import Format
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import Schema


@dataclass(frozen=True, kw_only=True)
class NamedRows(Rows):
    """The dense values are float64, with NaN."""

    places: Array  # [categorical, n]: where each cell's value is in its column's `values`

    def keys(self, column: int) -> Array:
        return np.asarray(self.values[column].keys[self.places[column][self.present[column]]])

    def mark(self) -> int:
        sums, keys = self._filled().view(np.int64).sum(0), np.empty(len(self), np.int64)
        for values, places, present in zip(self.values, self.places, self.present, strict=True):
            gather(values.keys, places, keys)
            np.add(sums, keys, sums, where=present)
        return int(xxh64.of_longs(sums + self.labels).sum())

    def missing_dense(self) -> Array:
        return np.asarray(np.isnan(self.dense))

    def _filled(self) -> Array:
        return np.where(self.missing_dense(), 0, self.dense) + 0.0  # The sum turns -0.0 into 0.0.

    def features(self, schema: Schema, output: Format) -> tuple[Array, int]:
        missing, exact = self.missing_dense(), self._filled()
        if schema.dense_transform == "signed-log1p":
            exact = np.copysign(np.log1p(abs(exact)), exact)
        elif schema.dense_transform == "log3":
            is_zero = exact <= -3 if output.LOGS_MISSING else (exact <= -3) | missing
            exact = np.log(np.where(is_zero, 1, exact + 3))
        features = exact.astype(np.float32).astype(output.DENSE_DTYPE, copy=False)
        return features, int(np.count_nonzero(exact) - np.count_nonzero(features))

    @classmethod
    def column(cls, blocks: Sequence[Self], at: int) -> Coded:
        """Merge the blocks' values. A block whose values repeat lists each of them only once."""
        values = [block.values[at] for block in blocks]
        starts = np.cumsum([1, *(len(each.keys) for each in values)], dtype=np.uint32)
        pairs = zip(blocks, starts, strict=False)
        places = np.concatenate([(b.places[at] + start) * b.present[at] for b, start in pairs])
        counts = np.bincount(places, minlength=starts[-1])[1:]
        used = np.flatnonzero(counts)  # A value may have been only in rows that were set aside.
        keys = np.concatenate([each.keys for each in values])
        tally = merge_keys(keys.take(used), counts.take(used))
        by_value = np.zeros(starts[-1], np.min_scalar_type(len(tally.keys)))
        by_value[1:][used] = tally.places + 1
        gather(by_value, places, codes := np.empty(len(places), by_value.dtype))
        texts = take_texts(Texts.joined([each.texts for each in values]), used.take(tally.sources))
        return Coded(tally.keys, tally.totals, codes, texts)
