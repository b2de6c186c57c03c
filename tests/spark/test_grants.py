"""A real master and a worker that offers the described machine grant what was planned."""

import json

import pytest

import sparkfit
from cluster import start_cluster, start_workers, submit
from support import TWO_T4, errors

# Each case starts a JVM for every executor. test_grant_model.py checks the same rules without any.
pytestmark = [pytest.mark.spark, pytest.mark.slow]

# Spark's own count of the tasks that it can run at once.
COUNT_SLOTS = """if True:
    import json, sys, time, urllib.request
    from pyspark import SparkContext
    context, (executors, page, answer) = SparkContext(), sys.argv[1:]
    scala = context._jsc.sc()
    while scala.getExecutorIds().size() < int(executors):
        time.sleep(0.1)
    slots = scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile())
    state = json.load(urllib.request.urlopen(page))
    json.dump([slots, state["coresused"], state["memoryused"]], open(answer, "w"))
"""


@pytest.fixture(scope="module")
def master():
    with start_cluster() as master:
        yield master


@pytest.mark.parametrize(
    "options",
    [
        {**TWO_T4, "job": "nvidia", "frequency_limit": 2},
        {"cores": 19, "memory": "100G", "gpus": "3xL4"},  # 6 slots, where 0.1667 would give 5
        {"cores": 32, "memory": "128G", "gpus": 0, "job": "nvidia"},
        {"cores": 93, "memory": "400G", "gpus": "1xA100-80GB", "nodes": 2},
    ],
    ids=["2xT4", "3xL4", "CPUs", "2 nodes"],
)
def test_exactly_the_planned_executors_and_slots(master, tmp_path, options):
    plan = sparkfit.plan(**options)
    stage = plan.stages[1]
    plugin = ("spark.plugins", "spark.jars", "spark.driver.memory")
    conf = {key: value for key, value in stage.conf.items() if not key.startswith(plugin)}
    (tmp_path / "count.py").write_text(COUNT_SLOTS)
    arguments = [str(stage.executors), f"{master.ui}/json/", str(tmp_path / "answer")]
    small = {"_JAVA_OPTIONS": "-Xmx512m"}  # the master is still asked for the planned heap
    with (
        start_workers(master.url, plan.offers, **small),
        submit(master.url, conf, tmp_path / "count.py", *arguments) as driver,
    ):
        assert driver.wait(120) == 0, driver.output()
    heap = conf["spark.executor.memory"]
    assert json.loads((tmp_path / "answer").read_text()) == [
        stage.slots,
        stage.executors * int(conf["spark.executor.cores"]),
        stage.executors * int(heap[:-1]) * {"m": 1, "g": 1024}[heap[-1]],
    ]


def test_a_dry_run_for_another_machine_says_that_it_was_a_rehearsal():
    report = sparkfit.dry_run(sparkfit.plan(profile="dgx-2"), timeout=120)
    found = {each.id: each.message for each in report.findings}
    assert not errors(report)
    assert "rehearsal of the scheduling only" in found["rehearsal"]
    assert "Granted 16 executors" in found["granted"]
