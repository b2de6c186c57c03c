"""sparkfit's own job, as the planner and the checks see it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Self

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, listed
from sparkfit.base.options import PathName, option
from sparkfit.jobs import click_logs, dlrm
from sparkfit.jobs.builtin import disk as disks
from sparkfit.jobs.builtin import sizing
from sparkfit.jobs.builtin.work import Work, compiles, is_scanned
from sparkfit.jobs.options import CLICK_LOGS, FILES, ClickLogOptions
from sparkfit.preprocess import knobs
from sparkfit.preprocess.input.dataset import Dataset
from sparkfit.preprocess.knobs import MAX_IDS, Recipe, Settings
from sparkfit.preprocess.output.layout import values_in
from sparkfit.preprocess.output.manifest import Manifest, open_earlier
from sparkfit.preprocess.schema import Schema
from sparkfit.sizing.job import Files, Template
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.storage.locations import cloud_of, needs_hadoop

# Tasks run the functions of these modules, and of their back end's.
_TASK_MODULES = ("runners.spark", "output.values")
_option = partial(option, CLICK_LOGS)


@dataclass(frozen=True, kw_only=True)
class BuiltinOptions(ClickLogOptions):
    backend: str | None = option(
        FILES,
        "arrow|sql",
        "arrow uses CPUs, and sql GPUs if there are any. With GPUs, a plan takes sql where that "
        "fits, and run the faster.",
        choices=("arrow", "sql"),
    )
    max_ids: int | None = _option(
        "N", "The most rows in a table, id 0 included. Frequent values stay.", limits=(1, MAX_IDS)
    )
    holdout: int | None = _option(
        "N",
        "The last N days, halved, are test and validation. Default: 1, or the last seventh of "
        "a lone day.",
        limits=(0, 10_000),
    )
    seed: int = _option("N", "Of the shuffle. Default: 0.", 0, limits=(0, 2**63 - 1))
    skip_bad_rows: bool = _option("", "Set unreadable rows aside, and count them.", False)
    dictionaries: PathName | None = _option("DIR", "Encode with the ids of this earlier output.")
    extend: bool = _option("", "With --dictionaries, new values get the next ids.", False)

    def __post_init__(self) -> None:
        if self.extend and not self.dictionaries:
            raise UsageError("--extend adds to an earlier output. Name it: --dictionaries DIR.")

    @property
    def held_out_days(self) -> int:
        return 1 if self.holdout is None else self.holdout

    @cached_property
    def earlier(self) -> Manifest | None:
        """The record of the output that --dictionaries names."""
        kept = self.paths.dictionaries
        return open_earlier(kept, self.schema, self.max_ids) if kept else None


@dataclass(frozen=True)
class BuiltinJob(Work):
    name = "builtin"
    options = BuiltinOptions
    stages = knobs.STAGES
    widest_stage = knobs.STAGES[0]
    modules = ("sparkfit.preprocess.application",)
    packages = (
        "boto3>=1.26",
        "isal>=1.6",
        "msgspec>=0.18",
        "numba>=0.61",
        "numpy>=1.26",
        "pyarrow>=15",
        "pyyaml>=6",
    )
    headline = (knobs.CHUNK_ROWS, knobs.CHUNKS_AT_ONCE, knobs.BROADCAST_BYTES)
    rows_setting = knobs.CHUNK_ROWS
    broadcast_setting = knobs.BROADCAST_BYTES
    renames_output = True
    sparks = ((3, 5), (99,), "the built-in job needs Spark 3.5 or later")
    put_settings, demand = sizing.put_settings, sizing.demand
    most_slots = property(sizing.most_slots)
    disk, with_copies = disks.disk, disks.with_copies

    @classmethod
    def read_input(cls, options: BuiltinOptions, is_here: bool) -> tuple[Dataset, list[Finding]]:
        _ = options.earlier  # It goes first, as a wrong schema also makes the input look wrong.
        paths, holdout = options.paths, options.held_out_days
        if cause := click_logs.hindrance(paths.input, is_here):
            return click_logs.unseen(options, cause, holdout)
        dataset, findings = _sample(paths, options.schema, None, holdout, options.skip_bad_rows)
        UsageError.raise_for(findings)
        return dataset, findings

    @classmethod
    def backends(cls, on_gpus: bool) -> tuple[str, ...]:
        return ("sql", "arrow") if on_gpus else ("arrow",)

    @classmethod
    def backend_uses_gpus(cls, backend: str) -> bool:
        return backend == "sql"

    @classmethod
    def of(cls, options: BuiltinOptions, data: Dataset, backend: str) -> Self:
        if backend == "sql":
            UsageError.raise_for(_beyond_sql(data.schema))
        earlier = options.earlier
        inherited = earlier.options if earlier else {}
        usual = click_logs.CRITEO_LIMIT if data.schema.is_criteo else 1
        return cls(
            data,
            options.frequency_limit or inherited.get("frequency_limit", usual),
            options.format,
            backend,
            options.seed,
            options.skip_bad_rows,
            options.held_out_days,
            options.max_ids or inherited.get("max_ids"),
            options.extend,
            earlier.summary.cardinalities if earlier else (),
            tuple(map(values_in, earlier.summary.pending)) if earlier else (),
            _in_stores(options.paths),
        )

    @property
    def needs_shared_folder(self) -> bool:
        extra = {"dictionaries"} if self.earlier_cardinalities else set()
        return not {"input", "scratch", "output", *extra} <= self.in_stores.keys()

    def in_store(self, store: str, paths: Paths) -> Self:
        named = {"input": None, "scratch": paths.scratch or paths.output, "output": paths.output}
        roles = {role: store for role, path in named.items() if not path}
        return replace(self, in_stores=roles | self.in_stores)

    def libraries(self) -> list[str]:
        return [*self.packages, *["pyarrow>=20"] * ("abfs" in self.in_stores.values())]

    def opened_by_spark(self, paths: Paths) -> tuple[str | None, ...]:
        if self.backend == "arrow":
            return ()
        return paths.input if is_scanned(self) else None, paths.scratch or paths.output

    @property
    def backend_name(self) -> str:
        return self.backend

    @property
    def title(self) -> str:
        return f"built-in ({self.backend})"

    def describe_ids(self) -> str:
        ids = super().describe_ids()
        if self.earlier_cardinalities:
            ids = f"earlier ids, extended at {ids}" if self.extend else "earlier ids"
        return f"{ids}, at most {self.max_ids:,} ids" if self.max_ids else ids

    def advise(self, plan: Plan) -> Iterator[Finding]:
        least_cap = max(self.earlier_cardinalities, default=0)  # No earlier id may go.
        return dlrm.advise(plan, self, least_cap)

    def check_input(self, paths: Paths) -> Iterator[Finding]:
        schema, rows = self.dataset.schema, click_logs.GLANCE_ROWS
        dataset, findings = _sample(paths, schema, rows, self.holdout, self.skip_bad_rows)
        yield from findings
        yield from self.check_growth(paths.input, dataset)

    def check_files(self, paths: Paths, is_here: bool) -> Iterator[Finding]:
        kept = paths.dictionaries
        if kept and not click_logs.hindrance(kept, is_here):
            try:
                open_earlier(kept, self.dataset.schema, self.max_ids)
            except UsageError as error:
                yield Finding.error("input-unreadable", str(error))

    def ignores(self, key: str) -> str | None:
        if key.startswith(knobs.PREFIX) and key not in self.headline:
            return f"the job's own settings are {listed(self.headline)}"
        if key == knobs.CHUNKS_AT_ONCE and "output" not in self.in_stores:
            return "the output is not in an object store"
        is_for_sql = key.startswith("spark.sql.") or key == knobs.BROADCAST_BYTES
        return "the arrow back end runs no SQL" if is_for_sql and self.backend == "arrow" else None

    def held_bytes(self, paths: Paths) -> dict[str, int]:
        if not paths.output or needs_hadoop(paths.scratch or paths.output):
            return {}
        from sparkfit.preprocess.workspace import Workspace  # numpy is slow to load.

        scratch, output = Workspace.of(paths.output, paths.scratch).sizes()
        if needs_hadoop(paths.output):  # It is uploaded from scratch.
            return {"scratch": scratch + output}
        return {"scratch": scratch, "output": output}

    @property
    def task_imports(self) -> tuple[str, ...]:
        ours = (*_TASK_MODULES, f"{self.backend}.backend")
        return ("numpy", "pyarrow.parquet", *(f"sparkfit.preprocess.{name}" for name in ours))

    @property
    def task_speedups(self) -> dict[str, str]:
        speedups = {"isal": "checksums eight times as fast, and gzip three times"}
        if compiles(self) and not is_scanned(self):
            speedups["numba"] = "a long ingest 1.4 to 5 times as fast"
        return speedups

    def settings(self, plan: Plan) -> Settings:
        """What `preprocess` is told. It learns Spark's settings from whatever runs its tasks."""
        paths = plan.paths
        recipe = Recipe(
            self.dataset.schema,
            self.frequency_limit,
            self.seed,
            self.output_format,
            self.skip_bad_rows,
            self.holdout,
            self.max_ids,
            self.extend,
        )
        places = (paths.input or "", paths.output or "", paths.scratch, paths.dictionaries)
        return Settings(*places, recipe, self.backend, plan.stages[0].slots, {})

    def bundle_files(self, plan: Plan, template: Template) -> Files:
        settings = asdict(self.settings(plan))
        if plan.hosting:
            return {"job.py": template("builtin/hosted.py.j2", options=ascii(json.dumps(settings)))}
        options = f"{json.dumps(settings, indent=2)}\n".encode()
        return {"job.py": template("builtin/job.py"), "job.json": options}


def _in_stores(paths: Paths) -> dict[str, str]:
    roles = {"input": paths.input, "scratch": paths.scratch or paths.output}
    roles |= {"output": paths.output, "dictionaries": paths.dictionaries}
    return {role: cloud for role, path in roles.items() if (cloud := cloud_of(path))}


def _sample(
    paths: Paths, schema: Schema, rows: int | None, holdout: int, skips_bad_rows: bool
) -> tuple[Dataset, list[Finding]]:
    found = click_logs.sample(paths, schema, rows, holdout)
    milder = "input-bad-rows" if skips_bad_rows else None
    findings = [replace(f, severity="warning") if f.id == milder else f for f in found.findings]
    return found.dataset, findings


def _beyond_sql(schema: Schema) -> Iterator[Finding]:
    if (columns := len(schema.categorical)) > knobs.MAX_JOINS:
        message = (
            f"The sql back end takes up to {knobs.MAX_JOINS} categorical columns, as it joins once"
            f" for each, and the profile names {columns}."
        )
        yield Finding.error("too-many-joins", message, "Use --backend arrow.")
    elif schema.keep:
        message = "The sql back end does not carry the columns under `keep`."
        yield Finding.error("cannot-keep", message, "Use --backend arrow.")
