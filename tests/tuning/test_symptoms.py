"""What `tune` finds in runs on clusters and GPUs, and that its settings pass the dry run."""

from pathlib import Path

import pytest

import sparkfit
from sparkfit.base.units import parse_spark_size
from support import assert_finding, by_id, cli, findings
from tuning.logs import GIB, GPU, MIB, YARN, EventLog, scan, task

HEAP, OVERHEAD = "spark.executor.memory", "spark.executor.memoryOverhead"
PARTITIONS, SPLIT = "spark.sql.shuffle.partitions", "spark.sql.files.maxPartitionBytes"
ADVISORY = "spark.sql.adaptive.advisoryPartitionSizeInBytes"
NODES = {"cores": 5, "memory": "64G", "gpus": 0, "nodes": 2}
HEALTHY = [task()] * 32
OOM = "java.lang.OutOfMemoryError: Java heap space"
GPU_OOM = "com.nvidia.spark.rapids.jni.GpuRetryOOM: GPU OutOfMemory"
KILLED = "Container killed by YARN for exceeding physical memory limits. 9.1 GB of 9 GB used."
ABORTED = (
    "Job aborted due to stage failure: Task 3 in stage 0.0 failed 4 times, most recent failure"
)


def tuned(log, **hardware):
    """The changes and the findings, once the run's settings with those changes have passed."""
    advice = sparkfit.tune(log.write(), **hardware)
    settings = (log.conf | advice.conf).items()
    Path("tuned.conf").write_text("".join(f"{key} {value}\n" for key, value in settings))
    status, found = findings("dry-run", "--static", "tuned.conf", **hardware)
    assert (status, "too-little-memory" in found) == (0, False), found
    assert advice.conf.items() >= {item for f in advice.findings for item in f.changes.items()}
    return advice.conf, by_id(advice.findings)


@pytest.mark.parametrize("hardware", [{}, NODES], ids=["unknown", "known"])
def test_a_healthy_run_gets_nothing(hardware):
    log = EventLog().stage(HEALTHY).lose("Executor killed by driver.")
    assert tuned(log.fail("Job 4 cancelled part of cancelled job group"), **hardware) == ({}, {})


def test_spill_is_mended_within_the_heap_where_the_ram_is_not_known():
    big = task(read=400 * MIB, memory=GIB, spilled=3 * GIB)
    log = EventLog(YARN | {PARTITIONS: "16"}).stage([big] * 16, "Exchange")
    conf, found = tuned(log)
    assert_finding(found, "spill", "warning", "48 GiB", "stage 0", conf[PARTITIONS])
    assert HEAP not in conf
    each_has = (8 * GIB - 300 * MIB) * 0.6 / 4
    assert 64 * GIB / int(conf[PARTITIONS]) < each_has > parse_spark_size(conf[ADVISORY]) * 10.24
    assert parse_spark_size(tuned(log, **NODES)[0][HEAP]) > 8 * GIB


def test_partitions_that_the_code_chose_are_not_blamed_on_a_setting():
    conf, found = tuned(EventLog().stage([task(memory=GIB, spilled=GIB)] * 16, "Exchange"))
    assert conf.keys() == {HEAP}
    assert (parse_spark_size(conf[HEAP]) - 300 * MIB) * 0.6 / 4 > 2 * GIB
    assert "code" in found["spill"]["fix"]


def test_a_setting_that_the_code_makes_is_to_be_changed_there():
    log = EventLog().add(
        "SQLExecutionStart",
        {
            "executionId": 0,
            "sparkPlanInfo": {"nodeName": "x"},
            "modifiedConfigs": {PARTITIONS: "2"},
        },
    )
    conf, found = tuned(log.stage([task(ms=60_000)] * 2, "Exchange"))
    assert int(conf[PARTITIONS]) >= 8
    assert_finding(found, "too-few-partitions", "warning", "8 slots", "code sets")
    assert_finding(found, "idle-cores", "warning", "75%", "60 s")


def test_one_long_task_that_no_setting_made():
    conf, found = tuned(EventLog().stage([task(ms=60_000)], "Window"))
    assert conf == {}
    assert_finding(found, "idle-cores", "warning", "No setting helps")


