import pytest

import sparkfit
from preprocess import oracle
from sparkfit.jobs.nvidia import published
from sparkfit.sizing.rules import assess
from sparkfit.spark import Conf
from support import TWO_T4, cli

GIB = 2**30


def ids(plan):
    return {each.id for each in plan.findings}


@pytest.mark.parametrize(("stack", "plugin"), [("current", "25.06.0"), ("nvidia-image", "0.4.0")])
def test_the_reported_two_t4_machine(stack, plugin, tmp_path):
    options = {**TWO_T4, "frequency_limit": 2, "job": "nvidia", "stack": stack}
    plan = sparkfit.plan(**options)
    assert plan.stack.rapids == plugin  # on CUDA 11, as driver 515 requires
    assert {(stage.executors, stage.slots) for stage in plan.stages} == {(2, 88)}
    assert all(sum(stage.vram.values()) < 14 * GIB for stage in plan.stages)
    assert {"cannot-train", "table-over-int32"} <= ids(plan)

    explained = cli("generate", "--explain", **options).stdout
    assert "88 cores for 2 executors" in explained
    assert "of 26 dictionaries" in explained
    worker = (tmp_path / "sparkfit-bundle" / "worker.conf").read_text()
    assert "\nspark.worker.resource.gpu.amount 2\n" in worker


@pytest.mark.parametrize(
    ("hardware", "script", "cores", "fails"),
    [
        (TWO_T4, "DGX-2", 5, True),
        ({"profile": "dgx-2"}, "DGX-2", 5, False),
        ({"profile": "dgx-a100"}, "DGX-A100", 32, False),
    ],
)
def test_back_test_of_the_vram_model_on_nvidias_settings(hardware, script, cores, fails):
    """A back-test: these three outcomes were known when the model was written."""
    plan = sparkfit.plan(**hardware, frequency_limit=2, job="nvidia", stack="nvidia-image")
    for stage in ("test", "validation"):
        theirs = published.script(True, script)[stage]
        conf = Conf(theirs | {"spark.executor.cores": str(cores), "--low_mem": ""})
        found = assess(conf, plan.site, plan.offers, plan.job, stage).findings
        assert any(each.id == "rmm-pool-exceeded" for each in found) == fails


@pytest.mark.parametrize("job", ["builtin", "nvidia"])
def test_a_small_machine_gets_a_slow_plan_for_the_full_set(job):
    plan = sparkfit.plan(cores=2, memory="8G", gpus=0, job=job)
    assert "slow" in ids(plan)
    assert plan.peak_ram_bytes < 8 * GIB


def test_many_cores_with_little_ram_give_up_slots_before_chunks_get_tiny():
    plan = sparkfit.plan(cores=128, memory="16G", gpus=0)
    assert plan.job.dataset.rows / int(plan.spark_conf()["spark.sparkfit.chunkRows"]) < 6000


def test_local_mode_is_not_chosen_when_it_would_take_the_wrong_gpu(tmp_path):
    (tmp_path / "lab.toml").write_text(
        'cores = 16\nmemory = "64G"\n'
        'gpus = [{ name = "T4", memory = "15G", mode = "prohibited" }, "T4"]\n'
    )
    plan = sparkfit.plan(profile="lab.toml")
    assert (plan.manager, plan.offers[0].gpus) == ("standalone", (1,))


def test_tiny_input_gets_a_tiny_plan(tmp_path):
    days = oracle.write_days(tmp_path / "days", oracle.random_days(1, [1000] * 24))
    plan = sparkfit.plan(profile="dgx-2", gpus=0, input=days, job="nvidia")
    assert plan.job.dataset.rows == 24_000
    assert plan.peak_ram_bytes < 4 * GIB
    assert int(plan.spark_conf()["spark.sql.shuffle.partitions"]) <= 4


