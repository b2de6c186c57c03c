"""The launcher's own rules, each proved once against a stand-in for spark-submit."""

import ast
import os
import shlex
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import sparkfit
from sparkfit.launch.host import new_folder
from support import alive, call, descendants, script, until

# These lines are from Spark 4.2.
DIED = "Executor updated: app-1/1 is now EXITED (Command exited with code 1)"
WORKED = "INFO TaskSetManager: Finished task 0.0 in stage 0.0 (TID 0) in 9 ms"
WAITING = "WARN TaskSchedulerImpl: Initial job has not accepted any resources"
CLUSTER = {"master": "spark://127.0.0.1:1", "cores": 32, "memory": "256G"}


@pytest.fixture(params=["this Python", "Python 3.7"])
def run_sh(request, tmp_path, monkeypatch):
    """Makes a bundle for the user's job, whose spark-submit is these lines of shell."""
    if request.param == "Python 3.7":
        old = request.getfixturevalue("oldest_python")
        script(tmp_path / "bin/python3", f'exec {shlex.quote(str(old))} "$@"')
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def run_sh(submit, **options):
        script(tmp_path / "spark/bin/spark-submit", submit)
        script(tmp_path / "spark/jars/spark-core_2.13-4.2.0.jar", "")
        monkeypatch.setenv("SPARK_HOME", str(tmp_path / "spark"))
        plan = sparkfit.plan(job="custom", input_size="1G", gpus=0, **options)
        return plan.write("bundle") / "run.sh"

    return run_sh


def test_it_shows_the_line_that_it_runs_and_passes_on_the_output_and_status(run_sh):
    bundle = run_sh('printf "%s\\0" "$0" "$@"; echo theirs >&2; exit 7', **CLUSTER).parent
    with (bundle / "config.sh").open("a") as config:
        config.write("EXECUTOR_MEMORY=99\n")
    result = call(bundle / "run.sh", "job.py", "a b", "$c")
    shown, theirs = result.stderr.splitlines()
    ran = result.stdout.split("\0")[:-1]
    assert (result.returncode, theirs, shlex.split(shown)) == (7, "theirs", ["sparkfit:", *ran])
    assert ran[-5:] == ["--conf", "spark.executor.memory=99g", "job.py", "a b", "$c"]


def test_a_unit_in_config_sh_is_refused(run_sh):
    bundle = run_sh(":").parent
    with (bundle / "config.sh").open("a") as config:
        config.write("DRIVER_MEMORY=2g\n")
    result = call(bundle / "run.sh", "job.py")
    assert (result.returncode, "config.sh has DRIVER_MEMORY=2g" in result.stderr) == (2, True)


def test_the_line_that_it_shows_has_no_secret(run_sh):
    secrets = ("--password", "Pl4nted", "--api-token=a Pl4nted", "spark.x.password=it's Pl4nted")
    result = call(run_sh(":"), "job.py", *secrets)
    assert "job.py" in result.stderr
    assert "Pl4nted" not in result.stderr


@pytest.mark.parametrize(("rounds", "status"), [([13, 13], 0), ([14], 1)])
def test_it_gives_up_on_executors_that_only_die(run_sh, rounds, status):
    Path("log").write_text(f"{WORKED}\n".join(f"{DIED}\n" * deaths for deaths in rounds))
    result = call(run_sh("cat log >&2; sleep 0.5", **CLUSTER), "job.py")
    assert (result.returncode, "14 executors died" in result.stderr) == (status, bool(status))


@pytest.mark.parametrize(("seconds", "status"), [("", 0), ("15", 1)])
def test_on_a_shared_cluster_it_waits_its_turn_unless_told_not_to(run_sh, seconds, status):
    start = run_sh(f"echo {WAITING} >&2; sleep 0.5", **CLUSTER)
    result = call(start, "job.py", EXECUTOR_WAIT_SECONDS=seconds)
    assert (result.returncode, "No executor arrived" in result.stderr) == (status, bool(status))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_or_file_outlives_it(run_sh, number):
    start = run_sh('echo "$6" >properties; setsid sleep 601 & sleep 602', scratch="scratch")
    with subprocess.Popen([start, "job.py"], stderr=subprocess.PIPE, text=True) as launcher:
        until(lambda: len(descendants(launcher.pid, "sleep 60")) == 2)
        started = descendants(launcher.pid, "sleep 60") + descendants(launcher.pid, "spark-submit")
        properties = Path(Path("properties").read_text().strip())
        assert properties.exists() and list(Path("scratch").iterdir())
        launcher.send_signal(number)
        assert "Traceback" not in launcher.stderr.read()
    assert launcher.returncode in (128 + number, -signal.SIGKILL)
    until(lambda: not (alive(started) or properties.exists() or list(Path("scratch").iterdir())), 9)


def test_a_run_does_not_spill_where_a_killed_one_may_still_be_swept(tmp_path):
    (killed := new_folder(tmp_path / "spill")).joinpath("shuffle").touch()
    assert list(tmp_path.iterdir()) == [killed]
    fresh = new_folder(tmp_path / "spill")
    assert list(tmp_path.iterdir()) == [fresh] != [killed]


@pytest.mark.parametrize("job", ["builtin", "nvidia"])
@pytest.mark.parametrize("manager", ["slurm", "yarn"])
def test_its_modules_load_on_the_python_of_nvidias_image(oldest_python, job, manager):
    bundle = sparkfit.plan(job=job, cores=8, memory="64G", gpus=0, manager=manager).write("bundle")
    names = zipfile.ZipFile(bundle / "sparkfit.zip").namelist()
    paths = (name.removesuffix(".py") for name in names if "/launch/" in name or "/plat" in name)
    modules = ", ".join(path.replace("/", ".") for path in paths)
    result = call(oldest_python, "-Sc", f"import {modules}", PYTHONPATH=bundle / "sparkfit.zip")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("manager", ["standalone", "slurm", "kubernetes"])
def test_it_imports_only_the_standard_library(manager):
    options = {"job": "custom", "input_size": "1G", "cores": 8, "memory": "64G", "gpus": 0}
    archive = zipfile.ZipFile(sparkfit.plan(**options, manager=manager).write("b") / "sparkfit.zip")
    imported = set()
    for name in archive.namelist():
        for node in ast.walk(ast.parse(archive.read(name), feature_version=(3, 7))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    assert imported - sys.stdlib_module_names == {"sparkfit"}
