"""A hash table, compiled by numba, that tallies a column in half the time that numpy takes."""

import numpy as np
from numba import njit

from sparkfit.job.kernels import GOLDEN, Array
from sparkfit.job.model import Coded

_SPREAD, _LOW = GOLDEN[4], 2**32 - 1


def coded(hashes: Array, present: Array) -> Coded:
    """Code a column of Criteo's hashes."""
    rows, bits = len(hashes), (len(hashes) * 3 // 2).bit_length()
    entries, numbers = np.empty(rows, np.uint64), np.empty(rows, np.intp)
    counts = np.zeros(rows + 1, np.uint32)
    size = _number(hashes, present, np.zeros(1 << bits, np.uint64), bits, entries, numbers, counts)
    entries = np.sort(entries[:size][counts[1 : size + 1] > 0])
    order = (entries & _LOW).view(np.intp)
    codes = np.zeros(size + 1, np.min_scalar_type(len(order)))
    codes[order] = np.arange(1, len(order) + 1, dtype=codes.dtype)
    return Coded((entries >> 32).astype(np.uint32), counts.take(order), codes.take(numbers))


@njit
def _number(
    hashes: Array,
    present: Array,
    table: Array,
    bits: int,
    entries: Array,
    numbers: Array,
    counts: Array,
) -> int:
    """Number the hashes from 1 as they first occur, and count them. Returns how many there are.

    An entry is a hash with its number in the low half. A missing cell is looked up like any other,
    as a branch on it would often be mispredicted, and then gets the number 0.
    """
    size = 0
    for row in range(len(hashes)):
        key = np.uint64(hashes[row])
        slot = np.uint64(np.uint32(key * np.uint64(_SPREAD)) >> (32 - bits))
        while table[slot] and table[slot] >> np.uint64(32) != key:
            slot = np.uint64(slot + np.uint64(1)) & np.uint64(len(table) - 1)
        if not table[slot]:
            table[slot] = entries[size] = key << np.uint64(32) | np.uint64(size + 1)
            size += 1
        numbers[row] = number = np.uint32(np.uint32(table[slot]) * present[row])
        counts[number] += 1
    return size
