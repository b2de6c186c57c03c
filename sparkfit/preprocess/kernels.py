"""The job's arithmetic on arrays of keys and of strings. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from sparkfit.preprocess import xxh64
from sparkfit.preprocess.compiled import with_twin
from sparkfit.preprocess.output.layout import Array, windows

# 2^32 and 2^64 over the golden ratio, by a key's bytes. Multiplying by it spreads even clustered
# keys over a hash table.
GOLDEN = {4: 0x9E3779B1, 8: 0x9E3779B97F4A7C15}


class Coded(NamedTuple):
    """A categorical column of a chunk, as its distinct values and a code for each row."""

    keys: Array  # sorted
    counts: Array
    codes: Array  # a place among the keys, from 1. A missing value has 0
    texts: "Texts | None" = None  # the keys' texts, if they have any


class Tally(NamedTuple):
    keys: Array  # distinct and sorted
    totals: Array
    sources: Array  # for each, its first place among the keys that were given
    places: Array  # for each key that was given, its place among these


def add_up(places: Array, numbers: Array, size: int) -> Array:
    """The sum of the numbers at each place. The floats in between are exact below 2^53."""
    return np.bincount(places, numbers, size).astype(np.int64)


def sort_keys(keys: Array) -> tuple[Array, Array]:
    """Return the order that sorts these uint32 or int64 keys, and the sorted keys."""
    # A sort of each key's high bits with its place in the low ones takes a third of the time of an
    # argsort. It misplaces only keys that share those high bits, which hashes seldom do.
    low = (1 << len(keys).bit_length()) - 1
    order = keys & ~low if keys.itemsize == 8 else keys.astype(np.int64) << 31
    order |= np.arange(len(keys))
    order.sort()
    order &= low
    ordered = keys.take(order)
    if (ordered[1:] < ordered[:-1]).any():
        mended = np.argsort(ordered, kind="stable")  # It is quick on nearly sorted keys.
        return order[mended], ordered[mended]
    return order, ordered


@with_twin
def merge_keys(keys: Array, counts: Array) -> Tally:
    """Add up counts by key."""
    order, ordered = sort_keys(keys)
    is_first, places = np.ones(len(keys), bool), np.empty(len(keys), np.uint32)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    places[order] = np.cumsum(is_first, dtype=np.uint32) - 1
    starts = np.flatnonzero(is_first)
    totals = add_up(places, counts, len(starts))
    return Tally(ordered.take(starts), totals, order.take(starts), places)


@with_twin
def gather(table: Array, places: Array, out: Array) -> None:
    """`out[:] = table[places]`. Its twin checks no bounds."""
    out[:] = table.take(places)


@with_twin
def add_at(totals: Array, places: Array, numbers: Array) -> None:
    """Add each number to the total at its place. Its twin checks no bounds."""
    totals += add_up(places, numbers, len(totals)).astype(totals.dtype)


@with_twin
def coded(hashes: Array, present: Array) -> Coded:
    """Code a column of Criteo's hashes."""
    values, counts = np.unique(hashes if present.all() else hashes[present], return_counts=True)
    return Coded(values, counts, locate(values, hashes) * present)


def locate(keys: Array, probes: Array) -> Array:
    """Return each probe's position, from 1, among the sorted keys, or 0 if it is absent.

    A hash table that keeps one key per slot answers most probes. Those whose slot has another key
    take a binary search.
    """
    places = np.zeros(len(probes), np.min_scalar_type(len(keys)))
    if not len(keys):
        return places
    bits = min(max(len(keys).bit_length() + 3, 14), 24)

    def slots(of: Array) -> Any:
        spread: Any = of.view(f"u{of.itemsize}") * GOLDEN[of.itemsize]
        return (spread >> (8 * of.itemsize - bits)).view(f"i{of.itemsize}")  # for numpy 1

    table, numbered = np.zeros(1 << bits, places.dtype), np.append(keys[:1], keys)
    table[slots(keys)] = np.arange(1, len(keys) + 1, dtype=places.dtype)
    for window in windows(len(probes), 2**16):  # The temporaries then stay in the CPU cache.
        wanted = probes[window]
        found: Array = table.take(slots(wanted))
        missed = np.flatnonzero((numbered.take(found) != wanted) & (found > 0))
        wanted = wanted[missed]
        place = np.searchsorted(keys, wanted)
        found[missed] = (place + 1) * (keys.take(place, mode="clip") == wanted)
        places[window] = found
    return places


def as_long(seed: int) -> int:
    """Wrap any integer into the range of Spark's signed 64-bit LONG."""
    return (seed + 2**63) % 2**64 - 2**63


def shuffle_keys(rows: Array, seed: int) -> Array:
    """Compute Spark's `xxhash64(seed, row)`, so that both back ends shuffle rows the same way.

    Different row numbers always give different keys, so the order has no ties.
    """
    state = xxh64.of_longs(np.array([as_long(seed)], np.int64))
    return xxh64.of_longs(rows, int(state[0]))


@dataclass(frozen=True)
class Texts:
    """String i is `data[offsets[i] : offsets[i + 1]]`, in UTF-8. This is Arrow's layout."""

    offsets: Array  # int64, from 0
    data: Array  # uint8

    @staticmethod
    def of(strings: Any) -> "Texts":
        """View an Arrow array of type large_string or large_binary."""
        _, offsets, data = strings.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
        return Texts(bounds - bounds[0], np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]])

    @staticmethod
    def joined(parts: Sequence["Texts"]) -> "Texts":
        starts = accumulate((len(part.data) for part in parts), initial=0)
        ends = (part.offsets[1:] + start for part, start in zip(parts, starts, strict=False))
        return Texts(np.concatenate([[0], *ends]), np.concatenate([part.data for part in parts]))

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def arrow(self) -> Any:
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def keys(self) -> Array:
        """Spark's `xxhash64` of each string."""
        return xxh64.of_strings(self.data, self.offsets)


@with_twin
def take_texts(texts: Texts, places: Array) -> Texts:
    return Texts.of(texts.arrow().take(places))


@with_twin
def decimal_texts(numbers: Array) -> Texts:
    """Spell int64 numbers."""
    import pyarrow as pa

    return Texts.of(pa.array(numbers).cast(pa.large_string()))
