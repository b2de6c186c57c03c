"""The job's stages in order, on the driver: ingest, count, rank, encode, write, verify."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from sparkfit.base.errors import SparkfitError, UsageError, failure
from sparkfit.base.findings import Finding
from sparkfit.base.units import plural
from sparkfit.preprocess.backend import Backend, Written
from sparkfit.preprocess.background import Background
from sparkfit.preprocess.entries import check_dictionaries, copy_earlier
from sparkfit.preprocess.hadoop import HadoopFolder
from sparkfit.preprocess.ingest import take_in
from sparkfit.preprocess.ingested import Ingested
from sparkfit.preprocess.input.source import Source, discover
from sparkfit.preprocess.journal import OUTPUT
from sparkfit.preprocess.output import raw
from sparkfit.preprocess.output.destination import Folder
from sparkfit.preprocess.output.layout import BLOCK_CRCS, DICTIONARIES, Shape
from sparkfit.preprocess.output.manifest import Manifest, Summary, earlier_values, has_changed
from sparkfit.preprocess.output.values import check_and_record
from sparkfit.preprocess.output.verify import mismatches, plan_checks, report
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.ranks import collapsed, count_notes, divide, shares_without_id, unseen_note
from sparkfit.preprocess.records import Found, Job, Ranks, Table
from sparkfit.preprocess.runners.base import BYTE_SECONDS, Runner
from sparkfit.storage.checksums import Checksums, Span
from sparkfit.storage.files import flush, remove
from sparkfit.storage.places import listed, name_in

_Outcome = tuple[Any, Checksums]  # a stage's result, and the files that it left

_COPIED = "dictionaries"  # the marker of their copies
_REPAIRS = 5  # One repair mends all the damage so far, so this many means that a disk is failing.


class Stages:
    """Fills the journal's staging folder with a verified data set."""

    def __init__(self, backend: Backend, earlier: Manifest | None) -> None:
        self._backend, self._earlier = backend, earlier
        self._job, self._runner, self._reporter = backend.job, backend.runner, backend.reporter
        self._journal, self._background = backend.job.journal, Background()

    def complete(self, source: Source | HadoopFolder) -> Summary:
        """Run the stages that are not done. Whatever turns out to be damaged is made again."""
        damaged: Damaged | None = None
        for _ in range(1 + _REPAIRS):
            self._check_earlier()  # No repair would mend those.
            # Once one file was found damaged, all the others are read too.
            blamed = self._journal.rewind(self._runner.checksums if damaged else None)
            if blamed or damaged:
                files, first = plural(len(blamed) or 1, "file"), blamed[0] if blamed else damaged
                message = f"{files} of unfinished work, first {first}, was damaged or missing."
                message += " What the job needs of that is made again."
                fix = "After a crash this is expected. Otherwise check the disk."
                self._reporter.note(Finding.warning("scratch-damaged", message, fix))
            try:
                return self._run(source)
            except Damaged as error:
                damaged = error
            finally:
                with suppress(FileNotFoundError):  # Either the work was discarded, or it is mended.
                    self._background.finish()
        message = f"Files are still damaged after {_REPAIRS} repairs. The last was {damaged}."
        fix = "Check the disks, and that every machine sees the same scratch and output folders."
        raise failure("output-damaged", message, fix)

    def _run(self, source: Source | HadoopFolder) -> Summary:
        job, backend, earlier = self._job, self._backend, self._earlier
        ingested = msgspec.convert(self._stage("ingest", self._ingest, source), Ingested)
        table, counted, told = ingested.table(job, earlier.summary.counted if earlier else ())
        self._reporter.note(*told)
        found = msgspec.convert(self._stage("count", self._count, table), list[Found])
        ranks = divide(job, found)
        self._stage("rank", self._rank, table, ranks)
        self._stage("encode", self._encode, table, ranks)
        shape = Shape(len(job.schema.dense), ranks.sizes, table.split_rows, table.kept)
        written = msgspec.convert(self._stage("write", backend.write, table, shape), list[Written])
        receipts = ingested.receipts
        lost = sum(each.clicks for each in receipts) - sum(each.clicks for each in written)
        self._stage("verify", self._verify, table, lost)

        told += count_notes(job, ranks, earlier)
        told += collapsed(job, table, ranks, found, written)
        integers, unseen = ingested.integers, None
        if earlier:
            before = earlier.summary.integers
            integers = tuple(map(min, before, integers)) if job.adds_ids else before
            present = map(sum, zip(*(each.present for each in receipts), strict=True))
            unseen = shares_without_id(present, written)
            told.append(unseen_note(job, table, ranks, unseen))
        told += job.format.advise(shape)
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

    def _stage(self, name: str, action: Callable[..., _Outcome], *arguments: object) -> Any:
        """Run a stage unless it is done, and return its result as JSON."""
        if self._journal.is_done(name):
            self._reporter.skip(name)
            return self._journal.result(name)
        with self._reporter.stage(name):
            self._journal.finish(name, *action(*arguments))
            # Deleting waits for the disk, but frees room far faster than the next stage takes it.
            # So no later stage may use one of these names again.
            self._background.begin(remove, self._journal.unneeded())
            return self._journal.result(name)

    def _ingest(self, source: Source | HadoopFolder) -> _Outcome:
        job, earlier = self._job, self._earlier
        if not self._journal.is_done("rank"):
            self._begin_dictionaries()  # They may be most of the output, and the disk is idle now.
        if isinstance(source, HadoopFolder):
            copy = source.copy_to(self._journal, self._runner)
            source = replace(discover(str(copy), job.schema), origin=source.path)
        self._reporter.note(*(each for each in source.findings if each.severity == "warning"))
        if job.schema.keys.has_text:
            from sparkfit.preprocess.input.named.spelling import with_spellings

            known = earlier_values(str(job.earlier.folder), earlier) if earlier else None
            source = with_spellings(source, known)
        return take_in(self._backend, source)

    def _check_earlier(self) -> None:
        """Raise UsageError if the earlier dictionaries are not as they were written."""
        if self._earlier and (folder := self._job.earlier.folder):
            crcs = self._earlier.crc32.items()
            recorded = {folder / name: crc for name, crc in crcs if name.startswith(DICTIONARIES)}
            if changed := recorded.items() - self._runner.checksums(recorded).items():
                raise has_changed(min((path for path, _ in changed), key=str))

    def _count(self, table: Table) -> _Outcome:
        counted = self._backend.count(table)
        self._check_earlier()  # They may have changed meanwhile, and a wrong count must not stay.
        return counted

    def _begin_dictionaries(self) -> list[Span]:
        """Copy the earlier ones, unless that is done."""
        journal = self._journal
        if not journal.is_done(_COPIED):
            spans = copy_earlier(self._job, self._runner)
            if self._earlier and (folder := self._job.earlier.folder):
                for span in spans:
                    name = name_in(journal.staging, span.path)
                    if self._earlier.crc32.get(name, span.crc) != span.crc:
                        raise has_changed(folder / name)
            journal.finish(_COPIED, journal.named(spans), dict.fromkeys(s.path for s in spans))
            self._background.begin(flush, [span.path for span in spans if span.size])
        return journal.spans(journal.result(_COPIED))

    def _rank(self, table: Table, ranks: Ranks) -> _Outcome:
        copied = self._begin_dictionaries()
        self._journal.forget(_COPIED)  # If this stage fails, the copies may be to blame.
        written, files = self._backend.rank(table, ranks)
        self._background.begin(flush, [span.path for span in copied])
        return None, files | check_dictionaries(self._job, self._runner, ranks, copied, written)

    def _encode(self, table: Table, ranks: Ranks) -> _Outcome:
        return None, self._backend.encode(table, ranks.sizes)

    def _verify(self, table: Table, lost_clicks: int) -> _Outcome:
        self._background.finish()  # Files that dead tasks left in the output must be gone.
        self._background.begin(Folder(self._journal.staging).flush)
        faults, written = _read_back(self._job, self._runner, table)
        self._background.finish()
        if lost_clicks:
            message = f"The clicks read and the clicks written differ by {abs(lost_clicks):,}."
            faults.append(Finding.error("output-clicks", message))
        if faults:
            self._journal.discard()
            message = f"The output failed verification and was discarded. {faults[0].message}"
            fix = "Check the machines' memory and disks, then run the same command again."
            raise SparkfitError(f"{message} {fix}", faults)
        return None, written


