"""What a YARN cluster must have, beyond its defaults, for a plan to run on it."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB
from sparkfit.platforms.yarn.site import YarnLimits
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys, version
from sparkfit.spark.grants import container


def settings_file(plan: Plan) -> str:
    """The bundle's list of the settings that the cluster needs."""
    return "yarn-gpu.xml" if plan.stack.rapids else "yarn-cpu.xml"


def check_yarn(plan: Plan, conf: Conf) -> Iterator[Finding]:
    listed = f"the bundle's {settings_file(plan)}"
    if version(plan.stack.spark) >= (4,) and not all(name in conf for name in keys.YARN_JAVA_HOMES):
        yield Finding.warning(
            "yarn-java",
            f"Spark {plan.stack.spark} needs Java 17 or later, and containers get their "
            "NodeManager's Java, which is 8 or 11 on most clusters.",
            f"Name a Java 17 that every node has, with --set {keys.YARN_JAVA_HOMES[0]}=FOLDER, or "
            "install Spark 3.5, which also runs on 8 and 11, and plan for it with --spark-version.",
        )
    size, cores = container(conf, plan.site), conf.count(keys.CORES, 1)
    default = YarnLimits()
    fits_defaults = size <= default.max_memory_bytes and cores <= default.max_vcores
    if plan.containers.max_bytes is None and not fits_defaults:
        yield Finding.warning(
            "yarn-maximum",
            f"A container takes {size // MIB} MiB and {cores} vcores. No yarn-site.xml was read, "
            f"and by default YARN refuses more than {default.max_memory_bytes // MIB} MiB or "
            f"{default.max_vcores} vcores.",
            f"Give the cluster's limits with --yarn-site FILE, or raise them as in {listed}.",
        )
    if plan.work.own:  # which shares no folder with its driver
        return
    yield Finding.info(
        "yarn-user",
        "Tasks write into folders that the driver makes, so containers must run as the user who "
        "submits the job. Without Kerberos they run as `yarn` or `nobody` by default.",
        f"The settings are in {listed}, and a dry run on the cluster proves them.",
    )
