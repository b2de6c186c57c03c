"""The one model of what a manager grants: held against itself, and sampled on a real master."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster import start_cluster, submit
from sparkfit.base.findings import Report
from sparkfit.check.live.check import check_workers
from sparkfit.hardware.model import Hardware, Node
from sparkfit.launch.daemons import Master
from sparkfit.platforms.standalone.master import ListedWorker, MasterState
from sparkfit.sizing.rules import assess
from sparkfit.spark import Conf, Containers, Offer, Site, Stack
from sparkfit.spark.grants import Request, grant
from sparkfit.spark.managers import KUBERNETES, STANDALONE, YARN
from sparkfit.spark.shortfalls import check_grant
from support import script

GIB = 2**30
SHORTFALLS = {"no-executors", "too-few-cores", "too-little-memory", "gpu-count"}
CHOICES = {
    "spark.executor.cores": [None, None, 1, 2, 3, 5, 16],
    "spark.cores.max": [None, 1, 2, 4, 7, 12, 40],
    "spark.executor.instances": [None, None, 1, 3, 9],
    "spark.executor.memory": [None, "1500m", "3g", "7g", "20g"],
    "spark.executor.resource.gpu.amount": [None, None, None, 1, 2],
    "spark.dynamicAllocation.maxExecutors": [None, None, None, 1, 2, 6],
}


def conf_of(chosen):
    values = {key: str(value) for key, value in chosen.items() if value}
    if most := values.get("spark.dynamicAllocation.maxExecutors"):
        values.pop("spark.executor.instances", None)
        values |= {
            "spark.dynamicAllocation.enabled": "true",
            "spark.dynamicAllocation.minExecutors": most,
        }
    return Conf(values)


def site_of(manager, offers):
    nodes = tuple(Node(offer.cores, offer.memory_bytes) for offer in offers)
    return Site(
        Hardware("test", nodes), Stack("current", "4.0.1", "2.13", 17), manager, Containers()
    )


confs = st.fixed_dictionaries({key: st.sampled_from(of) for key, of in CHOICES.items()}).map(
    conf_of
)
offer = st.builds(
    lambda cores, gib, gpus: Offer(cores, gib * GIB, tuple(range(gpus))),
    *(st.integers(1, 24), st.integers(1, 64), st.integers(0, 4)),
)
clusters = st.lists(offer, min_size=1, max_size=5)
managers = st.sampled_from([STANDALONE, YARN, KUBERNETES])


@given(confs, managers, clusters)
def test_no_machine_gives_more_than_it_offers(conf, manager, offers):
    site = site_of(manager, offers)
    granted, request = grant(conf, site, offers), Request.of(conf, site)
    for count, offer in zip(granted.placed, offers, strict=True):
        assert count * conf.size("spark.executor.memory") <= offer.memory_bytes
        assert count * (request.cores or 1) <= offer.cores
        assert count * request.gpus <= len(offer.gpus)
    assert granted.executors <= granted.total_cores <= sum(offer.cores for offer in offers)
    if manager is STANDALONE:
        assert granted.total_cores <= conf.count("spark.cores.max", granted.total_cores)


@given(confs, managers, clusters, offer)
def test_another_machine_never_costs_an_executor(conf, manager, offers, another):
    fewer, more = (grant(conf, site_of(manager, o), o) for o in (offers, [*offers, another]))
    assert fewer.executors <= more.executors


@settings(max_examples=500)
@given(confs, managers, clusters)
def test_an_error_comes_just_when_executors_are_lacking_and_each_fix_ends_it(conf, manager, offers):
    site = site_of(manager, offers)
    wanted = Request.of(conf, site, len(offers)).expected or 1
    faults = [each for each in check_grant(conf, site, offers) if each.severity == "error"]
    assert bool(faults) == (grant(conf, site, offers).executors < wanted)
    for fault in (each for each in faults if each.id != "no-executors" and each.changes):
        assert Report.of(check_grant(conf | fault.changes, site, offers)).ok, fault.fix
        heap = "spark.executor.memory"
        assert (conf | fault.changes).size(heap) <= conf.size(heap)


@given(confs, clusters)
def test_the_static_and_the_live_check_agree_on_idle_workers(conf, offers):
    site = site_of(STANDALONE, offers)
    workers = tuple(ListedWorker("", "", offer, offer) for offer in offers)
    live = check_workers(conf, site, Master("", ""), MasterState("ALIVE", workers, ()))
    static = assess(conf, site, offers).findings
    live, static = ([f for f in found if f.id in SHORTFALLS] for found in (live, static))
    assert [f.message for f in live] == [f.message for f in static]
    # Where only some executors start, the static check warns, and then prefers to ask for fewer.
    assert all(a.fix == b.fix for a, b in zip(live, static, strict=True) if b.severity == "error")


def test_a_total_of_cores_alone_asks_for_no_number_of_executors():
    conf, offers = Conf({"spark.cores.max": "4"}), [Offer(8, 8 * GIB), Offer(8, GIB // 2)]
    assert not list(check_grant(conf, site_of(STANDALONE, offers), offers))
    assert grant(conf, site_of(STANDALONE, offers), offers).executor_cores == 4


# For each config: what each worker has in use once the master has placed its executors.
ASK_FOR_EACH = """if True:
    import json, sys, time, urllib.request
    from pyspark import SparkConf, SparkContext
    page, file = sys.argv[1:]
    def state():
        return json.load(urllib.request.urlopen(page))
    answers = []
    for values in json.load(open(file)):
        with SparkContext(conf=SparkConf().setAll(values.items())):
            time.sleep(0.5 if "spark.dynamicAllocation.enabled" in values else 0)
            workers = sorted(state()["workers"], key=lambda worker: worker["cores"])
            answers.append([[worker["coresused"], worker["memoryused"]] for worker in workers])
        while state()["coresused"]:
            time.sleep(0.02)
    json.dump(answers, open(file, "w"))
"""


@pytest.mark.spark
@pytest.mark.slow
def test_a_real_master_grants_what_the_model_says(tmp_path):
    offers = [Offer(3, 24 * GIB, (0,)), Offer(5, 4 * GIB), Offer(8, 16 * GIB, (0, 1, 2))]
    rng = random.Random(0)
    samples = [conf_of({key: rng.choice(of) for key, of in CHOICES.items()}) for _ in range(16)]
    # The master counts an executor from when it places it, so none needs a real JVM.
    script(tmp_path / "jdk/bin/java", "exec sleep 600")
    base = {"spark.executorEnv.JAVA_HOME": str(tmp_path / "jdk"), "spark.ui.enabled": "false"}
    (file := tmp_path / "samples").write_text(json.dumps([conf.values for conf in samples]))
    (ask := tmp_path / "ask.py").write_text(ASK_FOR_EACH)
    with (
        start_cluster(offers) as master,
        submit(master.url, base, ask, f"{master.ui}/json/", file) as driver,
    ):
        assert driver.wait(600) == 0, driver.output()
    for conf, answer in zip(samples, json.loads(file.read_text()), strict=True):
        granted, heap = (
            grant(conf, site_of(STANDALONE, offers), offers),
            conf.size("spark.executor.memory"),
        )
        cores = [used for used, _ in answer]
        assert [mib * 2**20 // heap for _, mib in answer] == granted.placed, conf.values
        assert sum(cores) == granted.total_cores, conf.values
        if granted.executors and "spark.executor.cores" not in conf:
            assert max(cores) == granted.executor_cores, conf.values
