"""From plugin 25.06, concurrentGpuTasks is a limit only if its `.dynamic` is false."""

from pathlib import Path

import pytest

import sparkfit
from support import assert_finding, by_id, findings
from tuning.logs import GIB, GPU, EventLog, task

TASKS = "spark.rapids.sql.concurrentGpuTasks"
DYNAMIC, MOST = f"{TASKS}.dynamic", "spark.rapids.sql.maxConcurrentGpuTasks"
WIDE = GPU | {"spark.executor.cores": "8", "spark.task.resource.gpu.amount": "0.125"}


def settings(plugin, own):
    return WIDE | {"spark.jars": f"rapids-4-spark_2.12-{plugin}.jar"} | own


@pytest.mark.parametrize(
    ("plugin", "own", "logged", "said", "expected"),
    [
        ("26.08.1", {}, 6, "6 tasks at once", {TASKS: "2", DYNAMIC: "false"}),
        ("26.08.1", {TASKS: "1"}, 3, "3 tasks at once", {TASKS: "1", DYNAMIC: "false"}),
        ("25.06.0", {}, 0, "3 tasks or more at once", {TASKS: "1", DYNAMIC: "false"}),
        ("25.06.0", {TASKS: "1"}, 0, "1 task or more at once", {TASKS: "1", DYNAMIC: "false"}),
        ("26.08.1", {TASKS: "2", DYNAMIC: "false"}, 2, "2 tasks at once", {TASKS: "1"}),
        ("23.12.2", {}, 0, "2 tasks at once", {TASKS: "1"}),
    ],
)
def test_tune_lowers_the_real_number_and_makes_it_a_limit(plugin, own, logged, said, expected):
    metrics = {"gpuMaxDeviceMemoryBytes": str(13 * GIB), "gpuMaxConcurrentGpuTasks": str(logged)}
    failed = task(thrown="com.nvidia.spark.rapids.jni.GpuRetryOOM: GPU OutOfMemory", gpu=metrics)
    log = EventLog(settings(plugin, own), cores=8, spark="3.5.0").stage([failed] * 16)
    advice = sparkfit.tune(log.write())
    assert_finding(by_id(advice.findings), "gpu-oom", "warning", said)
    assert {key: value for key, value in advice.conf.items() if TASKS in key} == expected


@pytest.mark.parametrize(
    ("plugin", "own", "is_bound"),
    [
        ("26.08.1", {}, False),
        ("26.08.1", {DYNAMIC: "false"}, True),
        ("26.08.1", {MOST: "2"}, True),
        ("23.12.2", {}, True),
    ],
)
def test_a_dry_run_says_where_the_number_is_no_limit(plugin, own, is_bound):
    conf = settings(plugin, own | {TASKS: "2"})
    Path("job.conf").write_text("".join(f"{key} {value}\n" for key, value in conf.items()))
    found = findings("dry-run", "--static", "job.conf", profile="g4dn.4xlarge", nodes=2)[1]
    assert ("gpu-tasks-unbounded" not in found) == is_bound


def test_a_plans_vram_is_not_promised_without_the_limit():
    assert "gpu-tasks-unbounded" not in by_id(sparkfit.plan(profile="g4dn.4xlarge").findings)
    found = by_id(sparkfit.plan(profile="g4dn.4xlarge", set={DYNAMIC: "true"}).findings)
    assert_finding(found, "gpu-tasks-unbounded", "warning", "not bounded")
    assert found["gpu-tasks-unbounded"]["changes"] == {DYNAMIC: "false"}
