"""What a dry run checks: the applications that would be submitted, and where."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkfit.base.findings import Finding
from sparkfit.configs.origins import Origin
from sparkfit.hardware.model import Hardware
from sparkfit.launch.settings import gpu_environment
from sparkfit.preprocess.schema import CRITEO, Schema
from sparkfit.sizing.plan import Paths, Plan, Work
from sparkfit.spark import Conf, Offer, Site
from sparkfit.spark.keys import MASTER


@dataclass(frozen=True)
class Application:
    """One stage's settings, and where they would be submitted."""

    conf: Conf  # with the job's own flags
    site: Site
    offers: tuple[Offer, ...]
    work: Work | None = None  # None for a job that the model does not know
    stage: str = ""
    unknown: frozenset[str] = frozenset()  # keys whose values could not be read
    incomplete: bool = False  # any other key may be set too, somewhere that could not be read
    origins: Mapping[str, Origin] = field(default_factory=dict)  # where each setting is written
    place: str = ""  # the `file:line` that submits it
    described: bool = True  # if not, the site's hardware is not what the job will run on
    driver_ram: int | None = None  # of the driver's machine, if that is not among the site's
    environment: Mapping[str, str] = field(default_factory=dict)  # that its launcher sets
    fallbacks: Mapping[str, str] = field(default_factory=dict)  # which the site's settings outrank

    def origins_of(self, finding: Finding) -> list[Origin]:
        """Where a finding's settings are written, variables first, or else where the job is."""
        written = [key for key in finding.settings if key in self.origins]
        if len(written) > 1 and not self.site.manager.in_driver:
            written = [key for key in written if key != MASTER]  # it only says who judges them
        origins = [self.origins[key] for key in written]
        origins.sort(key=lambda origin: origin.unit is None)
        return origins or [Origin(self.place)] * bool(self.place)

    @property
    def spark_conf(self) -> dict[str, str]:
        return {k: v for k, v in self.conf.values.items() if k.startswith("spark.")}


@dataclass(frozen=True)
class Setup:
    """A plan, a bundle or somebody's own files, in the one form that the checks take."""

    applications: tuple[Application, ...]
    paths: Paths
    settings_read: int
    findings: tuple[Finding, ...] = ()  # from reading it
    plan: Plan | None = None  # None for a config that somebody else wrote
    bundle: Path | None = None
    hardware: Hardware | None = None  # what to check the plan on, if not its own hardware
    schema: Schema = CRITEO  # of the input
    partition: str | None = None  # to ask Slurm about, in place of the one in job.sbatch

    @classmethod
    def of(cls, plan: Plan) -> "Setup":
        first = Application(
            Conf({}),
            plan.site,
            plan.offers,
            plan.work,
            environment=gpu_environment(plan),
            fallbacks=plan.fallbacks,
        )
        return cls(
            tuple(
                replace(
                    first, conf=Conf(plan.spark_conf(each.name) | each.options), stage=each.name
                )
                for each in plan.stages
            ),
            plan.paths,
            len({key for each in plan.stages for key in each.conf}),
            plan=plan,
            schema=plan.work.dataset.schema if plan.work.dataset else CRITEO,
        )
