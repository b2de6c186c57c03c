"""Count values and assign their ids, for the `arrow` back end.

Ids start at 1, in order of falling count, with ties broken by the hash. No task ever holds or
searches a whole dictionary. Instead, each column's hashes are cut into ranges, called shards:

1. The driver chooses the shards from samples of every chunk's sorted distinct values.
2. A task for each shard adds up that range's counts from every chunk, and keeps the values that
   reach the frequency limit.
3. From each shard's histogram of counts, the driver works out the first id that the shard gives to
   values of each count.
4. A task for each shard numbers its values and writes them to the dictionary. It also saves the ids
   in the order of each chunk's own values, so that encoding needs no search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sparkfit.dataset.model import CATEGORICAL
from sparkfit.job.kernels import Array, locate, merge_tallies, run_starts
from sparkfit.job.model import Chunk, Job
from sparkfit.job.storage import Arrays, save_arrays
from sparkfit.job.writer import write_dictionary

SAMPLE_STEP = 1024  # a chunk's sample has one in every so many of its distinct values
# Merging this many (value, count) pairs takes as much memory as one row takes in the other stages.
_PAIRS_PER_CHUNK_ROW = 3


@dataclass(frozen=True)
class Shard:
    """The hashes of one column from `lowest` to `highest`, both included."""

    number: int
    column: int
    lowest: int
    highest: int
    pairs: int  # (value, count) pairs to merge, roughly


def plan_shards(job: Job, chunks: Sequence[Chunk]) -> list[Shard]:
    """Cut each column at quantiles of the samples, so shards stay small even with skewed hashes."""
    samples: list[list[Array]] = [[] for _ in range(CATEGORICAL)]
    for chunk in chunks:
        arrays = Arrays(job.file("ingest", chunk.name))
        for column in range(CATEGORICAL):
            samples[column].append(arrays[f"sample{column}"].copy())
    step = max(1, job.chunk_rows * _PAIRS_PER_CHUNK_ROW // SAMPLE_STEP)
    shards: list[Shard] = []
    for column in range(CATEGORICAL):
        sample = np.sort(np.concatenate(samples[column]))
        bounds = sorted({0, *sample[step::step].tolist(), 2**32})
        pairs = (len(sample) + 1) * SAMPLE_STEP // (len(bounds) - 1)
        for low, high in pairwise(bounds):
            shards.append(Shard(len(shards), column, low, high - 1, pairs))
    return shards


def count_shard(job: Job, chunks: Sequence[Chunk], shard: Shard) -> tuple[int, int]:
    """Save the shard's values that reach the frequency limit. Returns how many, and the CRC-32."""
    spans, values, counts = [], [], []
    distinct = f"values{shard.column}"
    for chunk in chunks:
        arrays = Arrays(job.file("ingest", chunk.name))
        start = arrays.search(distinct, np.uint32(shard.lowest), "left")
        stop = arrays.search(distinct, np.uint32(shard.highest), "right")
        spans += [start, stop]
        values.append(arrays.read(distinct, start, stop).copy())
        counts.append(arrays.read(f"counts{shard.column}", start, stop).copy())
    merged, totals = merge_tallies(np.concatenate(values), np.concatenate(counts))
    kept = totals >= job.frequency_limit
    levels, sizes = np.unique(totals[kept], return_counts=True)
    crc = save_arrays(
        job.file("count", shard.number),
        {
            "values": merged[kept],
            "counts": totals[kept],
            "levels": levels,  # the counts that occur, ascending
            "sizes": sizes,  # how many values have each
            "spans": np.array(spans, np.int64),  # where the shard lies in each chunk's values
        },
    )
    return int(sizes.sum()), crc


def first_ids(job: Job, shards: Sequence[Shard]) -> Iterator[Array]:
    """Yield, for each shard, the first id for each of the counts that occur in it.

    This is the only step of ranking that runs on the driver.
    """
    for column in range(CATEGORICAL):
        levels, sizes = [], []
        for shard in shards:
            if shard.column == column:
                arrays = Arrays(job.file("count", shard.number))
                levels.append(arrays["levels"].copy())
                sizes.append(arrays["sizes"].copy())
        # Shards are in order of value, so a stable sort breaks ties by the hash.
        order = np.argsort(-np.concatenate(levels), kind="stable")
        ranked = np.concatenate(sizes)[order]
        first = np.empty_like(ranked)
        first[order] = 1 + np.cumsum(ranked) - ranked
        yield from np.split(first, np.cumsum([len(each) for each in levels])[:-1])


def rank_shard(job: Job, chunks: Sequence[Chunk], item: tuple[Shard, Array]) -> tuple[int, int]:
    """Write the shard's entries of the dictionary, and save the ids of each chunk's values.

    Returns the `entry_sum` of the former, and the CRC-32 of the latter.
    """
    shard, first = item
    counted = Arrays(job.file("count", shard.number))
    values, spans = counted["values"], counted["spans"].reshape(-1, 2)
    order = np.argsort(counted["counts"], kind="stable")
    starts = run_starts(counted["counts"][order])
    ranked = np.repeat(first - starts, counted["sizes"]) + np.arange(len(order))
    written = write_dictionary(job, shard.column, ranked, values[order])

    ids = np.zeros(len(values) + 1, np.uint32)
    ids[order + 1] = ranked
    probes = [
        Arrays(job.file("ingest", chunk.name)).read(f"values{shard.column}", start, stop).copy()
        for chunk, (start, stop) in zip(chunks, spans, strict=True)
    ]
    return written, save_arrays(
        job.file("rank", shard.number),
        {
            "ids": ids[locate(values, np.concatenate(probes))],
            "bounds": np.cumsum([0, *map(len, probes)]),
        },
    )


def chunk_ids(job: Job, shards: Sequence[Shard], chunk: int) -> list[Array]:
    """Return each column's table from a chunk's codes to ids. Code 0, for no value, gives id 0."""
    found = [[np.zeros(1, np.uint32)] for _ in range(CATEGORICAL)]
    for shard in shards:
        arrays = Arrays(job.file("rank", shard.number))
        start, stop = arrays.read("bounds", chunk, chunk + 2)
        found[shard.column].append(arrays.read("ids", start, stop).copy())
    return [np.concatenate(pieces) for pieces in found]
