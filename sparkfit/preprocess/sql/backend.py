"""The `sql` back end, which uses only DataFrame operators that RAPIDS can run on the GPU.

1. Ingest validates Criteo's plain files where they are, and tallies their values in the same pass;
   see sql_scan.py. Python reads any other file, and stores its chunks as Parquet; see sql_rows.py.
2. Count and rank give every distinct value its id; see sql_dictionary.py.
3. Encode reads the rows again, and writes them with their ids, sorted and partitioned by their
   part of the output; see sql_encode.py.
4. Each write task copies one part into the output, and looks up Criteo's dense features.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby

import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.model import TALLIES, Found, Job, Part, Receipt, Scan, Table, Wave
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.runners.spark import SparkRunner
from sparkfit.preprocess.sql import dictionary
from sparkfit.preprocess.sql import rows as sql_rows
from sparkfit.preprocess.sql import scan as sql_scan
from sparkfit.preprocess.sql.dictionary import COUNTS, EARLIER, RANKS
from sparkfit.preprocess.sql.encode import encode
from sparkfit.preprocess.sql.files import Files, pattern
from sparkfit.storage.checksums import Checksums

_ENTRY_SECONDS = 5e-8  # the rough time to save an earlier id, to balance tasks
_BYTE_SECONDS = 1e-7  # the rough time to export a byte of ranked values, to balance tasks
# Measured on CPUs: parsing takes twice as long when Spark fuses it into one huge method.
_PARSING = {"spark.sql.codegen.maxFields": "32"}
# A file that the reader fails on then lacks rows. The plugin would skip a split for the GPU's own
# failures too, such as a lack of memory, so only CPUs may read in this way.
_FORGIVING = {"spark.sql.files.ignoreCorruptFiles": "true", "spark.rapids.sql.enabled": "false"}
_SETTINGS = {
    # This class chooses its broadcasts from exact sizes. Spark would choose from the sizes of
    # compressed files, and could broadcast too much.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
    "spark.sql.ansi.enabled": "false",  # a cast of an invalid field must give null, and not throw
    "spark.sql.caseSensitive": "true",
    "spark.sql.files.ignoreCorruptFiles": "false",
    # Thousands of named files are listed sooner by the driver than by a task for each.
    "spark.sql.sources.parallelPartitionDiscovery.threshold": str(2**31 - 1),
    "spark.rapids.sql.expression.Conv": "true",  # plugins before 25.06 leave it off
}


def _session(spark: SparkSession, settings: Mapping[str, str]) -> SparkSession:
    """A session of its own, so that the caller's settings stay as they are."""
    session = spark.newSession()
    for key, value in settings.items():
        session.conf.set(key, value)
    return session


