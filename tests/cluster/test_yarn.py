"""Hadoop's mini cluster. SPARKFIT_YARN_JARS names a folder with its jars: see docs/clusters.md."""

import os
import re
import sys
from pathlib import Path

import pytest

import sparkfit
from config.oracle import installed_jars
from job import oracle
from sparkfit.cluster.process import spawn
from sparkfit.cluster.runtime import find_runtime
from support import SPARKFIT, call, findings, until

pytestmark = [
    pytest.mark.spark,
    pytest.mark.skipif("SPARKFIT_YARN_JARS" not in os.environ, reason="no SPARKFIT_YARN_JARS"),
]

SITE = {
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": 6144,
    "yarn.nodemanager.resource.memory-mb": 6144,
    "yarn.nodemanager.resource.cpu-vcores": 5,
    "yarn.scheduler.maximum-allocation-mb": 2048,
    "yarn.scheduler.maximum-allocation-vcores": 2,
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,SPARK_LOCAL_IP,JAVA_TOOL_OPTIONS",
    "yarn.scheduler.capacity.resource-calculator": (
        "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"  # which counts cores
    ),
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": 100,
    "yarn.resourcemanager.hostname": "localhost",
    "yarn.nodemanager.hostname": "localhost",
}


@pytest.fixture(scope="module")
def yarn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yarn")
    properties = (
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in SITE.items()
    )
    (folder / "given.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")
    (folder / "conf").mkdir()
    command = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-Dlog4j2.level=INFO"]
    command += ["-cp", f"{installed_jars()}/*:{os.environ['SPARKFIT_YARN_JARS']}/*"]
    command += [Path(__file__).with_name("MiniYarn.java"), "given.xml", "conf/yarn-site.xml"]
    java_home = str(find_runtime().java_program.resolve().parents[1])
    with (
        pytest.MonkeyPatch.context() as patch,
        spawn(
            command, log=folder / "log", env=os.environ | {"JAVA_HOME": java_home}, cwd=folder
        ) as cluster,
    ):
        until(lambda: "YARN is ready" in cluster.output() or cluster.poll() is not None)
        assert cluster.poll() is None, cluster.output()[-3000:]
        patch.setenv("HADOOP_CONF_DIR", str(folder / "conf"))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        yield cluster


def staging(tmp_path):
    return f"spark.yarn.stagingDir={tmp_path.as_uri()}"


def test_yarn_grants_the_planned_containers(yarn, tmp_path):
    plan = sparkfit.plan(master="yarn", set=staging(tmp_path))
    assert (plan.stages[0].executors, plan.stages[0].slots) == (2, 4)
    plan.write("bundle")
    status, found = findings("dry-run", "bundle", timeout=180)
    assert status == 0, found
    assert "Granted 2 executors (4 cores" in found["granted"]["message"]
    granted = re.findall(r"Assigned container \S+ of capacity <memory:(\d+)", yarn.output())
    assert granted == ["1024", "2048", "2048"]  # the application master, then the executors


def test_the_job_runs(yarn, tmp_path):
    days = oracle.random_days(3, [90, 20])
    oracle.write_days(tmp_path / "days", days)
    job = ("--input=days", "--output=out", "--set", staging(tmp_path))
    result = call(*SPARKFIT, "run", "--master=yarn", *job)
    assert result.returncode == 0, result.stderr
    assert oracle.actual(tmp_path / "out") == oracle.expected(days, 15)


@pytest.mark.parametrize("how", [["--static"], ["--master=yarn"]])
def test_an_oversized_container_is_named(yarn, tmp_path, how):
    (tmp_path / "job.conf").write_text(
        f"spark.master yarn\nspark.executor.memory 2g\n{staging(tmp_path)}\n"
    )
    status, found = findings("dry-run", "job.conf", *how)
    assert status == 1
    assert "maximum" in found["container-too-large"]["message"]