def test_a_small_shuffle_with_heavy_tasks_is_merged_less():
    conf, _ = tuned(EventLog().stage([task(ms=60_000, read=MIB)]))
    assert conf == {"spark.sql.adaptive.coalescePartitions.minPartitionSize": "64k"}


def test_a_single_partition_that_was_asked_for_is_no_hot_key():
    alone = [task(ms=60_000, read=GIB)]
    conf, found = tuned(EventLog(YARN | {PARTITIONS: "1"}).stage(alone))
    assert "skew" not in found
    assert int(conf[PARTITIONS]) >= 8
    assert "skew" in tuned(EventLog().stage(alone))[1]


def test_too_many_partitions():
    log = EventLog(YARN | {PARTITIONS: "4000", "spark.sql.adaptive.enabled": "false"})
    conf, found = tuned(log.stage([task(ms=20, read=1000, memory=MIB)] * 4000, "Exchange"))
    assert_finding(found, "too-many-partitions", "warning", "4,000", "20 ms")
    assert (conf[PARTITIONS], conf["spark.sql.adaptive.enabled"]) == ("32", "true")


@pytest.mark.parametrize(("memory", "heap"), [("64G", 16), ("18G", None), (None, 16)])
def test_gc_doubles_the_heap_as_far_as_the_ram_goes(memory, heap):
    hardware = NODES | {"memory": memory} if memory else {}
    conf, found = tuned(EventLog().stage([task(gc=2000)] * 32), **hardware)
    assert_finding(found, "gc", "warning", "40%", "8 GiB")
    assert conf[HEAP] == f"{heap}g" if heap else parse_spark_size(conf.get(HEAP, "8g")) < 14 * GIB


def test_a_cluster_that_was_hardly_used():
    conf, found = tuned(EventLog().stage(HEALTHY * 20), cores=32, memory="256G", gpus=0, nodes=4)
    assert_finding(found, "idle-cores", "warning", "8 task slots", "128 cores")
    assert int(conf["spark.executor.instances"]) * int(conf["spark.executor.cores"]) > 110


def test_a_heap_far_larger_than_the_job():
    conf, found = tuned(EventLog(YARN | {HEAP: "64g"}).stage(HEALTHY))
    assert_finding(found, "heap-oversized", "info", "64 GiB", conf[HEAP])
    assert conf == {HEAP: "16g"}


def test_executors_that_do_not_fit_the_named_machines_are_planned_again():
    log = EventLog(YARN | {HEAP: "64g"}).stage([task(gc=2000)] * 32)
    assert parse_spark_size(tuned(log, **NODES | {"memory": "32G"})[0][HEAP]) < 28 * GIB


@pytest.mark.parametrize(
    ("conf", "reason", "id", "changes"),
    [
        ({OVERHEAD: "1g"}, KILLED, "executor-lost", {OVERHEAD: "2g"}),
        ({"spark.master": "spark://a:7077"}, "exited with code 137", "executor-lost", {HEAP: "6g"}),
        (
            {},
            "Container from a bad node. Exit status: 52.",
            "heap-oom",
            {HEAP: "16g", ADVISORY: "50m"},
        ),
        (
            {},
            "heartbeat timed out after 130 ms",
            "executor-lost",
            {"spark.network.timeout": "600s"},
        ),
        ({}, "Container released on a *lost* node", "executor-lost", {}),
    ],
)
def test_a_lost_executor(conf, reason, id, changes):
    given, found = tuned(EventLog(YARN | conf).stage(HEALTHY).lose(reason))
    assert_finding(found, id, "warning", reason.rstrip("."))
    assert given == changes


def test_a_job_that_ran_out_of_heap_fails_both_commands():
    log = EventLog().stage([task(thrown=OOM)] * 8).fail(f"{ABORTED}: {OOM}").write()
    for command in ("tune", "diagnose"):
        status, found = findings(command, log)
        assert (status, found["heap-oom"]["changes"][HEAP]) == (1, "16g")
        assert "job-failed" not in found


def test_diagnose_reads_an_event_log_of_a_machine_too_small_for_criteo():
    log, small = EventLog().stage(HEALTHY).write(), {"cores": 4, "memory": "600M", "gpus": 0}
    with pytest.raises(sparkfit.SparkfitError):
        sparkfit.plan(**small)
    assert findings("diagnose", log, **small)[0] == 0


