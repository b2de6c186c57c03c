"""Hadoop's mini cluster. docs/development.md lists the jars that it needs."""

import os
from contextlib import contextmanager
from pathlib import Path

from configs.oracle import installed_jars
from sparkfit.launch.process import spawn
from support import until

_SITE = {
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
    "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,SPARK_LOCAL_IP,JAVA_TOOL_OPTIONS",
    "yarn.scheduler.capacity.resource-calculator": (
        "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"  # which counts cores
    ),
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": 100,
    "yarn.resourcemanager.hostname": "localhost",
    "yarn.nodemanager.hostname": "localhost",
}


@contextmanager
def mini_yarn(folder, jars, site, **variables):
    """One node, whose settings for clients are in `folder`/conf. Containers get the variables."""
    memory = "yarn.nodemanager.resource.memory-mb"
    site = _SITE | site | {f"yarn.minicluster.{memory}": site[memory]}
    site["yarn.nodemanager.env-whitelist"] += "".join(f",{name}" for name in variables)
    properties = (
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in site.items()
    )
    (folder / "given.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")
    (folder / "conf").mkdir()
    command = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-Dlog4j2.level=INFO"]
    command += ["-cp", f"{installed_jars()}/*:{jars}/*"]
    command += [Path(__file__).with_name("MiniYarn.java"), "given.xml", "conf/yarn-site.xml"]
    with spawn(command, log=folder / "log", env=os.environ | variables, cwd=folder) as cluster:
        until(lambda: "YARN is ready" in cluster.output() or cluster.wait(0) is not None)
        assert cluster.wait(0) is None, cluster.output()[-3000:]
        yield cluster
