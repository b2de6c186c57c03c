"""--from-run: which runs are taken, at what size, and the settings that they support."""

import json
from pathlib import Path

import pytest

import sparkfit
from sparkfit.base.units import parse_spark_size
from sparkfit.runs import reader
from support import assert_finding, by_id, cli
from tuning.logs import GIB, MIB, YARN, EventLog, scan, task

MACHINES = {"cores": 8, "memory": "64G", "gpus": 0, "nodes": 4}
PLANNED = YARN | {"spark.sparkfit.inputBytes": str(2 * GIB)}
HEAP, HASH = "spark.executor.memory", "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold"
OOM = "java.lang.OutOfMemoryError: Java heap space"


def job(size=1, conf=PLANNED, then="SortMergeJoin", **log):
    first = EventLog(conf, **log).stage([scan(written=64 * MIB)] * 16 * size, "FileScanRDD")
    return first.stage([task(read=64 * MIB)] * 16 * size, then)


def plan(log, **options):
    return sparkfit.plan(
        from_run=log if isinstance(log, str) else log.write(), **MACHINES | options
    )


def test_generate_writes_a_bundle_that_opens_and_passes():
    options = MACHINES | {"from_run": job().write(), "scale": 2.5}
    document = json.loads(cli("generate", "--json", **options).stdout)
    assert document["seconds"][0] < document["expected_seconds"] < document["seconds"][1]
    assert sparkfit.load_plan("sparkfit-bundle") == sparkfit.plan(**options)
    assert cli("dry-run", "--static").exit_code == 0
    assert "2.5 times" in cli("generate", **options).stdout


def test_only_a_job_that_has_a_basis_has_a_time():
    first = sparkfit.plan(job="custom", input_size="1G", **MACHINES)
    assert (first.seconds, first.expected_seconds) == (None, None)
    built_in = sparkfit.plan(**MACHINES)
    assert built_in.seconds[0] <= built_in.expected_seconds <= built_in.seconds[1]


def test_the_input_gives_the_scale_where_sparkfit_planned_the_run():
    by_size, by_scale = plan(job(), input_size="20G"), plan(job(), scale=10)
    assert (by_size.seconds, by_size.spark_conf()) == (by_scale.seconds, by_scale.spark_conf())
    assert by_scale.spark_conf()["spark.sparkfit.inputBytes"] == str(20 * GIB)
    assert "spark.sparkfit.inputBytes" not in plan(job(conf=YARN), scale=10).spark_conf()


def test_scratch_holds_the_measured_shuffles():
    assert 100 * GIB < plan(job(), scale=100).scratch_bytes < 300 * GIB


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"from_run": "foreign", "input_size": "1T"}, "Give --scale"),
        ({"job": "custom", "input_size": "1T", "scale": 2}, "--from-run"),
        ({"from_run": "log", "scale": 0}, "--scale is 0"),
        ({"from_run": "log", "scale": "nan"}, "--scale is nan"),
        ({"from_run": "log", "job": "builtin"}, "--job custom"),
        ({"from_run": "log", "input": "hdfs://head/x"}, "cannot be read from here"),
        ({"from_run": "idle"}, "no task"),
        ({"from_run": "empty"}, "no event log"),
        ({"from_run": "missing"}, "Cannot read missing"),
    ],
)
def test_what_gives_no_basis_is_refused(options, told):
    job().write("log"), job(conf=YARN).write("foreign"), EventLog().write("idle")
    Path("empty").mkdir()
    result = cli("generate", **MACHINES | options)
    assert (result.exit_code, told in result.stderr) == (2, True), result.stderr


def test_a_run_whose_stages_were_not_all_kept_is_refused(monkeypatch):
    monkeypatch.setattr(reader, "MOST_STAGES", 2)
    log = job().stage([task()]).stage([task()]).stage([task()])
    with pytest.raises(sparkfit.SparkfitError, match="5 stages"):
        plan(log)


def test_of_a_folder_the_largest_whole_run_of_the_latest_job_is_the_basis():
    job(8, name="another job", began=1).write("runs/z")
    job(2, name="etl 2026-01-01", began=2).write("runs/y")
    job(1, name="etl 2026-01-02", began=3).write("runs/x")
    job(4, name="etl 2026-01-03", began=4).fail("Job aborted").write("runs/w")
    Path("runs/notes.txt").write_text("no log")
    workload = plan("runs").job.sizes.seen.workload
    assert (workload.log, workload.runs) == ("runs/y", 2)
    assert_finding(by_id(plan("runs").findings), "run-left-out", "warning", "runs/w")
    assert_finding(by_id(plan("runs/w").findings), "log-incomplete", "warning", "runs/w")


def test_hash_joins_are_set_only_where_the_run_supports_them():
    assert HASH in plan(job()).spark_conf()
    assert HASH not in plan(job(then="Window")).spark_conf()
    conf = plan(job().stage([task(thrown=OOM)])).spark_conf()
    assert (HASH in conf, parse_spark_size(conf[HEAP]) >= 16 * GIB) == (False, True)