def test_a_pinned_setting_stays_and_the_rest_moves_around_it():
    asked = {"cores": 32, "memory": "64G", "gpus": 0, "job": "nvidia"}
    conf = sparkfit.plan(**asked, set={"spark.executor.cores": 4}).spark_conf()
    assert (conf["spark.executor.cores"], conf["spark.cores.max"]) == ("4", "32")
    with pytest.raises(sparkfit.SparkfitError, match=r"drop --set spark\.executor\.memory"):
        sparkfit.plan(**asked, manager="standalone", set={"spark.executor.memory": "100g"})


def test_wide_tasks_get_fewer_executors_and_a_word_on_the_idle_gpus():
    plan = sparkfit.plan(profile="g4dn.12xlarge", backend="sql", set={"spark.task.cpus": 16})
    assert (plan.stages[0].executors, plan.stages[0].slots) == (3, 3)
    assert "idle-gpus" in ids(plan)


def test_a_pinned_executor_heap_is_not_left_to_local_mode_to_ignore():
    assert sparkfit.plan(gpus=0, set={"spark.executor.memory": "1g"}).manager == "standalone"


def test_unequal_nodes_each_get_what_they_hold(tmp_path):
    profile = tmp_path / "lab.toml"
    profile.write_text(
        '[[nodes]]\ncores = 16\nmemory = "128G"\ngpus = "1xL4"\n'
        '[[nodes]]\ncount = 2\ncores = 64\nmemory = "512G"\ngpus = "4xL4"\n'
    )
    plan = sparkfit.plan(profile=profile)
    assert [len(offer.gpus) for offer in plan.offers] == [1, 4, 4]
    assert plan.stages[0].executors == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profile": "dgx-3"}, "dgx-2"),
        ({"dataset": "critoe"}, "criteo"),
        ({"frequncy_limit": 3}, "frequency_limit"),
        ({"frequency_limit": 0}, "--frequency-limit"),
        ({"set": {"spark.executer.memory": "4g"}}, "spark.executor.memory"),
        ({"set": {"spark.driver.extraJavaOptions": "-Xmx4g"}}, "-Xmx"),
        ({"set": {"spark.executor.cores": 0}}, "at least 1"),
        ({"cores": 4, "memory": "16G", "gpus": 0, "set": {"spark.task.cpus": 8}}, "cores"),
        ({"stack": "nvidia-image"}, "--job nvidia"),
        ({"job": "nvidia", "spark_version": "4.0.1"}, "3.5"),
        ({**TWO_T4, "rapids_version": "26.08.1"}, "25.06.0"),
        ({"profile": "dgx-h100", "job": "nvidia", "stack": "nvidia-image"}, "current"),
    ],
)
def test_a_mistake_is_refused_with_the_nearest_that_works(options, message):
    with pytest.raises(sparkfit.SparkfitError, match=message):
        sparkfit.plan(**options)


@pytest.mark.parametrize("measured", ["arrow", "sql"])
def test_only_the_back_end_that_was_measured_counts_as_calibrated(tmp_path, measured):
    stages = ("start", "ingest", "count", "rank", "encode", "write", "verify")
    rates = "".join(f'"{measured}.{stage}" = 1.0\n' for stage in stages)
    (tmp_path / "lab.toml").write_text(f'cores = 4\nmemory = "64G"\n[rates]\n{rates}')
    for backend in ("arrow", "sql"):
        low, high = sparkfit.plan("criteo-kaggle", profile="lab.toml", backend=backend).seconds
        assert (low == high) == (backend == measured)


def test_a_spark_that_may_not_exist_is_pointed_out():
    assert "version-unknown" in ids(sparkfit.plan(gpus=0, spark_version="3.5.99"))
    assert "version-unknown" not in ids(sparkfit.plan(gpus=0, spark_version="3.5.6"))


def test_disk_is_an_error_only_where_the_user_named_it(tmp_path):
    (tmp_path / "huge.toml").write_text(
        f"day_rows = {[10**12] * 2}\n[cardinalities]\n1 = {[10] * 26}\n"
    )
    assert "disk-small" in ids(sparkfit.plan("huge.toml", gpus=0))
    with pytest.raises(sparkfit.SparkfitError, match="short"):
        sparkfit.plan("huge.toml", gpus=0, output="out")
