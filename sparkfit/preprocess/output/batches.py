"""One rank's batches of a split, in the stored order or in that of a seed.

A format cuts a split into stretches that can be read in any order, and reads each in blocks. A seed
orders the stretches, and the rows of each block. The stored order is a full shuffle already, so
that is enough. Each rank takes an equal run of the resulting order.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from operator import index
from typing import Any, NamedTuple

import numpy as np

from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.output import Format, format_named
from sparkfit.preprocess.output.layout import Array, Shape, cannot_read
from sparkfit.preprocess.output.raw import CheckedFiles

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
    if isinstance(rows, slice):
        source = source[rows]
    elif source.dtype == target.dtype:
        source.take(rows, 0, target, "clip")
        return
    else:
        source = source.take(rows, 0, mode="clip")
    if source.dtype == np.float16:
        _HALVES.take(source.view(np.uint16), out=target, mode="clip")
    else:
        target[:] = source


class Batches:
    """The result of `Output.batches`. It has a `len`, and can be iterated over again or indexed.

    So PyTorch's `DataLoader(batches, batch_size=None, num_workers=N)` takes it as it is, and gives
    each batch once, in order.
    """

    def __init__(
        self,
        files: CheckedFiles,
        stored: str,
        shape: Shape,
        split: str,
        rows: int,
        share: tuple[int, int],
        seed: int | None,
        keep: dict[str, int] | None,
    ) -> None:
        self._files, self._stored, self._shape, self._split = files, stored, shape, split
        self._rows, self._seed, self._keep = rows, seed, keep
        self._stretches = self._format.stretches(files.sizes, shape, split)
        if seed is not None:
            self._stretches = [self._stretches[n] for n in _order(seed, len(self._stretches))]
        self._starts = list(accumulate(map(len, self._stretches), initial=0))
        (rank, ranks), total = share, shape.rows[split]
        self._share = range(total * rank // ranks, total * (rank + 1) // ranks)
        # Shares differ by a row at most. Only batches of one row cannot make up for that.
        self._count = min(ceil_div(ceil_div(total, ranks), rows), total // ranks)
        self._block: _Loaded | None = None  # the last one that was read
        # glibc keeps free memory up to twice the largest allocation that was freed. Without this
        # one, it would return each batch's pages to the kernel, and fault them in again.
        np.empty(16 * MIB, np.uint8)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{self._count:,} batches of the {self._split} split of {self._files.folder}>"

    def __iter__(self) -> Iterator[Batch]:
        return (self[number] for number in range(self._count))

    def __next__(self) -> Batch:
        return next(self._peeked)

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned gets a copy, without what is being read."""
        return {k: v for k, v in vars(self).items() if k != "_peeked"} | {"_block": None}

    def __getitem__(self, number: int) -> Batch:
        number = range(self._count)[index(number)]
        first, stop = self._start_of(number), self._start_of(number + 1)
        shape, size, keep = self._shape, stop - first, self._keep or {}
        batch: list[Array] = [
            np.empty(size, np.float32),
            np.empty((size, shape.dense), np.float32),
            np.empty((size, len(shape.sizes)), np.int64),
            *(np.empty(size, shape.kept[column]) for column in keep.values()),
        ]
        at = first
        while at < stop:
            block = self._block_at(at)
            end = min(stop, block.rows.stop)
            wanted = slice(at - block.rows.start, end - block.rows.start)
            rows = wanted if block.order is None else block.order[wanted]
            for target, source in zip(batch, block.arrays, strict=True):
                _copy(source, rows, target[at - first : end - first])
            at = end
        if self._keep is None:
            return tuple(batch)
        return *batch[:3], dict(zip(keep, batch[3:], strict=True))

    @cached_property
    def _peeked(self) -> Iterator[Batch]:
        return iter(self)

    @property
    def _format(self) -> Format:
        return format_named(self._stored)

    def _start_of(self, batch: int) -> int:
        """A rank that is a row short ends in two smaller batches, so that none is empty."""
        return min(self._share.start + batch * self._rows, self._share.stop - (self._count - batch))

    def _block_at(self, place: int) -> _Loaded:
        stretch = bisect(self._starts, place) - 1
        # A failed read leaves no block, as its stretch cannot be read on.
        block, self._block = self._block, None
        if block is None or block.stretch != stretch or place < block.rows.start:
            kept = list((self._keep or {}).values())
            rest = self._format.read(
                self._files, self._shape, self._split, self._stretches[stretch], kept
            )
            block = _Loaded(stretch, range(0, self._starts[stretch]), (), None, rest)
        while place >= block.rows.stop:
            try:
                arrays = next(block.rest)
            except (OSError, ValueError, StopIteration) as error:
                raise cannot_read(self._files.folder, error) from None
            rows = range(block.rows.stop, block.rows.stop + len(arrays[0]))
            order = None if self._seed is None else _order(self._seed, len(rows))
            block = _Loaded(stretch, rows, arrays, order, block.rest)
        self._block = block
        return block
