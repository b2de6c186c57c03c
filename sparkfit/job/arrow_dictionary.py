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

An earlier output's dictionaries are sorted in slices, and each shard takes its range from those as
it does from the chunks. A value that is found there keeps its id, and is not ranked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from sparkfit.dataset.texts import Texts
from sparkfit.job.kernels import Array, locate, merge_keys, merge_tallies
from sparkfit.job.model import Chunk, Job
from sparkfit.job.storage import Arrays, save_arrays
from sparkfit.job.writer import write_dictionary

_SAMPLE_STEP = 1024  # a chunk's sample has one in every so many of its distinct values
_SAMPLE_ERROR = 8  # a shard that is cut at only a few samples may hold so many more than planned
# Merging this many (value, count) pairs takes as much memory as one row takes in the other stages.
# A row of text values takes more: that of a pair for every two columns.
_PAIRS_PER_CHUNK_ROW = 3
_TEXT_PER_PAIR = 32  # assumed: so many bytes of text take the memory of one more pair


@dataclass(frozen=True)
class Shard:
    """The hashes of one column from `lowest` to `highest`, both included."""

    number: int
    column: int
    lowest: int
    highest: int
    pairs: int  # (value, count) pairs to merge, roughly


def sample(values: Array, number: int) -> Array:
    """Sample the sorted values of the chunk or slice with this number."""
    # Each starts its sample at another offset. Otherwise, in a column with few distinct values,
    # every chunk would sample the same ones. 633 / 1024 is close to the golden ratio's fraction,
    # which spreads the offsets evenly.
    return values[number * 633 % _SAMPLE_STEP :: _SAMPLE_STEP]


def sort_earlier(job: Job, item: tuple[int, int, slice]) -> None:
    """Save a slice of an earlier dictionary in the order of its keys."""
    number, column, entries = item
    keys = job.earlier_keys(column, entries)
    keys = keys[order := np.argsort(keys)]
    ids = (order + entries.start + 1).astype(np.uint32)
    arrays = {f"values{column}": keys, "ids": ids, f"sample{column}": sample(keys, number)}
    save_arrays(job.file("count", f"earlier-{number}"), arrays)


def _earlier_files(job: Job, column: int) -> list[Path]:
    return [job.file("count", f"earlier-{n}") for n, c, _ in job.earlier_slices() if c == column]


