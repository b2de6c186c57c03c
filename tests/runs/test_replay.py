"""Plans from a run. The oracle is tuning/logs.py, which schedules every task by itself."""

import random

import pytest

import sparkfit
from sparkfit.choosing import remarks
from support import assert_finding, by_id
from tuning.logs import GIB, MIB, EventLog, scan, task

STANDALONE = {"spark.master": "spark://a:7077", "spark.executor.memory": "8g"}
SPLITS = {"spark.sql.files.maxPartitionBytes": "128m"}


def planned(*logs, nodes=2, **options):
    names = [log.write(f"log-{number}") for number, log in enumerate(logs)]
    machines = {"cores": 4, "memory": "64G", "gpus": 0, "manager": "standalone", "set": SPLITS}
    return sparkfit.plan(from_run=names, nodes=nodes, **machines | options)


def seconds(*logs, **options):
    return planned(*logs, **options).expected_seconds


def cluster(nodes=2):
    return EventLog(STANDALONE, executors=nodes)


def random_job(seed, nodes, scale):
    """Scans of more files, narrow stages with more rows, and the driver between them."""
    log, draw = cluster(nodes).wait(9000), random.Random(seed)
    for _ in range(draw.randint(1, 6)):
        count, ms, kind = draw.randint(32, 99), draw.randint(2000, 30_000), draw.random()
        times = random.Random(draw.random())
        if kind < 0.6:
            tasks = [scan(int(ms * times.uniform(0.8, 1.2))) for _ in range(count * scale)]
            log.stage(tasks, "FileScanRDD")
        else:
            tasks = [
                task(int(ms * scale * times.uniform(0.9, 1.1)), memory=0) for _ in range(count // 8)
            ]
            log.stage(tasks, "Exchange")
        log.wait(draw.randint(0, 20_000))
    return log


@pytest.mark.parametrize("seed", range(12))
def test_a_job_at_another_size_on_other_nodes(seed):
    nodes, scale = random.Random(seed).choice([1, 2, 4, 16]), seed % 4 + 1
    plan = planned(random_job(seed, 2, 1), nodes=nodes, scale=scale)
    (low, high), took = plan.seconds, random_job(seed, nodes, scale).seconds
    assert plan.stages[0].slots == 4 * nodes
    assert plan.expected_seconds == pytest.approx(took, rel=0.15)
    assert low < took < high <= 2 * low


def test_the_driver_and_the_start_do_not_grow():
    log = cluster().wait(100_000).stage([scan(10_000)] * 8, "FileScanRDD").wait(200_000)
    assert seconds(log, scale=10) == pytest.approx(301 + 100, rel=0.02)


def test_a_stage_that_reads_nothing_does_not_grow():
    log = cluster().stage([scan(4000, scanned=0)], "").stage([scan(10_000)] * 8, "FileScanRDD")
    assert seconds(log, scale=100) == pytest.approx(5 + 1000, rel=0.02)


@pytest.mark.parametrize(
    ("tasks", "operator"),
    [
        ([task(100_000, read=GIB, memory=0)], "Coalesce"),
        ([task(100_000, read=GIB, memory=0), *[task(5000, memory=0)] * 40], "AQEShuffleRead"),
    ],
    ids=["one task", "a hot key"],
)
def test_more_nodes_do_not_shorten_what_one_task_must_do(tasks, operator):
    plan = planned(cluster().stage(tasks, operator), nodes=100, scale=10)
    assert plan.expected_seconds == pytest.approx(1000, rel=0.1)
    assert plan.useful_nodes == 1
    assert_finding(by_id(plan.findings), "time-bound", "info", "one task")


@pytest.mark.parametrize(
    ("sizes", "operators"),
    [((60, 60, 5), ()), ((90, 90, 5), ()), ((90, 5), ("BroadcastHashJoin",)), ((20,), ())],
    ids=["merged", "merged for fewer slots", "read locally", "cut short by a limit"],
)
def test_uneven_tasks_that_are_no_hot_key(sizes, operators):
    tasks = [task(1000 * size, read=size * MIB, memory=0) for size in sizes]
    log = EventLog(STANDALONE, executors=1, cores=2).stage(
        tasks, " ".join(("AQEShuffleRead", *operators))
    )
    assert seconds(log, nodes=100, scale=100) < 2 * sum(sizes) * 100 / 400 + 10


@pytest.mark.parametrize("scanned", [128 * MIB, 10 * GIB])
def test_the_nodes_past_which_more_do_not_help(scanned):
    log = cluster().wait(30_000).stage([scan(10_000, scanned)] * 800, "FileScanRDD")
    most = planned(log).useful_nodes
    assert seconds(log, nodes=most // 2) * 0.9 > seconds(log, nodes=most * 8)
    assert seconds(log, nodes=most + 1) * 0.88 < seconds(log, nodes=most * 8)


def test_a_jvms_warm_up_is_not_multiplied():
    def timed(ms):
        return scan(ms, metrics={"Executor Run Time": ms, "Executor CPU Time": ms * 10**6})

    log = cluster().stage([timed(6000)] * 8 + [timed(4000)] * 8, "FileScanRDD")
    assert seconds(log, scale=100) == pytest.approx(2 + 200 * 4, rel=0.08)


def test_slow_disks_and_spill_count():
    log = cluster().stage([scan(1000, written=128 * MIB)] * 80, "FileScanRDD")
    moved = 100 * 80 * 256 * MIB
    assert seconds(log, scale=100, disk_speed="100M") == pytest.approx(
        moved / (200 * MIB), rel=0.02
    )
    log = cluster().stage([task(memory=GIB)] * 8, "Exchange")
    small, large = ({"spark.executor.memory": heap} for heap in ("2g", "40g"))
    assert seconds(log, scale=4, set=small) > seconds(log, scale=4, set=large) + 3


@pytest.mark.parametrize("power", [0, 1, 2])
def test_runs_of_two_sizes_give_each_stages_growth(power):
    def job(size):
        log = cluster().stage([scan(3000)] * 8 * size, "FileScanRDD")
        return log.stage([task(9000 * size**power, memory=0)] * 8, "Exchange")

    plan = planned(job(4), job(1), scale=4)
    assert plan.expected_seconds == pytest.approx(job(16).seconds, rel=0.03)


def test_noise_between_two_runs_is_not_magnified():
    def job(size, ms):
        return cluster().stage([scan(ms)] * 24 * size, "FileScanRDD")

    steady = seconds(job(2, 5000), scale=1000)
    for ms in (3500, 4500, 6000):
        assert seconds(job(2, 5000), job(1, ms), scale=1000) == pytest.approx(steady, rel=0.5)


def test_the_drivers_time_grows_with_what_it_collects():
    log = cluster().stage([scan(1000, metrics={"Result Size": 8 * MIB})] * 8, "FileScanRDD")
    plan = planned(log.wait(29_000), scale=10)
    assert plan.expected_seconds == pytest.approx(310, rel=0.03)
    assert_finding(by_id(plan.findings), "time-bound", "info", "driver")


def test_an_rdds_shuffle_has_the_partitions_of_its_input():
    log = cluster().stage([scan()] * 32, "HadoopRDD").stage([task(memory=0)] * 32, "ShuffledRDD")
    assert seconds(log, scale=100, nodes=200) == pytest.approx(41, rel=0.1)


def test_far_beyond_one_run_the_growth_is_said_to_be_assumed():
    log = cluster().stage([scan()] * 8, "FileScanRDD")
    assert_finding(by_id(planned(log, scale=500).findings), "growth-assumed", "info", 500)


def test_gpus_shorten_only_what_the_plugin_runs():
    def on_gpus(*operators):
        log = cluster()
        for each in operators:
            log.stage([task(60_000)] * 80, each)
        return planned(log, gpus="1xT4", set={})

    sql, mixed = on_gpus("Sort"), on_gpus("Sort", "ArrowEvalPython", "PythonRDD")
    assert sql.expected_seconds < 600 / 4 and sql.seconds[1] > 2 * sql.seconds[0]
    assert mixed.expected_seconds == pytest.approx(sql.expected_seconds + 1200, rel=0.02)
    assert_finding(
        by_id(mixed.findings), "stays-on-cpus", "info", "Python UDFs", "RDD steps", "67%"
    )
    assert_finding(by_id(sql.findings), "gpu-gain", "info", "8 cores")
    assert_finding(by_id(on_gpus("PythonRDD").findings), "gpu-gain", "warning", "--gpus 0")
    told = remarks.on_gpus([sql, on_gpus("PythonRDD"), on_gpus("PythonRDD")])
    assert [each.severity for each in told] == ["warning"]


@pytest.mark.parametrize(
    ("log", "took", "machines"),
    [
        ("cpu-healthy", 70.2, {"gpus": 0, "cores": 32, "nodes": 4}),
        ("gpu-healthy", 109.5, {"gpus": "2xT4", "cores": 32, "nodes": 4}),
        ("gpu-oom", 135.8, {"gpus": "1xL40S", "cores": 16, "nodes": 2}),
    ],
)
def test_a_public_log_on_its_own_hardware(real_data, log, took, machines):
    path = real_data / "eventlogs" / f"{log}.zstd"
    plan = sparkfit.plan(from_run=path, memory="120G", **machines)
    assert plan.expected_seconds == pytest.approx(took, rel=0.1)


def test_the_range_from_a_cpu_run_holds_the_same_query_on_gpus(real_data):
    """The GPU's constants were fitted to this pair, so this only keeps them from drifting."""
    log = real_data / "eventlogs/cpu-healthy.zstd"
    low, high = sparkfit.plan(from_run=log, cores=32, memory="120G", gpus="2xT4", nodes=4).seconds
    assert low < 109.5 < high
