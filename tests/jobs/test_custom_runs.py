"""The user's own job on real Spark: from the bundle, and in the session that a plan starts."""

import json
import re
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import SparkContext

import sparkfit
from sparkfit.session import refuse_differences
from support import call, documented

pytestmark = pytest.mark.spark

ODD = "a b'c\"$(touch pwned)`touch pwned`,#*[é]%20"
SCRIPT = """\
import json, subprocess, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
total = spark.sparkContext.parallelize(range(5)).sum()
print(json.dumps([sys.argv[1:], total, dict(spark.sparkContext.getConf().getAll())]))
subprocess.Popen(["sleep", "9999"])  # which outlives the JVM, and holds its pipes
sys.exit(7)
"""
# What follows the README's example.
AFTER = """
import json, os, psutil
plan, seen = sparkfit.plan(job="custom", input="events"), {}
seen["master"] = spark.sparkContext.master
seen["heap"] = spark._jvm.Runtime.getRuntime().maxMemory()
seen["conf"] = {key: spark.conf.get(key) for key in plan.spark_conf()}
spark.conf.set("spark.sql.shuffle.partitions", 1)
seen["again"] = plan.session() is spark, spark.conf.get("spark.sql.shuffle.partitions")

def refusal(**options):
    try:
        sparkfit.plan(job="custom", input="events", **options).session()
    except sparkfit.SparkfitError as error:
        return error.findings[0].id, error.findings[0].settings

seen["running"] = refusal(set={"spark.driver.memory": "3g", "spark.sql.shuffle.partitions": 3})
seen["untouched"] = spark.conf.get("spark.sql.shuffle.partitions")
spark.stop()
seen["stopped"] = refusal(set={"spark.driver.memory": "3g"})

heap = {"spark.driver.memory": plan.spark_conf()["spark.driver.memory"]}
spark = sparkfit.plan(job="custom", input="events", manager="standalone", set=heap).session()
seen["cluster"] = spark.sparkContext.master, spark.sparkContext.parallelize(range(5)).sum()
spark.stop()
# spark-class becomes the JVM, which never reaps the subshell that built its command.
children = psutil.Process().children(recursive=True)
seen["left"] = [p.name() for p in children if p.status() != psutil.STATUS_ZOMBIE]
seen["environment"] = "PYSPARK_PYTHON" in os.environ
print(json.dumps(seen))
"""


def test_run_sh_submits_the_script_with_its_arguments_and_passes_on_its_status(tmp_path):
    (home := tmp_path / ODD).mkdir()
    (home / f"{ODD}.py").write_text(SCRIPT)
    options = {"input_size": "1G", "script": home / f"{ODD}.py", "scratch": home / "tmp"}
    plan = sparkfit.plan(job="custom", gpus=0, **options)
    run = plan.write(home / "bundle") / "run.sh"
    (home / f"{ODD}.py").unlink()
    result = call(run, "--master", ODD, "")
    assert result.returncode == 7, result.stderr
    arguments, total, conf = json.loads(result.stdout)
    assert (arguments, total, conf["spark.master"]) == (["--master", ODD, ""], 10, plan.master)
    assert conf.items() >= plan.spark_conf().items()
    assert not [*tmp_path.rglob("pwned"), *(home / "tmp").iterdir()]

    # The bundle has kept the run's log, and a plan from that replaces it without losing the log.
    assert (home / "bundle" / "runs").stat().st_mode & 0o077 == 0
    (home / "job.py").write_text(SCRIPT)
    given = options | {"script": home / "job.py", "input_size": "3G"}
    again = sparkfit.plan(from_run=home / "bundle", gpus=0, **given)
    assert again.job.sizes.seen.workload.scale == 3
    assert call(again.write(home / "bundle") / "run.sh").returncode == 7
    changed = sparkfit.tune(home / "bundle").compared.settings
    assert changed.pop("spark.sparkfit.inputBytes") == (str(2**30), str(3 * 2**30))
    assert changed.keys() <= plan.spark_conf().keys() | again.spark_conf().keys()


def test_without_a_script_run_sh_asks_for_a_program():
    result = call(sparkfit.plan(job="custom", input_size="1G").write("bundle") / "run.sh")
    assert (result.returncode, "PROGRAM" in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_readmes_session_and_those_after_it(monkeypatch):
    monkeypatch.delenv("PYSPARK_PYTHON", raising=False)
    Path("events").mkdir()
    pq.write_table(pa.table({"country": ["se", "se", "no"]}), "events/part-0.parquet")
    example = documented("../README.md", ".session()", "python")
    result = call(sys.executable, "-c", example + AFTER)
    assert result.returncode == 0, result.stderr
    assert re.search(r"se\|\s+2\|", result.stdout)

    seen, plan = (
        json.loads(result.stdout.splitlines()[-1]),
        sparkfit.plan(job="custom", input="events"),
    )
    conf = plan.spark_conf()
    assert (seen["master"], seen["conf"]) == (plan.master, conf)
    assert seen["heap"] == pytest.approx(plan.stages[0].ram["heap"], rel=0.05)
    assert seen["again"] == [True, conf["spark.sql.shuffle.partitions"]]
    assert seen["running"] == seen["stopped"] == ["session-running", ["spark.driver.memory"]]
    assert seen["untouched"] == conf["spark.sql.shuffle.partitions"]
    assert (seen["cluster"][0][:12], seen["cluster"][1]) == ("spark://127.", 10)
    assert not seen["environment"]
    # PySpark keeps its JVM, and a shell waits beside each of its folders to delete it.
    assert [name for name in seen["left"] if name != "sh"] == ["java"]


def test_a_refusal_gives_both_values():
    with pytest.raises(sparkfit.SparkfitError, match=r"spark\.master is yarn.* local\[2\]"):
        refuse_differences("It runs", {"spark.master": "yarn"}, {"spark.master": "local[2]"}, "")


@pytest.mark.parametrize(
    ("hardware", "told"),
    [({"cores": 900, "memory": "9T"}, "RAM"), ({"nodes": 3}, "--master")],
    ids=["larger", "several"],
)
def test_a_plan_for_other_machines_starts_nothing(hardware, told, monkeypatch):
    monkeypatch.setattr(SparkContext, "_active_spark_context", None)  # that of other tests
    with pytest.raises(sparkfit.SparkfitError, match=told):
        sparkfit.plan(job="custom", input_size="90T", gpus=0, **hardware).session()
