"""A machine on which Spark does not start."""

import json
import os
import socket
import subprocess
from pathlib import Path

import psutil
import pyspark
import pytest

import sparkfit
from sparkfit.preprocess.input.criteo.sample import write_sample
from support import SPARKFIT, assert_finding, call, descendants, findings, script, until

SMALL = {"gpus": 0, "dataset": "criteo-kaggle"}


def fails(*files, **options):
    status, found = findings("dry-run", *files, **options)
    assert status == 1
    return found


@pytest.fixture
def java(tmp_path, monkeypatch):
    """Installs a Java that has a version, and fails to run."""

    def java(version):
        script(tmp_path / "jdk/bin/java", "echo 'Error: could not open jvm.cfg' >&2; exit 1")
        (tmp_path / "jdk/release").write_text(f'JAVA_VERSION="{version}"\n')
        monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jdk"))

    return java


def test_a_spark_home_with_no_spark(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    assert_finding(fails(**SMALL), "spark-missing", "error", tmp_path, "SPARK_HOME")


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Spark 3 runs on Java 11")
def test_a_java_older_than_spark_needs(java):
    java("11.0.2")
    assert_finding(fails(**SMALL), "java-too-old", "error", pyspark.__version__, 11, 17)


def test_too_low_a_limit_on_open_files():
    write_sample(Path("days"), 100, days=2)
    run = [*SPARKFIT, "run", "--input=days", "--output=out", "--gpus=0", "--json"]
    run.append("--manager=local")  # Only a JVM needs so many.
    result = call("bash", "-c", 'ulimit -n 200; exec "$@"', "-", *run)
    found = {each["id"]: each for each in json.loads(result.stdout)["findings"]}
    assert result.returncode == 1
    assert_finding(found, "open-files", "error", 200, "ulimit -n")

    bundle = sparkfit.plan(input="days", output="out", gpus=0).write("bundle")
    result = call("bash", "-c", 'ulimit -n 200; exec "$@"', "-", bundle / "run.sh")
    assert result.returncode == 1
    assert found["open-files"]["message"] in result.stderr


def test_a_master_that_ends_at_its_start(java):
    java("17.0.2")
    assert_finding(fails(**SMALL, manager="standalone"), "cluster-start", "error", "jvm.cfg")


def test_a_user_who_has_no_name_and_cannot_be_given_one(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    monkeypatch.setattr("sparkfit.launch.host._NSS_WRAPPER", "libnone.so")
    assert_finding(fails(**SMALL), "user-unnamed", "error", 54321, "libnss-wrapper")


@pytest.mark.spark
def test_an_option_that_the_drivers_jvm_rejects():
    found = fails(**SMALL, set="spark.driver.extraJavaOptions=-Xms1.5g")
    assert_finding(found, "driver-failed", "error", "-Xms1.5g")


def test_a_driver_that_hangs(java, tmp_path):
    java("17.0.2")
    script(tmp_path / "jdk/bin/java", "exec sleep 600")
    assert_finding(fails(**SMALL, timeout=2), "driver-timeout", "error", "--timeout")


def test_authentication_with_no_secret(monkeypatch):
    monkeypatch.delenv("SPARKFIT_SECRET_FILE", raising=False)
    Path("job.conf").write_text("spark.authenticate true\n")
    with socket.create_server(("127.0.0.1", 0)) as master:
        found = fails("job.conf", master=f"spark://127.0.0.1:{master.getsockname()[1]}")
    assert_finding(found, "master-auth", "error", "SPARKFIT_SECRET_FILE")


def test_a_plan_for_a_cluster_of_gpus_on_a_local_master():
    assert findings("generate", cores=16, memory="128G", gpus="2xT4")[0] == 0
    found = fails("sparkfit-bundle", master="local[2]")
    assert_finding(found, "gpu-in-local-mode", "error", "spark.task.resource.gpu.amount")


@pytest.mark.spark
@pytest.mark.slow
def test_run_gives_up_on_executors_that_die_and_says_why():
    """The fault is in the site's settings. With two executors, a master never gives up."""
    write_sample(Path("days"), 100, days=2)
    Path("spark-defaults.conf").write_text("spark.executor.extraJavaOptions -javaagent:/absent.jar")
    pins = ("--set=spark.executor.cores=1", "--set=spark.db.password=Pl4nted-one")
    command = [*SPARKFIT, "run", "--input=days", "--output=out", "--gpus=0", "--manager=standalone"]
    env = os.environ | {"SPARK_CONF_DIR": str(Path.cwd())}
    with subprocess.Popen([*command, *pins, "--json"], env=env, stdout=subprocess.PIPE) as run:
        until(lambda: descendants(run.pid, "SparkSubmit"))
        assert "Pl4nted" not in " ".join(psutil.Process(run.pid).cmdline())
        assert not descendants(run.pid, "Pl4nted")
        found = {each["id"]: each for each in json.load(run.stdout)["findings"]}
    assert_finding(found, "executors-die", "error", "/absent.jar")
    assert "/absent.jar" in Path("out.sparkfit.log").read_text().partition("==> ")[2]
    assert Path("out.sparkfit.log").stat().st_mode & 0o777 == 0o600
