"""The `sql` back end, which uses only DataFrame operators that RAPIDS can run on the GPU.

1. Ingest stores each chunk as a Parquet file.
2. Count packs each categorical cell's column and hash into one LONG key, so that a single
   aggregation counts all 26 columns.
3. Rank numbers each column's values by falling count, with window functions.
4. Encode joins the ids to the rows, and writes the rows partitioned by their part of the output.
5. Each write task reads one part and sorts it by the shuffle key.
"""

import re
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
from sparkfit.dataset.model import CATEGORICAL, DENSE
from sparkfit.job.kernels import as_long
from sparkfit.job.model import Job, Parsed, Part, ReadPart, Table, chunk_name
from sparkfit.job.tasks import Tasks
from sparkfit.job.writer import write_dictionary
from sparkfit.output.layout import Encoded, id_dtype
from sparkfit.output.writing import atomically
from sparkfit.units import ceil_div
from sparkfit.workloads.builtin.knobs import broadcast_entries

_COLUMNS = range(CATEGORICAL)
# Ingest has already computed the dense features, and Spark only carries them along. So their bytes
# are packed into this many LONG columns.
_DENSE_WORDS = {"float16": 4, "float32": 7}
# Millions of values can share a count. Dropping this many bits of the hash cuts them into 64
# ranges, so that they are not all ranked in one task.
_TIE_BITS = 26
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
        words = np.zeros((rows, _DENSE_WORDS[job.dense_dtype]), np.int64)
        words.view(job.dense_dtype)[:, :DENSE] = parsed.dense
        columns = {
            "chunk": np.full(rows, piece << 32 | number),
            "line": np.arange(rows, dtype=np.int32),
            "label": parsed.labels.view(np.int8),
            **{f"dense{word}": words[:, word] for word in range(words.shape[1])},
        }
        for column, (hashes, present) in enumerate(parsed.columns):
            columns[f"hash{column}"] = pa.array(hashes.view(np.int32), mask=~present)
        with atomically(job.file("ingest", chunk_name(piece, number))) as temporary:
            pq.write_table(pa.table(columns), temporary)
            return read_span(temporary).crc

    def count(self, table: Table) -> tuple[list[int], Checksums]:
        self._partition_for(table.rows)
        keys = ", ".join(map(_key, _COLUMNS))
        counts = (
            self._ingested()
            .selectExpr(f"explode(array({keys})) AS key")
            .where("key IS NOT NULL")
            .groupBy("key")
            .agg(F.count("*").alias("seen"))
            .where(F.col("seen") >= min(self._job.frequency_limit, 2**63 - 1))
        )
        written = self._write(counts, "count")
        sizes = dict.fromkeys(_COLUMNS, 0)
        sizes.update(self._tasks.watch(self._counts().groupBy("col").count().collect))
        return list(sizes.values()), written

    def rank(self, table: Table) -> tuple[int, Checksums]:
        """Number each column's values by falling count and then by hash.

        One window over a whole column would run in a single task. So values are grouped by count
        and range of hashes. An id is then the number of values in earlier groups, plus the value's
        rank within its own group.
        """
        self._partition_for(table.rows)
        counts = self._counts().selectExpr("*", f"shiftright(key, {_TIE_BITS}) AS zone")
        groups = (
            counts.groupBy("col", "seen", "zone")
            .agg(F.count("*").alias("size"))
            .selectExpr(
                "seen",
                "zone",
                "sum(size) OVER (PARTITION BY col ORDER BY seen DESC, zone"
                " ROWS UNBOUNDED PRECEDING) - size AS earlier",
            )
        )
        ranked = counts.join(groups, ["seen", "zone"]).selectExpr(
            "col",
            "key",
            "CAST(earlier + row_number() OVER (PARTITION BY seen, zone ORDER BY key) AS INT) AS id",
        )
        written = self._write(ranked.sortWithinPartitions("col", "id"), "rank")
        files = _parquet_files(self._job.file("rank", "rows"))
        seconds = [file.stat().st_size * _BYTE_SECONDS for file in files]
        sums = self._tasks.map(partial(_export_dictionaries, self._job), files, seconds)
        return sum(sums), written

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        """Broadcast each dictionary's most frequent values, and join the rest by shuffle.

        Only the cells that miss the broadcasts are shuffled, all columns in one join. No frequent
        value is among them, so that join is not skewed.
        """
        partitions = self._partition_for(table.rows)
        cutoffs = broadcast_entries(sizes, self._job.broadcast_bytes)  # the last ids to broadcast
        ranked = self._read("rank", "col INT, key LONG, id INT")
        numbered = self._numbered(table)

        def join_frequent(columns: Sequence[int]) -> DataFrame:
            rows = numbered
            for column in columns:
                frequent = ranked.where(f"col = {column} AND id <= {cutoffs[column]}").selectExpr(
                    f"CAST(key & {2**32 - 1} AS LONG) AS frequent{column}", f"id AS id{column}"
                )
                match = F.expr(f"{_unsigned(column)} = frequent{column}")
                rows = rows.join(F.broadcast(frequent), match, "left")
            return rows

        rows = join_frequent(_COLUMNS)
        large = [column for column in _COLUMNS if cutoffs[column] < sizes[column]]
        if large:
            misses = ", ".join(f"IF(id{column} IS NULL, {_key(column)}, NULL)" for column in large)
            rare = " OR ".join(f"(col = {column} AND id > {cutoffs[column]})" for column in large)
            found = (
                join_frequent(large)
                .selectExpr("row", f"explode(array({misses})) AS key")
                .join(ranked.where(rare), "key")
                .groupBy("row")
                .agg(*(F.expr(f"max(IF(col = {c}, id, NULL)) AS rare{c}") for c in large))
            )
            rows = rows.join(found, "row", "left")
        words: dict[int, list[str]] = {}
        for column, (word, shift, _) in enumerate(_packing(sizes)):
            found_id = f"coalesce(id{column}, {f'rare{column}, ' if column in large else ''}0)"
            words.setdefault(word, []).append(f"shiftleft(CAST({found_id} AS LONG), {shift})")
        ids = [f"{' | '.join(terms)} AS ids{word}" for word, terms in words.items()]
        rows = rows.selectExpr(*self._placement(table), "label", *self._dense_columns(), *ids)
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
        train, test, _ = table.split_rows.values()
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
        fields += [f"{name} LONG" for name in self._dense_columns()]
        fields += [f"hash{column} INT" for column in _COLUMNS]
        reader = self._spark.read.schema(", ".join(fields)).option("pathGlobFilter", "*.chunk")
        return reader.parquet(_pattern(self._job.scratch / "ingest"))

    def _counts(self) -> DataFrame:
        counts = self._read("count", "key LONG, seen LONG")
        return counts.selectExpr("*", "CAST(shiftright(key, 32) AS INT) AS col")

    def _dense_columns(self) -> list[str]:
        return [f"dense{word}" for word in range(_DENSE_WORDS[self._job.dense_dtype])]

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


