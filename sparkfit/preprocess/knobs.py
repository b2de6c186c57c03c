"""What the built-in job is told, as the planner writes it and the job reads it."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, ceil_div, parse_spark_size
from sparkfit.preprocess.output.layout import cut_range
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.threads import AT_ONCE

STAGES = ("ingest", "count", "rank", "encode", "write", "verify")

PREFIX = "spark.sparkfit."
CHUNK_ROWS = f"{PREFIX}chunkRows"
CHUNKS_AT_ONCE = f"{PREFIX}chunksAtOnce"
BROADCAST_BYTES = f"{PREFIX}broadcastBytes"

MAX_IDS = 2**31 - 1  # Ids are written as int32.
MOST_PENDING = 2**25  # An output carries the counts of so many of a column's values without an id.
MAX_CHUNK_ROWS = 2**24  # A chunk's codes, counts and offsets are then far from 32 bits.
# Assumed from Spark's LongHashedRelation: a 32-byte row, and 2 to 4 slots of 16 bytes.
BROADCAST_ENTRY_BYTES = 96
# Assumed: the bytes of distinct values, with their keys, that a chunk may hold for each cell.
VALUE_CELL = 32
MAX_JOINS = 64  # measured: a plan of so many runs, and one of 256 overflows the stack of the JVM
READ_SECONDS = 4e-5  # measured: the time for a task to find and check its share of one chunk
# Merging this many (value, count) pairs takes as much memory as one row takes in the other stages.
PAIRS_PER_CHUNK_ROW = 3
READS_AT_ONCE = 6  # the files that a task checks or copies at once, in a store
# A write task takes any number of consecutive buckets. The number of buckets is fixed, so encoded
# chunks stay valid if a resumed run has less memory and needs smaller tasks.
BUCKETS = 2**14
_MOST_WAVES = 8  # More would save little room, and each opens all of its packs again.
# A broadcast must be under 8 GiB, and half of that leaves room for its arrays to double.
_MAX_BROADCAST_ENTRIES = 4 * 2**30 // BROADCAST_ENTRY_BYTES


@dataclass(frozen=True)
class Recipe:
    """The options that decide the bytes of the output."""

    schema: Schema
    frequency_limit: int
    seed: int = 0
    output_format: str = "binary"
    skip_bad_rows: bool = False
    holdout: int = 1
    max_ids: int | None = None
    extend: bool = False


@dataclass(frozen=True)
class Settings:
    """All that one run is told. A bundle stores it as job.json. Paths are absolute, or URLs."""

    input: str
    output: str
    scratch: str | None
    dictionaries: str | None
    recipe: Recipe
    backend: str
    slots: int
    conf: dict[str, str]  # It has the job's own settings among Spark's.

    @property
    def locations(self) -> tuple[str | None, ...]:
        return self.input, self.output, self.scratch, self.dictionaries


@dataclass(frozen=True)
class Knobs:
    """The values of CHUNK_ROWS, BROADCAST_BYTES and CHUNKS_AT_ONCE."""

    chunk_rows: int = 2**18  # measured: the fastest on Criteo's rows
    broadcast_bytes: int = 64 * MIB
    chunks_at_once: int = 1

    @classmethod
    def read(cls, conf: Mapping[str, str]) -> "Knobs":
        rows = _count(conf, CHUNK_ROWS, cls.chunk_rows, MAX_CHUNK_ROWS)
        size = conf.get(BROADCAST_BYTES, str(cls.broadcast_bytes))
        budget = parse_spark_size(size)
        if budget is None or budget < 0:
            raise _refused(BROADCAST_BYTES, size, "Give a size, as in 512m.")
        return cls(rows, budget, _count(conf, CHUNKS_AT_ONCE, cls.chunks_at_once, AT_ONCE))


def _count(conf: Mapping[str, str], key: str, default: int, most: int) -> int:
    value = conf.get(key, str(default)).strip()
    if not (value.isdecimal() and len(value) < 20 and 1 <= int(value) <= most):
        raise _refused(key, value, f"Give a number from 1 to {most}.")
    return int(value)


def _refused(key: str, value: str, fix: str) -> UsageError:
    return UsageError.of([Finding.error("bad-value", f"{key} is {value!r}.", fix, (key,))])


def block_row(columns: int) -> int:
    """The bytes of a profile's columns to parse at once, for each row of a chunk.

    Measured: with less, a block has so few rows that the calls for each column take the time.
    """
    return max(64, 2 * columns)


def gzip_shares(files: int, slots: int) -> int:
    """How many tasks read one gzip file. Past 8, inflating is nearly all of their time."""
    return min(max(1, slots // files), 8)


def packs(slots: int) -> int:
    """About how many files `arrow` packs a stage's chunks into, as later tasks open them all.

    A task frees its input only once its pack is whole, so with fewer scratch would grow.
    """
    return max(64, 8 * slots)


def part_buckets(train_rows: int, chunk_rows: int) -> int:
    """How many of the shuffle's buckets a write task of `arrow` takes."""
    return max(1, BUCKETS * chunk_rows // max(1, train_rows))


def wave_buckets(train_rows: int, chunk_rows: int, in_store: bool = False) -> list[range]:
    """The buckets that `arrow` writes together, in whole parts. It then frees their scratch."""
    if in_store:  # That has room, and each wave would make more requests.
        return [range(BUCKETS)]
    part = part_buckets(train_rows, chunk_rows)
    return cut_range(range(BUCKETS), part * max(2, ceil_div(BUCKETS, part * _MOST_WAVES)))


def broadcast_entries(sizes: Sequence[int], budget_bytes: int) -> list[int]:
    """How many entries of each dictionary to broadcast.

    Small dictionaries go whole, and the others share what is left of the budget equally.
    """
    counts, left = list(sizes), budget_bytes // BROADCAST_ENTRY_BYTES
    for done, column in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        counts[column] = min(sizes[column], left // (len(sizes) - done), _MAX_BROADCAST_ENTRIES)
        left -= counts[column]
    return counts


def partly_broadcast(sizes: Sequence[int], budget_bytes: int) -> int:
    """How many dictionaries are too large to be broadcast whole."""
    return sum(map(operator.lt, broadcast_entries(sizes, budget_bytes), sizes))
