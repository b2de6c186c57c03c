"""The record in which a job tells the rest of sparkfit what it needs to know."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sparkfit.base.findings import Finding, Severity
from sparkfit.preprocess.knobs import PREFIX
from sparkfit.sizing.demand import Concurrency, Demand, Disk, MemoryBudget
from sparkfit.sizing.plan import Conversion, Paths, Plan, Work
from sparkfit.spark import Conf, Draft
from sparkfit.spark.versions import SparkRule

if TYPE_CHECKING:
    from sparkfit.preprocess.input.source import Source

BUILTIN_OPTIONS = ("max_ids", "holdout", "dictionaries")  # which no other job takes

Files = dict[str, bytes]  # a bundle's files, by name
Template = Callable[..., bytes]  # renders the file of that name in templates/ for the plan


def _ignores_knobs(work: Work, key: str) -> str | None:
    return "it is the built-in job's" if key.startswith(PREFIX) else None


@dataclass(frozen=True)
class Workload:
    name: str  # as --job takes it
    title: str  # for people; {engine} is filled in
    cpu_engine: str  # the default `Work.engine` without GPUs
    gpu_engine: str  # the only one that uses GPUs
    stages: tuple[str, ...]
    formats: Collection[str]  # the output formats that it writes
    headline: tuple[str, ...]  # its own settings that `generate` shows
    packages: tuple[str, ...]  # what its image installs beside pyspark

    # Adds the job's settings for one stage.
    tune: Callable[[Draft, Work, str, Concurrency, MemoryBudget], None]
    # What one stage needs under anybody's settings, given the machine's calibrated rates.
    demand: Callable[[Conf, Work, str, Concurrency, Mapping[str, float]], Demand]
    disk: Callable[[Conf, Work, int], Disk]  # for so many cores
    spark_conflict: SparkRule

    # The files that it adds to those of every bundle, which include templates/stages-NAME.sh.
    bundle_files: Callable[[Plan, Files, Template], Files]
    # The step after Spark, given each stage's settings and the driver's cores and RAM.
    conversion: Callable[[Work, Mapping[str, Conf], int, int], Conversion] | None = None
    # The modules that its tasks import, if they run Python.
    task_imports: Callable[[Work], tuple[str, ...]] = lambda work: ()
    # Libraries that tasks can do without, each with what it makes faster.
    task_speedups: Callable[[Work], Mapping[str, str]] = lambda work: {}
    # Input that sparkfit reads, and this job would not.
    check_input: Callable[["Source"], Iterable[Finding]] = lambda source: ()
    # Finds the job's code, if that is in a checkout of the user's and not in the bundle.
    check_checkout: Callable[[Paths, Severity], Iterable[Finding]] | None = None
    # Whether it left this output folder unfinished, and will resume there.
    resumes_in: Callable[[Path], bool] = lambda folder: False
    # Why the job would pay no heed to a setting, as a clause.
    ignores: Callable[[Work, str], str | None] = _ignores_knobs
    # What to tell the owner of a finished plan.
    advise: Callable[[Plan], Iterable[Finding]] = lambda plan: ()

    unused_options: tuple[str, ...] = ()
    # The values of `MemoryBudget.scale` that are worth trying, from the fastest.
    scales: tuple[float, ...] = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
    # Its code is the user's. So its footprint is an assumption, on which no error may rest, and it
    # takes its own arguments, names its own output and needs no shared folder.
    is_users: bool = False
    takes_urls: bool = True
    renames_output: bool = True  # it builds its output aside, and renames that into place
    application_per_stage: bool = False  # so each stage can have settings of its own
    prefers_workers: bool = False  # standalone mode is tried before local mode