@pytest.mark.parametrize(
    "words",
    [
        "Can't acquire 9 bytes memory to build hash relation",
        "There is not enough memory to build hash map",
    ],
)
def test_a_hash_table_that_did_not_fit_turns_hash_joins_off(words):
    key = "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold"
    thrown = f"org.apache.spark.SparkException: {words}"
    Path("log").write_text(f"ERROR Executor: Exception in task 0.0\n{thrown}\n")
    assert_finding(findings("diagnose", "log")[1], "heap-oom", "error", f"{key}=0")
    assert tuned(EventLog(YARN | {key: "64m"}).stage([task(thrown=thrown)] * 8))[0][key] == "0"


@pytest.mark.parametrize(
    ("cause", "id"),
    [
        ("java.io.IOException: No space left on device", "disk-full"),
        ("a.OddError: 7", "job-failed"),
    ],
)
def test_any_other_failure_is_named_as_in_a_text_log(cause, id):
    log = EventLog().stage(HEALTHY).fail(f"{ABORTED}: {cause}\n\tat a.B.c(B.java:1)")
    assert_finding(tuned(log)[1], id, "error", f"events:{len(log.events)}", cause)


@pytest.mark.parametrize("peak", [str(13 * GIB), f"13.00GB ({13 * GIB} bytes)"])
def test_a_gpu_that_ran_out_with_its_whole_pool_gets_less_to_hold(peak):
    failed = task(thrown=GPU_OOM, gpu={"gpuMaxDeviceMemoryBytes": peak, "gpuRetryCount": "2"})
    spilled = task(spilled=GIB, gpu={"gpuSpillToHostTime": "00:00:01.500"})
    fine = task(gpu={"gpuSpillToHostTime": "00:00:00.000", "gpuRetryCount": "0"})
    conf, found = tuned(EventLog(GPU).stage([failed] * 3 + [spilled] * 5 + [fine] * 8))
    assert_finding(found, "gpu-oom", "warning", "3 tasks", "13 GiB")
    assert_finding(found, "gpu-retry", "warning", "3 tasks")
    assert_finding(found, "gpu-spill", "warning", "5 tasks", "5 GiB")
    assert "spill" not in found
    assert conf["spark.rapids.sql.concurrentGpuTasks"] == "1"
    assert conf["spark.rapids.sql.batchSizeBytes"] == "512m"


@pytest.mark.parametrize(
    "hardware", [{}, {"gpus": "L40S"}, {"cores": 16, "memory": "128G", "gpus": "1xL40S"}], ids=str
)
def test_the_real_run_that_ran_out_of_gpu_memory(real_data, hardware):
    """The counts are those of the log's description."""
    log = real_data / "eventlogs/gpu-oom.zstd"
    status, found = findings("tune", log, save="new.conf", **hardware)
    assert status == 1
    assert_finding(found, "gpu-oom", "error", 112, "31, 34 and 35", "allocFraction=0.1", "10gb")
    assert_finding(found, "gpu-retry", "warning", 270, 56)
    assert_finding(found, "gpu-spill", "warning", 273)
    changes = found["gpu-oom"]["changes"]
    pool, most = (changes[f"spark.rapids.memory.gpu.{a}llocFraction"] for a in ("a", "maxA"))
    assert 0.9 <= float(pool) <= float(most)
    assert parse_spark_size(changes[SPLIT]) <= GIB
    assert cli("dry-run", "--static", "new.conf").exit_code == 0


def test_the_real_gpu_run_that_went_well(real_data):
    advice = sparkfit.tune(real_data / "eventlogs/gpu-healthy.zstd")
    assert (advice.conf, advice.findings) == ({}, ())


@pytest.mark.parametrize(
    "own", [{"spark.executor.pyspark.memory": "6g"}, {OVERHEAD: "6g"}], ids=str
)
def test_memory_that_the_user_set_aside_is_kept(own):
    log = EventLog(YARN | own).stage([task(thrown=OOM)] * 8)
    conf, _ = tuned(log, **NODES | {"memory": "22G"})
    assert parse_spark_size(conf[HEAP]) > 8 * GIB
    assert own.keys().isdisjoint(conf)
    assert own.keys().isdisjoint(tuned(log.stage(HEALTHY * 20), **NODES | {"cores": 16})[0])


