"""The `sql` back end, which uses only DataFrame operators that RAPIDS can run on the GPU.

1. Ingest stores each chunk as a Parquet file.
2. Count and rank give every distinct value its id; see sql_dictionary.py.
3. Encode joins the ids to the rows, and writes the rows partitioned by their part of the output.
4. Each write task reads one part and sorts it by the shuffle key.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfit.checksums import Checksums, read_span
from sparkfit.job import sql_dictionary as dictionary
from sparkfit.job.kernels import as_long
from sparkfit.job.model import Coded, Job, Parsed, Part, ReadPart, Table, chunk_name
from sparkfit.job.sql_dictionary import COUNTS, RANKS, key_of
from sparkfit.job.tasks import Tasks
from sparkfit.output.layout import Encoded, id_dtype
from sparkfit.output.writing import atomically
from sparkfit.units import ceil_div
from sparkfit.workloads.builtin.knobs import broadcast_entries

_ENTRY_SECONDS = 5e-8  # the rough time to save an earlier id, to balance tasks
_BYTE_SECONDS = 1e-7  # the rough time to export a byte of ranked values, to balance tasks


class SqlBackend:
    """Implements `model.Backend`, which says what each method must do."""

    checks_reads = False  # Parquet has checksums only for its pages, and they are optional

    def __init__(self, job: Job, tasks: Tasks, spark: SparkSession) -> None:
        self._job = job
        self._tasks = tasks
        self._spark = spark.newSession()  # the caller's own settings stay as they are
        # This class chooses its broadcasts from exact sizes. Spark would choose from the sizes of
        # compressed files, and could broadcast too much.
        self._spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
        self._spark.conf.set("spark.sql.adaptive.autoBroadcastJoinThreshold", "-1")

    @staticmethod
    def store(job: Job, piece: int, number: int, parsed: Parsed) -> int:
        rows = len(parsed.labels)
        words = np.zeros((rows, len(_dense_columns(job))), np.int64)
        words.view(job.dense_dtype)[:, : len(job.schema.dense)] = parsed.dense
        columns = {
            "chunk": np.full(rows, piece << 32 | number),
            "line": np.arange(rows, dtype=np.int32),
            "label": parsed.labels.view(np.int8),
            **{f"dense{word}": words[:, word] for word in range(words.shape[1])},
        }
        for column, given in enumerate(parsed.columns):
            if isinstance(given, Coded):
                columns[f"hash{column}"], columns[f"text{column}"] = _by_row(given)
            else:
                columns[f"hash{column}"] = pa.array(given.hashes.view("i4"), mask=~given.present)
        with atomically(job.file("ingest", chunk_name(piece, number))) as temporary:
            pq.write_table(pa.table(columns), temporary)
            return read_span(temporary).crc

    def count(self, table: Table) -> tuple[list[int], Checksums]:
        job, earlier = self._job, None
        self._partition_for(table.rows)
        if slices := job.earlier_slices():
            shutil.rmtree(folder := job.file("count", "earlier"), ignore_errors=True)
            folder.mkdir()
            seconds = [(entries.stop - entries.start) * _ENTRY_SECONDS for *_, entries in slices]
            self._tasks.map(partial(dictionary.save_earlier, job), slices, seconds)
            earlier = self._spark.read.schema(RANKS).parquet(_pattern(folder))
        written = self._write(dictionary.count(job, self._ingested(), earlier), "count")
        sizes = dict.fromkeys(job.columns, 0)
        new = self._read("count", COUNTS).where("id IS NULL")
        sizes.update(self._tasks.watch(new.groupBy("col").count().collect))
        return list(sizes.values()), written

    def rank(self, table: Table) -> tuple[int, Checksums]:
        self._partition_for(table.rows)
        written = self._write(dictionary.rank(self._job, self._read("count", COUNTS)), "rank")
        files = _parquet_files(self._job.file("rank", "rows"))
        seconds = [file.stat().st_size * _BYTE_SECONDS for file in files]
        sums = self._tasks.map(partial(dictionary.export, self._job), files, seconds)
        return sum(sums), written

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        """Broadcast each dictionary's most frequent values, and join the rest by shuffle.

        Only the cells that miss the broadcasts are shuffled, all columns in one join. No frequent
        value is among them, so that join is not skewed.
        """
        partitions = self._partition_for(table.rows)
        cutoffs = broadcast_entries(sizes, self._job.broadcast_bytes)  # the last ids to broadcast
        ranked = self._read("rank", RANKS)
        job, numbered = self._job, self._numbered(table)

        def join_frequent(columns: Sequence[int]) -> DataFrame:
            rows = numbered
            for column in columns:
                frequent = ranked.where(f"col = {column} AND id <= {cutoffs[column]}").selectExpr(
                    f"key AS frequent{column}", f"id AS id{column}"
                )
                match = F.expr(f"{key_of(job, column)} = frequent{column}")
                rows = rows.join(F.broadcast(frequent), match, "left")
            return rows

        rows = join_frequent(job.columns)
        large = [column for column in job.columns if cutoffs[column] < sizes[column]]
        if large:
            misses = {
                column: f"IF(id{column} IS NULL, {key_of(job, column)}, NULL)" for column in large
            }
            exploded, value = dictionary.cells(job, misses)
            rare = " OR ".join(f"(col = {column} AND id > {cutoffs[column]})" for column in large)
            found = (
                join_frequent(large)
                .selectExpr("row", exploded)
                .join(ranked.where(rare), value)
                .groupBy("row")
                .agg(*(F.expr(f"max(IF(col = {c}, id, NULL)) AS rare{c}") for c in large))
            )
            rows = rows.join(found, "row", "left")
        words: dict[int, list[str]] = {}
        for column, (word, shift, _) in enumerate(_packing(sizes)):
            found_id = f"coalesce(id{column}, {f'rare{column}, ' if column in large else ''}0)"
            words.setdefault(word, []).append(f"shiftleft(CAST({found_id} AS LONG), {shift})")
        ids = [f"{' | '.join(terms)} AS ids{word}" for word, terms in words.items()]
        rows = rows.selectExpr(*self._placement(table), "label", *_dense_columns(job), *ids)
        return self._write(rows.repartition(partitions, "part"), "encode", "part")

    def parts(self, table: Table, sizes: Sequence[int]) -> tuple[list[Part], ReadPart]:
        folders = self._job.file("encode", "rows").glob("part=*")
        numbers = sorted(int(folder.name.removeprefix("part=")) for folder in folders)
        parts = []
        for split, members in groupby(numbers, lambda number: number >> 32):
            offset = 0
            for n in members:
                rows = sum(pq.read_metadata(file).num_rows for file in _part_files(self._job, n))
                parts.append(Part(list(table.split_rows)[split], offset, rows, range(n, n + 1)))
                offset += rows
        return parts, partial(_load, self._job, tuple(sizes))

    def _placement(self, table: Table) -> list[str]:
        """Return SQL for the `part` that a row goes to, and the `key` that orders it there.

        A part's number has the split in its upper 32 bits and the position within the split in the
        lower ones. Train parts are equal ranges of the shuffle key, and the other parts are ranges
        of row numbers.
        """
        train, test = table.split_rows["train"], table.split_rows.get("test", 0)
        step = self._job.chunk_rows
        key = f"xxhash64(CAST('{as_long(self._job.seed)}' AS LONG), row)"
        width = 2**32 // ceil_div(train, step) + 1
        return [
            f"CASE WHEN row < {train} THEN (shiftright({key}, 32) + {2**31}) DIV {width}"
            f" WHEN row < {train + test} THEN {1 << 32} + (row - {train}) DIV {step}"
            f" ELSE {2 << 32} + (row - {train + test}) DIV {step} END AS part",
            f"IF(row < {train}, {key}, row) AS key",
        ]

    def _numbered(self, table: Table) -> DataFrame:
        """Add row numbers, which an ingest task cannot know while earlier pieces are unread."""
        starts = {
            "chunk": [chunk.piece << 32 | chunk.number for chunk in table.chunks],
            "first_row": [chunk.first_row for chunk in table.chunks],
        }
        path = self._job.file("encode", "starts.parquet")  # a file, so that the GPU scans it too
        pq.write_table(pa.table(starts), path)
        first_rows = self._spark.read.schema("chunk LONG, first_row LONG").parquet(_pattern(path))
        joined = self._ingested().join(F.broadcast(first_rows), "chunk")
        return joined.selectExpr("*", "first_row + line AS row")

    def _ingested(self) -> DataFrame:
        fields = ["chunk LONG", "line INT", "label BYTE"]
        fields += [f"{name} LONG" for name in _dense_columns(self._job)]
        each = "hash{0} INT" if self._job.schema.is_criteo else "hash{0} LONG, text{0} STRING"
        fields += map(each.format, self._job.columns)
        reader = self._spark.read.schema(", ".join(fields)).option("pathGlobFilter", "*.chunk")
        return reader.parquet(_pattern(self._job.scratch / "ingest"))

    def _partition_for(self, rows: int) -> int:
        """Set and return the shuffle partitions: one per chunk of rows, at least one per slot."""
        partitions = max(self._tasks.slots, ceil_div(rows, self._job.chunk_rows))
        self._spark.conf.set("spark.sql.shuffle.partitions", str(partitions))
        return partitions

    def _read(self, stage: str, schema: str) -> DataFrame:
        return self._spark.read.schema(schema).parquet(_pattern(self._job.file(stage, "rows")))

    def _write(self, rows: DataFrame, stage: str, *partition_by: str) -> Checksums:
        writer = rows.write.mode("overwrite").partitionBy(*partition_by)
        writer.option("parquet.enable.dictionary", False)  # few of these values repeat
        folder = self._job.file(stage, "rows")
        self._tasks.watch(partial(writer.parquet, f"file://{folder}"))
        return self._tasks.checksums(folder.rglob("*"))


def _packing(sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Pack the ids into LONG words, and yield each column's word, first bit and width.

    A Spark row spends 8 bytes on every field, however small, so packing shrinks the shuffle.
    """
    word = shift = 0
    for size in sizes:
        if shift + size.bit_length() > 63:
            word, shift = word + 1, 0
        yield word, shift, size.bit_length()
        shift += size.bit_length()