class SqlBackend:
    """Implements `model.Backend`, which says what each method must do."""

    checks_reads = False  # Parquet has checksums only for its pages, and they are optional
    store = staticmethod(sql_rows.store)

    def __init__(self, job: Job, runner: Runner) -> None:
        assert isinstance(runner, SparkRunner)
        self._job = job
        self._runner = runner
        self._spark = _session(runner.session(), _SETTINGS)
        self._files = Files(job, runner, self._spark)
        # The ingest's tallies spare the count a pass, but only if they are of the accepted files.
        self._tallied: tuple[Scan, Checksums] | None = None

    def scan(self, scan: Scan) -> dict[int, Receipt]:
        scan = sql_scan.with_sound_pages(self._runner, scan)
        try:
            return self._receipts(scan)
        except (Py4JJavaError, PySparkException):
            # The input is to blame only if CPUs cannot take it either.
            on_cpus = _session(self._spark, _SETTINGS | _PARSING | _FORGIVING)
            rest = sql_scan.accepted(replace(self._files, spark=on_cpus), scan)
            if rest == scan:
                raise
        return self._receipts(rest)

    def _receipts(self, scan: Scan) -> dict[int, Receipt]:
        if not scan.files:
            return {}
        self._partition_for(sum(file.rows_about for file in scan.files.values()))
        for key, value in _PARSING.items():
            self._spark.conf.set(key, value)
        tallies = sql_scan.tally(self._job, sql_scan.rows(self._files, scan))
        self._tallied = scan, self._files.write(tallies, TALLIES)
        for key in _PARSING:
            self._spark.conf.unset(key)
        totals = sql_scan.totals(self._files.read(TALLIES, sql_scan.TALLIES))
        return sql_scan.receipts(scan, self._runner.watch(totals.collect))

    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        job, earlier = self._job, None
        self._partition_for(table.rows)
        if slices := job.earlier_slices():
            shutil.rmtree(folder := job.file("count", "earlier"), ignore_errors=True)
            folder.mkdir()
            seconds = [(each.entries.stop - each.entries.start) * _ENTRY_SECONDS for each in slices]
            self._runner.map(partial(dictionary.save_earlier, job), slices, seconds)
            earlier = self._spark.read.schema(EARLIER).parquet(pattern(folder))
        if table.fresh == (range(table.rows),):
            rows, tallies = self._stored(table), self._tallies(table.scan)
        else:  # The scan's tallies do not say which rows they are of.
            rows, tallies = self._numbered(table), None
        written = self._files.write(dictionary.count(job, table, rows, tallies, earlier), "count")
        present, levels = [0] * len(job.columns), [list[tuple[int, int]]() for _ in job.columns]
        found = dictionary.levels(job, self._files.read("count", COUNTS))
        for column, level, values, cells in self._runner.watch(found.collect):
            present[column] += cells
            levels[column].append((level, values))
        return list(map(Found, present, map(tuple, levels))), written

    def _tallies(self, scan: Scan) -> DataFrame | None:
        if not scan.files:
            return None
        tallied, written = self._tallied or (None, {})
        if tallied == scan and self._runner.checksums(written) == written:
            tallies = self._files.read(TALLIES, sql_scan.TALLIES)
        else:
            tallies = sql_scan.tally(self._job, sql_scan.rows(self._files, scan))
        return tallies.where("chunk IS NULL").drop("chunk")

    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        self._partition_for(table.rows)
        ranked = dictionary.rank(self._job, ranks, self._files.read("count", COUNTS))
        written = self._files.write(ranked, "rank")
        files = sorted(self._files.folder("rank").glob("*.parquet"))
        seconds = [file.stat().st_size * _BYTE_SECONDS for file in files]
        sums = self._runner.map(partial(dictionary.export, self._job, ranks), files, seconds)
        return sum(sums), written

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        self._files.release_shuffles()
        rows, ranked = self._numbered(table), self._files.read("rank", RANKS)
        encoded = encode(self._job, table, sizes, rows, ranked, self._partition_for(table.rows))
        return self._files.write(encoded, "encode", "part")

    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        self._files.release_shuffles()
        read = partial(sql_rows.load, self._job, tuple(sizes))
        return [Wave(partial(self._parts, table), read, ())]

    def _parts(self, table: Table) -> list[Part]:
        folders = self._files.folder("encode").glob("part=*")
        numbers = sorted(int(folder.name.removeprefix("part=")) for folder in folders)
        parts = []
        for split, members in groupby(numbers, lambda number: number >> 32):
            offset = 0
            for n in members:
                files = sql_rows.part_files(self._job, n)
                rows = sum(pq.read_metadata(file).num_rows for file in files)
                parts.append(Part(list(table.split_rows)[split], offset, rows, range(n, n + 1)))
                offset += rows
        return parts

    def _numbered(self, table: Table) -> DataFrame:
        """All rows, with the numbers that no task could know while earlier pieces were unread."""
        sources = [stored] if (stored := self._stored(table)) else []
        if table.scan.files:
            sources.append(sql_scan.rows(self._files, table.scan).drop("weight"))
        starts = self._files.table(
            "starts",
            "chunk LONG, first_row LONG",
            [chunk.piece << 32 | chunk.number for chunk in table.chunks],
            [chunk.first_row for chunk in table.chunks],
        )
        joined = reduce(lambda a, b: a.unionByName(b), sources).join(F.broadcast(starts), "chunk")
        return joined.selectExpr("*", "first_row + line AS row")

    def _stored(self, table: Table) -> DataFrame | None:
        """The rows that Python has ingested, if there are any."""
        chunks = (chunk for chunk in table.chunks if chunk.piece not in table.scan.files)
        paths = [pattern(self._job.file("ingest", chunk.name)) for chunk in chunks]
        reader = self._spark.read.schema(sql_rows.chunk_schema(self._job))
        return reader.option("recursiveFileLookup", True).parquet(*paths) if paths else None

    def _partition_for(self, rows: int) -> int:
        """Set and return the shuffle partitions: one per chunk of rows, at least one per slot."""
        partitions = max(self._runner.slots, ceil_div(rows, self._job.chunk_rows))
        self._spark.conf.set("spark.sql.shuffle.partitions", str(partitions))
        return partitions
