"""The `arrow` back end: numpy kernels in Spark tasks, which exchange files in shared scratch.

Spark only schedules the tasks, and no row passes through the JVM or Spark's shuffle.

1. Ingest stores each column of a chunk as its sorted distinct values, their counts, and a code for
   each row that points into those values.
2. Count and rank give every distinct value its id; see arrow_dictionary.py.
3. Encode turns each chunk into fixed-width records with ids in place of codes. Each train row gets
   a pseudo-random sort key, and the records are grouped into buckets by the key's top bits. This is
   the map side of the shuffle.
4. Each write task gathers a range of buckets from every chunk and sorts it by key. This is the
   reduce side. Test and validation rows have their row number as key, so they keep their order.
"""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sparkfit.checksums import Checksums, read_span
from sparkfit.job import arrow_dictionary as dictionary
from sparkfit.job.arrow_dictionary import Shard
from sparkfit.job.kernels import Array, locate, shuffle_keys
from sparkfit.job.model import (
    Chunk,
    Coded,
    Job,
    Parsed,
    Part,
    ReadPart,
    Receipt,
    Scan,
    Table,
    chunk_name,
)
from sparkfit.job.storage import Arrays, load_json, save_arrays, save_json, text_arrays
from sparkfit.output.layout import Encoded, id_dtype, windows
from sparkfit.workloads.builtin.knobs import OPEN_SECONDS

if TYPE_CHECKING:
    from sparkfit.job.tasks import Tasks

# A write task takes any number of consecutive buckets. The number of buckets is fixed, so encoded
# chunks stay valid if a resumed run has less memory and needs smaller tasks.
_BUCKET_BITS = 14
_BUCKETS = 1 << _BUCKET_BITS
_WINDOW_ROWS = 4096  # so many records fit in the CPU's cache while their columns are copied
# Rough times to merge a (value, count) pair and to encode a row, only to balance tasks.
_PAIR_SECONDS, _ROW_SECONDS = 5e-8, 4e-7


