"""The twins of the functions that are marked `with_twin`, where their docstrings are."""

from typing import Any

import numpy as np
from numpy import uint64 as u64

from sparkfit.preprocess.compiled.machine import copy, half_word, loop, word
from sparkfit.preprocess.kernels import GOLDEN, Coded, Tally, Texts, sort_keys
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.xxh64 import PRIMES, SPARK_SEED, STRIPE

_P1, _P2, _P3, _P4, _P5 = map(u64, PRIMES)
_SEED, _SPREAD = u64(SPARK_SEED), u64(GOLDEN[8])
_POWERS, _MINUS = 10 ** np.arange(1, 19, dtype=u64), ord("-")
_FOURS = np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), np.uint8)
_FIRST_BITS = 16  # Most columns need no larger table, and this one stays in the CPU's cache.


@loop
def gather(table: Array, places: Array, out: Array) -> None:
    for row in range(len(places)):
        out[row] = table[places[row]]


@loop
def add_at(totals: Array, places: Array, numbers: Array) -> None:
    for row in range(len(places)):
        totals[places[row]] += numbers[row]


def merge_keys(keys: Array, counts: Array) -> Tally:
    low = (1 << len(keys).bit_length()) - 1
    order = _packed(keys, low)
    order.sort()
    is_sorted, *tally = _merge(order, low, keys, counts)
    if not is_sorted:  # Keys that share their high bits were misplaced.
        _, *tally = _merge(sort_keys(keys)[0], low, keys, counts)
    return Tally(*tally)


@loop
def _packed(keys: Array, low: int) -> Array:
    """Each key's high bits, with its place in the `low` ones."""
    order, shift = np.empty(len(keys), np.int64), 0 if keys.itemsize == 8 else 31
    for place in range(len(keys)):
        order[place] = np.int64(keys[place]) << shift & ~low | place
    return order


@loop
def _merge(
    order: Array, low: int, keys: Array, counts: Array
) -> tuple[Any, Array, Array, Array, Array]:
    """Every turn writes the present key's entries, as a branch would often be mispredicted."""
    distinct, totals = np.empty_like(keys), np.empty(len(keys), np.int64)
    sources, places = np.empty(len(keys) + 1, np.int64), np.empty(len(keys), np.uint32)
    size, total, last, is_sorted = np.int64(0), np.int64(0), np.int64(0), np.True_
    for packed in order:
        source = u64(packed & low)
        key = np.int64(keys[source])
        is_first = (size == 0) | (key != last)
        is_sorted &= (size == 0) | (key >= last)
        sources[u64(size)] = source
        size, total, last = size + is_first, total * (not is_first) + np.int64(counts[source]), key
        distinct[u64(size - 1)], totals[u64(size - 1)], places[source] = key, total, size - 1
    return is_sorted, distinct[:size], totals[:size], sources[:size], places


def coded(hashes: Array, present: Array) -> Coded:
    distinct, numbers = np.empty(len(hashes) + 1, np.uint32), np.empty(len(hashes), np.uint32)
    bits, done, size = _FIRST_BITS, 0, 0
    while done < len(hashes):
        done, size = _number(hashes, bits, distinct, numbers, done, size)
        bits += 3
    counts, entries = _count(numbers, present, distinct[: size + 1])
    entries.sort()
    codes = np.empty(len(hashes), np.min_scalar_type(len(entries)))
    return Coded(*_renumber(entries, counts, numbers, codes), codes)


@loop
def _number(
    keys: Array, bits: int, distinct: Array, numbers: Array, done: int, size: int
) -> tuple[int, int]:
    """Number the keys from 1 as they first occur, and count them, until the table is too full.

    It goes on from `done` rows and `size` numbers, and returns both. A missing cell is looked up
    like any other, as a branch on it would often be mispredicted, and then gets the number 0.
    """
    table, shift, last = np.zeros(1 << bits, np.uint32), u64(64 - bits), u64((1 << bits) - 1)
    for known in range(1, size + 1):
        slot = u64(distinct[known]) * _SPREAD >> shift
        while table[slot]:
            slot = slot + u64(1) & last
        table[slot] = known
    for row in range(max(done, 0), len(keys)):  # The compiler then sees no negative index.
        slot = u64(keys[row]) * _SPREAD >> shift
        number = table[slot]
        while number and distinct[number] != keys[row]:
            slot = slot + u64(1) & last
            number = table[slot]
        if not number:
            if 4 * size > len(table):
                return row, size
            size += 1
            number = np.uint32(size)
            table[slot], distinct[number] = number, keys[row]
        numbers[row] = number
    return len(keys), size


