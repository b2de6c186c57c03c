"""Mistakes in scripts, settings and edited bundles that need no JVM to be found."""

from pathlib import Path

import pytest

from support import assert_finding, cli, findings

FOUR_T4 = {"cores": 48, "memory": "192G", "gpus": "4xT4"}
SUBMIT = "spark-submit --master spark://head:7077"
PLUGIN = "--conf spark.plugins=com.nvidia.spark.SQLPlugin"
PLUGIN += " --conf spark.executor.resource.gpu.amount=1"


def check(*files, **options):
    status, found = findings("dry-run", "--static", *files, **options)
    assert status == any(each["severity"] == "error" for each in found.values())
    return found


@pytest.mark.parametrize(
    ("text", "id", "severity", "facts"),
    [
        (f"{SUBMIT} --executor-memroy 4g a.py", "bad-option", "error", ["--executor-memory"]),
        (f"{SUBMIT} --conf spark.task.cpus 2 a.py", "bad-option", "error", ["spark.task.cpus"]),
        (f"{SUBMIT} --executor-cores", "bad-option", "error", ["--executor-cores"]),
        (
            f"{SUBMIT}\n  --executor-memory 4g a.py",
            *("broken-continuation", "error", ["job.sh:2", "--executor-memory"]),
        ),
        (
            f"{SUBMIT} a.py --executor-memory 4g",
            *("misplaced-option", "warning", ["job.sh:1", "--executor-memory 4g"]),
        ),
        (
            f"N=0\n{SUBMIT} --executor-cores $((48 / N)) a.py",
            *("bad-arithmetic", "error", ["job.sh:2", "spark.executor.cores"]),
        ),
        (
            f"{SUBMIT} --conf fs.s3a.endpoint=x a.py",
            *("ignored-key", "warning", ["spark.hadoop.fs.s3a.endpoint"]),
        ),
        (
            f"{SUBMIT} --conf spark.debug.maxToStringFields=99 a.py",
            *("unknown-key", "warning", ["Spark 2", "spark.sql.debug.maxToStringFields=99"]),
        ),
        (
            f"{SUBMIT} {PLUGIN} --conf spark.rapids.alluxio.cmd=x a.py",
            *("key-not-in-plugin", "warning", ["spark.rapids.alluxio.cmd", "22.12.0"]),
        ),
        (
            f"{SUBMIT} {PLUGIN} --jars rapids-4-spark_2.13-99.02.0.jar a.py",
            *("version-unknown", "warning", ["99.02.0"]),
        ),
        (
            f"{SUBMIT} --num-executors 2 --executor-cores 8 a.py",
            *("instances-ignored", "warning", [6, "spark.cores.max", 16]),
        ),
        (
            f"{SUBMIT} --executor-memory 300m a.py",
            *("heap-too-small", "error", ["spark.executor.memory", "300 MiB"]),
        ),
        (
            f"{SUBMIT} --executor-cores 5 --total-executor-cores 10 a.py",
            *("idle-cores", "warning", [10, 48]),
        ),
        (
            f"{SUBMIT} {PLUGIN} --master yarn --conf spark.rapids.memory.pinnedPool.size=8g a.py",
            *("container-too-small", "error", ["spark.executor.memoryOverhead", "8 GiB"]),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_mistake_in_a_script(text, id, severity, facts):
    Path("job.sh").write_text(f"{text}\n")
    assert_finding(check("job.sh", **FOUR_T4), id, severity, *facts)


def test_more_than_a_yarn_with_default_settings_schedules():
    Path("yarn-site.xml").write_text("<configuration/>")
    Path("job.sh").write_text(f"spark-submit --master yarn {PLUGIN} --executor-cores 6 a.py\n")
    found = check("job.sh", **FOUR_T4, yarn_site="yarn-site.xml")
    assert_finding(found, "yarn-no-gpus", "warning", "yarn.io/gpu")
    assert_finding(found, "container-too-large", "error", "spark.executor.cores", 6, 4)


def edit(name, change):
    path = Path("sparkfit-bundle", name)
    path.write_text(change(path.read_text()))


@pytest.fixture
def bundle():
    assert cli("generate", **FOUR_T4).exit_code == 0
    return Path("sparkfit-bundle")


def test_a_bundle_that_lost_a_file(bundle):
    (bundle / "launch.sh").unlink()
    assert_finding(check(bundle), "bundle-incomplete", "error", "launch.sh")


def test_a_bundle_that_lost_a_variable(bundle):
    edit("config.sh", lambda text: f"{text}unset DRIVER_MEMORY\n")
    assert_finding(check(bundle), "bundle-incomplete", "error", "DRIVER_MEMORY")


def test_an_edited_script_is_said_to_be_unchecked(bundle):
    edit("run.sh", lambda text: f"{text}spark-submit --executor-memory 500g job.py\n")
    assert_finding(check(bundle), "script-edited", "warning", "run.sh")


def test_a_bundle_of_an_earlier_release(bundle):
    assert "bundle-outdated" not in check(bundle)
    stored = Path(__file__).parents[1] / "stored" / "format-1" / "plan.json"
    (bundle / "plan.json").write_bytes(stored.read_bytes())
    assert_finding(check(bundle), "bundle-outdated", "warning")


def test_a_bundle_on_other_hardware(bundle):
    assert_finding(check(bundle, cores=64), "hardware-changed", "warning", 48, 64)


def test_input_that_outgrew_its_plan():
    cli("sample", "days", rows=100, days=2)
    assert cli("generate", **FOUR_T4, input="days").exit_code == 0
    assert "input-changed" not in check()
    cli("sample", "days", rows=900, days=2)
    assert_finding(check(), "input-changed", "warning", 100, 900)
