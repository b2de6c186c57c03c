"""One run of the job, on the driver: what is there already, the stages, and the output's move."""

import re
from dataclasses import replace
from itertools import chain, count, filterfalse

from sparkfit._version import __version__
from sparkfit.base.errors import MORE_FILES, SparkfitError, UsageError, failure
from sparkfit.base.findings import Finding
from sparkfit.base.traces import root_cause
from sparkfit.base.units import MIB, parse_spark_size
from sparkfit.preprocess.arrow.backend import ArrowBackend
from sparkfit.preprocess.backend import Backend
from sparkfit.preprocess.hadoop import HadoopFolder
from sparkfit.preprocess.input.dataset import is_worth_compiling
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import InputFile, Source, discover
from sparkfit.preprocess.journal import OUTPUT, Journal
from sparkfit.preprocess.knobs import STAGES, Knobs, Settings
from sparkfit.preprocess.output.destination import Folder, examine
from sparkfit.preprocess.output.dictionaries import DictionaryFiles
from sparkfit.preprocess.output.manifest import Manifest, Summary, open_earlier, write_manifest
from sparkfit.preprocess.progress import OnProgress, Progress, Reporter
from sparkfit.preprocess.publishing import StoreFolder
from sparkfit.preprocess.records import Earlier, Job
from sparkfit.preprocess.runners.base import NO_SPACE, Runner
from sparkfit.preprocess.stages import Stages
from sparkfit.preprocess.workspace import Workspace, digest
from sparkfit.storage.checksums import read_span
from sparkfit.storage.locations import local_path, needs_hadoop
from sparkfit.storage.locks import Lock
from sparkfit.storage.places import StorePath, each_near, existing, place, real_place
from sparkfit.storage.trial import try_without_writing

_SCRATCH_FORMAT = 8  # It is in the fingerprint. Raise it if old scratch could pass for new.
_SPLIT = 128 * MIB  # documented: the default of spark.sql.files.maxPartitionBytes
_OPTIONS = ("frequency_limit", "seed", "output_format", "skip_bad_rows", "holdout", "max_ids")
_END_BYTES = 2**17
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large")


def run_job(
    settings: Settings, runner: Runner, workspace: Workspace, progress: OnProgress, lock: Lock
) -> Summary:
    """Turn `settings.input` into `settings.output`, resuming what was begun.

    `lock` is from `workspace.claim`. The settings give only options and bounds on memory:
    everything else follows from the input as it is found.
    """

    def report(event: Progress) -> None:
        lock.check()
        progress(event)

    runner = runner.reaching(settings.locations)
    try:
        destination = _folder(settings.output, runner, lock)
        return _run(settings, runner, workspace, destination, Reporter(report))
    except runner.errors as error:
        if getattr(error, "errno", None) in NO_SPACE or _DISK_FULL.search(str(error)):
            message = f"The disk is full, under {workspace.scratch} or {workspace.home}."
            fix = "Free some space, and the same command resumes."
            raise failure("disk-full", message, fix) from error
        if "Too many open files" in str(error):
            message = "The job ran out of open files. The same command resumes it."
            raise failure("open-files", message, MORE_FILES) from error
        cause = root_cause(str(error), is_log=False).rstrip(".")
        fix = f"The same command resumes it; to start afresh, delete {workspace.home}."
        raise SparkfitError(f"The job failed: {cause}. {fix}") from error


