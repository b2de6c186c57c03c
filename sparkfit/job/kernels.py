"""The job's arithmetic on numpy arrays. Nothing here does I/O."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# XXH64's primes.
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_SPARK_HASH_SEED = 42
# 2^32 over the golden ratio. Multiplying by it spreads even clustered keys over a hash table.
_GOLDEN: Any = np.uint32(0x9E3779B1)
_LOG_TABLE = 2**16  # logarithms of smaller numbers are looked up, not computed


def windows(length: int, step: int) -> Iterator[slice]:
    """Cut a length into slices of `step`. Small ones keep numpy's temporaries in the CPU cache."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def run_starts(ordered: Array) -> Array:
    """Return the index at which each run of equal values begins."""
    first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return np.flatnonzero(first)


def merge_tallies(values: Array, counts: Array) -> tuple[Array, Array]:
    """Add up 32-bit counts by 32-bit value. Returns the sorted values and their 64-bit totals."""
    pairs = values.astype(np.uint64)
    pairs <<= 32
    pairs |= counts
    pairs.sort()  # several times faster than an argsort
    ordered = (pairs >> 32).astype(np.uint32)
    starts = run_starts(ordered)
    pairs &= 0xFFFFFFFF
    return ordered[starts], np.add.reduceat(pairs.view(np.int64), starts)


def locate(keys: Array, probes: Array) -> Array:
    """Return each probe's position, from 1, among the sorted 32-bit keys, or 0 if it is absent.

    A hash table that keeps one key per slot answers most probes. The rest, which are absent or lost
    their slot to another key, take a binary search.
    """
    places = np.zeros(len(probes), np.min_scalar_type(len(keys)))
    if not len(keys):
        return places
    bits = min(max(len(keys).bit_length() + 3, 14), 24)
    table = np.zeros(1 << bits, places.dtype)
    table[keys * _GOLDEN >> (32 - bits)] = np.arange(len(keys), dtype=places.dtype)
    for window in windows(len(probes), 2**16):
        wanted = probes[window]
        found = table.take(wanted * _GOLDEN >> (32 - bits))
        missed = np.flatnonzero(keys.take(found) != wanted)
        found += 1
        wanted = wanted[missed]
        place = np.searchsorted(keys, wanted)
        found[missed] = (place + 1) * (keys.take(place, mode="clip") == wanted)
        places[window] = found
    return places


def _log(shifted: Array, dtype: str) -> Array:
    # NVIDIA's pipeline rounds a double to a float and then to a half. Rounding only once would
    # sometimes give another result.
    logarithm: Array = np.log(np.maximum(shifted, 1), dtype=np.float64)
    return logarithm.astype(np.float32).astype(dtype)


@cache
def _log_table(dtype: str) -> Array:
    return _log(np.arange(_LOG_TABLE), dtype)


def dense_features(raw: Array, dtype: str) -> Array:
    """Compute ln(x+3). The result is 0 for x <= -3, which includes the MISSING marker."""
    index = np.clip(raw, -3, _LOG_TABLE - 4)
    index += 3
    features = _log_table(dtype).take(index)
    large = np.flatnonzero(raw > _LOG_TABLE - 4)
    features.put(large, _log(raw.take(large).astype(np.int64) + 3, dtype))
    return features


def as_long(seed: int) -> int:
    """Wrap any integer into the range of Spark's signed 64-bit LONG."""
    return (seed + 2**63) % 2**64 - 2**63


def shuffle_keys(rows: Array, seed: int) -> Array:
    """Compute Spark's `xxhash64(seed, row)`, so that both back ends shuffle rows the same way.

    Different row numbers always give different keys, so the order has no ties.
    """
    state = _xxhash64(np.array([as_long(seed)], np.int64), _SPARK_HASH_SEED)
    return _xxhash64(rows, int(state[0]))


def _xxhash64(longs: Array, seed: int) -> Array:
    state: Array = longs.view(np.uint64) * _P2
    state = (state << 31 | state >> 33) * _P1 ^ (seed + _P5 + 8) % 2**64
    state = (state << 27 | state >> 37) * _P1 + _P4
    state = (state ^ state >> 33) * _P2
    state = (state ^ state >> 29) * _P3
    keys: Array = (state ^ state >> 32).view(np.int64)
    return keys
