"""A plan, as values. plan.json stores these fields, so new ones need defaults and none may go."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from operator import sub
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparkfit.base.errors import checked, unknown
from sparkfit.base.findings import Finding
from sparkfit.base.redaction import REDACTED
from sparkfit.base.units import human, plural
from sparkfit.hardware.model import Hardware, Partition
from sparkfit.preprocess.input.dataset import Dataset, Tables, split_rows
from sparkfit.preprocess.settings import MAX_IDS, MOST_PENDING
from sparkfit.spark import Containers, Offer, Site, Stack
from sparkfit.spark.managers import MANAGERS

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class OwnJob:
    """The sizes that describe a user's own job, whether assumed or measured in one of its runs."""

    tables: Tables
    shuffle_bytes: int  # the most that one stage reads from shuffle files
    shuffle_growth: float  # a task's execution memory, for each of those bytes
    scan_growth: float  # the same, for each byte of its split
    scratch_bytes: int
    cached_bytes: int = 0
    runs_python: bool = True  # in its tasks
    measured: bool = False


@dataclass(frozen=True)
class Work:
    """What is to be computed, and by which job."""

    engine: str  # one of a workload's engines, which also tells the workload
    dataset: Dataset | None = None  # of a job that preprocesses click logs; any other has `own`
    frequency_limit: int = 0
    seed: int = 0
    output_format: str = "binary"
    skip_bad_rows: bool = False
    own: OwnJob | None = None
    holdout: int = 1
    max_ids: int | None = None
    earlier_cardinalities: tuple[int, ...] = ()  # of the output that --dictionaries names
    extend: bool = False
    earlier_pending: tuple[int, ...] = ()  # the values whose counts that output carries

    @property
    def clicks(self) -> Dataset:
        assert self.dataset, "only a job that preprocesses click logs has them"
        return self.dataset

    @property
    def split_rows(self) -> dict[str, int]:
        return split_rows(self.clicks.day_rows, self.holdout, self.clicks.presplit)

    def cardinalities(self, limit: int | None = None) -> tuple[int, ...]:
        """The rows of each table, at the work's frequency limit or another. Estimates err high."""
        return self._at_limit(limit) if limit else self._cardinalities

    @property
    def entries(self) -> list[int]:
        """The values in each dictionary, where id 0 has none."""
        return [size - 1 for size in self._cardinalities]

    @cached_property
    def pending(self) -> int:
        """The values without an id whose counts the output will carry, over all columns."""
        if self.frequency_limit == 1:
            return 0
        # The most is carried if none of the input's values had an id.
        without_id = self.clicks.cardinalities(1)
        if not self.earlier_cardinalities:
            without_id = tuple(map(sub, without_id, self._cardinalities))
        before = self.earlier_pending or (0,) * len(without_id)
        return sum(min(a + b, MOST_PENDING) for a, b in zip(without_id, before, strict=True))

    @cached_property
    def _cardinalities(self) -> tuple[int, ...]:  # which the planner asks for thousands of times
        return self._at_limit(self.frequency_limit)

    def _at_limit(self, limit: int) -> tuple[int, ...]:
        sizes = self.clicks.cardinalities(limit)
        if self.earlier_pending:  # Any of those that is seen again may reach the limit.
            most = zip(sizes, self.earlier_pending, self.clicks.cardinalities(1), strict=True)
            sizes = tuple(min(size + pending, distinct) for size, pending, distinct in most)
        if known := self.earlier_cardinalities:
            sizes = tuple(a + (b - 1) * self.extend for a, b in zip(known, sizes, strict=True))
        return tuple(min(size, self.max_ids or MAX_IDS) for size in sizes)

    @property
    def own_job(self) -> OwnJob:
        assert self.own, "only the user's own job is described so"
        return self.own

    @property
    def is_untried(self) -> bool:
        """Whether it is a job whose code is not known, and of which no run was measured."""
        return self.own is not None and not self.own.measured

    @property
    def data_bytes(self) -> int:
        """The size of the input once it is unpacked."""
        return self.own.tables.memory_bytes if self.own else self.clicks.text_bytes

    @property
    def data_name(self) -> str:
        return f"{human(self.own.tables.stored_bytes)} of input" if self.own else self.clicks.name


@dataclass(frozen=True)
class Paths:
    """Absolute paths or URLs that the user named."""

    input: str | None = None
    output: str | None = None
    scratch: str | None = None
    dlrm_checkout: str | None = None
    rapids_jar: str | None = None
    script: str | None = None
    dictionaries: str | None = None


@dataclass(frozen=True)
class Stage:
    """One stage of the job: its settings, and what it is predicted to use."""

    name: str
    executors: int
    slots: int  # tasks that run at once, over all executors
    conf: dict[str, str]
    reasons: dict[str, str]  # for each key of `conf` and `options`
    ram: dict[str, int]  # peak use on the first node, by part
    vram: dict[str, int]  # peak use of each GPU, by part
    options: dict[str, str] = field(default_factory=dict)  # the job's own flags
    seconds: float | None = None
    fallbacks: tuple[str, ...] = ()  # the keys of `conf` that the site's own settings outrank


