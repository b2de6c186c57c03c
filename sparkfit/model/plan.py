"""A plan, as values. `plan.json` is these fields, so they may only be added to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sparkfit.dataset.model import Dataset
from sparkfit.errors import unknown
from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware
from sparkfit.units import GIB

Manager = Literal["local", "standalone", "yarn", "kubernetes"]
Engine = Literal["nvidia", "arrow", "sql"]  # NVIDIA's job, or a back end of the built-in one


@dataclass(frozen=True)
class Stack:
    """Software versions that suit one another. The plugin's fields are None on CPUs."""

    name: str
    spark: str
    scala: str
    java: int
    rapids: str | None = None
    cuda: str | None = None
    min_driver: str | None = None
    jars: tuple[str, ...] = ()  # Maven coordinates
    plugin_sparks: tuple[str, ...] = ()  # the Spark releases that the plugin starts on
    reason: str = ""


@dataclass(frozen=True)
class Work:
    """What is to be computed."""

    engine: Engine
    dataset: Dataset
    frequency_limit: int
    seed: int = 0
    output_format: Literal["binary", "parquet"] = "binary"
    skip_bad_rows: bool = False

    @property
    def job(self) -> str:
        return "nvidia" if self.engine == "nvidia" else "builtin"


@dataclass(frozen=True)
class Paths:
    """Absolute paths or URLs that the user named."""

    input: str | None = None
    output: str | None = None
    scratch: str | None = None
    dlrm_checkout: str | None = None
    rapids_jar: str | None = None


@dataclass(frozen=True)
class Offer:
    """What one machine offers to Spark."""

    cores: int
    memory_bytes: int
    gpus: tuple[int, ...] = ()  # CUDA ordinals


@dataclass(frozen=True)
class Containers:
    """What YARN's scheduler grants. None is a limit that is not known."""

    step_bytes: int = GIB  # documented: the default minimum allocation
    max_bytes: int | None = None
    max_cores: int | None = None
    schedules_gpus: bool | None = None


@dataclass(frozen=True)
class Stage:
    name: str
    executors: int
    slots: int  # tasks that run at once, over all executors
    conf: dict[str, str]
    reasons: dict[str, str]  # for each key of `conf` and `options`
    ram: dict[str, int]  # peak use on the first node, by part
    vram: dict[str, int]  # peak use of each GPU, by part
    options: dict[str, str] = field(default_factory=dict)  # the job's own flags
    seconds: float | None = None


@dataclass(frozen=True)
class Conversion:
    """NVIDIA's last step, Parquet to binary, which runs outside Spark."""

    jobs: int
    ram_bytes: int
    reason: str


@dataclass(frozen=True)
class Plan:
    """Settings that fit, each with its reason, and what they are predicted to use."""

    work: Work
    hardware: Hardware
    stack: Stack
    paths: Paths
    manager: Manager
    master: str | None  # local[N] or the user's cluster; None when Spark is yet to be started
    containers: Containers
    offers: tuple[Offer, ...]  # one for each machine
    stages: tuple[Stage, ...]
    scratch_bytes: int
    output_bytes: int
    findings: tuple[Finding, ...]
    conversion: Conversion | None = None
    seconds: tuple[float, float] | None = None  # low and high; equal once calibrated
    format: int = 1

    @property
    def peak_ram_bytes(self) -> int:
        """The most that the whole process tree takes on the first node."""
        spark = max(sum(stage.ram.values()) for stage in self.stages)
        return max(spark, self.conversion.ram_bytes if self.conversion else 0)

    def spark_conf(self, stage: str | None = None) -> dict[str, str]:
        """One stage's settings or, by default, settings that are safe for every stage."""
        by_name = {each.name: each.conf for each in self.stages}
        if stage is None:
            # Stages differ only in how finely they cut their data, and train cuts the most.
            return dict(by_name.get("train", self.stages[0].conf))
        if stage not in by_name:
            raise unknown("stage", stage, by_name)
        return dict(by_name[stage])

    def write(self, directory: str | Path, *, force: bool = False) -> Path:
        """Write the bundle. Without `force`, a file that the user edited stops the write."""
        from sparkfit.bundle.store import write_bundle

        return write_bundle(self, Path(directory), force=force)
