"""The `sql` back end: DataFrame operators only, all of which RAPIDS runs on the GPU."""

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
# Spark only carries the dense features, which are final: their bytes travel packed into longs.
_DENSE_WORDS = {"float16": 4, "float32": 7}
_TIE_BITS = 26  # equally frequent values are ranked in 64 ranges, not in one task
_ROW_SECONDS = 1e-7


class SqlBackend:
    def __init__(self, job: Job, tasks: Tasks, spark: SparkSession, slots: int) -> None:
        self._job = job
        self._tasks = tasks
        self._slots = slots
        self._spark = spark.newSession()  # the caller's own settings stay as they are
        # Every join here is planned from exact sizes; Spark would guess from compressed ones.
        self._spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
        self._spark.conf.set("spark.sql.adaptive.autoBroadcastJoinThreshold", "-1")

    @staticmethod
    def store(job: Job, piece: int, number: int, parsed: Parsed) -> None:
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

    def count(self, table: Table) -> list[int]:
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
        self._write(counts, "count")
        sizes = dict.fromkeys(_COLUMNS, 0)
        sizes.update(self._tasks.watch(self._counts().groupBy("col").count().collect))
        return list(sizes.values())

    def rank(self, table: Table) -> None:
        """An id is the number of values in earlier groups, plus the rank within its own group."""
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
        self._write(ranked.sortWithinPartitions("col", "id"), "rank")
        files = _parquet_files(self._job.file("rank", "rows"))
        seconds = [file.stat().st_size * _ROW_SECONDS for file in files]
        self._tasks.map(partial(_export_dictionaries, self._job), files, seconds)

    def encode(self, table: Table, sizes: Sequence[int]) -> None:
        """Broadcast each dictionary's most frequent values, and join the rest by shuffle.

        Only the cells that miss the broadcasts are shuffled, all columns in one join. No frequent
        value is among them, so that join is not skewed.
        """
        partitions = self._partition_for(table.rows)
        heads = broadcast_entries(sizes, self._job.broadcast_bytes)
        ranked = self._read("rank", "col INT, key LONG, id INT")
        numbered = self._numbered(table)

        def with_heads(columns: Sequence[int]) -> DataFrame:
            rows = numbered
            for column in columns:
                head = ranked.where(f"col = {column} AND id <= {heads[column]}").selectExpr(
                    f"CAST(key & {2**32 - 1} AS LONG) AS head{column}", f"id AS id{column}"
                )
                match = F.expr(f"{_unsigned(column)} = head{column}")
                rows = rows.join(F.broadcast(head), match, "left")
            return rows

        rows = with_heads(_COLUMNS)
        long = [column for column in _COLUMNS if heads[column] < sizes[column]]
        if long:
            misses = ", ".join(f"IF(id{column} IS NULL, {_key(column)}, NULL)" for column in long)
            tails = " OR ".join(f"(col = {column} AND id > {heads[column]})" for column in long)
            found = (
                with_heads(long)
                .selectExpr("row", f"explode(array({misses})) AS key")
                .join(ranked.where(tails), "key")
                .groupBy("row")
                .agg(*(F.expr(f"max(IF(col = {c}, id, NULL)) AS tail{c}") for c in long))
            )
            rows = rows.join(found, "row", "left")
        words: dict[int, list[str]] = {}
        for column, (word, shift, _) in enumerate(_packing(sizes)):
            found_id = f"coalesce(id{column}, {f'tail{column}, ' if column in long else ''}0)"
            words.setdefault(word, []).append(f"shiftleft(CAST({found_id} AS LONG), {shift})")
        ids = [f"{' | '.join(terms)} AS ids{word}" for word, terms in words.items()]
        rows = rows.selectExpr(*self._placement(table), "label", *self._dense_columns(), *ids)
        self._write(rows.repartition(partitions, "part"), "encode", "part")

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
        """A row's part (the split, then a stretch of it), and the key that orders rows there."""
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
        """The input with row numbers, which the ingest's tasks could not know."""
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
        partitions = max(self._slots, ceil_div(rows, self._job.chunk_rows))
        self._spark.conf.set("spark.sql.shuffle.partitions", str(partitions))
        return partitions

    def _read(self, stage: str, schema: str) -> DataFrame:
        return self._spark.read.schema(schema).parquet(_pattern(self._job.file(stage, "rows")))

    def _write(self, rows: DataFrame, stage: str, *partition_by: str) -> None:
        writer = rows.write.mode("overwrite").partitionBy(*partition_by)
        writer.option("parquet.enable.dictionary", False)  # few of these values repeat
        self._tasks.watch(partial(writer.parquet, f"file://{self._job.file(stage, 'rows')}"))


def _packing(sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each column's word, first bit and width. Spark spends 8 bytes on a field, however small."""
    word = shift = 0
    for size in sizes:
        if shift + size.bit_length() > 63:
            word, shift = word + 1, 0
        yield word, shift, size.bit_length()
        shift += size.bit_length()


def _unsigned(column: int) -> str:
    return f"(CAST(hash{column} AS LONG) & {2**32 - 1})"


def _key(column: int) -> str:
    """The column and the hash in one long, which Spark groups and joins fastest."""
    return f"({_unsigned(column)} | {column << 32}L)"


def _pattern(path: Path) -> str:
    """Spark reads a path as a glob on the default file system, which may not be the local one."""
    return "file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))


def _parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def _export_dictionaries(job: Job, file: Path) -> None:
    for batch in pq.ParquetFile(file).iter_batches(job.chunk_rows, use_threads=False):
        columns, keys, ids = (batch[name].to_numpy() for name in ("col", "key", "id"))
        for column in np.unique(columns).tolist():
            chosen = columns == column
            write_dictionary(job, column, ids[chosen], keys[chosen].astype(np.uint32))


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
