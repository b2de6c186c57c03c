"""The `arrow` back end: Python kernels in tasks, which exchange files in shared scratch.

Any runner will do, as no row passes through the JVM or Spark's shuffle.

1. Ingest tallies each column of a chunk as its sorted distinct values and their counts. The chunk
   itself keeps a code for each cell, which points into those values.
2. Count and rank give every distinct value its id; see dictionary.py.
3. Encode and write are the two sides of the shuffle; see shuffle.py.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, groupby

import numpy as np

from sparkfit.preprocess.arrow import dictionary
from sparkfit.preprocess.arrow.dictionary import Shard
from sparkfit.preprocess.arrow.shuffle import Shuffle
from sparkfit.preprocess.backend import Backend, Wave
from sparkfit.preprocess.ingest import Ingest
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import Source
from sparkfit.preprocess.journal import TALLIES
from sparkfit.preprocess.kernels import Coded, coded
from sparkfit.preprocess.knobs import READ_SECONDS
from sparkfit.preprocess.packs import Packs, load_json, packing, save_arrays, save_json, text_arrays
from sparkfit.preprocess.records import Cut, Found, Job, Parsed, Ranks, Receipt, Table
from sparkfit.storage.checksums import Checksums
from sparkfit.storage.places import Place

# Rough times to merge a (value, count) pair and to encode a row, only to balance tasks.
_PAIR_SECONDS, _ROW_SECONDS = 4e-8, 3e-7


class ArrowBackend(Backend):
    def ingest(self, source: Source, cut: Cut, pieces: dict[int, Piece]) -> list[Receipt]:
        return Ingest(self.job, cut, _store).run(self.runner, pieces)

    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        job, runner, earlier = self.job, self.runner, self.job.earlier_entries()
        seconds = [len(each.places) * _PAIR_SECONDS for each in earlier]
        runner.map_or_run(partial(dictionary.sort_earlier, job), earlier, seconds)
        # Most chunks are wholly in a selection or wholly out of it. The others are counted again.
        every = ((chunk, *each) for chunk in table.chunks for each in table.selections(chunk))
        parts = [(c, name, rows) for c, name, rows in every if rows not in ([], [range(c.rows)])]
        seconds = [chunk.rows * _ROW_SECONDS for chunk, *_ in parts]
        runner.map_or_run(partial(dictionary.tally_part, job), parts, seconds)
        tallies = Packs({job.file(TALLIES, chunk.piece) for chunk in table.chunks})
        shards = dictionary.plan_shards(job, table.chunks, tallies, runner.slots)
        count = partial(dictionary.count_shard, job, table, tallies)
        seconds = [each.pairs * _PAIR_SECONDS + len(table.chunks) * READ_SECONDS for each in shards]
        found, crcs = zip(*runner.map(count, shards, seconds), strict=True)
        return list(found), self._finish("count", shards, crcs)

    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        shards = self._shards("count")
        firsts = zip(shards, dictionary.first_ids(self.job, shards), strict=True)
        packs = [list(pack) for _, pack in groupby(firsts, lambda pair: pair[0].pack)]
        rank = partial(dictionary.rank_shards, self.job, ranks)
        seconds = [sum(shard.pairs for shard, _ in pack) * _PAIR_SECONDS / 3 for pack in packs]
        sums, crcs = zip(*self.runner.map(rank, packs, seconds), strict=True)
        return sum(sums), self._finish("rank", shards, crcs)

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        shuffle, journal = Shuffle(self.job, table, sizes), self.job.journal
        rows = (sum(table.chunks[at].rows for at in group) for group in shuffle.groups)
        seconds = [each * _ROW_SECONDS for each in rows]
        # In a repair, the disk may have no room for the waves that are already written.
        wanted = [n for n in range(len(shuffle.waves)) if not journal.is_done(f"write-{n}")]
        shards = self._shards("rank")
        ranked = Packs({self.job.file("rank", shard.pack) for shard in shards})
        ids = partial(dictionary.chunk_ids, self.job, shards, ranked)
        self.runner.map(partial(shuffle.encode, ids, wanted), range(len(seconds)), seconds)
        return {}

    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        shuffle = Shuffle(self.job, table, sizes)
        return [Wave(partial(shuffle.open, n), shuffle.files(n)) for n in range(len(shuffle.waves))]

    def _finish(self, stage: str, shards: Sequence[Shard], crcs: Sequence[int]) -> Checksums:
        """Save the list of shards beside the stage's numbered files, and return all their CRCs."""
        listing = save_json(self.job.file(stage, "shards.json"), shards)
        files = {self.job.file(stage, number): crc for number, crc in enumerate(crcs)}
        return files | {listing.path: listing.crc}

    def _shards(self, stage: str) -> list[Shard]:
        return [Shard(*fields) for fields in load_json(self.job.file(stage, "shards.json"))]


def _store(job: Job, piece: int, chunks: Iterator[Parsed]) -> Checksums:
    """Save a file for each chunk, and one pack with the tallies of all their columns."""

    def store(number: int, parsed: Parsed) -> tuple[Place, int]:
        arrays = {"labels": parsed.labels, "dense": parsed.dense.ravel()}
        arrays |= {f"kept{column}": values for column, values in enumerate(parsed.kept)}
        for column, given in enumerate(parsed.columns):
            values, counts, codes, texts = given if isinstance(given, Coded) else coded(*given)
            arrays[f"codes{column}"] = codes
            counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))
            sample = dictionary.sample(values, piece + number)
            text = text_arrays("text", texts) if texts else {}
            tallies.add({"values": values, "counts": counts, **text}, sample=sample)
        return (path := job.chunk_file(piece, number)), save_arrays(path, arrays)

    with packing(job.file(TALLIES, piece)) as tallies:
        files = dict(map(store, count(), chunks))  # A loop would hold a chunk beside the next.
    return files | {job.file(TALLIES, piece): tallies.checksum}