@loop
def _count(numbers: Array, present: Array, distinct: Array) -> tuple[Array, Array]:
    """Give missing cells the number 0. Returns each number's count, and the entries to sort.

    An entry is a key that is present, with its number in the low half.
    """
    counts, entries, size = np.zeros(len(distinct), np.uint32), np.empty(len(distinct), u64), 0
    for row in range(len(numbers)):
        numbers[row] *= present[row]
    for number in numbers:
        counts[number] += 1
    for number in range(1, len(distinct)):
        entries[size] = u64(distinct[number]) << u64(32) | u64(number)
        size += counts[number] > 0
    return counts, entries[:size]


@loop
def _renumber(entries: Array, counts: Array, numbers: Array, codes: Array) -> tuple[Array, Array]:
    """Fill in each row's place among the sorted entries. Returns their keys and their counts."""
    keys, totals = np.empty(len(entries), np.uint32), np.empty(len(entries), np.uint32)
    places = np.zeros(len(counts), codes.dtype)
    for place, entry in enumerate(entries):
        keys[place], totals[place] = entry >> u64(32), counts[np.uint32(entry)]
        places[np.uint32(entry)] = place + 1
    gather(places, numbers, codes)
    return keys, totals


def take_texts(texts: Texts, places: Array) -> Texts:
    return Texts(*_take_texts(texts.offsets, texts.data, places))


@loop
def _take_texts(offsets: Array, data: Array, places: Array) -> tuple[Array, Array]:
    starts, bounds = np.empty(len(places), np.int64), np.zeros(len(places) + 1, np.int64)
    for row, place in enumerate(places):
        starts[row] = offsets[place]
        bounds[row + 1] = bounds[row] + offsets[place + 1] - offsets[place]
    taken = np.empty(bounds[-1], np.uint8)
    for row, start in enumerate(starts):
        copy(taken, bounds[row], data, start, bounds[row + 1] - bounds[row])
    return bounds, taken


def decimal_texts(numbers: Array) -> Texts:
    return Texts(*_decimal_texts(numbers))


@loop
def _decimal_texts(numbers: Array) -> tuple[Array, Array]:
    offsets, data = np.zeros(len(numbers) + 1, np.int64), np.empty(20 * len(numbers), np.uint8)
    digits = np.empty(20, np.uint8)
    for row, number in enumerate(numbers):
        left, length = u64(0) - u64(number) if number < 0 else u64(number), np.int64(1)
        for power in _POWERS:
            length += left >= power
        for at in range(16, -1, -4):
            copy(digits, at, _FOURS, 4 * (left % u64(10_000)), 4)
            left //= u64(10_000)
        digits[19 - length] = _MINUS
        length += number < 0
        copy(data, offsets[row], digits, 20 - length, length)
        offsets[row + 1] = offsets[row] + length
    return offsets, data[: offsets[-1]].copy()


@loop
def _rotated(value: Any, bits: int) -> Any:
    return value << u64(bits) | value >> u64(64 - bits)


@loop
def _round(lane: Any, value: Any) -> Any:
    return _rotated(lane + value * _P2, 31) * _P1


@loop
def of_strings(data: Array, offsets: Array) -> Array:
    keys = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(keys)):
        at, end, state = offsets[row], offsets[row + 1], _SEED + _P5
        if end - at >= STRIPE:
            a, b, c, d = _SEED + _P1 + _P2, _SEED + _P2, _SEED, _SEED - _P1
            while end - at >= STRIPE:
                a, b = _round(a, word(data, at)), _round(b, word(data, at + 8))
                c, d = _round(c, word(data, at + 16)), _round(d, word(data, at + 24))
                at += STRIPE
            state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
            for lane in (a, b, c, d):
                state = (state ^ _round(u64(0), lane)) * _P1 + _P4
        state += u64(end - offsets[row])
        while end - at >= 8:
            state = _rotated(state ^ _round(u64(0), word(data, at)), 27) * _P1 + _P4
            at += 8
        if end - at >= 4:
            state = _rotated(state ^ half_word(data, at) * _P1, 23) * _P2 + _P3
            at += 4
        for place in range(at, end):
            state = _rotated(state ^ data[u64(place)] * _P5, 11) * _P1
        state = (state ^ state >> u64(33)) * _P2
        state = (state ^ state >> u64(29)) * _P3
        keys[row] = state ^ state >> u64(32)
    return keys