def plan_shards(job: Job, chunks: Sequence[Chunk]) -> list[Shard]:
    """Cut each column at quantiles of the samples, so shards stay small even with skewed hashes."""
    samples: list[list[Array]] = [[] for _ in job.columns]
    text_bytes = [0] * len(job.columns)
    for chunk in chunks:
        arrays = Arrays(job.file("ingest", chunk.name))
        for column in job.columns:
            samples[column].append(arrays[f"sample{column}"].copy())
            text_bytes[column] += 0 if job.schema.is_criteo else arrays.size(f"text{column}")
    shards: list[Shard] = []
    keys = np.iinfo(job.schema.key_dtype)
    per_row = max(_PAIRS_PER_CHUNK_ROW, 0 if job.schema.is_criteo else len(job.columns) // 2)
    for column in job.columns:
        length = text_bytes[column] / ((sum(map(len, samples[column])) + 1) * _SAMPLE_STEP)
        most = job.chunk_rows * per_row / (1 + length / _TEXT_PER_PAIR)
        step = max(1, int(most) // _SAMPLE_STEP - _SAMPLE_ERROR)
        known = [Arrays(path)[f"sample{column}"].copy() for path in _earlier_files(job, column)]
        merged = np.sort(np.concatenate(samples[column] + known))
        bounds = sorted({keys.min, *merged[step::step].tolist(), keys.max + 1})
        pairs = (len(merged) + 1) * _SAMPLE_STEP // (len(bounds) - 1)
        for low, high in pairwise(bounds):
            shards.append(Shard(len(shards), column, low, high - 1, pairs))
    return shards


def _span(job: Job, arrays: Arrays, shard: Shard) -> tuple[int, int]:
    """Where the shard lies in a file's sorted values."""
    name, key = f"values{shard.column}", np.dtype(job.schema.key_dtype).type
    start = arrays.search(name, key(shard.lowest), "left")
    return start, arrays.search(name, key(shard.highest), "right")


def _earlier_ids(job: Job, shard: Shard, values: Array) -> Array:
    """The id that each of the shard's sorted values already has, or 0."""
    ids = np.zeros(len(values) + 1, np.uint32)
    keys, known = [values[:0]], [ids[:0]]
    for arrays in map(Arrays, _earlier_files(job, shard.column)):
        start, stop = _span(job, arrays, shard)
        keys.append(arrays.read(f"values{shard.column}", start, stop).copy())
        known.append(arrays.read("ids", start, stop).copy())
    if len(keys) > 1:
        ids[locate(values, np.concatenate(keys))] = np.concatenate(known)
    return ids[1:]


def count_shard(job: Job, chunks: Sequence[Chunk], shard: Shard) -> tuple[int, int]:
    """Save the values that have an id or earn one. Returns how many earn one, and the CRC-32."""
    has_text = not job.schema.is_criteo
    spans, values, counts, lengths = [], [], [], []
    for chunk in chunks:
        arrays = Arrays(job.file("ingest", chunk.name))
        spans.append(span := _span(job, arrays, shard))
        values.append(arrays.read(f"values{shard.column}", *span).copy())
        counts.append(arrays.read(f"counts{shard.column}", *span).copy())
        lengths += [np.diff(arrays.offsets(f"text{shard.column}", *span))] if has_text else []
    pairs = np.concatenate(values), np.concatenate(counts)
    tally = merge_keys(*pairs) if has_text else None
    merged, totals = tally[:2] if tally else merge_tallies(*pairs)
    ids = _earlier_ids(job, shard, merged)
    is_new = (totals >= job.frequency_limit) & (ids == 0)
    kept = is_new | (ids > 0)
    levels, sizes = np.unique(totals[is_new], return_counts=True)
    level = np.searchsorted(levels, totals[is_new])
    saved = {
        "values": merged[kept],
        "new": np.flatnonzero(is_new[kept]).astype(np.uint32),  # their places among the values
        "ids": ids[ids > 0],  # of the other values
        "levels_of": level.astype(np.min_scalar_type(len(levels))),  # short, so that it sorts fast
        "levels": levels,  # the counts that occur, ascending
        "sizes": sizes,  # how many new values have each
        "bytes": np.zeros_like(sizes),  # and how long their texts are together
        "spans": np.array(spans, np.int64).ravel(),  # where the shard lies in each chunk's values
    }
    if tally:
        # Their texts stay in the chunks. This is each one's place among the shard's pairs.
        saved["sources"] = sources = tally.sources[is_new].astype(np.uint32)
        saved["places"] = tally.spread(np.cumsum(kept, dtype=np.uint32) * kept)  # as from `locate`
        np.add.at(saved["bytes"], level, np.concatenate(lengths)[sources])
    return int(sizes.sum()), save_arrays(job.file("count", shard.number), saved)


def first_ids(job: Job, shards: Sequence[Shard]) -> Iterator[Array]:
    """Yield, for each shard, the first id and the first byte of text for each count in it.

    This is the only step of ranking that runs on the driver.
    """
    for column in job.columns:
        levels, sizes = [], []
        for shard in shards:
            if shard.column == column:
                arrays = Arrays(job.file("count", shard.number))
                levels.append(arrays["levels"].copy())
                sizes.append(np.column_stack([arrays["sizes"], arrays["bytes"]]))
        # Shards are in order of value, so a stable sort breaks ties by the hash.
        order = np.argsort(-np.concatenate(levels), kind="stable")
        ranked = np.concatenate(sizes)[order]
        first = np.empty_like(ranked)
        first[order] = np.cumsum(ranked, axis=0) - ranked
        first += (1 + job.earlier.sizes[column], job.earlier.text_bytes[column])
        yield from np.split(first, np.cumsum([len(each) for each in levels])[:-1])


def rank_shard(job: Job, chunks: Sequence[Chunk], item: tuple[Shard, Array]) -> tuple[int, int]:
    """Write the shard's entries of the dictionary, and save the ids of each chunk's values.

    Returns the `entry_sum` of the former, and the CRC-32 of the latter.
    """
    shard, first = item
    counted = Arrays(job.file("count", shard.number))
    values, spans, sizes = counted["values"], counted["spans"].reshape(-1, 2), counted["sizes"]
    order = np.argsort(counted["levels_of"], kind="stable")
    starts = np.cumsum(sizes) - sizes
    ranked = np.repeat(first[:, 0] - starts, sizes) + np.arange(len(order))
    files = zip((Arrays(job.file("ingest", chunk.name)) for chunk in chunks), spans, strict=True)
    # Ids past the cap are not given. They come after the others in the text too, so leave no gap.
    given, spelt = np.flatnonzero(ranked <= job.last_id), None
    if job.schema.is_criteo:
        probes = [arrays.read(f"values{shard.column}", *span).copy() for arrays, span in files]
        found = locate(values, np.concatenate(probes))
    else:
        texts = Texts.joined([arrays.texts(f"text{shard.column}", *span) for arrays, span in files])
        found, sources = counted["places"], counted["sources"][order]
        offsets = np.cumsum(np.append(0, texts.lengths[sources]))
        ends = np.repeat(first[:, 1] - offsets[starts], sizes) + offsets[1:]
        spelt = texts.take(sources[given]), ends[given]
    places = counted["new"][order[given]]
    written = write_dictionary(job, shard.column, ranked[given], values[places], spelt)

    ids = np.zeros(len(values) + 1, np.uint32)
    ids[np.delete(np.arange(len(values)), counted["new"]) + 1] = counted["ids"]
    ids[places + 1] = ranked[given]
    saved = {"ids": ids[found], "bounds": np.cumsum(np.append(0, np.diff(spans)))}
    return written, save_arrays(job.file("rank", shard.number), saved)


def chunk_ids(job: Job, shards: Sequence[Shard], chunk: int) -> list[Array]:
    """Return each column's table from a chunk's codes to ids. Code 0, for no value, gives id 0."""
    found = [[np.zeros(1, np.uint32)] for _ in job.columns]
    for shard in shards:
        arrays = Arrays(job.file("rank", shard.number))
        start, stop = arrays.read("bounds", chunk, chunk + 2)
        found[shard.column].append(arrays.read("ids", start, stop).copy())
    return [np.concatenate(pieces) for pieces in found]