def _by_row(column: Coded) -> tuple[pa.Array, pa.Array]:
    """Each row's key, and each value's text in only one of the rows that have it."""
    assert column.texts
    codes, rows = column.codes.astype(np.int64), np.arange(len(column.codes))
    chosen = np.zeros(len(column.keys) + 1, np.int64)
    chosen[codes] = rows
    keys = pa.array(column.keys).take(pa.array(codes - 1, mask=codes == 0))
    is_other = (codes == 0) | (chosen[codes] != rows)
    return keys, column.texts.arrow().take(pa.array(codes - 1, mask=is_other))


def _dense_columns(job: Job) -> list[str]:
    """Spark only carries the finished dense features along, so their bytes are packed in LONGs."""
    size = len(job.schema.dense) * np.dtype(job.dense_dtype).itemsize
    return [f"dense{word}" for word in range(ceil_div(size, 8))]


def _pattern(path: Path) -> str:
    """Return a URL that matches exactly this local path.

    Spark treats a path as a glob, and looks on the default file system, which may be HDFS.
    """
    return "file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))


def _parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def _part_files(job: Job, number: int) -> list[Path]:
    return _parquet_files(job.file("encode", f"rows/part={number}"))


def _load(job: Job, sizes: Sequence[int], part: Part) -> Encoded:
    files = _part_files(job, part.source.start)
    rows = pa.concat_tables(pq.ParquetFile(file).read(use_threads=False) for file in files)
    order = np.argsort(rows["key"].to_numpy())
    words = np.empty((len(order), len(_dense_columns(job))), np.int64)
    for word, name in enumerate(_dense_columns(job)):
        words[:, word] = rows[name].to_numpy()
    ids = []
    for size, (word, shift, width) in zip(sizes, _packing(sizes), strict=True):
        column = rows[f"ids{word}"].to_numpy() >> shift & (1 << width) - 1
        ids.append(column.astype(id_dtype(size + 1))[order])
    dense = words.view(job.dense_dtype)[order, : len(job.schema.dense)]
    return Encoded(rows["label"].to_numpy().view(np.uint8)[order], dense, ids)
