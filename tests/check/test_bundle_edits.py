"""Every edit of a bundle is judged, and a finding names what the user edited."""

import re
from pathlib import Path

import pytest

from support import assert_finding, cli, findings

LAPTOP = {"cores": 2, "memory": "24G", "gpus": 0}
TWO_GPUS = {"cores": 16, "memory": "128G", "gpus": "2xT4"}
YARN = TWO_GPUS | {"manager": "yarn"}
NVIDIA = TWO_GPUS | {"job": "nvidia"}
CONF = "spark-defaults.conf"


def edit(file, line):
    """Add a line to a file of the bundle, and return its place."""
    path = Path("sparkfit-bundle", file)
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as edited:
        edited.write(f"{line}\n")
    return f"{path}:{len(path.read_text().splitlines())}"


def check():
    return findings("dry-run", "--static")[1]


@pytest.mark.parametrize(
    ("plan", "file", "line", "id", "severity"),
    [
        (LAPTOP, "config.sh", "DRIVER_MEMORY=64", "ram-overcommitted", "error"),
        (LAPTOP, "config.sh", "TOTAL_CORES=4", "too-few-cores", "warning"),
        (LAPTOP, "config.sh", "DRIVER_MEMORY=8G", "bad-value", "error"),
        (LAPTOP, "config.sh", "EXECUTOR_MEMORY=8", "no-effect", "warning"),
        (LAPTOP, "config.sh", "TOTAL_MEMORY=8", "no-effect", "warning"),
        (LAPTOP, "config.sh", "DRIVER_MEM=8", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.master yarn", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.local.dir /big", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.executor.memory 8g", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.sparkfit.turbo true", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.sql.shuffle.partitions 9", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.rapids.sql.explain ALL", "no-effect", "warning"),
        (LAPTOP, "stages/ingest.conf", "spark.task.cpus 2", "no-effect", "warning"),
        (TWO_GPUS, "config.sh", "NUM_EXECUTORS=16", "instances-ignored", "warning"),
        (TWO_GPUS, "config.sh", "EXECUTOR_MEMORY=500", "too-little-memory", "error"),
        (TWO_GPUS, CONF, "spark.yarn.queue gpu", "no-effect", "warning"),
        (TWO_GPUS, "worker.conf", "spark.executor.memory 9g", "no-effect", "warning"),
        (LAPTOP, CONF, "spark.sparkfit.chunkRows 0", "bad-value", "error"),
        (TWO_GPUS, CONF, "spark.jars rapids-4-spark_2.12-23.12.1.jar", "version-mismatch", "error"),
        (YARN, "config.sh", "NUM_EXECUTORS=16", "gpu-count", "error"),
        (YARN, "config.sh", "TOTAL_CORES=4", "no-effect", "warning"),
        (NVIDIA, CONF, "spark.sparkfit.chunkRows 9", "no-effect", "warning"),
        (NVIDIA, CONF, "spark.sql.shuffle.partitions 9", "no-effect", "warning"),
        (NVIDIA, "config.sh", "CONVERSION_JOBS=900", "ram-overcommitted", "warning"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_edit_gets_a_finding_at_its_line(plan, file, line, id, severity):
    assert cli("generate", **plan).exit_code == 0
    assert id not in check()
    place, found = edit(file, line), check()
    assert_finding(found, id, severity, place, *re.findall("^([A-Z_]+)=", line))


def test_a_heap_that_was_raised_too_far_is_lowered_again():
    cli("generate", profile="dgx-2")
    edit("config.sh", "EXECUTOR_MEMORY=200")
    assert list(check()["too-little-memory"]["changes"]) == ["EXECUTOR_MEMORY"]


def test_a_fix_is_given_in_the_variables_that_were_edited_and_works():
    cli("generate", **LAPTOP)
    edit("config.sh", "DRIVER_MEMORY=64 TOTAL_CORES=88")
    assert check().keys() >= {"ram-overcommitted", "too-few-cores"}
    edit("config.sh", " ".join(re.findall(r"[A-Z_]+=\d+", check()["ram-overcommitted"]["fix"])))
    assert check().keys().isdisjoint({"ram-overcommitted", "too-few-cores"})
    assert findings("dry-run", "--static")[0] == 0


def test_an_edit_that_a_variable_overrides():
    cli("generate", **LAPTOP)
    place = edit(CONF, "spark.driver.memory 3g")
    assert "no-effect" not in check()
    edit("config.sh", "DRIVER_MEMORY=5")
    assert_finding(check(), "no-effect", "warning", place, "DRIVER_MEMORY")


def test_an_edit_of_a_file_that_is_not_read_is_owned_up_to():
    cli("generate", **LAPTOP)
    edit("Dockerfile", "USER root")
    assert_finding(check(), "script-edited", "warning", "Dockerfile")