def _run(
    settings: Settings,
    runner: Runner,
    workspace: Workspace,
    destination: Folder | HadoopFolder,
    reporter: Reporter,
) -> Summary:
    recipe, origin, earlier = settings.recipe, settings.input, examine(destination)

    schema, kept = recipe.schema, settings.dictionaries
    known = open_earlier(kept, schema, recipe.max_ids) if kept else None
    path = str(local_path(origin) or origin)
    source = HadoopFolder(runner, origin) if needs_hadoop(origin) else discover(path, schema)
    options = {name: getattr(recipe, name) for name in _OPTIONS}
    options |= {"dictionaries": known and known.fingerprint, "extend": recipe.extend}
    fingerprint = digest((__version__, _SCRATCH_FORMAT, options, schema, _identity(source)))
    is_same = earlier and earlier.fingerprint == fingerprint
    if earlier and is_same and earlier.files.keys() <= {e.name for e in destination.files()}:
        for stage in STAGES[:-1]:
            reporter.skip(stage)
        with reporter.stage(STAGES[-1]):
            examine(destination, read_all=True)
        return earlier.summary
    if earlier:
        examine(destination, read_all=True)  # A copy's times do not show what was edited.
        message = f"The output {destination} is this job's, but lacks files, so it is made again."
        remaking = Finding.warning("output-replaced", message)
        reporter.note(remaking if is_same else _replacing(destination, earlier))

    journal, notes = workspace.journal(fingerprint, settings.backend)
    reporter.note(*notes)
    kind: type[Backend] = ArrowBackend
    if settings.backend == "sql":
        from sparkfit.preprocess.sql.backend import SqlBackend as kind
    job = _job(settings, known, journal)
    # Threads would release one another's locks on a disk's files.
    runner = runner.overlapping(job.chunks_at_once if isinstance(destination, StoreFolder) else 1)
    runner = runner.compiling(is_worth_compiling(_text_bytes(source)))
    if runner.compiles:  # A job so large needs them all.
        runner.warm_up()
    backend = kind(job, runner.reporting_to(reporter.advance), reporter)
    summary = Stages(backend, known).complete(source)
    options["backend"] = settings.backend  # The fingerprint lacks it, as the bytes are the same.
    write_manifest(journal.staging, fingerprint, options, summary, journal.files(OUTPUT))
    earlier = examine(destination)  # Hours may have passed since the first look.
    other = earlier if earlier and earlier.fingerprint != fingerprint else None
    destination.replace_with(journal.staging, _kept_suffix(destination, other) if other else None)
    return replace(summary, findings=tuple(reporter.findings))


def _folder(output: str, runner: Runner, lock: Lock) -> Folder | HadoopFolder:
    if not isinstance(path := real_place(output), StorePath):
        return Folder(path) if path else HadoopFolder(runner, output)
    try_without_writing(path)
    return StoreFolder(path, runner.reporting_to(lambda *_: lock.check()), lock)


def _job(settings: Settings, known: Manifest | None, journal: Journal) -> Job:
    recipe, knobs = settings.recipe, Knobs.read(settings.conf)
    nothing = (0,) * len(recipe.schema.categorical)
    earlier = Earlier(None, nothing, nothing, ((),) * len(nothing))
    if known:
        folder, keys = place(str(settings.dictionaries)), recipe.schema.keys
        texts = existing(DictionaryFiles(folder, keys, n).paths[-1] for n in range(len(nothing)))
        text_bytes = tuple(path.stat().st_size for path in texts) if keys.has_text else nothing
        earlier = Earlier(folder, known.summary.shape.sizes, text_bytes, known.summary.pending)
    split = parse_spark_size(settings.conf.get("spark.sql.files.maxPartitionBytes", "")) or _SPLIT
    return Job(**vars(recipe), **vars(knobs), earlier=earlier, journal=journal, split_bytes=split)


def _text_bytes(source: Source | HadoopFolder) -> int:
    if isinstance(source, Source):
        return sum(Piece.whole(file).text_bytes for file in source.files)
    return sum(entry.size for entry in source.files())


def _kept_suffix(destination: Folder | HadoopFolder, earlier: Manifest) -> str:
    first = f".replaced-{earlier.fingerprint}"
    suffixes = chain([first], (f"{first}-{n}" for n in count(2)))
    return next(filterfalse(destination.has_sibling, suffixes))


def _replacing(destination: Folder | HadoopFolder, earlier: Manifest) -> Finding:
    kept = "The earlier dictionaries and sparkfit.json, which a model trained on that set needs,"
    message = f"This run replaces the data set in {destination}, and the new ids may differ."
    message += f" {kept} are kept in {destination}{_kept_suffix(destination, earlier)}."
    if not earlier.has_checksums:
        message += " That set has no checksums, so an edit to its rows would be lost unnoticed."
    fix = "To keep its rows too, give each run its own output."
    return Finding.warning("output-replaced", message, fix)


def _identity(source: Source | HadoopFolder) -> object:
    """A value that changes whenever the input does, so that stale work is not resumed."""
    if isinstance(source, Source):
        ends = each_near(place(source.path), _ends_checksum, source.files)
        return [(f.path, f.day, f.size, f.mtime_ns, next(ends)) for f in source.files]
    if not (files := sorted(map(tuple, source.files()))):
        raise UsageError(f"There is nothing at {source}. Check the URL.")
    return str(source), files


def _ends_checksum(file: InputFile) -> list[int]:
    """Checksums of a file's two ends, because some tools keep its time when they change it."""
    starts = (0, max(0, file.size - _END_BYTES))
    return [read_span(file.place, start, _END_BYTES).crc for start in starts]
