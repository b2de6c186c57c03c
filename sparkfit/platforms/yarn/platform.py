"""YARN, and what a cluster must have beyond its defaults for a plan to run on it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sparkfit.base.findings import Finding
from sparkfit.base.options import OptionSet, PathName, option
from sparkfit.base.units import MIB, ceil_div
from sparkfit.hardware.model import Hardware, Node
from sparkfit.launch.daemons import GPU_SCRIPT
from sparkfit.platforms.platform import Platform, Target, described
from sparkfit.platforms.yarn.site import CONF_VARIABLES, YarnLimits, find_yarn_site, yarn_hardware
from sparkfit.sizing.job import Files, Template
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, Containers, keys, version
from sparkfit.spark.grants import container
from sparkfit.spark.managers import YARN
from sparkfit.spark.options import SPARK


@dataclass(frozen=True, kw_only=True)
class YarnOptions(OptionSet):
    yarn_site: PathName | None = option(
        SPARK, "FILE", "yarn-site.xml. Default: the one in HADOOP_CONF_DIR.", places_job=True
    )


class Yarn(Platform):
    name, manager, options = "yarn", YARN, YarnOptions

    def machines(self, options: Any, timeout: float) -> Target:
        """yarn-site.xml has the scheduler's limits, and may say what a NodeManager offers."""
        if not (path := options.yarn_site or find_yarn_site()):
            return Target(described(options), "yarn")
        site, offered = yarn_hardware(path), None
        if site.node_vcores and site.node_memory_bytes and not options.describes_node:
            sizes = (site.node_vcores, site.node_memory_bytes)
            node = Node(*sizes, cores_bound_by="YARN", memory_bound_by="YARN")
            offered = Hardware("YARN", (node,), offered=True)
        limits = (site.max_memory_bytes, site.max_vcores, site.schedules_gpus)
        containers = Containers(max(1, site.min_memory_bytes), *limits)
        return Target(described(options, offered), "yarn", containers)

    def can_reach(self) -> bool:
        return any(map(os.environ.get, CONF_VARIABLES))

    def spark_files(self, plan: Plan) -> dict[str, str]:
        return {"spark.yarn.dist.files": GPU_SCRIPT} if plan.stack.rapids else {}

    def files(self, plan: Plan, template: Template) -> Files:
        executor = ceil_div(container(Conf(plan.spark_conf()), plan.site), MIB)
        offered = [offer.memory_bytes // MIB for offer in plan.offers]
        settings = template("yarn/settings.xml.j2", executor_mib=executor, offered_mib=offered)
        return {_settings_file(plan): settings}

    def check(self, plan: Plan, conf: Conf) -> Iterator[Finding]:
        listed = f"the bundle's {_settings_file(plan)}"
        names_java = all(name in conf for name in keys.YARN_JAVA_HOMES)
        if version(plan.stack.spark) >= (4,) and not names_java:
            yield Finding.warning(
                "yarn-java",
                f"Spark {plan.stack.spark} needs Java 17 or later, and containers get their "
                "NodeManager's Java, which is 8 or 11 on most clusters.",
                f"Name a Java 17 that every node has, with --set {keys.YARN_JAVA_HOMES[0]}=FOLDER, "
                "or install Spark 3.5, which also runs on 8 and 11, and plan for it with "
                "--spark-version.",
            )
        size, cores = container(conf, plan.site), conf.count(keys.CORES, 1)
        default = YarnLimits()
        fits_defaults = size <= default.max_memory_bytes and cores <= default.max_vcores
        if plan.containers.max_bytes is None and not fits_defaults:
            yield Finding.warning(
                "yarn-maximum",
                f"A container takes {size // MIB} MiB and {cores} vcores. No yarn-site.xml was "
                f"read, and by default YARN refuses more than {default.max_memory_bytes // MIB} "
                f"MiB or {default.max_vcores} vcores.",
                f"Give the cluster's limits with --yarn-site FILE, or raise them as in {listed}.",
            )
        if not plan.job.needs_shared_folder:
            return
        yield Finding.info(
            "yarn-user",
            "Tasks write into folders that the driver makes, so containers must run as the user "
            "who submits the job. Without Kerberos they run as `yarn` or `nobody` by default.",
            f"The settings are in {listed}, and a dry run on the cluster proves them.",
        )


def _settings_file(plan: Plan) -> str:
    """The bundle's list of the settings that the cluster needs."""
    return "yarn-gpu.xml" if plan.stack.rapids else "yarn-cpu.xml"
