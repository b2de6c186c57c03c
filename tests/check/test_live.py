"""The live check against a real master and two workers."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import pyspark
import pytest

import sparkfit
from cluster import start_cluster, submit
from sparkfit.check.live.check import check_live
from sparkfit.check.setup import Application, Setup
from sparkfit.launch.process import Deadline
from sparkfit.sizing.plan import Paths
from sparkfit.spark import Conf, Offer
from support import SPARKFIT, alive, assert_finding, call, descendants, findings, until

pytestmark = pytest.mark.spark

GIB = 2**30
FITS = {"spark.executor.cores": "2", "spark.executor.memory": "512m", "spark.cores.max": "4"}


@pytest.fixture(scope="module")
def master():
    with start_cluster([Offer(2, 2 * GIB), Offer(3, 4 * GIB)]) as master:
        yield master


def applications(master):
    with urllib.request.urlopen(f"{master.ui}/json/") as reply:
        return json.load(reply)["activeapps"]


@pytest.fixture
def check(tmp_path):
    def check(url, changes=(), timeout=90, **options):
        text = "".join(f"{key} {value}\n" for key, value in (FITS | dict(changes)).items())
        (tmp_path / "job.conf").write_text(text)
        began = time.monotonic()
        status, found = findings("dry-run", "job.conf", master=url, timeout=timeout, **options)
        assert time.monotonic() - began < timeout
        failed = {name: each for name, each in found.items() if each["severity"] == "error"}
        assert status == bool(failed)
        return failed or found

    return check


def test_a_healthy_cluster_passes_and_is_left_as_it_was(master, check):
    found = check(master.url, output="out")
    assert "Granted 2 executors (4 cores" in found["granted"]["message"]
    assert_finding(found, "workers", "info", 2, 5, "6 GiB")
    assert_finding(found, "executor", "info", "127.0.0.1", pyspark.__version__)
    assert_finding(found, "paths", "info", Path("out").absolute())
    assert not applications(master)


@pytest.mark.parametrize(
    ("changes", "name", "words"),
    [
        ({"spark.executor.memory": "8g"}, "too-little-memory", "4 GiB"),
        ({"spark.executor.resource.gpu.amount": "1"}, "gpu-count", "GPU"),
        ({"spark.cores.max": "8"}, "partial-fit", "2 of the 4"),
        ({"spark.executor.extraJavaOptions": "-javaagent:none.jar"}, "executors-die", "none.jar"),
    ],
)
def test_a_request_that_cannot_be_met_is_named(master, check, changes, name, words):
    found = check(master.url, changes)
    assert name in found, found
    assert words in found[name]["message"]
    assert not applications(master)


@pytest.mark.slow
def test_libraries_that_would_speed_tasks_up_are_named(master, executor_python, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", executor_python)
    plan = sparkfit.plan(cores=2, memory="4G", gpus=0, manager="standalone")
    report = sparkfit.dry_run(plan, master=master.url, timeout=90)
    fixes = [each.fix.split()[1] for each in report.findings if each.id == "library-faster"]
    assert (report.ok, sorted(fixes)) == (True, ["isal", "numba"])


@pytest.mark.slow
def test_a_library_that_tasks_import_is_named(master, python_with, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", python_with("pyarrow"))
    plan = sparkfit.plan(cores=2, memory="4G", gpus=0, manager="standalone")
    report = sparkfit.dry_run(plan, master=master.url, timeout=90)
    (fault,) = [each for each in report.findings if each.severity == "error"]
    assert fault.id == "library-missing"
    assert fault.fix.startswith("Install numpy there")


@pytest.mark.slow
def test_executors_of_another_user_cannot_write_where_the_driver_can(master, monkeypatch):
    """As under YARN's defaults. Anybody may write in the folder itself, but not in ours there."""
    if os.geteuid() or not Path("/usr/bin/python3.11").exists():
        pytest.skip("needs root, and a Python 3.11 that any user may run")
    with tempfile.TemporaryDirectory() as name:
        shared = Path(name)
        shared.chmod(0o1777)
        (python := shared / "python").write_text(
            f"#!/bin/sh\nexport PYTHONPATH={shared}/pyspark.zip:{shared}/py4j.zip\ncd /\n"
            'exec setpriv --reuid=54321 --regid=54321 --clear-groups /usr/bin/python3.11 "$@"\n'
        )
        python.chmod(0o755)
        for archive in Path(pyspark.__file__).parent.glob("python/lib/*.zip"):
            shutil.copy(archive, shared / f"{archive.stem.partition('-')[0]}.zip")
        monkeypatch.setenv("PYSPARK_PYTHON", str(python))
        plan = sparkfit.plan(cores=2, memory="4G", gpus=0, manager="standalone")
        application = Application(Conf(FITS), plan.site, plan.offers, plan.job)
        setup = Setup((application,), Paths(output=f"{shared}/out"), len(FITS))
        found = check_live(setup, master.url, Deadline.after(90))
        assert not list(shared.glob(".sparkfit*"))
    (fault,) = [each for each in found if each.id == "output-unwritable"]
    assert re.search("On executor 0 .* user 54321", fault.message)


def test_cores_held_by_another_application(master, check, tmp_path):
    script = tmp_path / "hog.py"
    script.write_text("import pyspark, time\npyspark.SparkContext(appName='hog')\ntime.sleep(600)")
    with submit(master.url, FITS, script):
        until(lambda: [each for each in applications(master) if each["cores"] == 4])
        assert "hog" in check(master.url)["cluster-busy"]["message"]
    until(lambda: not applications(master))


def test_no_workers(check):
    with start_cluster() as empty:
        assert list(check(empty.url)) == ["no-workers"]


def test_a_master_that_does_not_answer(check):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"spark://127.0.0.1:{silent.getsockname()[1]}"
        assert list(check(url)) == ["master-unreachable"]
        silent.listen()
        assert list(check(url, timeout=8)) == ["master-silent"]


def test_generate_sizes_from_unequal_live_workers(master):
    options = ("--json", "--dataset=criteo-kaggle", f"--master={master.url}")
    plan = json.loads(call(*SPARKFIT, "generate", *options).stdout)
    assert sorted(offer["cores"] for offer in plan["offers"]) == [2, 3]
    assert 4 <= plan["stages"][0]["slots"] <= 5


def test_ctrl_c_leaves_no_process_or_file(tmp_path):
    command = [*SPARKFIT, "dry-run", "--manager=standalone", "--gpus=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        driver, *_ = until(lambda: descendants(process.pid, "deploy.SparkSubmit"))
        private = re.search(r"/tmp/sparkfit\.\w+", " ".join(driver.cmdline()))[0]
        started = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not alive(started)
    assert [path.name for path in tmp_path.rglob("*")] == []
    assert not Path(private).exists()


def test_missing_java_gets_a_remedy(monkeypatch):
    monkeypatch.setenv("JAVA_HOME", "/nowhere")
    status, found = findings("dry-run", gpus=0)
    assert status == 1
    assert "Install Java 17" in found["java-missing"]["fix"]
