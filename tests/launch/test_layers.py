"""The site's spark-defaults.conf stays in force beneath a plan."""

import os
import sys
from pathlib import Path

import pytest

import sparkfit
from sparkfit.base.properties import parse_properties
from sparkfit.launch import layers
from support import assert_finding, call, findings, script

SITE = """\
spark.sql.sources.partitionOverwriteMode = dynamic
spark.hadoop.fs.s3a.secret.key: theirs
spark.master yarn
spark.driver.memory 123g
spark.task.resource.gpu.amount 1
spark.sql.broadcastTimeout 77
spark.network.timeout 78s
spark.driver.defaultJavaOptions -XX:+UseG1GC
spark.jars.packages a:b:1,\\
    c:d:2
spark.local.dir /site/a,/site/b
"""
PINS = {"spark.network.timeout": "79s", "spark.jars.packages": "e:f:3"}
UNLOGGED = {"spark.eventLog.enabled": "false"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A Spark whose spark-submit prints its spill folders and GPU, and then its properties."""
    home = tmp_path / "spark"
    show = 'echo "$SPARK_LOCAL_DIRS${CUDA_VISIBLE_DEVICES:+ on $CUDA_VISIBLE_DEVICES}"\n'
    show += 'while [ "$1" != --properties-file ]; do shift; done; cat "$2"'
    script(home / "bin/spark-submit", show)
    script(home / "jars/spark-core_2.13-4.2.0.jar", "")
    (home / "conf").mkdir()
    (home / "conf/spark-defaults.conf").write_text(SITE.replace("\n", "\r\n"))
    monkeypatch.setenv("SPARK_HOME", str(home))
    for name in ("SPARK_CONF_DIR", "SPARK_LOCAL_DIRS", "SCRATCH", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def submitted(bundle, **environment):
    result = call(bundle / "run.sh", "job.py", **environment)
    assert result.returncode == 0, result.stderr
    spill, _, text = result.stdout.partition("\n")
    return spill, parse_properties(text)


def test_only_what_sizes_the_job_is_outranked(site, monkeypatch):
    for endpoint in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):  # This Spark is a stand-in.
        monkeypatch.delenv(endpoint)
    plan = sparkfit.plan(job="custom", input_size="1G", gpus=0, set=PINS | UNLOGGED)
    spill, conf = submitted(bundle := plan.write("bundle"))
    assert conf == plan.spark_conf() | {
        "spark.sql.sources.partitionOverwriteMode": "dynamic",
        "spark.hadoop.fs.s3a.secret.key": "theirs",
        "spark.sql.broadcastTimeout": "77",
        "spark.driver.defaultJavaOptions": "-XX:+UseG1GC",
        "spark.jars.packages": "a:b:1,c:d:2,e:f:3",
        "spark.local.dir": spill,
    }
    found = findings("dry-run", "--static", bundle)[1]
    assert_finding(found, "site-outranked", "info", "123g", "yarn")
    assert found["site-outranked"]["settings"] == [
        *("spark.master", "spark.driver.memory"),
        *("spark.task.resource.gpu.amount", "spark.network.timeout"),
    ]
    with (bundle / "spark-defaults.conf").open("a") as file:
        file.write("spark.sql.broadcastTimeout 80\n")
    assert submitted(bundle)[1]["spark.sql.broadcastTimeout"] == "80"


def test_a_jvm_is_not_given_two_collectors(site):
    plan = sparkfit.plan(gpus=0, backend="sql")
    assert "GC" in plan.spark_conf()["spark.driver.extraJavaOptions"]
    conf = layers.layered(layers.site_defaults(), [plan.spark_conf()], plan.fallbacks)
    assert "spark.driver.extraJavaOptions" not in conf


@pytest.mark.parametrize(
    ("planned", "variables", "used"),
    [
        ("mine", {"SCRATCH": "sites"}, "mine"),
        (None, {"SCRATCH": "sites"}, "sites"),
        ("mine", {"SCRATCH": "sites", "SPARKFIT_SCRATCH": "now"}, "now"),
    ],
)
def test_an_explicit_scratch_outranks_the_sites(site, planned, variables, used):
    bundle = sparkfit.plan(job="custom", input_size="1G", gpus=0, scratch=planned).write("bundle")
    assert "/site" not in submitted(bundle, **variables)[0]
    assert [name for name in ("mine", "sites", "now") if Path(name).exists()] == [used]


def test_local_mode_is_sized_for_its_gpu_and_shown_no_other(site):
    Path("box.toml").write_text(
        'cores = 8\nmemory = "64G"\ngpus = [{name = "old", memory = "2G"}, "H100", "T4"]\n'
    )
    plan = sparkfit.plan(job="custom", input_size="1T", profile="box.toml", manager="local")
    assert plan.spark_conf()["spark.rapids.sql.concurrentGpuTasks"] == "4"
    assert submitted(plan.write("bundle"))[0] == "/site/a,/site/b on 1"


def test_a_list_has_only_the_planned_plugin():
    theirs, ours = ({"spark.jars": text} for text in ("a.jar,rapids-4-spark-1", "rapids-4-spark-2"))
    assert layers.layered(theirs, [ours], {}) == {"spark.jars": "a.jar,rapids-4-spark-2"}


def test_a_plan_for_cpus_leaves_out_the_sites_rapids_and_keeps_its_other_plugins():
    theirs = {
        "spark.plugins": "a.Metrics, com.nvidia.spark.SQLPlugin",
        "spark.shuffle.manager": "com.nvidia.spark.rapids.spark350.RapidsShuffleManager",
    }
    assert layers.layered(theirs, [{}], {}) == {"spark.plugins": "a.Metrics"}
    on_gpus = layers.layered(theirs, [{"spark.plugins": "com.nvidia.spark.SQLPlugin"}], {})
    assert on_gpus.keys() == theirs.keys()


def test_the_site_is_found_through_the_path_where_spark_is_pips(site, monkeypatch):
    Path("links").mkdir()
    Path("links/spark-submit").symlink_to(Path("spark/bin/spark-submit").absolute())
    monkeypatch.delenv("SPARK_HOME")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path('links').absolute()}")
    assert layers.site_defaults()["spark.sql.sources.partitionOverwriteMode"] == "dynamic"
    assert layers.site_defaults(Path("/another/spark")) == {}


@pytest.mark.spark
@pytest.mark.slow
@pytest.mark.parametrize("how", ["run.sh", "session"])
def test_the_sites_first_heap_and_spark_env_give_way(how):
    Path("spark-defaults.conf").write_text("spark.driver.extraJavaOptions -Xms900g -Dtheirs=1")
    Path("spark-env.sh").write_text(f"export SPARK_LOCAL_DIRS={Path('theirs').absolute()}")
    Path("job.py").write_text(
        "import pathlib, pyspark\njvm = pyspark.SparkContext.getOrCreate()._jvm\n"
        "spills = list(pathlib.Path('mine').glob('*/blockmgr-*'))\n"
        "print(jvm.System.getProperty('theirs'), len(spills))"
    )
    plan = sparkfit.plan(job="custom", input_size="1M", gpus=0, scratch="mine", script="job.py")
    command = [plan.write("bundle") / "run.sh"]
    if how == "session":
        start = "import sparkfit; sparkfit.load_plan('bundle').session(); import job"
        command = [sys.executable, "-c", start]
    result = call(*command, SPARK_CONF_DIR=Path.cwd())
    assert result.stdout == "1 1\n", result.stderr
