"""The job's stages in order, on the driver: ingest, count, rank, encode, write, verify."""

import re
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkfit._version import __version__
from sparkfit.dataset.model import CATEGORICAL
from sparkfit.dataset.source import InputFile, Source, discover
from sparkfit.errors import SparkfitError, UsageError, failure
from sparkfit.findings import Finding
from sparkfit.job.arrow import ArrowBackend
from sparkfit.job.hadoop import HadoopFolder
from sparkfit.job.ingest import Receipt, ingest, table_of
from sparkfit.job.model import Backend, Job, Table
from sparkfit.job.progress import OnProgress, Progress
from sparkfit.job.read_back import read_back
from sparkfit.job.tasks import NO_SPACE, Tasks
from sparkfit.job.workspace import Journal, Workspace, digest
from sparkfit.job.writer import write_part
from sparkfit.locations import local_path
from sparkfit.model.plan import Plan
from sparkfit.output import format_named, layout
from sparkfit.output.destination import Destination, LocalFolder, Summary, examine, write_manifest
from sparkfit.spark.traces import root_cause
from sparkfit.workloads.builtin.knobs import STAGES, Knobs

T = TypeVar("T")

_SCRATCH_FORMAT = 1  # part of the fingerprint: raise it when a scratch file changes its layout
_WRITE_ROW_SECONDS = 4e-7  # roughly, to balance tasks
_END_BYTES = 2**17
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large")


def run_job(
    plan: Plan,
    spark: SparkSession | SparkContext,
    workspace: Workspace,
    progress: OnProgress | None = None,
) -> Summary:
    """Turn `plan.paths.input` into `plan.paths.output`, resuming what was begun.

    The caller holds `workspace.claim()`. The plan gives only options and bounds on memory:
    everything else follows from the input as it is found. `arrow` needs no SQL session, which
    takes seconds to start.
    """
    try:
        return _Run(plan, spark, progress or (lambda _: None)).complete(workspace)
    except (OSError, Py4JError, PySparkException) as error:
        if getattr(error, "errno", None) in NO_SPACE or _DISK_FULL.search(str(error)):
            message = f"The disk is full, under {workspace.scratch} or {workspace.home}."
            fix = "Free some space, and the same command resumes."
            raise failure("disk-full", message, fix) from error
        cause = root_cause(str(error), is_log=False).rstrip(".")
        raise SparkfitError(
            f"The job failed: {cause}. The same command resumes it;"
            f" to start afresh, delete {workspace.home}."
        ) from error


