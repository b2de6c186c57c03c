"""Count values and assign their ids, for the `arrow` back end.

Ids start at 1, in order of falling count, with ties broken by the hash. No task ever holds or
searches a whole dictionary. Instead, each column's hashes are cut into ranges, called shards:

1. The driver chooses the shards from samples of every chunk's sorted distinct values.
2. A task adds up a shard's counts from every chunk's tally. Values that reach the frequency limit
   earn an id, and the others are pending.
3. From each shard's histogram of counts, the driver works out the first id that the shard gives to
   values of each count.
4. A task numbers a shard's values and writes them to the dictionary. It also saves the ids in the
   order of each chunk's own values, so that encoding needs no search.

An earlier output's dictionaries and pending values are sorted in slices, and each shard takes its
range from those as it does from the chunks. A value that has an id there is not ranked.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise, product
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from sparkfit.preprocess import packs
from sparkfit.preprocess.entries import write_keys, write_texts
from sparkfit.preprocess.journal import TALLIES
from sparkfit.preprocess.kernels import Texts, add_up, locate, merge_keys, sort_keys, take_texts
from sparkfit.preprocess.knobs import PAIRS_PER_CHUNK_ROW
from sparkfit.preprocess.output.layout import Array, runs
from sparkfit.preprocess.packs import (
    Arrays,
    Pack,
    Packer,
    Packs,
    load_arrays,
    save_arrays,
    task_pack,
)
from sparkfit.preprocess.records import Chunk, Entries, Found, Job, Ranks, Table
from sparkfit.storage.places import each_near

_SAMPLE_STEP = 1024  # a chunk's sample has one in every so many of its distinct values
_SAMPLE_ERROR = 8  # a shard that is cut at only a few samples may hold so many more than planned
_TEXT_PER_PAIR = 32  # assumed: so many bytes of text take the memory of one more pair
_PACKS_PER_SLOT = 4  # Every task of the encoding opens all the packs of ranks.


class Shard(NamedTuple):
    """The hashes of one column from `lowest` to `highest`, both included."""

    number: int
    column: int
    lowest: int
    highest: int
    pairs: int  # (value, count) pairs to merge, roughly. Their text counts as more pairs
    pack: int  # the file that has its ranks
    place: int  # its set in that file


def sample(values: Array, number: int) -> Array:
    """Sample the sorted values of the chunk or slice with this number."""
    # Each starts its sample at another offset. Otherwise, in a column with few distinct values,
    # every chunk would sample the same ones. 633 / 1024 is close to the golden ratio's fraction,
    # which spreads the offsets evenly.
    return values[number * 633 % _SAMPLE_STEP :: _SAMPLE_STEP]


def sort_earlier(job: Job, part: Entries) -> None:
    """Save a slice of an earlier output in the order of its keys."""
    keys, numbers = job.read_earlier(part)
    order, keys = sort_keys(keys)
    numbers = numbers.astype(np.min_scalar_type(numbers.max())).take(order)
    path = job.file("count", f"earlier-{part.number}")
    save_arrays(path, {"values": keys, "numbers": numbers}, sample=sample(keys, part.number))


def tally_part(job: Job, item: tuple[Chunk, str, list[range]]) -> None:
    """Count a chunk's values again, in only the rows of one of its selections."""
    (chunk, name, rows), counts = item, {}
    arrays = load_arrays(job.chunk_file(chunk.piece, chunk.number))
    for column in job.columns:
        codes = arrays[f"codes{column}"]
        chosen = np.concatenate([codes[each.start : each.stop] for each in rows])
        tally = np.bincount(chosen, minlength=int(codes.max()) + 1)
        counts[str(column)] = tally[1:].astype(np.uint32)
    save_arrays(job.file("count", name), counts)


def _earlier(job: Job, column: int) -> Iterator[tuple[bool, Arrays]]:
    """Yield whether each of a column's earlier slices is pending, and its sorted set."""
    for part in job.earlier_entries():
        if part.column == column:
            yield part.is_pending, Pack(job.file("count", f"earlier-{part.number}"))[0]


def _earlier_samples(job: Job, column: int) -> list[Array]:
    return [arrays["sample"] for _, arrays in _earlier(job, column)]


def _tally(job: Job, pack: Pack, chunk: Chunk, column: int) -> Arrays:
    return pack[chunk.number * len(job.columns) + column]