def test_hash_joins_are_offered_beside_spill_and_not_after_running_out():
    spilling = [task(spilled=GIB)] * 16
    log = EventLog().stage(spilling).stage(HEALTHY, "SortMergeJoin")
    assert_finding(tuned(log)[1], "sorted-joins", "info", "20 s", "cannot spill")
    assert "sorted-joins" not in tuned(log.stage([task(thrown=OOM)]))[1]
    assert tuned(EventLog().stage(HEALTHY, "SortMergeJoin")) == ({}, {})


def test_a_hot_key_does_not_size_every_heap():
    hot = task(ms=400_000, read=900 * MIB, spilled=20 * GIB)
    log = EventLog().stage([hot, *[task(memory=GIB, spilled=GIB)] * 150], "Window")
    assert parse_spark_size(tuned(log, **NODES | {"memory": "1T"})[0][HEAP]) < 20 * GIB


def test_executors_are_not_added_where_the_ram_is_not_known():
    advice = sparkfit.tune(EventLog().stage(HEALTHY * 20).write(), cores=32)
    assert advice.conf == {}
    assert_finding(by_id(advice.findings), "idle-cores", "warning", "the work for", "--memory")


def test_a_share_of_the_gpu_that_leaves_cores_idle():
    key = "spark.task.resource.gpu.amount"
    log = EventLog(GPU | {key: "0.5"})
    log.slots = 4
    assert tuned(log.stage(HEALTHY))[0] == {key: "0.25"}


def test_the_partitions_are_changed_under_the_key_that_counts():
    key = "spark.sql.adaptive.coalescePartitions.initialPartitionNum"
    conf, found = tuned(EventLog(YARN | {key: "2"}).stage([task(ms=60_000)] * 2, "Exchange"))
    assert (conf.keys(), key in found["too-few-partitions"]["message"]) == ({key}, True)


def test_what_was_survived_does_not_hide_what_ended_the_job():
    python = "org.apache.spark.api.python.PythonException: MemoryError: std::bad_alloc"
    log = EventLog().stage([task(thrown=OOM), task(thrown=python)])
    found = tuned(log.fail(f"{ABORTED}: java.io.FileNotFoundException: /BLOOM/x"))[1]
    assert ("BLOOM" in str(found.values()), "gpu-oom" in found) == (True, False)


@pytest.mark.parametrize("master", ["yarn", "local[4]"])
def test_a_query_that_ran_the_driver_out_of_heap(master):
    log = EventLog(YARN | {"spark.master": master}, executors=1).stage(HEALTHY)
    conf, found = tuned(log.add("SQLExecutionEnd", {"executionId": 0, "errorMessage": OOM}))
    assert_finding(found, "heap-oom", "error", "driver", "1 GiB")
    assert conf == {"spark.driver.memory": "2g"}


def test_results_over_the_limit():
    cause = "Total size of serialized results of 9 tasks is bigger than spark.driver.maxResultSize"
    log = EventLog().stage(HEALTHY).fail(f"Job aborted due to stage failure: {cause}")
    assert tuned(log)[0] == {"spark.driver.maxResultSize": "2g"}


def test_a_run_that_was_stopped_is_not_called_healthy_or_oversized():
    log = EventLog(YARN | {HEAP: "64g"}).stage(HEALTHY)
    conf, found = tuned(log.fail("Job 1 cancelled because SparkContext was shut down"))
    assert (conf, list(found)) == ({}, ["log-incomplete"])


@pytest.mark.parametrize(
    ("tasks", "id"),
    [
        ([*HEALTHY, task(ms=90_000)], "skew"),
        ([task(ms=20, read=1000, memory=MIB)] * 1500, "too-many-partitions"),
    ],
    ids=["a straggler", "repartition(1500)"],
)
def test_what_only_the_code_can_mend(tasks, id):
    conf, found = tuned(EventLog().stage(tasks, "Exchange"))
    assert (conf, list(found)) == ({}, [id])
    assert "No setting helps" in found[id]["fix"]


def test_a_second_round_keeps_what_the_first_one_saved():
    first = EventLog().stage([task(gc=2000)] * 32).write()
    cli("tune", first, save="new.conf")
    cli("tune", EventLog(YARN | {HEAP: "16g"}).stage(HEALTHY).write(), save="new.conf")
    assert f"{HEAP} 16g" in Path("new.conf").read_text()