class _Run:
    _journal: Journal

    def __init__(
        self, plan: Plan, spark: SparkSession | SparkContext, progress: OnProgress
    ) -> None:
        self._plan = plan
        self._spark = spark
        self._context = spark if isinstance(spark, SparkContext) else spark.sparkContext
        self._progress = progress
        self._tasks = Tasks(self._context, plan.stages[0].slots, self._report)
        self._current = ("", 0.0)  # the stage, and when it began

    def complete(self, workspace: Workspace) -> Summary:
        work, context = self._plan.work, self._context
        origin, target = str(self._plan.paths.input), str(self._plan.paths.output)
        folder = local_path(target)
        destination: Destination = LocalFolder(folder) if folder else HadoopFolder(context, target)
        earlier = examine(destination)

        path = local_path(origin)
        source = discover(str(path)) if path else HadoopFolder(context, origin)
        options = {
            "backend": work.engine,
            "frequency_limit": work.frequency_limit,
            "seed": work.seed,
            "output_format": work.output_format,
            "skip_bad_rows": work.skip_bad_rows,
        }
        fingerprint = digest((__version__, _SCRATCH_FORMAT, options, _identity(source)))
        if earlier and earlier.fingerprint == fingerprint:
            for stage in STAGES:
                self._progress(Progress(stage, "resumed", 1, 0))
            return earlier.summary

        self._journal = workspace.journal(fingerprint)
        summary = self._stages(source)
        write_manifest(self._journal.staging, fingerprint, options, summary)
        examine(destination)  # again: hours may have passed
        destination.replace_with(self._journal.staging)
        return summary

    def _stages(self, source: Source | HadoopFolder) -> Summary:
        work, journal = self._plan.work, self._journal
        knobs = Knobs.read(self._plan.spark_conf())
        job = Job(
            work.frequency_limit,
            work.seed,
            work.output_format,
            work.skip_bad_rows,
            knobs.chunk_rows,
            knobs.broadcast_bytes,
            journal.scratch,
            journal.staging,
        )
        backend = self._backend(job)

        found = self._stage("ingest", partial(self._ingest, job, backend, source), frees=["input"])
        receipts = [Receipt(**fields) for fields in found]
        table = table_of(receipts)
        sizes = self._stage("count", partial(backend.count, table))
        self._stage("rank", partial(self._rank, job, backend, table))
        encode = partial(backend.encode, table, sizes)
        self._stage("encode", encode, frees=["ingest", "count", "rank"])
        write = partial(self._write, job, backend, table, sizes)
        clicks, nonzero_bytes = self._stage("write", write, frees=["encode"])
        lost = sum(receipt.clicks for receipt in receipts) - clicks
        self._stage("verify", partial(self._verify, job, table, sizes, lost, nonzero_bytes))

        skipped = sum(receipt.skipped for receipt in receipts)
        undefined = sum(receipt.undefined for receipt in receipts)
        cardinalities = tuple(size + 1 for size in sizes)
        return Summary(
            table.split_rows,
            cardinalities,
            skipped,
            undefined,
            _notes(table.rows, skipped, undefined),
        )

    def _stage(self, name: str, action: Callable[[], T], frees: Sequence[str] = ()) -> T:
        """Run a stage unless it is done, then delete the folders that no later one reads."""
        if self._journal.is_done(name):
            self._progress(Progress(name, "resumed", 1, 0))
        else:
            self._current = (name, time.monotonic())
            self._progress(Progress(name, "running", 0, 0))
            (self._journal.scratch / name).mkdir(exist_ok=True)
            self._journal.finish(name, action())
            self._progress(Progress(name, "done", 1, time.monotonic() - self._current[1]))
        for folder in frees:
            self._journal.release(folder)
        result: T = self._journal.result(name)
        return result

    def _report(self, done: int, total: int) -> None:
        name, began = self._current
        self._progress(Progress(name, "running", done / max(total, 1), time.monotonic() - began))

    def _backend(self, job: Job) -> Backend:
        if self._plan.work.engine == "arrow":
            return ArrowBackend(job, self._tasks)
        from sparkfit.job.sql import SqlBackend  # it loads pyarrow, which `arrow` may not need

        spark = SparkSession(self._spark) if isinstance(self._spark, SparkContext) else self._spark
        return SqlBackend(job, self._tasks, spark)

    def _ingest(
        self, job: Job, backend: Backend, source: Source | HadoopFolder
    ) -> list[dict[str, Any]]:
        if isinstance(source, HadoopFolder):
            source.copy_to(job.scratch / "input")
            source = discover(str(job.scratch / "input"))
        return ingest(job, self._tasks, source, backend.store)

    def _rank(self, job: Job, backend: Backend, table: Table) -> None:
        (job.staging / layout.DICTIONARIES).mkdir(exist_ok=True)
        for column in range(CATEGORICAL):
            (job.staging / layout.dictionary_file(column)).write_bytes(b"")
        backend.rank(table)

    def _write(self, job: Job, backend: Backend, table: Table, sizes: Sequence[int]) -> list[int]:
        """Write every part, and return the clicks and the nonzero bytes that were written."""
        for split in layout.SPLITS:
            shutil.rmtree(job.staging / split, ignore_errors=True)
            (job.staging / split).mkdir()
        parts, read = backend.parts(table, sizes)
        seconds = [part.rows * _WRITE_ROW_SECONDS for part in parts]
        counts = self._tasks.map(partial(write_part, job, read), parts, seconds)
        format_named(job.output_format).finish(job.staging, sizes)
        return [sum(each) for each in zip(*counts, strict=True)]

    def _verify(
        self, job: Job, table: Table, sizes: Sequence[int], lost_clicks: int, nonzero_bytes: int
    ) -> None:
        with ThreadPoolExecutor(1) as background:
            flushed = background.submit(LocalFolder(job.staging).flush)
            faults = read_back(job, self._tasks, table, sizes, nonzero_bytes)
            flushed.result()
        if lost_clicks:
            message = f"The clicks read and the clicks written differ by {abs(lost_clicks):,}."
            faults.append(Finding.error("output-clicks", message))
        if faults:
            self._journal.discard()
            raise SparkfitError(
                f"The output failed verification and was discarded. {faults[0].message}"
                " Check the disks, then run the same command again.",
                faults,
            )


def _identity(source: Source | HadoopFolder) -> object:
    """A value that changes whenever the input does, so that stale work is not resumed."""
    if isinstance(source, Source):
        return [
            (file.path, file.day, file.size, file.mtime_ns, _ends_checksum(file))
            for file in source.files
        ]
    files = sorted(tuple(asdict(entry).values()) for entry in source.files())
    if not files:
        raise UsageError(f"There is nothing at {source}. Check the URL.")
    return str(source), files


def _ends_checksum(file: InputFile) -> int:
    """A checksum of a file's two ends, because some tools keep its time when they change it."""
    with Path(file.path).open("rb") as data:
        head = data.read(_END_BYTES)
        data.seek(max(0, file.size - _END_BYTES))
        return zlib.crc32(head + data.read(_END_BYTES))


def _notes(rows: int, skipped: int, undefined: int) -> tuple[Finding, ...]:
    notes = []
    if skipped:
        share = 100 * skipped / (rows + skipped)
        message = f"Bad rows set aside: {skipped:,}, or {share:.3g}% of the input."
        fix = f"They are in {layout.SKIPPED_ROWS}, each with its place and cause."
        notes.append(Finding.warning("rows-skipped", message, fix))
    if undefined:
        message = (
            f"Dense values of -3 or less, where ln(x+3) is undefined, became 0: {undefined:,}."
        )
        notes.append(Finding.warning("dense-undefined", message))
    return tuple(notes)