@dataclass(frozen=True)
class Conversion:
    """A last step that converts Spark's output in `jobs` processes, outside Spark."""

    jobs: int
    ram_bytes: int
    reason: str


@dataclass(frozen=True)
class Alternative:
    """What the job would take with one back end. The figures are None if it cannot be planned."""

    backend: str
    seconds: tuple[float, float] | None
    ram_bytes: int | None
    scratch_bytes: int | None
    output_bytes: int | None
    fits: bool  # the RAM, and the disks as far as they are known
    fault: str = ""  # why it does not fit


@dataclass(frozen=True)
class Plan:
    """Spark settings that fit some hardware, each with its reason, and what they will use.

    Get one from `sparkfit.plan` or `sparkfit.load_plan`. `session()` starts Spark with its
    settings, `spark_conf()` gives them, and `write()` a bundle of scripts that run the job.

    Attributes:
        stages: The job's stages, each with its `name`, `executors`, `conf` and `reasons`.
        findings: Warnings and notes about the plan. A plan has no errors.
        scratch_bytes: The predicted peak of temporary data.
        output_bytes: The predicted size of the finished data set.
        seconds: The least and the most time that the job should take. They are equal once the
            machine has been calibrated.
        alternatives: For each back end that the machine offers, this plan's included, its
            `backend`, `seconds`, `ram_bytes`, `scratch_bytes` and whether it `fits`.
    """

    work: Work
    hardware: Hardware
    stack: Stack
    paths: Paths
    manager: str
    master: str | None  # local[N] or the user's cluster; None when Spark is yet to be started
    containers: Containers
    offers: tuple[Offer, ...]  # one for each machine
    stages: tuple[Stage, ...]
    scratch_bytes: int
    output_bytes: int
    findings: tuple[Finding, ...]
    conversion: Conversion | None = None
    seconds: tuple[float, float] | None = None
    format: int = 1
    alternatives: tuple[Alternative, ...] = ()
    freed_bytes: int = 0  # the room that the output takes over from scratch
    partition: Partition | None = None
    # The values that the stages and plan.json have only as REDACTED. See model/secrets.py.
    secrets: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        stage = self.stages[0]
        return (
            f"<Plan for {self.work.data_name} on {self.hardware.name}: {self.work.engine}, "
            f"{self.manager}, {plural(stage.executors, 'executor')}, "
            f"{plural(stage.slots, 'slot')}, {human(self.peak_ram_bytes)} RAM>"
        )

    @property
    def site(self) -> Site:
        """Where the job runs."""
        return Site(self.hardware, self.stack, MANAGERS[self.manager], self.containers)

    @property
    def needs_a_cluster(self) -> bool:
        """Whether it names no master, and is for more than sparkfit can start on one machine."""
        return self.master is None and (len(self.offers) > 1 or self.site.manager.has_containers)

    @property
    def has_files_here(self) -> bool:
        """Whether the job's paths are this machine's too, as they are on a Slurm login node."""
        return self.hardware.is_here or self.partition is not None

    @property
    def fallbacks(self) -> dict[str, str]:
        """The settings that give way to the site's spark-defaults.conf."""
        return {key: stage.conf[key] for stage in self.stages for key in stage.fallbacks}

    @property
    def peak_ram_bytes(self) -> int:
        """The most RAM that all of the job's processes take at once on the first node."""
        spark = max(sum(stage.ram.values()) for stage in self.stages)
        return max(spark, self.conversion.ram_bytes if self.conversion else 0)

    @property
    def disk_bytes(self) -> int:
        """The predicted peak of scratch and output together, if they are on one disk."""
        return self.scratch_bytes + self.output_bytes - self.freed_bytes

    def spark_conf(self, stage: str | None = None) -> dict[str, Any]:
        """Return one stage's settings or, by default, settings that are safe for every stage.

        They are all that `spark-submit` or a session builder needs, secrets included, except the
        master. The values are strings, typed as Any so that `builder.config(map=...)` takes them.
        """
        by_name = {each.name: each.conf for each in self.stages}
        if stage is None:
            # Stages differ only in their partitions, and the train split needs the most.
            stage = "train" if "train" in by_name else self.stages[0].name
        if checked(stage, "stage", str) not in by_name:
            raise unknown("stage", stage, by_name)
        return {k: v for k, v in (by_name[stage] | self.secrets).items() if v != REDACTED}

    def session(self) -> "SparkSession":
        """Start Spark with the planned master and settings, and return the session.

        A session that is already running is returned if it can take the settings. If it cannot,
        or the plan does not fit this machine, SparkfitError says why and nothing is changed.
        """
        from sparkfit.session import start_session  # against the package order

        return start_session(self)

    def write(self, directory: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write the bundle into `directory`, and return that path.

        If a file there was edited, nothing is written and SparkfitError is raised, unless `force`
        is set.
        """
        from sparkfit.bundle.store import write_bundle  # against the package order

        folder = Path(checked(directory, "directory", str, os.PathLike))
        return write_bundle(self, folder, force=checked(force, "force", bool))
