"""XXH64 of many values at once, as Spark's `xxhash64` computes it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]

SPARK_SEED = 42
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def of_longs(longs: _Array, seed: int = SPARK_SEED) -> _Array:
    return _avalanche(_add_long((seed + _P5 + 8) % 2**64, longs.view(np.uint64)))


def of_strings(data: _Array, offsets: _Array) -> _Array:
    """Hash each `data[offsets[i] : offsets[i + 1]]`. All the strings advance together."""
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    words: _Array = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))  # one at each byte
    at, ends = offsets[:-1].copy(), offsets[1:]

    def steps(size: int) -> Iterator[tuple[_Array | slice, _Array]]:
        """Yield the strings that have `size` bytes left, and where those bytes start."""
        while len(at) and (ends - at).min() >= size:  # a slice is much faster than a list of all
            yield slice(None), at
            np.add(at, size, out=at)
        rows = np.flatnonzero(ends - at >= size)
        while len(rows):
            starts = at[rows]
            yield rows, starts
            at[rows] = starts + size
            rows = rows[ends[rows] - starts >= 2 * size]

    lengths = ends - at
    state = np.full(len(at), SPARK_SEED + _P5, np.uint64)
    if len(long := np.flatnonzero(lengths >= 32)):
        seeds = [(SPARK_SEED + each) % 2**64 for each in (_P1 + _P2, _P2, 0, -_P1)]
        lanes = [np.full(len(at), seed, np.uint64) for seed in seeds]
        for rows, starts in steps(32):
            for number, lane in enumerate(lanes):
                lane[rows] = _round(lane[rows], words[starts + 8 * number])
        lanes = [lane[long] for lane in lanes]
        merged = sum(map(_rotated, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            merged = (merged ^ _round(0, lane)) * _P1 + _P4
        state[long] = merged
    state += lengths.view(np.uint64)
    for rows, starts in steps(8):
        state[rows] = _add_long(state[rows], words[starts])
    for rows, starts in steps(4):
        state[rows] = _rotated(state[rows] ^ (words[starts] & 0xFFFFFFFF) * _P1, 23) * _P2 + _P3
    for rows, starts in steps(1):
        state[rows] = _rotated(state[rows] ^ padded[starts] * np.uint64(_P5), 11) * _P1
    return _avalanche(state)


def _rotated(values: _Array, bits: int) -> _Array:
    rotated: _Array = values << bits | values >> (64 - bits)
    return rotated


def _round(lane: _Array | int, words: _Array) -> _Array:
    return _rotated(words * _P2 + lane, 31) * _P1


def _add_long(state: _Array | int, words: _Array) -> _Array:
    mixed: _Array = _rotated(_round(0, words) ^ state, 27) * _P1 + _P4
    return mixed


def _avalanche(state: _Array) -> _Array:
    state = (state ^ state >> 33) * _P2
    state = (state ^ state >> 29) * _P3
    keys: _Array = (state ^ state >> 32).view(np.int64)
    return keys