def _read_back(job: Job, runner: Runner, table: Table) -> tuple[list[Finding], Checksums]:
    """Run `sparkfit verify` on the executors, which also write the checksums of the rows' blocks.

    Returns the errors, and that file's own checksum. Raises Damaged if a file is not as it was
    written. Any other fault is the job's own.
    """
    staging, written = listed(job.journal.staging), job.journal.files(OUTPUT)
    try:
        planned = plan_checks(staging, table.split_rows)
        names = (name_in(staging, path) for path in written)
        sizes = {name: (staging / name).stat().st_size for name in names}
    except (UsageError, FileNotFoundError) as error:
        raise Damaged(str(staging)) from error
    firsts = {staging / name: first for name, first in raw.first_blocks(sizes).items()}
    checks = [check for check in planned.checks if check.file.path in firsts]
    # The files that no format checks are those of kept columns.
    for path in sorted(firsts.keys() - {check.file.path for check in checks}, key=str):
        checks += raw.unjudged(path)
    (crcs := job.journal.staging / BLOCK_CRCS).write_bytes(b"")
    items = [(check, firsts[check.file.path]) for check in checks]
    seconds = [len(check.offsets) * BYTE_SECONDS for check in checks]
    results = runner.map_reads(partial(check_and_record, crcs), items, seconds)
    if damaged := mismatches(written, results, runner.checksums):
        raise Damaged(str(damaged[0]))
    faults = [each for each in report(planned, results).findings if each.severity == "error"]
    if planned.rows != table.split_rows:
        message = f"The output has the rows {planned.rows}, and the input {table.split_rows}."
        faults.append(Finding.error("row-count", message))
    flush([crcs])
    return faults, runner.checksums([crcs])
