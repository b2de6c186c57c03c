"""What the built-in job puts on the disks. Sizes are in bytes, of all the rows."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from sparkfit.base.units import KIB, MIB, ceil_div
from sparkfit.jobs.builtin.traffic import Counts, traffic
from sparkfit.jobs.builtin.work import ID, KEY, Work, is_scanned, value_bytes
from sparkfit.preprocess import knobs
from sparkfit.preprocess.input.dataset import of_part
from sparkfit.preprocess.knobs import Knobs
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import CRC_BLOCK
from sparkfit.sizing.demand import Disk
from sparkfit.sizing.plan import Paths
from sparkfit.spark import Conf
from sparkfit.storage.locations import needs_hadoop

# Measured on Criteo's rows, by the footprints in benchmarks/model.py.
SHUFFLED_ROW, SORTED_ROW = 80, 55  # a row in `sql`'s shuffle files, and in the Parquet after them
# Derived: what a chunk takes beside its rows, once ingested and once encoded.
CHUNK_INDEX, BUCKET_BOUNDS = 16 * KIB, 68 * KIB
SORTED_ENTRY = KEY + ID  # derived: a key in scratch, with its id or its count
CRC_SHARE = 4 / CRC_BLOCK  # what the checksums add to the output's rows
FILE_FLOOR = 64 * KIB  # derived: the files that describe a data set, and the job's records
CODE = 3 * MIB // 2  # measured: the job's own archive, which Spark copies to scratch
TAIL_CELL = 10  # assumed: shuffle bytes for a row, for each dictionary not broadcast whole
# Assumed: the entries that fit in broadcasts, where only the disks' time is at stake.
USUAL_BROADCAST = 50_000_000

_Sizes = tuple[int, ...]


class _Use(NamedTuple):
    scratch: float  # its peak
    moved: float
    together: float  # the peak of scratch and the output, less the whole of the dictionaries
    ingested: float
    shuffle: int = 0
    exchanged: int = 0


def disk(work: Work, conf: Conf, cores: int) -> Disk:
    """`arrow` exchanges rows through the shared scratch folder, and `sql` by Spark's shuffle."""
    chosen, data = Knobs.read(conf.values), work.dataset
    chunks, distinct = _chunks(work, chosen.chunk_rows)
    per_row = chunks * sum(distinct) / data.rows
    row = format_named(work.output_format).row_bytes(data.schema, work.cardinalities(), per_row)
    rows = data.rows * row * (1 + CRC_SHARE)
    output = rows + _dictionaries(work, work.entries) + FILE_FLOOR
    if work.backend == "sql":
        use = _sql(work, chosen.broadcast_bytes, rows)
    else:
        use = _arrow(work, chosen.chunk_rows, cores, rows)
    # Spark scans its input to count and to encode, and once more for values that miss a broadcast.
    scans = 1
    if is_scanned(work):
        scans = 3 if sum(work.entries) > USUAL_BROADCAST else 2
    moved = {"input": data.stored_bytes * scans, "scratch": use.moved, "output": 2 * output}
    counts = Counts(chunks, ceil_div(data.rows, chosen.chunk_rows), distinct, chosen.chunk_rows)
    return Disk(
        scratch=round(use.scratch + CODE),
        shuffle=use.shuffle,
        output=round(output),
        moved=round(sum(size for role, size in moved.items() if role not in work.in_stores)),
        traffic=traffic(work, counts, moved, round(use.scratch) - use.shuffle),
        freed=round(use.scratch + rows - use.together),
        exchanged=use.exchanged,
        ingested=round(use.ingested + CODE),
    )


def with_copies(work: Work, disk: Disk, paths: Paths) -> Disk:
    """Tasks cannot open Hadoop's URLs, so the driver copies their files through scratch."""
    if needs_hadoop(paths.input):  # The copy is deleted once it has been read.
        scratch = max(disk.scratch, disk.ingested + work.stored_bytes)
        freed = scratch + disk.output - max(disk.together, scratch)
        disk = replace(disk, scratch=scratch, freed=freed, copied=work.stored_bytes)
    if needs_hadoop(paths.output):  # It is whole in scratch before it is uploaded.
        copied = disk.copied + disk.output
        disk = replace(disk, scratch=disk.together, freed=disk.output, copied=copied)
    return disk


def _chunks(work: Work, chunk_rows: int) -> tuple[int, _Sizes]:
    """The number of chunks, and of each column's distinct values in one of them."""
    data = work.dataset
    chunks = sum(ceil_div(day, chunk_rows) for day in data.day_rows)
    if chunks == 1:
        return chunks, data.cardinalities(1)
    return chunks, _distinct(tuple(data.known_cardinalities.items()), data.rows, chunks)


