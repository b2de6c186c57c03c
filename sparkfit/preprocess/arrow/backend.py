"""The `arrow` back end: Python kernels in Spark tasks, which exchange files in shared scratch.

Spark only schedules the tasks, and no row passes through the JVM or Spark's shuffle.

1. Ingest tallies each column of a chunk as its sorted distinct values and their counts. The chunk
   itself keeps a code for each cell, which points into those values.
2. Count and rank give every distinct value its id; see arrow_dictionary.py.
3. Encode and write are the two sides of the shuffle; see arrow_shuffle.py.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from sparkfit.preprocess.arrow import dictionary
from sparkfit.preprocess.arrow.dictionary import Shard
from sparkfit.preprocess.arrow.selection import partial_chunks, tally_part
from sparkfit.preprocess.arrow.shuffle import Shuffle
from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.kernels import Array, locate
from sparkfit.preprocess.knobs import READ_SECONDS
from sparkfit.preprocess.model import (
    TALLIES,
    Coded,
    Found,
    Job,
    Parsed,
    Receipt,
    Scan,
    Table,
    Wave,
    chunk_name,
)
from sparkfit.preprocess.packs import (
    Packer,
    load_json,
    packing,
    save_arrays,
    save_json,
    text_arrays,
)
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage.checksums import Checksums, read_span

# Rough times to merge a (value, count) pair and to encode a row, only to balance tasks.
_PAIR_SECONDS, _ROW_SECONDS = 4e-8, 3e-7


class ArrowBackend:
    """Implements `model.Backend`, which says what each method must do."""

    checks_reads = True

    def __init__(self, job: Job, runner: Runner) -> None:
        self._job = job
        self._runner = runner

    @staticmethod
    def store(job: Job, piece: int, chunks: Iterator[Parsed]) -> Checksums:
        """Save a file for each chunk, and one pack with the tallies of all their columns."""
        with packing(path := job.file(TALLIES, piece)) as tallies:
            files = dict(map(partial(_store_chunk, job, tallies, piece), count(), chunks))
        return files | {path: tallies.checksum}

    def scan(self, scan: Scan) -> dict[int, Receipt]:
        return {}

    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        slices = self._job.earlier_slices()
        seconds = [(each.entries.stop - each.entries.start) * _PAIR_SECONDS for each in slices]
        self._runner.map_or_run(partial(dictionary.sort_earlier, self._job), slices, seconds)
        parts = partial_chunks(table)
        seconds = [chunk.rows * _ROW_SECONDS for chunk, _ in parts]
        self._runner.map_or_run(partial(tally_part, self._job, table), parts, seconds)
        shards = dictionary.plan_shards(self._job, table.chunks, self._runner.slots)
        count = partial(dictionary.count_shard, self._job, table)
        seconds = [each.pairs * _PAIR_SECONDS + len(table.chunks) * READ_SECONDS for each in shards]
        found, crcs = zip(*self._runner.map(count, shards, seconds), strict=True)
        present, levels = [0] * len(self._job.columns), [Counter[int]() for _ in self._job.columns]
        for shard, each in zip(shards, found, strict=True):
            present[shard.column] += each.present
            levels[shard.column].update(dict(each.levels))
        columns = map(Found, present, (tuple(each.items()) for each in levels))
        return list(columns), self._finish("count", shards, crcs)

    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        shards = self._shards("count")
        packs: list[list[tuple[Shard, Array]]] = [[] for _ in range(shards[-1].pack + 1)]
        for shard, first in zip(shards, dictionary.first_ids(self._job, shards), strict=True):
            packs[shard.pack].append((shard, first))
        rank = partial(dictionary.rank_shards, self._job, ranks)
        seconds = [sum(shard.pairs for shard, _ in pack) * _PAIR_SECONDS / 3 for pack in packs]
        sums, crcs = zip(*self._runner.map(rank, packs, seconds), strict=True)
        return sum(sums), self._finish("rank", shards, crcs)

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        shuffle = Shuffle(self._job, table, sizes)
        rows = (sum(table.chunks[at].rows for at in group) for group in shuffle.groups)
        seconds = [each * _ROW_SECONDS for each in rows]
        # In a repair, the disk may have no room for the waves that are already written.
        journal = Journal(self._job.scratch, self._job.staging)
        wanted = [n for n in range(len(shuffle.waves)) if not journal.is_done(f"write/{n}")]
        encode = partial(shuffle.encode, self._shards("rank"), wanted)
        written = self._runner.map(encode, range(len(seconds)), seconds)
        return {path: crc for files in written for path, crc in files.items()}

    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        shuffle = Shuffle(self._job, table, sizes)
        return [
            Wave(partial(shuffle.parts, n), partial(shuffle.load, n), shuffle.files(n))
            for n in range(len(shuffle.waves))
        ]

    def _finish(self, stage: str, shards: Sequence[Shard], crcs: Sequence[int]) -> Checksums:
        """Save the list of shards beside the stage's numbered files, and return all their CRCs."""
        save_json(listing := self._job.file(stage, "shards.json"), list(map(astuple, shards)))
        files = {self._job.file(stage, number): crc for number, crc in enumerate(crcs)}
        return files | {listing: read_span(listing).crc}

    def _shards(self, stage: str) -> list[Shard]:
        return [Shard(*fields) for fields in load_json(self._job.file(stage, "shards.json"))]


def _store_chunk(
    job: Job, tallies: Packer, piece: int, number: int, parsed: Parsed
) -> tuple[Path, int]:
    code = numpy_coded
    if job.compiles:
        from sparkfit.preprocess.arrow.hash_table import coded as code
    arrays = {"labels": parsed.labels, "dense": parsed.dense.ravel()}
    arrays |= {f"kept{column}": values for column, values in enumerate(parsed.kept)}
    for column, given in enumerate(parsed.columns):
        values, counts, codes, texts = given if isinstance(given, Coded) else code(*given)
        arrays[f"codes{column}"] = codes
        tallies.add(
            {
                "values": values,
                "counts": counts.astype(np.min_scalar_type(counts.max(initial=0))),
                "sample": dictionary.sample(values, piece + number),
                **(text_arrays("text", texts) if texts else {}),
            }
        )
    return (path := job.file("ingest", chunk_name(piece, number))), save_arrays(path, arrays)


def numpy_coded(hashes: Array, present: Array) -> Coded:
    values, counts = np.unique(hashes if present.all() else hashes[present], return_counts=True)
    return Coded(values, counts, locate(values, hashes) * present)
