"""The rows of named columns, once they are parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import Self

import numpy as np

from sparkfit.preprocess import xxh64
from sparkfit.preprocess.input.rows import Rows
from sparkfit.preprocess.kernels import Coded, Texts, add_at, gather, merge_keys, take_texts
from sparkfit.preprocess.output import Format
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import Schema


@dataclass(frozen=True, kw_only=True)
class NamedRows(Rows):
    """The dense values are float64, with 0 for a missing one."""

    missing: Array  # [dense, n]
    places: Array  # [categorical, n]: where each cell's value is in its column's `values`

    def keys(self, column: int) -> Array:
        return np.asarray(self.values[column].keys[self.places[column][self.present[column]]])

    def mark(self) -> int:
        sums, keys = self.dense.view(np.int64).sum(0), np.empty(len(self), np.int64)
        for values, places, present in zip(self.values, self.places, self.present, strict=True):
            gather(values.keys, places, keys)
            np.add(sums, keys, sums, where=present)
        return int(xxh64.of_longs(sums + self.labels).sum())

    def missing_dense(self) -> Array:
        return self.missing

    def features(self, schema: Schema, output: Format) -> tuple[Array, int]:
        exact = self.dense
        if schema.dense_transform == "signed-log1p":
            exact = np.copysign(np.log1p(abs(exact)), exact)
        elif schema.dense_transform == "log3":
            is_zero = exact <= -3 if output.LOGS_MISSING else (exact <= -3) | self.missing
            exact = np.log(np.where(is_zero, 1, exact + 3))
        features = exact.astype(np.float32).astype(output.DENSE_DTYPE, copy=False)
        return features, int(np.count_nonzero(exact != 0) - np.count_nonzero(features))

    @classmethod
    def column(cls, blocks: Sequence[Self], at: int) -> Coded:
        """Merge the blocks' values. A block whose values repeat lists each of them only once."""
        values = [block.values[at] for block in blocks]
        bounds = list(accumulate((len(each.keys) for each in values), initial=0))
        counts, shares = np.zeros(bounds[-1], np.uint32), list(starmap(slice, pairwise(bounds)))
        for block, share in zip(blocks, shares, strict=True):
            add_at(counts[share], block.places[at], block.present[at])
        # The others get code 0: the text of a missing cell, and those only in rows set aside.
        used = np.flatnonzero(counts > 0)
        keys = np.concatenate([each.keys for each in values])
        tally = merge_keys(keys.take(used), counts.take(used))
        by_value = np.zeros(len(keys), np.min_scalar_type(len(tally.keys)))
        by_value[used] = tally.places + 1
        codes, row = np.empty(sum(map(len, blocks)), by_value.dtype), 0
        for block, share in zip(blocks, shares, strict=True):
            gather(by_value[share], block.places[at], codes[row : row + len(block)])
            row += len(block)
        texts = take_texts(Texts.joined([each.texts for each in values]), used.take(tally.sources))
        return Coded(tally.keys, tally.totals, codes, texts)
