"""A first plan takes nothing from a job that it would have here without one."""

from pathlib import Path

import pytest

import sparkfit
from sparkfit.base.units import GIB
from sparkfit.launch.layers import layered, site_defaults
from sparkfit.spark import Conf

JOB = {"job": "custom", "input_size": "300G", "gpus": 0}
SIZES = """\
spark.driver.memory 16g
spark.executor.cores 2
spark.executor.memory 12g
spark.executor.memoryOverhead 3g
spark.executor.pyspark.memory 1g
spark.memory.offHeap.enabled true
spark.memory.offHeap.size 2g
spark.sql.shuffle.partitions 40000
"""


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(Path.cwd()))
    return Path("spark-defaults.conf").write_text


def launched(**options):
    plan = sparkfit.plan(**JOB | options)
    return Conf(layered(site_defaults(), [plan.spark_conf()], plan.fallbacks))


@pytest.mark.parametrize("manager", ["yarn", "kubernetes"])
def test_the_driver_and_each_task_have_at_least_what_the_site_gives(site, manager):
    site(SIZES)
    conf = launched(manager=manager, nodes=4, cores=32, memory="256G")
    pairs = max(1, conf.count("spark.executor.cores") / 2)
    assert conf.size("spark.driver.memory") >= 16 * GIB
    assert conf.size("spark.executor.memory") >= pairs * 12 * GIB
    assert conf.size("spark.executor.memoryOverhead") >= pairs * 4 * GIB
    assert conf.off_heap >= pairs * 2 * GIB
    assert conf.count("spark.sql.shuffle.partitions") >= 40000


@pytest.mark.parametrize(("memory", "is_kept"), [("28G", True), ("8G", False)])
def test_the_sites_memory_gives_way_only_where_it_does_not_fit(site, memory, is_kept):
    site(SIZES)
    conf = launched(cores=4, memory=memory)
    assert (conf.size("spark.driver.memory") == 16 * GIB, conf.off_heap > 0) == (is_kept, is_kept)
    assert conf.count("spark.sql.shuffle.partitions") == 40000


@pytest.mark.parametrize(("cores", "memory"), [(64, "16G"), (16, "8G"), (16, "4G"), (2, "3G")])
def test_little_ram_costs_no_core(cores, memory):
    assert sparkfit.plan(**JOB, cores=cores, memory=memory).master == f"local[{cores}]"


def test_the_plugin_is_registered_with_the_sites_kryo(site):
    site("spark.serializer org.apache.spark.serializer.KryoSerializer\nspark.kryo.registrator a.B")
    conf = launched(profile="dgx-a100", gpus=None)
    assert conf.values["spark.kryo.registrator"] == "a.B,com.nvidia.spark.rapids.GpuKryoRegistrator"


@pytest.mark.parametrize(("nodes", "enabled"), [(1, None), (2, "false")])
def test_the_web_ui_is_off_only_where_our_cluster_would_expose_it(nodes, enabled):
    conf = launched(manager="standalone", nodes=nodes, cores=8, memory="32G")
    assert conf.values.get("spark.ui.enabled") == enabled