@lru_cache
def _distinct(known: tuple[tuple[int, _Sizes], ...], rows: int, chunks: int) -> _Sizes:
    """It is slow, and the checks ask again for each stage."""
    return of_part(dict(known), rows, ceil_div(rows, chunks))[1]


def _new_entries(work: Work) -> list[int]:
    known = work.earlier_cardinalities or (1,) * len(work.entries)
    return [size - old for size, old in zip(work.cardinalities(), known, strict=True)]


def _dictionaries(work: Work, entries: list[int]) -> int:
    keys = work.dataset.schema.keys
    sizes = zip(entries, work.dataset.text_lengths, strict=True)
    return work.pending * keys.key_bytes + sum(n * (keys.entry_bytes + text) for n, text in sizes)


def _code_bytes(largest: int) -> int:
    return 1 if largest < 2**8 else 2 if largest < 2**16 else 4


def _arrow(work: Work, chunk_rows: int, cores: int, written: float) -> _Use:
    chunks, distinct = _chunks(work, chunk_rows)
    data, rows, sizes, row = work.dataset, work.dataset.rows, work.cardinalities(), work.row
    ingested = rows * (1 + row.dense + sum(map(_code_bytes, distinct))) + chunks * CHUNK_INDEX
    # Each distinct value of a chunk has a tally, then a place among the counted ones, then an id.
    tallies = chunks * sum(
        n * (data.schema.keys.tally_bytes + text + _code_bytes(rows // chunks - n))
        for n, text in zip(distinct, data.text_lengths, strict=True)
    )
    ranks = chunks * sum(n * _code_bytes(size) for n, size in zip(distinct, sizes, strict=True))
    new = _dictionaries(work, _new_entries(work))
    counted = ranks + new + work.earlier_entries * SORTED_ENTRY
    if work.earlier_cardinalities:  # The values that are seen again have their ids there.
        again = zip(data.cardinalities(1), work.earlier_cardinalities, strict=True)
        counted += sum(map(min, again)) * ID
    records = rows * row.record + chunks * BUCKET_BOUNDS
    # A task frees its chunks once it has encoded them all.
    twice = min(ingested, records) * min(1, cores / min(chunks, knobs.packs(cores)))
    encoding = ranks + max(ingested, records) + twice
    counting, ranking = ingested + counted + tallies, ingested + counted + ranks
    # A wave's records are freed while the next wave is written. The last has the held-out rows.
    train = work.split_rows["train"]
    waves = knobs.wave_buckets(train, chunk_rows, work.writes_to_store)
    done = [wave.start / knobs.BUCKETS * train / rows for wave in waves]
    stages = zip([0, *done[:-1]], [*done[1:], 1], strict=True)
    writing = max(records * (1 - freed) + written * share for freed, share in stages)
    moved = 2 * (ingested + tallies + counted + ranks + records)
    scratch = FILE_FLOOR + max(counting, ranking, encoding)
    # The dictionaries' new entries are written as the tallies go.
    together = FILE_FLOOR + max(counting - new, ranking, encoding, ranks + writing)
    return _Use(scratch, moved, together, FILE_FLOOR + ingested + tallies)


def _sql(work: Work, broadcast_bytes: int, written: float) -> _Use:
    """Criteo's dense values are still integers here, whatever the format."""
    rows, row = work.dataset.rows, work.row
    join = rows * TAIL_CELL * knobs.partly_broadcast(work.entries, broadcast_bytes)
    stored = 0 if is_scanned(work) else rows * row.ingested
    shuffled, encoded = rows * SHUFFLED_ROW, rows * SORTED_ROW
    ranks = (work.earlier_entries + work.pending) * SORTED_ENTRY
    if work.dataset.schema.keys.has_text:
        # Texts are shuffled to count and to rank, and each result is as large as the dictionaries.
        shuffled, encoded = round(rows * (row.record + 2 * value_bytes(work))), rows * row.record
        stored, ranks = max(stored, encoded), ranks + 2 * _dictionaries(work, work.entries)
    # Each file is written, has its checksum taken, and is checked and read by each later stage.
    moved = 5 * stored + 4 * encoded
    scratch = stored + ranks + shuffled + join + encoded
    # Spark may delete the shuffle files only after the write.
    together = max(scratch, scratch - stored + written)
    return _Use(scratch, moved, together, stored, shuffled + join, 2 * shuffled)
