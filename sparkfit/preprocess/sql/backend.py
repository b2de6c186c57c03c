"""The `sql` back end, which uses only DataFrame operators that RAPIDS can run on the GPU.

1. Ingest validates Criteo's plain files where they are, and tallies their values in the same pass;
   see scan.py. Python reads any other file, and stores its chunks as Parquet; see rows.py.
2. Count and rank give every distinct value its id; see queries.py.
3. Encode reads the rows again, and writes them with their ids, sorted and partitioned by their
   part of the output.
4. Each write task copies one part into the output, and looks up Criteo's dense features.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial, reduce
from itertools import groupby

import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfit.base.findings import Finding
from sparkfit.base.units import ceil_div
from sparkfit.preprocess.backend import Backend, Part, Wave
from sparkfit.preprocess.ingest import Ingest
from sparkfit.preprocess.input.days import short_list
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import Source, changed, stamp
from sparkfit.preprocess.journal import TALLIES
from sparkfit.preprocess.records import Cut, Found, Ranks, Receipt, Table
from sparkfit.preprocess.runners.spark import SparkRunner
from sparkfit.preprocess.sql import queries, rows, scan
from sparkfit.preprocess.sql.rows import Files, pattern
from sparkfit.preprocess.sql.scan import Scan
from sparkfit.storage.checksums import Checksums
from sparkfit.storage.places import Place, each_near, existing, files_in, place

_ENTRY_SECONDS = 5e-8  # the rough time to save an earlier id, to balance tasks
_BYTE_SECONDS = 1e-7  # the rough time to export a byte of ranked values, to balance tasks
# Measured on CPUs: parsing takes twice as long when Spark fuses it into one huge method.
_MAX_FIELDS, _FEW_FIELDS = "spark.sql.codegen.maxFields", "32"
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


def _rows(path: Place) -> int:
    with path.open("rb") as file:
        return int(pq.read_metadata(file).num_rows)


class SqlBackend(Backend):
    """Parquet's checksums are optional, so each step checks its inputs before it starts."""

    runner: SparkRunner

    @cached_property
    def _files(self) -> Files:
        return Files(self.job, self.runner, _session(self.runner.session(), _SETTINGS))

    def ingest(self, source: Source, cut: Cut, pieces: dict[int, Piece]) -> list[Receipt]:
        import msgspec  # The dry run imports this module on executors, which need not have it.

        job, journal = self.job, self.job.journal
        first = {piece.file.path: number for number, piece in reversed(pieces.items())}
        # Only Python sets rows aside, and a copy is gone by the time that it would be read again.
        may_scan = job.schema.is_criteo and not (job.skip_bad_rows or source.origin)
        if not journal.is_done("ingest-scan"):
            plain = {first[f.path]: f for f in source.plain_files if may_scan and f.rows_about}
            journal.finish("ingest-scan", *self.scan(Scan(plain, cut.split_bytes)))
        receipts = msgspec.convert(journal.result("ingest-scan"), list[Receipt])
        scanned = {receipt.piece for receipt in receipts}
        rest = {n: piece for n, piece in pieces.items() if first[piece.file.path] not in scanned}
        if may_scan and rest:
            others = list(dict.fromkeys(piece.file.place for piece in rest.values()))
            text = "uncompressed text as Criteo wrote it: tabs, LF, no quotes and no header"
            message = f"Python read {short_list(others)} on CPUs."
            message += f" Spark's own scan takes only Parquet, and {text}. The result is the same."
            self.reporter.note(Finding.info("input-doubted", message))
        ingest = Ingest(job, cut, rows.store, rows.has_raw_dense(job))
        return receipts + ingest.run(self.runner, rest)

    def scan(self, given: Scan) -> tuple[list[Receipt], Checksums]:
        """Returns the receipts of the files that need no Python, and the files of their tallies."""
        sound = scan.with_sound_pages(self.runner, given)
        try:
            return self._tally(sound)
        except (Py4JJavaError, PySparkException):
            # The input is to blame only if CPUs cannot take it either.
            on_cpus = _session(
                self._files.spark, _SETTINGS | _FORGIVING | {_MAX_FIELDS: _FEW_FIELDS}
            )
            rest = scan.accepted(self._files._replace(spark=on_cpus), sound)
            if rest == sound:
                raise
        return self._tally(rest)

    def _tally(self, given: Scan) -> tuple[list[Receipt], Checksums]:
        if not given.files:
            return [], {}
        self._partition_for(sum(file.rows_about for file in given.files.values()))
        self._files.spark.conf.set(_MAX_FIELDS, _FEW_FIELDS)
        written = self._files.write(scan.tally(self.job, scan.rows(self._files, given)), TALLIES)
        self._files.spark.conf.unset(_MAX_FIELDS)
        receipts = scan.receipts(self.runner, given, self._files.read(TALLIES, scan.TALLY))
        # The tallies spare the count a pass, but only if they are of just the accepted files.
        return receipts, written if len(receipts) == len(given.files) else {}

    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        job, earlier = self.job, None
        job.journal.check_inputs("count", self.runner.checksums)
        self._partition_for(table.rows)
        if parts := job.earlier_entries():
            (folder := job.file("count", "earlier")).mkdir(exist_ok=True)
            seconds = [len(each.places) * _ENTRY_SECONDS for each in parts]
            self.runner.map(partial(queries.save_earlier, job), parts, seconds)
            earlier = self._files.spark.read.schema(queries.EARLIER).parquet(pattern(folder))
        if table.fresh == (range(table.rows),):
            stored, tallies = self._stored(table), self._tallies(table) if table.scanned else None
        else:  # The scan's tallies do not say which rows they are of.
            stored, tallies = self._numbered(table), None
        written = self._files.write(queries.count(job, table, stored, tallies, earlier), "count")
        levels = queries.levels(job, self._files.read("count", queries.COUNTS))
        found = self.runner.watch(levels.collect)
        return [Found(column, cells, ((level, n),)) for column, level, n, cells in found], written

    def _tallies(self, table: Table) -> DataFrame:
        if self.job.journal.files(TALLIES):
            tallies = self._files.read(TALLIES, scan.TALLY)
        else:
            tallies = scan.tally(self.job, self._scanned(table))
        return tallies.where("chunk IS NULL").drop("chunk")

    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        self.job.journal.check_inputs("rank", self.runner.checksums)
        self._partition_for(table.rows)
        ranked = queries.rank(self.job, ranks, self._files.read("count", queries.COUNTS))
        written = self._files.write(ranked, "rank")
        files = files_in(self._files.folder("rank"), "*.parquet")
        seconds = [file.stat().st_size * _BYTE_SECONDS for file in files]
        sums = self.runner.map(partial(queries.export, self.job, ranks), files, seconds)
        return sum(sums), written

    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        self.job.journal.check_inputs("encode", self.runner.checksums)
        self._files.release_shuffles()
        partitions = self._partition_for(table.rows)
        every, ranked = self._numbered(table), self._files.read("rank", queries.RANKS)
        encoded = queries.encode(self.job, table, sizes, every, ranked, partitions)
        written = self._files.write(encoded, "encode", "part")
        # They were read again just now.
        now = {str(p): stamp(p) for p in existing(place(f.path) for f in table.scanned.values())}
        for file in table.scanned.values():
            if now.get(file.path) != (file.size, file.mtime_ns):
                raise changed(file.path)
        return written

    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        self.job.journal.check_inputs("write", self.runner.checksums)
        self._files.release_shuffles()
        return [Wave(lambda: (self._parts(table), partial(rows.load, self.job, sizes)), ())]

    def _parts(self, table: Table) -> list[Part]:
        files, counts = files_in(self._files.folder("encode"), "part=*/*.parquet"), Counter[int]()
        sizes = each_near(self.job.journal.scratch, _rows, files)
        for file, count in zip(files, sizes, strict=True):
            counts[int(file.parent.name.removeprefix("part="))] += count
        parts, splits = [], list(table.split_rows)
        for split, members in groupby(sorted(counts), lambda number: number >> 32):
            offset = 0
            for n in members:
                parts.append(Part(splits[split], offset, counts[n], range(n, n + 1)))
                offset += counts[n]
        return parts

    def _numbered(self, table: Table) -> DataFrame:
        """All rows, with the numbers that no task could know while earlier pieces were unread."""
        sources = [stored] if (stored := self._stored(table)) else []
        if table.scanned:
            sources.append(self._scanned(table).drop("weight"))
        firsts = {chunk.piece << 32 | chunk.number: chunk.first_row for chunk in table.chunks}
        starts = self._files.table("starts", "chunk LONG, first_row LONG", firsts)
        joined = reduce(lambda a, b: a.unionByName(b), sources).join(F.broadcast(starts), "chunk")
        return joined.selectExpr("*", "first_row + line AS row")

    def _scanned(self, table: Table) -> DataFrame:
        return scan.rows(self._files, Scan(table.scanned, table.cut.split_bytes))

    def _stored(self, table: Table) -> DataFrame | None:
        """The rows that Python has ingested, if there are any."""
        chunks = (chunk for chunk in table.chunks if chunk.piece not in table.scanned)
        paths = [pattern(self.job.chunk_file(chunk.piece, chunk.number)) for chunk in chunks]
        reader = self._files.spark.read.schema(rows.chunk_schema(self.job))
        return reader.option("recursiveFileLookup", True).parquet(*paths) if paths else None

    def _partition_for(self, count: int) -> int:
        """Set and return the shuffle partitions: one per chunk of rows, at least one per slot."""
        partitions = max(self.runner.slots, ceil_div(count, self.job.chunk_rows))
        self._files.spark.conf.set("spark.sql.shuffle.partitions", str(partitions))
        return partitions
