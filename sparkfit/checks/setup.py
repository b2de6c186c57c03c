"""What a dry run checks: the applications that would be submitted, and where."""

from dataclasses import dataclass
from pathlib import Path

from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware
from sparkfit.model.plan import Paths, Plan, Work
from sparkfit.spark import Conf, Offer, Site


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

    @property
    def spark_conf(self) -> dict[str, str]:
        return {k: v for k, v in self.conf.values.items() if k.startswith("spark.")}


@dataclass(frozen=True)
class Setup:
    """A plan, a bundle or somebody's own files, in the one form that the checks take."""

    applications: tuple[Application, ...]
    paths: Paths
    findings: tuple[Finding, ...] = ()  # from reading it
    plan: Plan | None = None  # None for a config that somebody else wrote
    bundle: Path | None = None
    hardware: Hardware | None = None  # what to check the plan on, if not its own hardware

    @classmethod
    def of(cls, plan: Plan) -> "Setup":
        site = plan.site
        return cls(
            tuple(
                Application(Conf(each.conf | each.options), site, plan.offers, plan.work, each.name)
                for each in plan.stages
            ),
            plan.paths,
            plan=plan,
        )