def _unsigned(column: int) -> str:
    return f"(CAST(hash{column} AS LONG) & {2**32 - 1})"


def _key(column: int) -> str:
    """Return SQL that packs a column's number and hash into a LONG, Spark's fastest kind of key."""
    return f"({_unsigned(column)} | {column << 32}L)"


def _pattern(path: Path) -> str:
    """Return a URL that matches exactly this local path.

    Spark treats a path as a glob, and looks on the default file system, which may be HDFS.
    """
    return "file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))


def _parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def _export_dictionaries(job: Job, file: Path) -> int:
    total = 0
    for batch in pq.ParquetFile(file).iter_batches(job.chunk_rows, use_threads=False):
        columns, keys, ids = (batch[name].to_numpy() for name in ("col", "key", "id"))
        for column in np.unique(columns).tolist():
            chosen = columns == column
            total += write_dictionary(job, column, ids[chosen], keys[chosen].astype(np.uint32))
    return total


def _part_files(job: Job, number: int) -> list[Path]:
    return _parquet_files(job.file("encode", f"rows/part={number}"))


def _load(job: Job, sizes: Sequence[int], part: Part) -> Encoded:
    files = _part_files(job, part.source.start)
    rows = pa.concat_tables(pq.ParquetFile(file).read(use_threads=False) for file in files)
    order = np.argsort(rows["key"].to_numpy())
    words = [rows[f"dense{word}"].to_numpy() for word in range(_DENSE_WORDS[job.dense_dtype])]
    ids = []
    for size, (word, shift, width) in zip(sizes, _packing(sizes), strict=True):
        column = rows[f"ids{word}"].to_numpy() >> shift & (1 << width) - 1
        ids.append(column.astype(id_dtype(size + 1))[order])
    dense = np.column_stack(words).view(job.dense_dtype)[order, :DENSE]
    return Encoded(rows["label"].to_numpy().view(np.uint8)[order], dense, ids)