def plan_shards(job: Job, chunks: Sequence[Chunk], tallies: Packs, slots: int) -> list[Shard]:
    """Cut each column at quantiles of the samples, so shards stay small even with skewed hashes."""
    samples: list[list[Array]] = [[] for _ in job.columns]
    text_bytes, has_text = [0] * len(job.columns), job.schema.keys.has_text
    for piece, members in groupby(chunks, attrgetter("piece")):
        pack = tallies.on_driver(job.file(TALLIES, piece))
        for chunk, column in product(members, job.columns):
            tally = _tally(job, pack, chunk, column)
            samples[column].append(tally["sample"])
            text_bytes[column] += tally.size("text") if has_text else 0
    cuts, keys = [], np.iinfo(job.schema.keys.dtype)
    # A row of text values takes more memory: that of a pair for every two columns.
    per_row = max(PAIRS_PER_CHUNK_ROW, len(job.columns) // 2 if has_text else 0)
    earlier = each_near(job.journal.scratch, partial(_earlier_samples, job), job.columns)
    for column, known in enumerate(earlier):
        length = text_bytes[column] / ((sum(map(len, samples[column])) + 1) * _SAMPLE_STEP)
        most = job.chunk_rows * per_row / (weight := 1 + length / _TEXT_PER_PAIR)
        step = max(1, int(most) // _SAMPLE_STEP - _SAMPLE_ERROR)
        merged = np.sort(np.concatenate(samples[column] + known))
        bounds = sorted({keys.min, *merged[step::step].tolist(), keys.max + 1})
        pairs = round((len(merged) + 1) * _SAMPLE_STEP * weight / (len(bounds) - 1))
        cuts += [(column, low, high - 1, pairs) for low, high in pairwise(bounds)]
    in_packs = enumerate(runs([pairs for *_, pairs in cuts], _PACKS_PER_SLOT * slots))
    return [Shard(n, *cuts[n], pack, n - run.start) for pack, run in in_packs for n in run]


def _span(job: Job, arrays: Arrays, shard: Shard) -> tuple[tuple[int, int], Array]:
    """Where the shard lies in a set's sorted values, and those values.

    The sample narrows the search, so that one read does.
    """
    ends, sampled = np.array([shard.lowest, shard.highest], job.schema.keys.dtype), arrays["sample"]
    before, upto = sampled.searchsorted(ends[0]), sampled.searchsorted(ends[1], "right")
    first = max(int(before) - 1, 0) * _SAMPLE_STEP
    values = arrays.read("values", first, (int(upto) + 1) * _SAMPLE_STEP)
    start, stop = int(values.searchsorted(ends[0])), int(values.searchsorted(ends[1], "right"))
    return (first + start, first + stop), values[start:stop].copy()


def _from_earlier(job: Job, shard: Shard) -> list[Array]:
    """The shard's earlier values, their ids, its pending values, and their counts."""
    nothing = np.zeros(0, job.schema.keys.dtype), np.zeros(0, np.uint8)
    known, pending = [nothing], [nothing]
    for is_pending, arrays in _earlier(job, shard.column):
        span, found = _span(job, arrays, shard)
        (pending if is_pending else known).append((found, arrays.read("numbers", *span).copy()))
    return [np.concatenate(each) for some in (known, pending) for each in zip(*some, strict=True)]


def _from_chunk(
    job: Job, table: Table, tallies: Packs, shard: Shard, chunk: Chunk
) -> tuple[Array, Array, Array, Texts | None]:
    """The shard's values, their counts in the deciding and the fresh rows, and their texts."""
    arrays = _tally(job, tallies[job.file(TALLIES, chunk.piece)], chunk, shard.column)
    span, values = _span(job, arrays, shard)
    counts, selected = arrays.read("counts", *span).copy(), []
    for name, rows in table.selections(chunk):
        if rows in ([], [range(chunk.rows)]):
            selected.append(counts if rows else np.zeros_like(counts))
        else:
            again = task_pack(job.file("count", name))[0]
            selected.append(again.read(str(shard.column), *span).copy())
    seen, fresh = selected
    return values, seen, fresh, arrays.texts("text", *span) if job.schema.keys.has_text else None


def count_shard(job: Job, table: Table, tallies: Packs, shard: Shard) -> tuple[Found, int]:
    """Save the values that have an id, earn one or are pending. Also returns the file's CRC-32."""
    has_text, limit = job.schema.keys.has_text, job.frequency_limit
    read = partial(_from_chunk, job, table, tallies, shard)
    found = each_near(job.journal.scratch, read, table.chunks)
    values, seen, fresh, texts = map(list, zip(*found, strict=True))
    bounds = np.cumsum([0, *map(len, values)], dtype=np.uint32)
    known, known_ids, pending, carried = _from_earlier(job, shard)
    # The pending values come last, so that a value's source is a chunk, which has its text.
    unseen = np.zeros_like(carried)
    tally = merge_keys(np.concatenate([*values, pending]), np.concatenate([*seen, unseen]))
    ids, totals = np.zeros(len(tally.keys) + 1, np.uint32), tally.totals
    if job.earlier.folder:
        ids[locate(tally.keys, known)] = known_ids
        added = add_up(tally.places, np.concatenate([*fresh, carried]), len(tally.keys))
        may_earn = (totals > 0) & job.adds_ids
        totals = np.where(may_earn, np.maximum(totals, added), np.minimum(added, limit - 1))
    ids = ids[1:]
    old, ranked = np.flatnonzero(ids > 0), np.flatnonzero((totals > 0) & (ids == 0))
    levels, sizes = np.unique(totals := totals.take(ranked), return_counts=True)
    # The counts' places among the levels are short integers, which numpy sorts much faster.
    ranked = ranked.take(np.argsort(locate(levels, totals), kind="stable"))
    new_sizes = sizes * (levels >= limit)
    new = ranked[len(ranked) - new_sizes.sum() :]
    places = np.zeros(len(ids), np.min_scalar_type(len(new) + len(old)))
    places[np.append(new, old)] = np.arange(1, len(new) + len(old) + 1, dtype=places.dtype)
    saved = {
        "keys": tally.keys.take(ranked),  # the pending values and then the new, by rising count
        "ids": ids.take(old),  # those of the values that had one
        "levels": levels,  # the counts that occur among the ranked, ascending
        "sizes": sizes,  # how many values have each
        "new_sizes": new_sizes,  # how many of those are new
        "bytes": np.zeros_like(sizes),  # the length of the new ones' texts together
        "bounds": bounds,  # the limits of each chunk's pairs
        # Each pair's place among the new values and then the old, from 1, or 0.
        "places": places.take(tally.places[: bounds[-1]]),
    }
    if has_text:
        texts[:] = [Texts.joined(texts)]  # This frees the pieces.
        saved |= packs.text_arrays("text", text := take_texts(texts[0], tally.sources.take(new)))
        saved["bytes"] = np.diff(text.offsets[new_sizes.cumsum()], prepend=0)
    below = zip(levels[levels < limit].tolist(), sizes.tolist(), strict=False)
    result = Found(shard.column, int(tally.totals.sum()), (*below, (limit, len(new))))
    for_driver = {name: saved.pop(name) for name in ("levels", "sizes", "bytes")}
    return result, save_arrays(job.file("count", shard.number), saved, **for_driver)


def first_ids(job: Job, shards: Sequence[Shard]) -> Iterator[Array]:
    """Yield, for each shard, the first id and the first byte of text for each count in it.

    This is the only step of ranking that runs on the driver.
    """
    counted = Packs(job.file("count", shard.number) for shard in shards)
    for column, members in groupby(shards, attrgetter("column")):
        levels, sizes = [], []
        for shard in members:
            arrays = counted.on_driver(job.file("count", shard.number))[0]
            levels.append(arrays["levels"])
            sizes.append(np.column_stack([arrays["sizes"], arrays["bytes"]]))
        # Shards are in order of value, so a stable sort breaks ties by the hash.
        order = np.argsort(-np.concatenate(levels), kind="stable")
        ranked = np.concatenate(sizes)[order]
        first = np.empty_like(ranked)
        first[order] = np.cumsum(ranked, axis=0) - ranked
        first += (1 + job.earlier.sizes[column], job.earlier.text_bytes[column])
        yield from np.split(first, np.cumsum([len(each) for each in levels])[:-1])


def rank_shards(job: Job, ranks: Ranks, items: Sequence[tuple[Shard, Array]]) -> tuple[int, int]:
    """Rank the shards of one pack. Returns the `entry_sum` of their entries, and its CRC-32."""
    with packs.packing(job.file("rank", items[0][0].pack)) as packer:
        written = sum(_rank(job, ranks, packer, *item) for item in items)
    return written, packer.checksum


def _rank(job: Job, ranks: Ranks, packer: Packer, shard: Shard, first: Array) -> int:
    """Write the shard's entries of the dictionary, and save the ids of each chunk's values."""
    counted = load_arrays(job.file("count", shard.number))
    sizes, new_sizes, lengths = counted["sizes"], counted["new_sizes"], counted["bytes"]
    numbers = np.repeat(first[:, 0] - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    written = write_keys(job, ranks, shard.column, numbers, counted["keys"])
    new = numbers[len(numbers) - new_sizes.sum() :]
    if job.schema.keys.has_text:
        texts = counted.texts("text", 0, len(new))
        shifts = np.repeat(first[:, 1] - (lengths.cumsum() - lengths), new_sizes)
        write_texts(job, ranks, shard.column, new, texts, shifts + texts.offsets[1:])
    ids = np.concatenate([[0], new * (new <= ranks.sizes[shard.column]), counted["ids"]])
    ids = ids.astype(np.min_scalar_type(ids.max()))
    packer.add({"ids": ids.take(counted["places"])}, bounds=counted["bounds"])
    return written


def chunk_ids(job: Job, shards: Sequence[Shard], ranked: Packs, chunk: int) -> Iterator[Array]:
    """Yield each column's table from a chunk's codes to ids. Code 0, for no value, gives id 0."""

    def read(shard: Shard) -> tuple[int, Array]:
        arrays = ranked[job.file("rank", shard.pack)][shard.place]
        return shard.column, arrays.read("ids", *arrays.read("bounds", chunk, chunk + 2))

    for _, found in groupby(each_near(job.journal.scratch, read, shards), itemgetter(0)):
        yield np.concatenate([np.zeros(1, np.uint8), *(ids for _, ids in found)])