class ArrowBackend:
    """Implements `model.Backend`, which says what each method must do."""

    checks_reads = True

    def __init__(self, job: Job, tasks: "Tasks") -> None:
        self._job = job
        self._tasks = tasks

    @staticmethod
    def store(job: Job, piece: int, number: int, parsed: Parsed) -> int:
        """Save each column as its distinct values, their counts, and a short code for each row."""
        arrays = {"labels": parsed.labels, "dense": parsed.dense.ravel()}
        samples = {}  # stored together at the file's end, because the driver reads them all
        for column, given in enumerate(parsed.columns):
            values, counts, codes, texts = given if isinstance(given, Coded) else _coded(*given)
            arrays[f"values{column}"] = values
            arrays[f"counts{column}"] = counts.astype(np.min_scalar_type(counts.max(initial=0)))
            arrays[f"codes{column}"] = codes
            arrays |= text_arrays(f"text{column}", texts) if texts else {}
            samples[f"sample{column}"] = dictionary.sample(values, piece + number)
        return save_arrays(job.file("ingest", chunk_name(piece, number)), arrays | samples)

    def scan(self, scan: Scan) -> dict[int, Receipt]:
        return {}

    def count(self, table: Table) -> tuple[list[int], Checksums]:
        slices = self._job.earlier_slices()
        seconds = [(entries.stop - entries.start) * _PAIR_SECONDS for *_, entries in slices]
        self._tasks.map_or_run(partial(dictionary.sort_earlier, self._job), slices, seconds)
        shards = dictionary.plan_shards(self._job, table.chunks)
        count = partial(dictionary.count_shard, self._job, table.chunks)
        kept, crcs = zip(*self._tasks.map(count, shards, _costs(shards, table)), strict=True)
        sizes = [0] * len(self._job.columns)
        for shard, size in zip(shards, kept, strict=True):
            sizes[shard.column] += size
        return sizes, self._finish("count", shards, crcs)

    def rank(self, table: Table) -> tuple[int, Checksums]:
        shards = self._shards("count")
        items = list(zip(shards, dictionary.first_ids(self._job, shards), strict=True))
        rank = partial(dictionary.rank_shard, self._job, table.chunks)
        sums, crcs = zip(*self._tasks.map(rank, items, _costs(shards, table)), strict=True)
        return sum(sums), self._finish("rank", shards, crcs)

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        record, train_rows = _record(self._job, sizes), table.split_rows["train"]
        crcs = self._tasks.map(
            partial(_encode, self._job, self._shards("rank"), record, train_rows),
            list(enumerate(table.chunks)),
            [chunk.rows * _ROW_SECONDS for chunk in table.chunks],
        )
        paths = (self._job.file("encode", chunk.name) for chunk in table.chunks)
        return dict(zip(paths, crcs, strict=True))

    def parts(self, table: Table, sizes: Sequence[int]) -> tuple[list[Part], ReadPart]:
        job, record = self._job, _record(self._job, sizes)
        train_rows = table.split_rows["train"]
        bounds = np.zeros(_BUCKETS + 1, np.int64)  # each bucket's first row in the train split
        for chunk in table.chunks:
            if chunk.first_row < train_rows:
                bounds += Arrays(job.file("encode", chunk.name))["bounds"]
        parts = []
        for buckets in windows(_BUCKETS, max(1, _BUCKETS * job.chunk_rows // train_rows)):
            offset, end = int(bounds[buckets.start]), int(bounds[buckets.stop])
            if end > offset:
                parts.append(Part("train", offset, end - offset, range(_BUCKETS)[buckets]))
        for split, offset, rows in table.held_out(job.chunk_rows):
            parts.append(Part(split, offset, len(rows), rows))
        return parts, partial(_load, job, record, table)

    def _finish(self, stage: str, shards: Sequence[Shard], crcs: Sequence[int]) -> Checksums:
        """Save the list of shards beside their files, and return the checksums of them all."""
        save_json(listing := self._job.file(stage, "shards.json"), list(map(astuple, shards)))
        paths = (self._job.file(stage, shard.number) for shard in shards)
        return dict(zip(paths, crcs, strict=True)) | {listing: read_span(listing).crc}

    def _shards(self, stage: str) -> list[Shard]:
        return [Shard(*fields) for fields in load_json(self._job.file(stage, "shards.json"))]


def _coded(hashes: Array, present: Array) -> Coded:
    values, counts = np.unique(hashes if present.all() else hashes[present], return_counts=True)
    return Coded(values, counts, locate(values, hashes) * present)


def _costs(shards: Sequence[Shard], table: Table) -> list[float]:
    return [shard.pairs * _PAIR_SECONDS + len(table.chunks) * OPEN_SECONDS for shard in shards]


def _record(job: Job, sizes: Sequence[int]) -> np.dtype[Any]:
    """Return the type of an encoded row. It is contiguous, so the shuffle copies it in one go."""
    dense = f"V{len(job.schema.dense) * np.dtype(job.dense_dtype).itemsize}"
    ids = [(f"id{column}", id_dtype(size + 1)) for column, size in enumerate(sizes)]
    return np.dtype([("key", np.int64), ("label", np.uint8), ("dense", dense), *ids])


def _encode(
    job: Job,
    shards: Sequence[Shard],
    record: np.dtype[Any],
    train_rows: int,
    item: tuple[int, Chunk],
) -> int:
    """Rewrite a chunk as records, with train rows first and by bucket, then delete the chunk."""
    position, chunk = item
    source, target = job.file("ingest", chunk.name), job.file("encode", chunk.name)
    if not target.exists():  # a retried task may find its work done and its source deleted
        arrays = Arrays(source)
        labels, dense = arrays["labels"], arrays["dense"]
        dense = dense.view(record["dense"]) if len(dense) else np.empty(chunk.rows, "V0")
        columns = [
            (f"id{column}", ids.astype(record[f"id{column}"]), arrays[f"codes{column}"])
            for column, ids in enumerate(dictionary.chunk_ids(job, shards, position))
        ]
        train = min(max(train_rows - chunk.first_row, 0), chunk.rows)
        keys = np.arange(chunk.first_row, chunk.first_row + chunk.rows)
        keys[:train] = shuffle_keys(keys[:train], job.seed)
        buckets = ((keys[:train] >> (64 - _BUCKET_BITS)) + _BUCKETS // 2).astype(np.uint16)
        places = np.arange(chunk.rows)
        places[np.argsort(buckets, kind="stable")] = np.arange(train)

        records = np.empty(chunk.rows, f"V{record.itemsize}")
        for window in windows(chunk.rows, _WINDOW_ROWS):
            block = np.empty(window.stop - window.start, record)
            block["key"] = keys[window]
            block["label"] = labels[window]
            block["dense"] = dense[window]
            for name, ids, codes in columns:
                block[name] = ids.take(codes[window])
            records.put(places[window], block.view(records.dtype))
        bounds = np.cumsum(np.bincount(buckets + 1, minlength=_BUCKETS + 1), dtype=np.uint32)
        save_arrays(target, {"records": records, "bounds": bounds})
    source.unlink(missing_ok=True)
    return Arrays(target).checksum


def _load(job: Job, record: np.dtype[Any], table: Table, part: Part) -> Encoded:
    """Gather a part's records from the encoded chunks, and sort them.

    A train part takes its range of buckets from every chunk that has train rows. A test or
    validation part takes its range of row numbers.
    """
    shuffled = part.split == "train"
    rows = range(table.split_rows["train"]) if shuffled else part.source
    records = np.empty(part.rows, f"V{record.itemsize}")
    filled = 0
    for chunk in table.chunks:
        start, stop = max(rows.start - chunk.first_row, 0), rows.stop - chunk.first_row
        if start < min(stop, chunk.rows):
            arrays = Arrays(job.file("encode", chunk.name))
            if shuffled:
                start, stop = arrays.read("bounds", part.source.start, part.source.stop + 1)[
                    [0, -1]
                ]
            share = arrays.read("records", start, stop)
            records[filled : filled + len(share)] = share
            filled += len(share)
    return _in_key_order(job, records.view(record))


def _in_key_order(job: Job, records: Any) -> Encoded:
    """Sort records by their key, and split them into columns."""
    order = np.argsort(records["key"].copy())
    whole = records.view(f"V{records.itemsize}")
    columns = {name: np.empty(len(order), records.dtype[name]) for name in records.dtype.names[1:]}
    for window in windows(len(order), _WINDOW_ROWS):
        block = whole.take(order[window]).view(records.dtype)
        for name, column in columns.items():
            column[window] = block[name]
    labels, dense, *ids = columns.values()
    shape = (len(labels), len(job.schema.dense))
    return Encoded(labels, np.ndarray(shape, job.dense_dtype, dense.data), ids)
