"""`sparkfit run` as a process, under the failures that end long runs."""

import json
import resource
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from preprocess import oracle
from sparkfit.preprocess.input.criteo.sample import write_sample
from support import SPARKFIT, alive, call, descendants, until

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The command, less its output, and what it writes when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("failures")
    write_sample(folder / "days", 400_000, days=3)
    command = [*SPARKFIT, "run", "--gpus=0", "--set=spark.sparkfit.chunkRows=8192"]
    command.append(f"--input={folder / 'days'}")
    clean = call(*command, "--output", folder / "out", "--json")
    assert clean.returncode == 0, clean.stderr
    report = json.loads(clean.stdout)
    assert sum(report["rows"].values()) == 400_000
    assert report["measured"]["output_bytes"] == pytest.approx(
        report["predicted"]["output_bytes"], rel=0.2
    )
    return [*command, "--output=out"], oracle.contents(folder / "out")


def check_resumes(job, tmp_path):
    command, expected = job
    assert not (tmp_path / "out").exists()
    again = call(*command)
    assert again.returncode == 0, again.stderr
    assert "ingest  done earlier" in again.stderr
    assert oracle.contents(tmp_path / "out") == expected
    assert {path.name.partition(".sparkfit.log")[0] for path in tmp_path.iterdir()} == {"out"}


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGKILL, -9), pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow)],
)
def test_a_signal_in_mid_stage_leaves_no_process_and_loses_nothing(job, tmp_path, number, status):
    with subprocess.Popen(job[0], stderr=subprocess.DEVNULL) as first:
        until(lambda: list(tmp_path.glob(".out.sparkfit/scratch/*/count/1")))
        started = descendants(first.pid)
        first.send_signal(number)
    assert first.returncode == status
    until(lambda: not alive(started), 20)
    check_resumes(job, tmp_path)


@pytest.mark.slow
def test_a_second_run_is_refused_while_the_first_lives(job, tmp_path):
    with subprocess.Popen(job[0], stderr=subprocess.DEVNULL) as first:
        until((tmp_path / "out.sparkfit.log").exists)
        first.send_signal(signal.SIGSTOP)
        second = call(*job[0])
        first.send_signal(signal.SIGCONT)
    assert (first.returncode, second.returncode) == (0, 1)
    assert "Another run is writing" in second.stderr
    assert oracle.contents(tmp_path / "out") == job[1]


@pytest.mark.slow
def test_a_jvm_that_outlives_its_keeper_still_keeps_a_second_run_out(job, tmp_path):
    with subprocess.Popen(job[0], stderr=subprocess.DEVNULL) as first:
        until(lambda: list(tmp_path.glob(".out.sparkfit/scratch/*/count")))
        started, (keeper,) = descendants(first.pid), descendants(first.pid, "keeper.py")
        (jvm,) = keeper.children()
        jvm.suspend()
        first.send_signal(signal.SIGSTOP)  # or it would see the keeper die, and end the JVM
        keeper.kill()
        first.kill()
    try:
        second = call(*job[0])
    finally:
        for process in alive(started):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert (second.returncode, "Another run is writing" in second.stderr) == (1, True)
    until(lambda: not alive(started), 20)
    check_resumes(job, tmp_path)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_same_command_resumes(job, tmp_path):
    """A limit on a file's size fails a write as a full disk does, and needs no privileges."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * 2**20, 4 * 2**20))

    full = subprocess.run(job[0], preexec_fn=limit, capture_output=True, text=True)
    assert full.returncode == 1
    assert "[disk-full]" in full.stderr
    check_resumes(job, tmp_path)
