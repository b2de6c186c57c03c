"""The user's own job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.base.options import PathName, option
from sparkfit.base.units import TIB, human, parse_size, plural
from sparkfit.jobs.custom import sizing
from sparkfit.jobs.custom.sizing import Sizes
from sparkfit.jobs.custom.tables import read_tables, stated_tables
from sparkfit.jobs.options import FILES, FileOptions
from sparkfit.sizing.demand import Concurrency, Demand, Disk, MemoryBudget
from sparkfit.sizing.job import GROWTH, Files, Job, Template
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.spark import Conf, Draft
from sparkfit.storage.locations import is_url

SCRIPT = "job.py"  # The bundle has the script under this name, whatever the user called it.
_MOST_INPUT = 1024 * TIB


def _input_size(given: str | int) -> int:
    size = parse_size(given, "--input-size") if isinstance(given, str) else given
    if not 0 < size <= _MOST_INPUT:
        raise UsageError(f"--input-size is {given}. Give from 1 byte to {human(_MOST_INPUT)}.")
    return size


@dataclass(frozen=True, kw_only=True)
class CustomOptions(FileOptions):
    input_size: str | int | None = option(
        FILES, "SIZE", "For --job custom: the size of its files, as in 300G.", parse=_input_size
    )
    script: PathName | None = option(
        FILES, "FILE", "For --job custom: the PySpark program that run.sh submits."
    )


@dataclass(frozen=True)
class CustomJob(Job):
    sizes: Sizes

    name = "custom"
    title = "your own"
    options = CustomOptions
    stages = ("job",)
    widest_stage = "job"
    packages = ("numpy>=1.22", "pandas>=2", "pyarrow>=17")  # Pandas UDFs and toPandas() need these.
    scales = (1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 3 / 16, 1 / 8, 1 / 16, 1 / 32)
    sparks = ((3, 2), (99,), "the settings for your job need Spark 3.2 or later")
    is_modelled = False
    shares_folders = False

    @classmethod
    def read_input(cls, options: CustomOptions, is_here: bool) -> tuple[Sizes, list[Finding]]:
        paths = options.paths
        if paths.script:
            _read_script(paths.script)
        if options.input_size:
            return sizing.assumed(stated_tables(int(options.input_size))), []
        if paths.input is None or is_url(paths.input):
            unseen = f", and {paths.input} cannot be read from here" if paths.input else ""
            raise UsageError(
                f"--job custom is sized from its input{unseen}. Give --input with a local file or "
                "folder, or --input-size with the size of the files, as in 300G."
            )
        tables, findings = read_tables(paths.input)
        return sizing.assumed(tables), findings

    @classmethod
    def of(cls, options: CustomOptions, data: Sizes, backend: str) -> Self:
        return cls(data)

    @property
    def is_untried(self) -> bool:
        return not self.sizes.measured

    @property
    def stored_bytes(self) -> int:
        return self.sizes.tables.stored_bytes

    @property
    def data_bytes(self) -> int:
        return self.sizes.tables.memory_bytes

    def put_settings(
        self, draft: Draft, stage: str, at_once: Concurrency, memory: MemoryBudget
    ) -> None:
        sizing.put_settings(draft, self.sizes, at_once, memory)

    def demand(
        self, conf: Conf, stage: str, at_once: Concurrency, rates: Mapping[str, float]
    ) -> Demand:
        return sizing.demand(conf, self.sizes, at_once)

    def disk(self, conf: Conf, cores: int) -> Disk:
        """What the job writes as its result is not known."""
        return Disk(self.sizes.scratch_bytes, self.sizes.scratch_bytes, 0)

    @property
    def data_name(self) -> str:
        return f"{human(self.stored_bytes)} of input"

    def describe_data(self) -> str:
        tables = self.sizes.tables
        files = f" in {plural(tables.files, 'file')}" if tables.files else ""
        in_memory = f"about {human(tables.memory_bytes)} in memory, by {tables.basis}"
        return f"{human(tables.stored_bytes)}{files}; {in_memory}"

    def arguments(self, paths: Paths) -> str:
        return "[ARGUMENT...]" if paths.script else "PROGRAM [ARGUMENT...]"

    def advise(self, plan: Plan) -> Iterator[Finding]:
        logging = " with --set spark.eventLog.enabled=true --set spark.eventLog.dir=FOLDER"
        if Conf(plan.spark_conf()).flag("spark.eventLog.enabled"):
            logging = ""
        yield Finding.info(
            "job-assumed",
            "The job's code was not analysed, so the plan assumes that its largest shuffle carries "
            f"every row and column of the input ({human(self.sizes.shuffle_bytes)} of shuffle "
            f"files), that it has {sizing.SHUFFLES_AT_ONCE} times that on disk at once, and that "
            f"each task has a Python worker of {human(sizing.PYTHON_WORKER)}. Joins and splits "
            "stay as Spark has them.",
            f"To measure instead, run it{logging}, and give the event log to `sparkfit tune`.",
        )

    @property
    def is_sized_by_input(self) -> bool:
        return self.sizes.tables.files is not None

    def check_input(self, paths: Paths) -> Iterator[Finding]:
        tables, findings = read_tables(str(paths.input))
        yield from findings
        if tables.stored_bytes > self.stored_bytes * GROWTH:
            now, then = human(tables.stored_bytes), human(self.stored_bytes)
            message = f"{paths.input} has about {now}; the plan is for {then}."
            yield Finding.warning("input-changed", message, "Generate it again.")

    def orders(self, plan: Plan) -> dict[str, Any]:
        return {"script": SCRIPT if plan.paths.script else None}

    def bundle_files(self, plan: Plan, template: Template) -> Files:
        return {SCRIPT: _read_script(plan.paths.script)} if plan.paths.script else {}


def _read_script(path: str) -> bytes:
    if not path.endswith(".py"):
        raise UsageError(
            f"--script takes a Python file, and {path} does not end in .py. For any other "
            "program, leave --script out and give it to run.sh, with its --class if it has one."
        )
    return read_bytes(Path(path))
