"""What would keep a plan from running on Slurm."""

from collections.abc import Iterator

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import ceil_div, duration
from sparkfit.platforms.slurm.request import needs_of
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys
from sparkfit.spark.managers import SLURM


def refuse_slurm(plan: Plan) -> None:
    """For those who would start Spark here, which may be a login node."""
    if plan.site.manager is SLURM:
        raise UsageError(
            "A plan for Slurm runs from its bundle. Write that with `sparkfit generate` and the "
            "same options, and submit its job.sbatch."
        )


def check_slurm(plan: Plan, conf: Conf) -> Iterator[Finding]:
    if (used := len(needs_of(plan).machines)) < len(plan.offers):
        message = f"The job uses only {used} of {len(plan.offers)} nodes, as more would sit idle."
        yield Finding.warning("idle-machines", message)
    most = plan.partition.max_minutes if plan.partition else None
    if most and plan.seconds and (starts := ceil_div(int(plan.seconds[1]), most * 60)) > 1:
        yield Finding.warning(
            "slurm-time",
            f"The job may take {duration(plan.seconds[1])}, and the partition allows "
            f"{duration(most * 60)}. So it may queue {starts} times or more, and it can finish "
            "only if each stage fits that limit.",
            "Use more --nodes, or a partition with a longer limit.",
        )
    if keys.PLUGIN_JAR in conf.values.get("spark.jars.packages", ""):
        yield Finding.warning(
            "slurm-offline",
            "Spark fetches the plugin at the job's start, and many compute nodes have no internet.",
            f"Name a copy of {plan.stack.jars[0]} on the shared file system with --rapids-jar, or "
            "run in the bundle's image, which has it.",
        )
