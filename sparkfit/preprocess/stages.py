"""The job's stages in order, on the driver: ingest, count, rank, encode, write, verify."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from sparkfit.base.errors import SparkfitError, UsageError, failure
from sparkfit.base.findings import Finding
from sparkfit.base.units import plural
from sparkfit.preprocess import notes
from sparkfit.preprocess.arrow.backend import ArrowBackend
from sparkfit.preprocess.counted import counting
from sparkfit.preprocess.hadoop import HadoopFolder
from sparkfit.preprocess.ingest import Ingested, check_unchanged, chunks_of, day_rows, ingest
from sparkfit.preprocess.input.dataset import short_last_day, split_rows, too_few_rows
from sparkfit.preprocess.input.days import short_list
from sparkfit.preprocess.input.named.kept_types import common_type
from sparkfit.preprocess.input.source import Source, discover
from sparkfit.preprocess.journal import READS, Journal
from sparkfit.preprocess.knobs import STAGES, Knobs
from sparkfit.preprocess.model import TALLIES, Backend, Earlier, Found, Job, Scan, Table, Written
from sparkfit.preprocess.output import format_named, layout
from sparkfit.preprocess.output.destination import LocalFolder
from sparkfit.preprocess.output.dictionaries import DictionaryFiles
from sparkfit.preprocess.output.earlier import earlier_values, has_changed
from sparkfit.preprocess.output.manifest import Manifest, Summary
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.progress import Reporter
from sparkfit.preprocess.ranks import Ranks, divide
from sparkfit.preprocess.read_back import read_back, read_dictionaries
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.settings import MAX_IDS, Settings
from sparkfit.preprocess.waves import write_all
from sparkfit.spark import Conf
from sparkfit.spark.keys import SPLIT
from sparkfit.storage.checksums import Checksums

_Outcome = tuple[Any, Checksums]  # a stage's result, as JSON, and the files that it left

_REPAIRS = 5  # one repair mends all the damage so far, so this many means that a disk is failing


class Stages:
    """Fills the journal's staging folder with a verified data set."""

    def __init__(
        self,
        settings: Settings,
        earlier: Manifest | None,
        runner: Runner,
        journal: Journal,
        reporter: Reporter,
    ) -> None:
        recipe, knobs = settings.recipe, Knobs.read(settings.conf)
        self._journal, self._reporter, self._todo = journal, reporter, list(STAGES)
        self._runner = runner.reporting_to(reporter.advance)
        self._recipe, self._earlier = recipe, earlier
        self._job = Job(
            recipe.schema,
            recipe.frequency_limit,
            recipe.extend or not earlier,
            (recipe.max_ids or MAX_IDS) - 1,
            _dictionaries(settings, earlier),
            recipe.seed,
            recipe.output_format,
            recipe.skip_bad_rows,
            knobs.chunk_rows,
            knobs.broadcast_bytes,
            Conf(settings.conf).size(SPLIT),
            settings.backend == "sql" and recipe.schema.is_criteo,
            journal.scratch,
            journal.staging,
        )
        self._backend: Backend = ArrowBackend(self._job, self._runner)
        if settings.backend == "sql":
            from sparkfit.preprocess.sql.backend import SqlBackend

            self._backend = SqlBackend(self._job, self._runner)

    def complete(self, source: Source | HadoopFolder) -> Summary:
        """Run the stages that are not done. Whatever turns out to be damaged is made again."""
        damaged: Damaged | None = None
        for _ in range(1 + _REPAIRS):
            self._check_earlier()  # No repair would mend those.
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
        found = self._runner.checksums(written)
        return [path for path, crc in written.items() if found.get(path) != crc]

    def _run(self, source: Source | HadoopFolder) -> Summary:
        job, journal = self._job, self._journal
        ingested = msgspec.convert(self._stage("ingest", self._ingest, source), Ingested)
        journal.release("input")
        table, counted, told = self._table(source, ingested)
        self._reporter.note(*told)
        found = msgspec.convert(self._stage("count", self._count, table), list[Found])
        journal.release(TALLIES)
        levels = [each.levels for each in found]
        ranks = divide(levels, job.earlier.sizes, job.frequency_limit, job.last_id)
        self._stage("rank", self._rank, table, ranks)
        # The ranks stay to the end, so that only a damaged pack's own chunks are encoded again.
        journal.release("count")
        self._stage("encode", self._encode, table, ranks.sizes, source)
        for chunk in table.chunks:  # `sql` has needed them all until now.
            job.file("ingest", chunk.name).unlink(missing_ok=True)
        shape = layout.Shape(len(job.schema.dense), ranks.sizes, table.split_rows, table.kept)
        written = self._stage("write", self._write, table, shape)
        receipts, written = ingested.receipts, msgspec.convert(written, dict[str, Written])
        lost = sum(each.clicks for each in receipts) - sum(w.clicks for w in written.values())
        self._stage("verify", self._verify, table, lost)

        told += notes.count_notes(job, ranks, self._earlier)
        told += notes.collapsed(job, table, ranks, found, written)
        integers, unseen = ingested.integers, None
        if self._earlier:
            before = self._earlier.summary.integers
            integers = tuple(map(min, before, integers)) if job.adds_ids else before
            present = map(sum, zip(*(each.present for each in receipts), strict=True))
            unseen = notes.shares_without_id(present, written.values())
            told.append(notes.unseen(job, table, ranks, unseen))
        told += format_named(job.output_format).advise(shape)
        self._reporter.note(*told)
        return Summary(
            table.split_rows,
            tuple(size + 1 for size in ranks.sizes),
            sum(receipt.skipped for receipt in receipts),
            sum(receipt.undefined for receipt in receipts),
            tuple(told),
            job.schema,
            integers,
            unseen,
            table.kept,
            ingested.respelt,
            ranks.pending,
            counted,
        )

    def _table(
        self, source: Source | HadoopFolder, ingested: Ingested
    ) -> tuple[Table, tuple[layout.FileRows, ...], list[Finding]]:
        """Divide the rows into splits, and find those that count."""
        schema, receipts = self._job.schema, ingested.receipts
        days = day_rows(receipts), self._recipe.holdout, ingested.presplit
        UsageError.raise_for(too_few_rows(*days))
        splits, told = split_rows(*days), notes.row_notes(receipts)
        # NVIDIA counts the held-out day too. For other logs, an id is one that training sees.
        deciding = sum(splits.values()) if schema.is_criteo else splits["train"]
        told += () if schema.is_criteo else short_last_day(*days)
        earlier = self._earlier.summary.counted if self._earlier else ()
        rows = deciding if self._job.adds_ids else 0
        fresh, counted, repeated = counting(ingested.files, rows, earlier, ingested.is_one_file)
        kept = tuple(
            common_type(name, (kind for each in receipts for kind in each.kinds[column]))
            for column, name in enumerate(schema.keep)
        )
        scan = self._scan(source, ingested.scanned, ingested.split_bytes)
        table = Table(chunks_of(receipts), splits, scan, ingested.cut, kept, deciding, fresh)
        return table, counted, told + repeated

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
        job, journal, origin = self._job, self._journal, None
        if isinstance(source, HadoopFolder):
            origin, copy = source.path, source.copy_to(job.scratch / "input")
            source = discover(str(copy), job.schema)
        self._reporter.note(*(each for each in source.findings if each.severity == "warning"))
        if not job.schema.is_criteo:
            from sparkfit.preprocess.input.named.spelling_choice import with_spellings

            earlier = self._earlier
            known = earlier_values(str(job.earlier.folder), earlier) if earlier else None
            source = with_spellings(source, known)
        done = None
        if journal.is_done("ingest"):
            done = msgspec.convert(journal.result("ingest"), Ingested)
        lost = set(journal.missing("ingest", self._todo))
        (job.scratch / TALLIES).mkdir(exist_ok=True)
        result, files = ingest(job, self._runner, source, self._backend, done, lost, origin)
        return asdict(result), files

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

    def _check_earlier(self) -> None:
        """Raise UsageError if the earlier dictionaries are not as they were written."""
        if self._earlier and (folder := self._job.earlier.folder):
            crcs = self._earlier.crc32.items()  # Format 1 records none.
            recorded = {folder / n: crc for n, crc in crcs if n.startswith(layout.DICTIONARIES)}
            found = self._runner.checksums(recorded)
            for path, crc in recorded.items():
                if found.get(path) != crc:
                    raise has_changed(path)

    def _count(self, table: Table) -> _Outcome:
        counted = self._backend.count(table)
        self._check_earlier()  # They may have changed meanwhile, and a wrong count must not stay.
        return counted

    def _rank(self, table: Table, ranks: Ranks) -> _Outcome:
        job = self._job
        shutil.rmtree(job.staging / layout.DICTIONARIES, ignore_errors=True)
        (job.staging / layout.DICTIONARIES).mkdir()
        for path in (path for column in job.columns for path in job.dictionary(column).paths):
            path.touch()
            if job.earlier.folder:
                shutil.copyfile(job.earlier.folder / path.relative_to(job.staging), path)
        self._check_earlier()  # Otherwise a change since the count would pass into the copy.
        written, files = self._backend.rank(table, ranks)
        return None, files | read_dictionaries(job, self._runner, ranks, written)

    def _encode(self, table: Table, sizes: Sequence[int], source: Source) -> _Outcome:
        with self._flushing():  # the dictionaries, which may be most of the output
            written = self._backend.encode(table, sizes)
        if table.scan.files:  # which were read again just now
            check_unchanged(source)
        return None, written

    def _write(self, table: Table, shape: layout.Shape) -> _Outcome:
        return write_all(self._job, self._runner, shape, self._backend.waves(table, shape.sizes))

    def _verify(self, table: Table, lost_clicks: int) -> _Outcome:
        self._journal.tidy()
        with self._flushing():
            faults, written = read_back(self._job, self._runner, table, self._journal.output())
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
        return None, written

    @contextmanager
    def _flushing(self) -> Iterator[None]:
        """Put the output so far on the disk, while the cores do something else."""
        with ThreadPoolExecutor(1) as background:
            flushed = background.submit(LocalFolder(self._job.staging).flush)
            yield
            flushed.result()


def _dictionaries(settings: Settings, earlier: Manifest | None) -> Earlier:
    schema = settings.recipe.schema
    nothing, none_pending = (0,) * len(schema.categorical), ((),) * len(schema.categorical)
    if earlier is None:
        return Earlier(None, nothing, nothing, none_pending)
    folder = Path(str(settings.dictionaries))
    files = (DictionaryFiles(folder, schema, column) for column in range(len(nothing)))
    summary, text_bytes = earlier.summary, tuple(each.text_bytes() for each in files)
    return Earlier(folder, summary.shape.sizes, text_bytes, summary.pending or none_pending)
