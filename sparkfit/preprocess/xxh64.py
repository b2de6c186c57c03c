"""XXH64 of many values at once, as Spark's `xxhash64` computes it.

The arithmetic is done in place where it can be, which halves its time.
"""

import numpy as np

from sparkfit.preprocess.compiled import with_twin
from sparkfit.preprocess.output.layout import Array

SPARK_SEED = 42
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
PRIMES = _P1, _P2, _P3, _P4, _P5
STRIPE = 32  # a string is taken in stripes of so many bytes, and then its tail


def of_longs(longs: Array, seed: int = SPARK_SEED) -> Array:
    return _avalanche(_add_long((seed + _P5 + 8) % 2**64, longs.view(np.uint64)))


@with_twin
def of_strings(data: Array, offsets: Array) -> Array:
    """Hash each `data[offsets[i] : offsets[i + 1]]`."""
    padded = np.concatenate([data, np.zeros(STRIPE, np.uint8)])
    # A stripe starts at each byte.
    stripes: Array = np.ndarray(len(data) + 1, f"V{STRIPE}", padded, strides=(1,))
    lengths = np.diff(offsets)
    state = np.full(len(lengths), SPARK_SEED + _P5, np.uint64)
    if len(long := np.flatnonzero(lengths >= STRIPE)):
        state[long] = _of_stripes(stripes, offsets[long], lengths[long] // STRIPE)
    state += lengths.view(np.uint64)
    tails = (lengths & (STRIPE - 1)).astype(np.uint8)
    for tail in (np.flatnonzero(np.bincount(tails)[1:]) + 1).tolist():
        rows = np.flatnonzero(tails == tail)
        state[rows] = _add_tails(state[rows], stripes[offsets[rows + 1] - tail], tail)
    return _avalanche(state)


def _of_stripes(stripes: Array, starts: Array, counts: Array) -> Array:
    seeds = [[(SPARK_SEED + each) % 2**64] for each in (_P1 + _P2, _P2, 0, -_P1)]
    lanes = np.repeat(np.array(seeds, np.uint64), len(starts), axis=1)
    shortest = counts.min()
    for done in range(counts.max()):
        rows = slice(None) if done < shortest else np.flatnonzero(counts > done)
        words = stripes[starts[rows] + done * STRIPE].view("<u8").reshape(-1, 4)
        lanes[:, rows] = _round(np.ascontiguousarray(words.T), lanes[:, rows])
    state: Array = np.zeros(len(starts), np.uint64)
    for lane, bits in zip(lanes, (1, 7, 12, 18), strict=True):
        state += _mix(lane.copy(), bits)
    for lane in lanes:
        state ^= _round(lane)
        state *= _P1
        state += _P4
    return state


def _add_tails(state: Array, stripes: Array, length: int) -> Array:
    """Add the first `length` bytes of each stripe."""
    data = stripes.view(np.uint8).reshape(-1, STRIPE)
    for at in range(length // 8):
        state = _add_long(state, data.view("<u8")[:, at])
    if length & 4:
        state ^= data.view("<u4")[:, length // 4 - 1] * np.uint64(_P1)
        state = _mix(state, 23, _P2, _P3)
    for at in range(length & ~3, length):
        state ^= data[:, at] * np.uint64(_P5)
        state = _mix(state, 11, _P1)
    return state


def _mix(values: Array, bits: int, factor: int = 1, term: int = 0) -> Array:
    """Rotate left, multiply and add, all in place."""
    high = values << bits
    values >>= 64 - bits
    values |= high
    if factor != 1:
        values *= factor
    if term:
        values += term
    return values


def _round(words: Array, lanes: "Array | None" = None) -> Array:
    values = words * _P2
    if lanes is not None:
        values += lanes
    return _mix(values, 31, _P1)


def _add_long(state: "Array | int", words: Array) -> Array:
    values = _round(words)
    values ^= state
    return _mix(values, 27, _P1, _P4)


def _avalanche(state: Array) -> Array:
    for bits, factor in ((33, _P2), (29, _P3)):
        state ^= state >> bits
        state *= factor
    state ^= state >> 32
    return state.view(np.int64)
