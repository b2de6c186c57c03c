"""The rows of named columns, once they are parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkfit.preprocess import xxh64
from sparkfit.preprocess.input.rows import Coded, Rows
from sparkfit.preprocess.kernels import Texts, merge_keys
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
        sums = np.nan_to_num(self.dense + 0.0).view(np.int64).sum(0)
        for values, places, present in zip(self.values, self.places, self.present, strict=True):
            sums += np.where(present, values.keys.take(places), 0)
        return int(xxh64.of_longs(sums + self.labels).sum())

    def missing_dense(self) -> Array:
        return np.asarray(np.isnan(self.dense))

    def features(self, schema: Schema, output: Format) -> tuple[Array, int]:
        missing = self.missing_dense()
        exact = np.where(missing, 0, self.dense) + 0.0  # The sum turns -0.0 into 0.0.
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
        starts = np.cumsum([1, *(len(each.keys) for each in values)])
        pairs = zip(blocks, starts, strict=False)
        places = np.concatenate([(b.places[at] + start) * b.present[at] for b, start in pairs])
        counts = np.bincount(places, minlength=starts[-1])[1:]
        used = np.flatnonzero(counts)  # A value may have been only in rows that were set aside.
        tally = merge_keys(np.concatenate([each.keys for each in values])[used], counts[used])
        codes = np.zeros(starts[-1], np.min_scalar_type(len(tally.keys)))
        codes[1:][used] = tally.spread(np.arange(1, len(tally.keys) + 1, dtype=codes.dtype))
        texts = Texts.joined([each.texts for each in values]).take(used[tally.sources])
        return Coded(tally.keys, tally.totals, codes.take(places), texts)
