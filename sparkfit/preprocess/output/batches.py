"""One rank's batches of a split, in the stored order or in that of a seed.

A format cuts a split into stretches that can be read in any order, and reads each in blocks. A seed
orders the stretches, and the rows of each block. The stored order is a full shuffle already, so
that is enough. Each rank takes an equal run of the resulting order.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from operator import index
from typing import Any, NamedTuple

import numpy as np

from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import Array, cannot_read
from sparkfit.preprocess.output.raw import Stored

Batch = tuple[Any, ...]  # labels, dense values and ids, and the kept columns if any were asked for

# Measured: looking a float16 up takes half the time of converting it.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


class _Loaded(NamedTuple):
    stretch: int  # its place in the order
    rows: range  # its places in the order
    arrays: Sequence[Array]
    order: "Array | None"
    rest: Iterator[Sequence[Array]]  # the stretch's later blocks


@lru_cache(4)
def _order(seed: int, length: int) -> Array:
    """Blocks of one length share their order, as drawing it takes longer than applying it."""
    return np.random.default_rng(seed).permutation(length)


def _copy(source: Array, rows: "slice | Array", target: Array) -> None:
    """`take` is quickest with a target and a mode that checks nothing."""
    if not isinstance(rows, slice) and source.dtype == target.dtype:
        source.take(rows, 0, target, "clip")
        return
    source = source[rows] if isinstance(rows, slice) else source.take(rows, 0, mode="clip")
    if source.dtype == np.float16:
        _HALVES.take(source.view(np.uint16), out=target, mode="clip")
    else:
        target[:] = source


@dataclass(eq=False)
class Batches:
    """The result of `Output.batches`. It has a `len`, and can be iterated over again or indexed.

    So PyTorch's `DataLoader(batches, batch_size=None, num_workers=N)` takes it as it is, and gives
    each batch once, in order.
    """

    _data: Stored
    _format: str
    _split: str
    _rows: int
    _place: tuple[int, int]  # this rank, and the number of ranks
    _seed: int | None
    _keep: dict[str, int] | None

    def __post_init__(self) -> None:
        self._stretches = format_named(self._format).stretches(self._data, self._split)
        if self._seed is not None:
            self._stretches = [self._stretches[n] for n in _order(self._seed, len(self._stretches))]
        self._starts = list(accumulate(map(len, self._stretches), initial=0))
        (rank, ranks), total = self._place, self._data.shape.rows[self._split]
        self._share = range(total * rank // ranks, total * (rank + 1) // ranks)
        # Shares differ by a row at most. Only batches of one row cannot make up for that.
        self._count = min(ceil_div(ceil_div(total, ranks), self._rows), total // ranks)
        self._block: _Loaded | None = None  # the last one that was read
        self._peeked: Iterator[Batch] | None = None
        # glibc keeps free memory up to twice the largest allocation that was freed. Without this
        # one, it would return each batch's pages to the kernel, and fault them in again.
        np.empty(16 * MIB, np.uint8)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{self._count:,} batches of the {self._split} split of {self._data.folder}>"

    def __iter__(self) -> Iterator[Batch]:
        return (self[number] for number in range(self._count))

    def __next__(self) -> Batch:
        self._peeked = self._peeked or iter(self)
        return next(self._peeked)

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned gets a copy, without what is being read."""
        return vars(self) | {"_block": None, "_peeked": None}

    def __getitem__(self, number: int) -> Batch:
        number = range(self._count)[index(number)]
        first, stop = self._start_of(number), self._start_of(number + 1)
        shape, size, keep = self._data.shape, stop - first, self._keep or {}
        batch: list[Array] = [np.empty(size, np.float32), np.empty((size, shape.dense), np.float32)]
        batch.append(np.empty((size, len(shape.sizes)), np.int64))
        batch += [np.empty(size, shape.kept[column]) for column in keep.values()]
        at = first
        while at < stop:
            block = self._block_at(at)
            end = min(stop, block.rows.stop)
            wanted = slice(at - block.rows.start, end - block.rows.start)
            rows = wanted if block.order is None else block.order[wanted]
            for target, source in zip(batch, block.arrays, strict=True):
                _copy(source, rows, target[at - first : end - first])
            at = end
        kept = dict(zip(keep, batch[3:], strict=True))
        return tuple(batch) if self._keep is None else (*batch[:3], kept)

    def _start_of(self, batch: int) -> int:
        """A rank that is a row short ends in two smaller batches, so that none is empty."""
        return min(self._share.start + batch * self._rows, self._share.stop - (self._count - batch))

    def _block_at(self, place: int) -> _Loaded:
        stretch = bisect(self._starts, place) - 1
        # A failed read leaves no block, as its stretch cannot be read on.
        block, self._block = self._block, None
        if block is None or block.stretch != stretch or place < block.rows.start:
            rows, kept = self._stretches[stretch], list((self._keep or {}).values())
            rest = format_named(self._format).read(self._data, self._split, rows, kept)
            block = _Loaded(stretch, range(0, self._starts[stretch]), (), None, rest)
        while place >= block.rows.stop:
            try:
                arrays = next(block.rest)
            except (OSError, ValueError, StopIteration) as error:
                raise cannot_read(self._data.folder, error) from None
            rows = range(block.rows.stop, block.rows.stop + len(arrays[0]))
            order = None if self._seed is None else _order(self._seed, len(rows))
            block = _Loaded(stretch, rows, arrays, order, block.rest)
        self._block = block
        return block
