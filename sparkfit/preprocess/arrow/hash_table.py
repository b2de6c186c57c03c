"""A hash table, compiled by numba, that tallies a column in about 0.6 of numpy's time."""

import numpy as np
from numba import njit

from sparkfit.preprocess.input.rows import Coded
from sparkfit.preprocess.kernels import GOLDEN
from sparkfit.preprocess.output.layout import Array

_SPREAD = GOLDEN[4]
_FIRST_BITS = 15  # Most columns need no more, and such a table stays in the CPU's cache.


def coded(hashes: Array, present: Array) -> Coded:
    """Code a column of Criteo's hashes."""
    entries, numbers = np.empty(len(hashes), np.uint64), np.empty(len(hashes), np.uint32)
    bits, done, size = _FIRST_BITS, 0, 0
    while done < len(hashes):
        table = np.zeros(1 << bits, np.uint64)
        done, size = _number(hashes, present, entries, numbers, table, done, size)
        bits += 2
    counts = np.zeros(size + 1, np.uint32)
    _count(numbers, counts)
    entries = np.sort(entries[:size][counts[1:] > 0])
    order = entries.astype(np.uint32)
    codes = np.zeros(size + 1, np.min_scalar_type(len(order)))
    codes[order] = np.arange(1, len(order) + 1, dtype=codes.dtype)
    return Coded((entries >> 32).astype(np.uint32), counts.take(order), codes.take(numbers))


@njit
def _slot(table: Array, bits: int, key: np.uint64) -> np.uint64:
    """Where the key's entry is, or else the free slot where it belongs."""
    slot = np.uint64(np.uint32(key * np.uint64(_SPREAD)) >> (32 - bits))
    while table[slot] and table[slot] >> np.uint64(32) != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@njit
def _number(
    keys: Array, present: Array, entries: Array, numbers: Array, table: Array, done: int, size: int
) -> tuple[int, int]:
    """Number the keys from 1 as they first occur, until the table is a third full.

    An entry is a key with its number in the low half. It goes on from `done` rows and `size`
    entries, and returns both. A missing cell is looked up like any other, as a branch on it would
    often be mispredicted, and then gets the number 0.
    """
    bits = round(np.log2(len(table)))
    for entry in entries[:size]:
        table[_slot(table, bits, entry >> np.uint64(32))] = entry
    for row in range(max(done, 0), len(keys)):  # The compiler then sees no negative index.
        key = np.uint64(keys[row])
        slot = _slot(table, bits, key)
        if not table[slot]:
            if 3 * size > len(table):
                return row, size
            table[slot] = entries[size] = key << np.uint64(32) | np.uint64(size + 1)
            size += 1
        numbers[row] = np.uint32(table[slot]) * present[row]
    return len(keys), size


@njit
def _count(numbers: Array, counts: Array) -> None:
    for number in numbers:
        counts[number] += 1
