"""The `arrow` back end's encoding and shuffle. This runs inside tasks.

Encode turns each chunk into fixed-width records with ids in place of codes. Each train row gets a
pseudo-random sort key, and the records are grouped into buckets by the key's top bits. A write task
then gathers a range of buckets from every chunk, and sorts it by key. Test and validation rows come
after the last bucket, and have their row number as key, so they keep their order.

The buckets are written in a few waves. Each wave has files of its own, which go once it is done.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sparkfit.preprocess.backend import Part
from sparkfit.preprocess.input.named.kept import converted
from sparkfit.preprocess.kernels import gather, shuffle_keys, sort_keys
from sparkfit.preprocess.knobs import BUCKETS, part_buckets, wave_buckets
from sparkfit.preprocess.output.layout import Array, Encoded, cut_range, id_dtype, runs, windows
from sparkfit.preprocess.packs import Packs, load_arrays, packing
from sparkfit.preprocess.records import Chunk, Job, Table
from sparkfit.storage.places import Place, each_near

_WINDOW_ROWS = 8192  # So many records fit in the CPU's cache while their columns are copied.


@dataclass(frozen=True)
class Shuffle:
    """The records are in a pack for each wave and group of chunks, with a set for each chunk."""

    job: Job
    table: Table
    sizes: Sequence[int]

    @cached_property
    def groups(self) -> list[range]:
        return runs([chunk.rows for chunk in self.table.chunks], self.table.cut.packs)

    @cached_property
    def waves(self) -> list[range]:
        """The buckets of each."""
        train, in_store = self.table.split_rows["train"], self.job.journal.is_in_store
        return wave_buckets(train, self.table.cut.chunk_rows, in_store)

    @cached_property
    def record(self) -> np.dtype[Any]:
        """The type of an encoded row. It is contiguous, so the shuffle copies it in one go."""
        dense = f"V{len(self.job.schema.dense) * np.dtype(self.job.format.DENSE_DTYPE).itemsize}"
        ids = [(f"id{column}", id_dtype(size + 1)) for column, size in enumerate(self.sizes)]
        kept = [(f"kept{column}", dtype) for column, dtype in enumerate(self.table.kept)]
        return np.dtype([("key", np.int64), ("label", np.uint8), ("dense", dense), *ids, *kept])

    def files(self, wave: int) -> list[Place]:
        return [self._file(group, wave) for group in range(len(self.groups))]

    def _file(self, group: int, wave: int) -> Place:
        return self.job.file("encode", f"{group}-{wave}.pack")

    def encode(
        self, ids: Callable[[int], Iterator[Array]], wanted: Sequence[int], group: int
    ) -> None:
        """Rewrite a group's chunks as the records of the `wanted` waves, and then free them."""
        job, chunks = self.job, self.table.chunks
        if job.journal.is_done(task := f"encode-{group}"):
            return
        paths = [self._file(group, wave) for wave in range(len(self.waves))]
        with ExitStack() as stack:
            packers = {wave: stack.enter_context(packing(paths[wave])) for wave in wanted}
            for position in self.groups[group]:
                records, bounds = self._records(chunks[position], ids(position))
                for wave, packer in packers.items():
                    starts = bounds[self.waves[wave].start : self.waves[wave].stop + 1]
                    end = starts[-1] if wave < len(paths) - 1 else None
                    packer.add({"records": records[starts[0] : end]}, bounds=starts)
                del records  # The next chunk's would come on top of them.
        # The other packs are listed without a CRC, to be missed if their wave is ever undone.
        files = dict.fromkeys(paths) | {paths[n]: each.checksum for n, each in packers.items()}
        used = [job.chunk_file(chunks[at].piece, chunks[at].number) for at in self.groups[group]]
        job.journal.finish(task, None, files, used)

    def _records(self, chunk: Chunk, ids: Iterator[Array]) -> tuple[Array, Array]:
        """A chunk's records by bucket, and where each bucket starts and the last one ends."""
        arrays, record = load_arrays(self.job.chunk_file(chunk.piece, chunk.number)), self.record
        labels, dense = arrays["labels"], arrays["dense"]
        dense = dense.view(record["dense"]) if len(dense) else np.empty(chunk.rows, "V0")
        columns, kept, names = [], {}, self.job.schema.keep
        for n, table in enumerate(ids):
            columns.append((f"id{n}", table.astype(record[f"id{n}"]), arrays[f"codes{n}"]))
        for n, dtype in enumerate(self.table.kept):
            kept[f"kept{n}"] = converted(names[n], arrays[f"kept{n}"], dtype)
        train = min(max(self.table.split_rows["train"] - chunk.first_row, 0), chunk.rows)
        keys = np.arange(chunk.first_row, chunk.first_row + chunk.rows)
        keys[:train] = shuffle_keys(keys[:train], self.job.seed)
        buckets = ((keys[:train] >> (65 - BUCKETS.bit_length())) + BUCKETS // 2).astype(np.uint16)
        places = np.arange(chunk.rows)
        places[np.argsort(buckets, kind="stable")] = np.arange(train)

        records = np.empty(chunk.rows, f"V{record.itemsize}")
        for window in windows(chunk.rows, _WINDOW_ROWS):
            block = np.empty(window.stop - window.start, record)
            block["key"] = keys[window]
            block["label"] = labels[window]
            block["dense"] = dense[window]
            for name, table, codes in columns:
                gather(table, codes[window], block[name])
            for name, values in kept.items():
                block[name] = values[window]
            records.put(places[window], block.view(records.dtype))
        return records, np.cumsum(np.bincount(buckets + 1, minlength=BUCKETS + 1), dtype=np.uint32)

    def open(self, wave: int) -> tuple[list[Part], Callable[[Part], Encoded]]:
        """On the driver, cut a wave into parts that fit a task, and say how to load one."""
        packs = Packs(self.files(wave))
        buckets, table, chunk_rows = self.waves[wave], self.table, self.job.chunk_rows
        bounds = np.zeros(len(buckets) + 1, np.int64)  # each bucket's first row in the train split
        for pack, group in zip(map(packs.on_driver, self.files(wave)), self.groups, strict=True):
            for number in range(len(group)):
                bounds += pack[number]["bounds"]
        parts, first, step = [], 0, part_buckets(table.split_rows["train"], chunk_rows)
        for run in cut_range(range(len(buckets)), step):
            if rows := int(bounds[run.stop] - bounds[run.start]):
                parts.append(Part("train", int(bounds[run.start]), rows, run))
        for split, rows in table.split_rows.items():
            if split != "train" and buckets.stop == BUCKETS:
                held = cut_range(range(first, first + rows), chunk_rows)
                parts += [Part(split, each.start - first, len(each), each) for each in held]
            first += rows
        return parts, partial(self._load, wave, packs)

    def _load(self, wave: int, packs: Packs, part: Part) -> Encoded:
        """Gather a part's records, and sort them.

        A train part takes its range of the wave's buckets from every chunk that has train rows. A
        test or validation part takes its range of row numbers.
        """
        shuffled = part.split == "train"
        rows = range(self.table.split_rows["train"]) if shuffled else part.source

        def read(item: tuple[Place, int, Chunk]) -> "Array | None":
            path, number, chunk = item
            start, stop = max(rows.start - chunk.first_row, 0), rows.stop - chunk.first_row
            if start >= min(stop, chunk.rows):
                return None
            arrays = packs[path][number]
            bounds = arrays["bounds"]
            if shuffled:
                start, stop = bounds[part.source.start], bounds[part.source.stop]
            return arrays.read("records", start - int(bounds[0]), stop - int(bounds[0]))

        groups = zip(self.files(wave), self.groups, strict=True)
        sets = ((p, n, self.table.chunks[at]) for p, group in groups for n, at in enumerate(group))
        records, filled = np.empty(part.rows, f"V{self.record.itemsize}"), 0
        for share in each_near(self.job.journal.scratch, read, sets):
            if share is not None:
                records[filled : filled + len(share)] = share
                filled += len(share)
        assert filled == part.rows
        return self._in_key_order(records.view(self.record))

    def _in_key_order(self, records: Any) -> Encoded:
        """Sort records by their key, and split them into columns."""
        order, whole = sort_keys(records["key"].copy())[0], records.view(f"V{records.itemsize}")
        columns = {n: np.empty(len(order), records.dtype[n]) for n in records.dtype.names[1:]}
        for window in windows(len(order), _WINDOW_ROWS):
            block = whole.take(order[window]).view(records.dtype)
            for name, column in columns.items():
                column[window] = block[name]
        labels, dense, *others = columns.values()
        ids, kept = others[: len(self.job.columns)], others[len(self.job.columns) :]
        shape = (len(labels), len(self.job.schema.dense))
        return Encoded(
            labels, np.ndarray(shape, self.job.format.DENSE_DTYPE, dense.data), ids, kept
        )