def test_an_rdds_shuffle_keeps_its_partitions():
    assert "spark.default.parallelism" in plan(job()).spark_conf()
    assert "spark.default.parallelism" not in plan(job(then="PythonRDD")).spark_conf()


def test_what_the_job_relies_on_is_kept_unless_it_is_pinned():
    own = {"spark.task.cpus": "2", "spark.sql.autoBroadcastJoinThreshold": "-1"}
    conf = plan(job(conf=PLANNED | own)).spark_conf()
    assert conf.items() >= own.items()
    assert "spark.sql.adaptive.autoBroadcastJoinThreshold" not in conf
    assert plan(job(conf=PLANNED | own), set={"spark.task.cpus": 1}).stages[0].slots == 32


def test_the_driver_gets_room_for_what_it_collects():
    log = job().stage([task(metrics={"Result Size": 10 * MIB})] * 10)
    conf = plan(log, scale=10).spark_conf()
    assert parse_spark_size(conf["spark.driver.maxResultSize"]) > 1000 * MIB
    assert parse_spark_size(conf["spark.driver.memory"]) > 2000 * MIB
    assert_finding(by_id(plan(log, scale=1000).findings), "results-too-large", "warning", "GiB")


def test_partitions_that_the_code_sets_are_planned_around():
    key = "spark.sql.shuffle.partitions"
    query = {"executionId": 0, "sparkPlanInfo": {"nodeName": "x"}, "modifiedConfigs": {key: "8"}}
    assert plan(job().add("SQLExecutionStart", query), scale=50).spark_conf()[key] == "8"


def test_a_run_of_another_job_is_not_fitted():
    other = EventLog(PLANNED, began=1).stage([task()] * 160, "Window").write("other")
    found = sparkfit.plan(from_run=[other, job().write()], **MACHINES)
    assert found.job.sizes.seen.workload.log == "events"
    assert_finding(by_id(found.findings), "run-left-out", "info", "other")


def scanning(tables, conf=PLANNED):
    """A run whose queries scan these locations, each with so many bytes of files."""
    log = EventLog(conf)
    for id, (location, size) in enumerate(tables.items()):
        metrics = [{"accumulatorId": id, "name": "size of files read"}]
        node = {
            "nodeName": "Scan csv",
            "metrics": metrics,
            "metadata": {"Location": f"[{location}]"},
        }
        log.add("SQLExecutionStart", {"executionId": id, "sparkPlanInfo": node})
        log.add("DriverAccumUpdates", {"executionId": id, "accumUpdates": [[id, size]]})
        log.stage([scan(scanned=size // 16)] * 16, "FileScanRDD")
        log.events[-1]["Stage Info"]["Accumulables"] = [{"ID": id}]
    return log


@pytest.mark.parametrize(
    ("tables", "scale"),
    [({"/in/a.csv": 2 * GIB, "/in": 2 * GIB}, 10), ({"/in": 4 * GIB}, 5), ({"/in/a": GIB}, 10)],
    ids=["read twice for its schema", "grown since the plan", "partly read"],
)
def test_the_runs_input_is_held_against_what_it_scanned(tables, scale):
    assert plan(scanning(tables), input_size="20G").job.sizes.seen.workload.scale == scale


def test_a_bundle_that_was_tried_on_a_sample_does_not_pass_for_its_planned_size():
    log = scanning({"/sample": 16 * MIB})
    with pytest.raises(sparkfit.SparkfitError, match=r"2 GiB.*16 MiB.*--scale"):
        plan(log, input_size="2G")
    found = by_id(plan(job(), scale=2, input_size="2T").findings)
    assert_finding(found, "input-changed", "warning", "1,024.00 times")


def test_scans_are_paired_though_their_folders_have_other_names():
    scanning({"/small/monday": GIB, "/small/x": 16 * MIB}).write("small")
    scanning({"/large/y": 16 * MIB, "/large/tuesday": 4 * GIB}).write("large")
    found = sparkfit.plan(from_run=["small", "large"], scale=10, **MACHINES)
    growths = [step.growth for step in found.job.sizes.seen.workload.steps]
    assert growths == pytest.approx([1, 10], rel=0.01)


def test_the_heap_is_below_the_runs_peak_only_with_a_warning():
    log = job().stage([task(heap=7 * GIB)] * 8)
    assert parse_spark_size(plan(job()).spark_conf()[HEAP]) >= 8 * GIB  # No peak was logged.
    assert parse_spark_size(plan(log).spark_conf()[HEAP]) > 7 * GIB
    small = plan(log, memory="4G", nodes=1)
    assert_finding(by_id(small.findings), "heap-below-peak", "warning", "7 GiB")


def test_slurm_gives_the_job_no_less_time_than_without_a_run():
    bundle = plan(job(), manager="slurm").write("bundle")
    assert "--time=4:00:00" in (bundle / "job.sbatch").read_text()
