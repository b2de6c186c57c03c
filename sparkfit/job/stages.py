"""The job's stages in order, on the driver: ingest, count, rank, encode, write, verify."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyspark import SparkContext
from pyspark.sql import SparkSession

from sparkfit.checksums import Checksums
from sparkfit.dataset.days import short_list
from sparkfit.dataset.source import Source, discover
from sparkfit.errors import SparkfitError, UsageError, failure
from sparkfit.findings import Finding
from sparkfit.job.arrow import ArrowBackend
from sparkfit.job.hadoop import HadoopFolder
from sparkfit.job.ingest import check_unchanged, ingest, row_notes, table_of
from sparkfit.job.journal import READS, Journal
from sparkfit.job.model import TALLIES, Backend, Cut, Earlier, Job, Receipt, Scan, Table
from sparkfit.job.progress import Reporter
from sparkfit.job.read_back import read_back, read_dictionaries
from sparkfit.job.storage import Damaged
from sparkfit.job.tasks import Tasks
from sparkfit.job.waves import write_all
from sparkfit.model.plan import MAX_IDS, Plan
from sparkfit.output import format_named, layout
from sparkfit.output.destination import LocalFolder
from sparkfit.output.dictionaries import DictionaryFiles
from sparkfit.output.manifest import Manifest, Summary
from sparkfit.spark import Conf
from sparkfit.spark.keys import SPLIT
from sparkfit.units import plural
from sparkfit.workloads.builtin.knobs import STAGES, Knobs

_Outcome = tuple[Any, Checksums]  # a stage's result, as JSON, and the files that it left

_MOST_UNSEEN = 0.99  # assumed: if more of a column's values are new, their spelling has changed
_REPAIRS = 5  # one repair mends all the damage so far, so this many means that a disk is failing


class Stages:
    """Fills the journal's staging folder with a verified data set."""

    def __init__(
        self,
        plan: Plan,
        earlier: Manifest | None,
        spark: SparkSession | SparkContext,
        journal: Journal,
        reporter: Reporter,
    ) -> None:
        work, knobs = plan.work, Knobs.read(plan.spark_conf())
        context = spark if isinstance(spark, SparkContext) else spark.sparkContext
        self._journal, self._reporter, self._todo = journal, reporter, list(STAGES)
        self._tasks = Tasks(context, plan.stages[0].slots, reporter.advance)
        self._work, self._earlier = work, earlier
        self._job = Job(
            work.clicks.schema,
            work.frequency_limit if work.extend or not earlier else 2**63 - 1,
            (work.max_ids or MAX_IDS) - 1,
            _dictionaries(plan, earlier),
            work.seed,
            work.output_format,
            work.skip_bad_rows,
            knobs.chunk_rows,
            knobs.broadcast_bytes,
            Conf(plan.spark_conf()).size(SPLIT),
            work.engine == "sql" and work.clicks.schema.is_criteo,
            journal.scratch,
            journal.staging,
        )
        self._backend: Backend = ArrowBackend(self._job, self._tasks)
        if work.engine == "sql":
            from sparkfit.job.sql import SqlBackend  # it loads pyarrow, which `arrow` may not need

            session = SparkSession(spark) if isinstance(spark, SparkContext) else spark
            self._backend = SqlBackend(self._job, self._tasks, session)

    def complete(self, source: Source | HadoopFolder) -> Summary:
        """Run the stages that are not done. Whatever turns out to be damaged is made again."""
        damaged: Damaged | None = None
        for _ in range(1 + _REPAIRS):
            self._rewind(damaged)
            try:
                return self._run(source)
            except Damaged as error:
                damaged = error
        raise failure(
            "output-damaged",
            f"Files are still damaged after {_REPAIRS} repairs. The last was {damaged}.",
            "Check the disks, and that every machine sees the same scratch and output folders.",
        )

    def _rewind(self, damaged: Damaged | None) -> None:
        """Find the stages to run. Once one file was found damaged, all the others are read too."""
        lost = self._journal.sweep()
        for path in filter(Path.exists, self._unsound(STAGES) if damaged else ()):
            path.unlink()
            lost.append(path)
        self._todo, missing = self._journal.rewind()
        if names := list(map(str, lost or missing or filter(None, [damaged]))):
            message = (
                f"{plural(len(names), 'file')} of unfinished work, first {names[0]}, was found"
                " damaged or missing. What the job needs of that is made again."
            )
            fix = "After a crash this is expected. Otherwise check the disk."
            self._reporter.note(Finding.warning("scratch-damaged", message, fix))

    def _unsound(self, stages: Sequence[str]) -> list[Path]:
        """Read the files of these stages, and return those that have changed or are gone."""
        written = self._journal.files(*stages)
        found = self._tasks.checksums(written)
        return [path for path, crc in written.items() if found.get(path) != crc]

    def _run(self, source: Source | HadoopFolder) -> Summary:
        journal = self._journal
        ingested = self._stage("ingest", self._ingest, source)
        receipts = [Receipt(**each) for each in ingested["receipts"]]
        journal.release("input")
        scan = self._scan(source, ingested["scanned"], ingested["split_bytes"])
        table = table_of(receipts, self._work.holdout, scan, Cut(*ingested["cut"]))
        self._reporter.note(*(notes := row_notes(receipts)))
        added = self._stage("count", self._count, table)
        journal.release(TALLIES)
        known = self._job.earlier.sizes
        sizes = tuple(min(sum(each), self._job.last_id) for each in zip(known, added, strict=True))
        self._stage("rank", self._rank, table, sizes)
        # The ranks stay to the end, so that only a damaged pack's own chunks are encoded again.
        journal.release("count")
        self._stage("encode", self._encode, table, sizes, source)
        for chunk in table.chunks:  # `sql` has needed them all until now.
            self._job.file("ingest", chunk.name).unlink(missing_ok=True)
        shape = layout.Shape(len(self._job.schema.dense), sizes, table.split_rows)
        clicks, *with_ids = self._stage("write", self._write, table, shape)
        self._stage("verify", self._verify, table, sum(each.clicks for each in receipts) - clicks)
        integers, unseen = ingested["integers"], None
        advice = format_named(self._job.output_format).advise(shape)
        if self._earlier:
            before = self._earlier.summary.integers
            integers = map(min, before, integers) if self._work.extend else before
            present = map(sum, zip(*(each.present for each in receipts), strict=True))
            unseen = tuple((n - ids) / max(1, n) for n, ids in zip(present, with_ids, strict=True))
            advice.insert(0, _unseen(self._job, unseen, sum(sizes) - sum(known)))
        self._reporter.note(*advice)
        return Summary(
            table.split_rows,
            tuple(size + 1 for size in sizes),
            sum(receipt.skipped for receipt in receipts),
            sum(receipt.undefined for receipt in receipts),
            (*notes, *advice),
            self._job.schema,
            tuple(integers),
            unseen,
        )

    def _stage(self, name: str, action: Callable[..., _Outcome], *arguments: object) -> Any:
        """Run a stage unless it is done, and return its result."""
        if name not in self._todo:
            self._reporter.skip(name)
            return self._journal.result(name)
        with self._reporter.stage(name):
            if not self._backend.checks_reads and (unsound := self._unsound(READS.get(name, ()))):
                raise Damaged(str(unsound[0]))
            (self._job.scratch / name).mkdir(exist_ok=True)
            result, files = action(*arguments)
            self._journal.finish(name, result, files)
        return result

    def _ingest(self, source: Source | HadoopFolder) -> _Outcome:
        stays = isinstance(source, Source)
        if isinstance(source, HadoopFolder):
            source.copy_to(self._job.scratch / "input")
            source = discover(str(self._job.scratch / "input"), self._job.schema)
        self._reporter.note(*(each for each in source.findings if each.severity == "warning"))
        done = self._journal.result("ingest") if self._journal.is_done("ingest") else None
        lost = set(self._journal.missing("ingest", self._todo))
        (self._job.scratch / TALLIES).mkdir(exist_ok=True)
        return ingest(self._job, self._tasks, source, self._backend, done, lost, stays=stays)

    def _scan(self, source: Source | HadoopFolder, pieces: dict[str, int], split: int) -> Scan:
        """The files that the ingest left to Spark's own scan. Says which of Criteo's it did not."""
        files = source.files if isinstance(source, Source) else ()
        others = [Path(file.path) for file in files if file.path not in pieces]
        if others and self._job.raw_dense and not self._job.skip_bad_rows:
            message = (
                f"Python read {short_list(others)} on CPUs. Spark's own scan takes only Parquet,"
                " and uncompressed text as Criteo wrote it: tabs, LF, no quotes and no header."
                " The result is the same."
            )
            self._reporter.note(Finding.info("input-doubted", message))
        return Scan({pieces[file.path]: file for file in files if file.path in pieces}, split)

    def _count(self, table: Table) -> _Outcome:
        if self._earlier and (folder := self._job.earlier.folder):
            recorded = {folder / name: crc for name, crc in self._earlier.crc32.items()}
            paths = (p for c in self._job.columns for p in self._job.dictionary(c, folder).paths)
            for path, crc in self._tasks.checksums(paths).items():
                if recorded.get(path, crc) != crc:  # format 1 records none
                    raise UsageError(f"{path} has changed since it was written. Copy it again.")
        return self._backend.count(table)

    def _rank(self, table: Table, sizes: Sequence[int]) -> _Outcome:
        job = self._job
        (job.staging / layout.DICTIONARIES).mkdir(exist_ok=True)
        for path in (path for column in job.columns for path in job.dictionary(column).paths):
            path.write_bytes(b"")
            if job.earlier.folder:
                shutil.copyfile(job.earlier.folder / path.relative_to(job.staging), path)
        written, files = self._backend.rank(table)
        return None, files | read_dictionaries(job, self._tasks, sizes, written)

    def _encode(self, table: Table, sizes: Sequence[int], source: Source) -> _Outcome:
        with self._flushing():  # the dictionaries, which may be most of the output
            written = self._backend.encode(table, sizes)
        if table.scan.files:  # which were read again just now
            check_unchanged(source)
        return None, written

    def _write(self, table: Table, shape: layout.Shape) -> _Outcome:
        return write_all(self._job, self._tasks, shape, self._backend.waves(table, shape.sizes))

    def _verify(self, table: Table, lost_clicks: int) -> _Outcome:
        self._journal.tidy()
        with self._flushing():
            faults = read_back(self._job, self._tasks, table, self._journal.output())
        if lost_clicks:
            message = f"The clicks read and the clicks written differ by {abs(lost_clicks):,}."
            faults.append(Finding.error("output-clicks", message))
        if faults:
            self._journal.discard()
            raise SparkfitError(
                f"The output failed verification and was discarded. {faults[0].message}"
                " Check the machines' memory and disks, then run the same command again.",
                faults,
            )
        return None, {}

    @contextmanager
    def _flushing(self) -> Iterator[None]:
        """Put the output so far on the disk, while the cores do something else."""
        with ThreadPoolExecutor(1) as background:
            flushed = background.submit(LocalFolder(self._job.staging).flush)
            yield
            flushed.result()


def _dictionaries(plan: Plan, earlier: Manifest | None) -> Earlier:
    schema = plan.work.clicks.schema
    nothing = (0,) * len(schema.categorical)
    if earlier is None:
        return Earlier(None, nothing, nothing)
    folder = Path(str(plan.paths.dictionaries))
    files = (DictionaryFiles(folder, schema, column) for column in range(len(nothing)))
    return Earlier(folder, earlier.summary.shape.sizes, tuple(each.text_bytes() for each in files))


def _unseen(job: Job, shares: Sequence[float], added: int) -> Finding:
    worst = sorted(zip(shares, job.schema.categorical, strict=True), reverse=True)[:3]
    listed = ", ".join(f"{name} {share:.1%}" for share, name in worst)
    message = (
        f"The ids of {job.earlier.folder} were kept, and {added:,} were added. The largest shares "
        f"of values that have no id, and so got 0: {listed}."
    )
    if any(s > _MOST_UNSEEN and size for s, size in zip(shares, job.earlier.sizes, strict=True)):
        fix = "Check that the values are spelt as before: True is not true, and 7.0 is not 7."
        return Finding.warning("values-unseen", message, fix)
    return Finding.info("values-unseen", message)