def test_gc_in_a_heap_that_is_nearly_empty_does_not_enlarge_it():
    conf, found = tuned(EventLog().stage([task(gc=2000, heap=700 * MIB)] * 32))
    assert conf == {}
    assert_finding(found, "gc", "warning", "700 MiB")


@pytest.mark.parametrize("cores", [2, 4, 8, 16])
def test_wider_executors_get_no_less_heap_than_one_task_used(cores):
    narrow = YARN | {"spark.executor.cores": "1", HEAP: "6g"}
    log = EventLog(narrow, cores=1).stage([task(heap=5 * GIB)] * 400)
    conf, found = tuned(log, cores=cores, memory=f"{4 * cores + 8}G", gpus=0, nodes=4)
    assert "idle-cores" in found
    assert parse_spark_size(conf.get(HEAP, "6g")) > 5 * GIB


def test_partitions_are_not_advised_for_a_stage_that_the_code_made_narrow():
    log = EventLog(executors=64).stage([task(ms=60_000, read=GIB)], "Exchange")
    conf, found = tuned(log)
    assert conf == {}
    assert_finding(found, "idle-cores", "warning", "coalesce()")


def test_cores_that_each_task_reserves():
    log = EventLog(YARN | {"spark.task.cpus": "4"})
    log.slots = 2
    assert_finding(tuned(log.stage(HEALTHY))[1], "idle-cores", "warning", "8 cores", "task.cpus=1")


def test_attempts_that_failed_and_were_made_again():
    log = EventLog().stage([task(thrown="java.io.IOException: reset")] * 16 + HEALTHY)
    assert_finding(tuned(log)[1], "task-retries", "warning", "16 attempts", "10 s", "IOException")


def test_a_task_that_was_slow_to_start_is_no_straggler():
    slow = task(ms=40_000, metrics={"Executor Deserialize Time": 39_000})
    _, found = tuned(EventLog().stage([*[task(ms=1000)] * 7, slow]))
    assert list(found) == ["slow-task-start"]


def test_an_executor_that_leaves_between_jobs_costs_nothing():
    log = EventLog().add("JobStart", {}).stage(HEALTHY).add("JobEnd", {"Job Result": {}})
    assert tuned(log.lose("worker lost")) == ({}, {})
    assert "executor-lost" in tuned(log.add("JobStart", {}).lose("worker lost"))[1]


def test_a_cache_that_did_not_fit():
    def caching(size):
        log = EventLog().stage([scan()] * 32, "Scan", cached=True)
        return tuned(log.stage([scan(scanned=size, heap=6 * GIB)] * 32, "Scan", cached=True))

    conf, found = caching(500 * MIB)
    assert_finding(found, "cache-overflow", "warning", "15.6 GiB", "stage 1")
    assert (parse_spark_size(conf[HEAP]) - 300 * MIB) * 0.6 * 2 > 32 * 500 * MIB
    assert caching(100 * MIB) == ({}, {})


def test_a_local_run_is_not_said_to_use_the_other_nodes():
    log = EventLog({"spark.master": "local[2]", "spark.driver.memory": "4g"}, executors=1, cores=2)
    log.stage([scan(written=256 * MIB, heap=3 * GIB)] * 8, "FileScanRDD")
    advice = sparkfit.tune(log.stage([task()] * 40).write(), profile="m6id.8xlarge", nodes=10)
    assert_finding(by_id(advice.findings), "idle-machines", "warning", 10, "--from-run")
    assert parse_spark_size(advice.conf["spark.driver.memory"]) < 32 * GIB


def test_nothing_held_a_run_back_only_if_its_slots_were_at_work():
    def verdict(log):
        return cli("tune", log.write()).stdout.splitlines()[-1]

    assert verdict(EventLog().stage(HEALTHY)) == "Nothing held the run back."
    assert "the driver alone (" in verdict(EventLog().stage(HEALTHY).wait(60_000).stage(HEALTHY))
    assert "Python (95%)" in verdict(EventLog().stage(HEALTHY, "ArrowEvalPython"))
    assert list(findings("tune", EventLog().write())[1]) == ["no-tasks"]
