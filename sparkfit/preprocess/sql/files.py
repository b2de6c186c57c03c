"""How the `sql` back end reads and writes its Parquet files in scratch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparkfit.preprocess.records import Job
from sparkfit.preprocess.runners.spark import SparkRunner
from sparkfit.storage.checksums import Checksums


@dataclass(frozen=True)
class Files:
    job: Job
    runner: SparkRunner
    spark: SparkSession

    def folder(self, stage: str) -> Path:
        return self.job.file(stage, "rows")

    def read(self, stage: str, schema: str) -> DataFrame:
        return self.spark.read.schema(schema).parquet(pattern(self.folder(stage)))

    def write(self, rows: DataFrame, stage: str, *partition_by: str) -> Checksums:
        writer = rows.write.mode("overwrite").partitionBy(*partition_by)
        writer.option("parquet.enable.dictionary#key", False)  # no key repeats
        self.runner.watch(partial(writer.parquet, f"file://{self.folder(stage)}"))
        return self.runner.checksums(self.folder(stage).rglob("*"))

    def release_shuffles(self) -> None:
        """Spark deletes a finished query's shuffle files only once the driver collects garbage."""
        self.spark.sparkContext._jvm.System.gc()  # type: ignore[union-attr]

    def table(self, name: str, schema: str, *columns: Sequence[int | str]) -> DataFrame:
        """A small table of the driver's. It goes through a file, so that the GPU scans it too."""
        path = self.job.journal.scratch / f"{name}.parquet"
        names = [field.split()[0] for field in schema.split(",")]
        pq.write_table(pa.table(list(map(list, columns)), names), path)
        return self.spark.read.schema(schema).parquet(pattern(path))


def pattern(path: Path) -> str:
    """Return a URL that matches exactly this local path.

    Spark treats a path as a glob, and looks on the default file system, which may be HDFS.
    """
    return "file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))
