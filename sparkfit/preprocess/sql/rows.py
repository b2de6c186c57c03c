"""The `sql` back end's Parquet files in scratch, as Spark and Python's tasks read and write them.

Criteo's dense values travel as the integers that they were, and the writer looks their logarithms
up: Spark has no float16, and a GPU's logarithm need not round as numpy's does. Other logs' dense
values are finished in the ingest, and travel as bytes in LONG columns.
"""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparkfit.base.errors import SparkfitError
from sparkfit.base.units import ceil_div
from sparkfit.preprocess.backend import Part
from sparkfit.preprocess.input.criteo.reader import features
from sparkfit.preprocess.kernels import Coded
from sparkfit.preprocess.output.layout import Encoded, id_dtype
from sparkfit.preprocess.records import Job, Parsed
from sparkfit.preprocess.runners.spark import SparkRunner
from sparkfit.storage.checksums import Checksums
from sparkfit.storage.files import writing
from sparkfit.storage.locations import for_hadoop
from sparkfit.storage.places import Place, StorePath, files_in


class Files(NamedTuple):
    job: Job
    runner: SparkRunner
    spark: SparkSession

    def folder(self, stage: str) -> Place:
        return self.job.file(stage, "rows")

    def read(self, stage: str, schema: str) -> DataFrame:
        return self.spark.read.schema(schema).parquet(pattern(self.folder(stage)))

    def write(self, rows: DataFrame, stage: str, *partition_by: str) -> Checksums:
        writer = rows.write.mode("overwrite").partitionBy(*partition_by)
        writer.option("parquet.enable.dictionary#key", False)  # no key repeats
        if isinstance(folder := self.folder(stage), StorePath):
            # A store renames by copying. Otherwise the driver would wait for each file in turn.
            writer.option("mapreduce.fileoutputcommitter.algorithm.version", 2)
        self.runner.watch(partial(writer.parquet, url_of(folder)))
        return self.runner.checksums(folder.glob("**/*"))

    def release_shuffles(self) -> None:
        """Spark deletes a finished query's shuffle files only once the driver collects garbage."""
        self.spark.sparkContext._jvm.System.gc()  # type: ignore[union-attr]

    def table(self, name: str, schema: str, pairs: Mapping[Any, int]) -> DataFrame:
        """A small table of the driver's. It goes through a file, so that the GPU scans it too."""
        # An earlier stage's table of this name may be in the midst of its deletion.
        path = self.job.journal.scratch / f"{name}-{uuid.uuid4().hex}.parquet"
        names = [field.split()[0] for field in schema.split(",")]
        with writing(path) as file:
            pq.write_table(pa.table([list(pairs), list(pairs.values())], names), file)
        return self.spark.read.schema(schema).parquet(pattern(path))


def pattern(path: Place) -> str:
    """Return a URL that matches exactly this path, as Spark treats one that it reads as a glob."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", url_of(path))


def url_of(path: Place) -> str:
    """Without a scheme, Spark would look on the default file system, which may be HDFS."""
    return for_hadoop(str(path)) if isinstance(path, StorePath) else f"file://{path}"


def has_raw_dense(job: Job) -> bool:
    return job.schema.is_criteo


def dense_columns(job: Job) -> list[str]:
    width = len(job.schema.dense)
    if not has_raw_dense(job):
        width = ceil_div(width * np.dtype(job.format.DENSE_DTYPE).itemsize, 8)
    return [f"dense{n}" for n in range(width)]


def chunk_schema(job: Job) -> str:
    fields = ["chunk LONG", "line INT", "label BYTE"]
    fields += [f"{name} {'INT' if has_raw_dense(job) else 'LONG'}" for name in dense_columns(job)]
    return ", ".join([*fields, *map(job.schema.keys.sql_fields.format, job.columns)])


def store(job: Job, piece: int, chunks: Iterator[Parsed]) -> Checksums:
    return dict(map(partial(_store_chunk, job, piece), count(), chunks))


def _store_chunk(job: Job, piece: int, number: int, parsed: Parsed) -> tuple[Place, int]:
    rows, dense = len(parsed.labels), parsed.dense
    if not has_raw_dense(job):
        dense = np.zeros((rows, len(dense_columns(job))), np.int64)
        dense.view(job.format.DENSE_DTYPE)[:, : len(job.schema.dense)] = parsed.dense
    columns = {"chunk": np.full(rows, piece << 32 | number), "line": np.arange(rows, dtype="i4")}
    columns["label"] = parsed.labels.view(np.int8)
    columns.update(zip(dense_columns(job), dense.T, strict=True))
    for column, given in enumerate(parsed.columns):
        if isinstance(given, Coded):
            columns[f"hash{column}"], columns[f"text{column}"] = _by_row(given)
        else:
            columns[f"hash{column}"] = pa.array(given.hashes.view("i4"), mask=~given.present)
    with writing(path := job.chunk_file(piece, number)) as file:
        pq.write_table(pa.table(columns), file)
    return path, file.crc


def _by_row(column: Coded) -> tuple[pa.Array, pa.Array]:
    """Each row's key, and each value's text in only one of the rows that have it."""
    assert column.texts
    codes, rows = column.codes.astype(np.int64), np.arange(len(column.codes))
    chosen = np.zeros(len(column.keys) + 1, np.int64)
    chosen[codes] = rows
    keys = pa.array(column.keys).take(pa.array(codes - 1, mask=codes == 0))
    is_other = (codes == 0) | (chosen[codes] != rows)
    return keys, column.texts.arrow().take(pa.array(codes - 1, mask=is_other))


def part_files(job: Job, number: int) -> list[Place]:
    return files_in(job.file("encode", f"rows/part={number}"), "*.parquet")


def parquet_file(path: Place) -> pq.ParquetFile:
    """Open a file that will be read whole."""
    if isinstance(path, StorePath):
        return pq.ParquetFile(pa.BufferReader(pa.py_buffer(path.read(0, 2**63))))
    return pq.ParquetFile(path)


def load(job: Job, sizes: Sequence[int], part: Part) -> Encoded:
    """Read a part, which Spark has encoded and sorted, one column at a time."""
    files = [parquet_file(path) for path in part_files(job, part.source.start)]

    def column(name: str, dtype: str) -> np.ndarray:
        tables = (file.read([name], use_threads=False) for file in files)
        return np.asarray(pa.concat_tables(tables)[0].to_numpy(), dtype)

    keys = column("key", "int64")
    if (keys[1:] <= keys[:-1]).any():
        raise SparkfitError("Spark did not keep the order of sorted rows. Use --backend arrow.")
    names, dtype, is_raw = dense_columns(job), job.format.DENSE_DTYPE, has_raw_dense(job)
    dense = np.empty((len(names), part.rows), dtype if is_raw else np.int64)
    for values, name in zip(dense, names, strict=True):
        values[:] = features(column(name, "int32"), job.format) if is_raw else column(name, "int64")
    dense = np.ascontiguousarray(dense.T).view(dtype)[:, : len(job.schema.dense)]
    ids = [column(f"id{n}", id_dtype(size + 1)) for n, size in enumerate(sizes)]
    return Encoded(column("label", "uint8"), dense, ids)
