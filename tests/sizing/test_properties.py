"""Every plan obeys Spark's and the plugin's rules, restated here from their sources."""

import math
import re

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import sparkfit
from support import errors

MIB, GIB = 2**20, 2**30
VRAM = {"T4": 15360, "V100-32GB": 32768, "L4": 23034, "A100-80GB": 81920}


def size(text):
    number, unit = re.fullmatch(r"(\d+)([kmgt]?)b?", text).groups()
    return int(number) * 1024 ** " kmgt".index(unit or " ")


@st.composite
def requests(draw):
    job, stack = draw(
        st.sampled_from([("builtin", "current"), ("nvidia", "current"), ("nvidia", "nvidia-image")])
    )
    managers = [None, *["yarn"] * (stack == "current"), *["kubernetes"] * (job == "builtin")]
    gpus = draw(st.one_of(st.just(0), st.integers(1, 16)))
    return {
        "dataset": draw(st.sampled_from(["criteo", "criteo-kaggle"])),
        "cores": draw(st.integers(1, 512)),
        "memory": int(2 ** (draw(st.integers(10, 120)) / 10) * 1024) * MIB,
        "gpus": f"{gpus}x{draw(st.sampled_from(sorted(VRAM)))}" if gpus else 0,
        "nodes": draw(st.one_of(st.just(1), st.integers(1, 100))),
        "frequency_limit": draw(st.sampled_from([1, 2, 3, 7, 15, 1000])),
        "manager": draw(st.sampled_from(managers)),
        "job": job,
        "stack": stack,
    }


def check_scheduling(plan, stage, asked):
    conf = stage.conf
    cores, cpus = int(conf["spark.executor.cores"]), int(conf["spark.task.cpus"])
    assert 1 <= cpus <= cores <= asked["cores"]
    assert stage.slots == stage.executors * (cores // cpus) >= 1
    assert size(conf["spark.driver.memory"]) > 450 * MIB
    if plan.manager == "local":
        assert not [key for key in conf if "resource.gpu" in key]
        return
    heap, gpus = size(conf["spark.executor.memory"]), "spark.plugins" in conf
    assert heap > 450 * MIB
    if gpus:
        share = float(conf["spark.task.resource.gpu.amount"])
        assert conf["spark.executor.resource.gpu.amount"] == "1"
        assert share == 1 or share <= 0.5
        assert math.floor(1 / share) >= cores // cpus
    if plan.manager == "standalone":
        room = sum(
            min(offer.cores // cores, offer.memory_bytes // heap, len(offer.gpus) if gpus else 999)
            for offer in plan.offers
        )
        assert min(room, int(conf["spark.cores.max"]) // cores) == stage.executors
    else:
        assert int(conf["spark.executor.instances"]) == stage.executors
    if plan.manager == "yarn" and asked["cores"] > 1:  # the application master takes a core
        assert stage.executors * cores < asked["nodes"] * asked["cores"]


def check_memory(plan, stage, asked):
    conf = stage.conf
    assert sum(stage.ram.values()) < asked["memory"]
    pinned = size(conf.get("spark.rapids.memory.pinnedPool.size", "0"))
    driver = size(conf["spark.driver.memory"])
    if plan.manager == "local":
        assert driver + pinned < asked["memory"]
        return
    each = size(conf["spark.executor.memory"]) + size(conf["spark.executor.memoryOverhead"])
    each += pinned if plan.manager == "standalone" else 0
    assert math.ceil(stage.executors / asked["nodes"]) * each < asked["memory"]
    assert stage.executors * each + driver < asked["nodes"] * asked["memory"]


def check_pool(plan, stage, asked):
    conf, gpu = stage.conf, "spark.rapids.memory.gpu."
    total = (VRAM[asked["gpus"].partition("x")[2]] - 450) * MIB
    alloc, most = float(conf[gpu + "allocFraction"]), float(conf[gpu + "maxAllocFraction"])
    reserve = size(conf[gpu + "reserve"])
    assert reserve < most * total
    if plan.stack.rapids == "0.4.0":
        assert alloc <= most
        assert gpu + "minAllocFraction" not in conf
        assert size(conf["spark.rapids.sql.batchSizeBytes"]) < 2**31
        pool = most * total - reserve
    else:
        pool = alloc * (total - 300 * MIB - reserve)
        assert float(conf[gpu + "minAllocFraction"]) * total <= pool <= most * total
        assert conf["spark.rapids.sql.concurrentGpuTasks.dynamic"] == "false"  # or it is no bound
    assert sum(stage.vram.values()) <= pool


@settings(max_examples=80)
@given(requests())
def test_a_plan_obeys_the_rules_and_fits_or_is_refused_with_a_way_out(asked):
    try:
        plan = sparkfit.plan(**asked)
    except sparkfit.SparkfitError as error:
        assert re.search(r"\d", str(error))
        assert all(each.fix for each in error.findings)
        if more := re.search(r"--memory (\d+M)", str(error)):
            assert sparkfit.plan(**asked | {"memory": more[1]}).stages
        return
    assert plan.peak_ram_bytes < asked["memory"]
    for stage in plan.stages:
        assert all(stage.reasons[key] for key in stage.conf)
        check_scheduling(plan, stage, asked)
        check_memory(plan, stage, asked)
        if asked["gpus"] and plan.job.backend_name != "arrow":
            check_pool(plan, stage, asked)


@settings(max_examples=30)
@given(requests())
def test_a_bundle_passes_its_own_static_check_and_loads_whole(tmp_path_factory, asked):
    try:
        plan = sparkfit.plan(**asked)
    except sparkfit.SparkfitError:
        reject()
    bundle = plan.write(tmp_path_factory.mktemp("bundle"))
    assert not errors(sparkfit.dry_run(bundle, static=True))
    assert sparkfit.load_plan(bundle) == plan


@pytest.mark.parametrize("job", ["builtin", "nvidia"])
def test_the_memory_that_a_refusal_names_is_the_least_that_fits(job):
    asked = {"cores": 2, "gpus": 0, "job": job}
    with pytest.raises(sparkfit.SparkfitError, match="short") as refusal:
        sparkfit.plan(memory="300M", **asked)
    least = int(re.search(r"--memory (\d+)M", str(refusal.value))[1])
    assert sparkfit.plan(memory=f"{least}M", **asked).peak_ram_bytes < least * MIB
    with pytest.raises(sparkfit.SparkfitError):
        sparkfit.plan(memory=f"{least - 128}M", **asked)


@pytest.mark.parametrize(
    "asked",
    [
        {"memory": "256T", "gpus": "128xT4"},
        {"memory": "64G", "gpus": "128xT4", "manager": "yarn"},
        {"memory": "64G", "gpus": 0, "nodes": 2, "frequency_limit": 1},
        {"memory": "16G", "gpus": 0, "manager": "kubernetes", "frequency_limit": 1},
    ],
)
def test_the_largest_hardware_gets_a_plan(asked):
    plan = sparkfit.plan(**{"cores": 8192, "nodes": 10_000} | asked)
    assert plan.stages[0].executors > 1
    assert plan.peak_ram_bytes < size(asked["memory"].lower())
