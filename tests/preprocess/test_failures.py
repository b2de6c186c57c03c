"""`sparkfit run` as a process, on both runners, under the failures that end long runs."""

import json
import resource
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from preprocess import oracle
from sparkfit.preprocess.input.criteo.sample import write_sample
from support import SPARKFIT, alive, call, descendants, until

POOL, SPARK = (), ("--manager=local",)
ON_SPARK = (pytest.mark.spark, pytest.mark.slow)
on_both = pytest.mark.parametrize(
    "runner", [pytest.param(POOL, id="pool"), pytest.param(SPARK, id="spark", marks=ON_SPARK)]
)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The command, and what it writes when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("failures")
    write_sample(folder / "days", 120_000, days=3)
    command = [*SPARKFIT, "run", "--gpus=0", "--set=spark.sparkfit.chunkRows=4096"]
    command.append(f"--input={folder / 'days'}")
    clean = call(*command, "--output", folder / "out", "--json")
    assert clean.returncode == 0, clean.stderr
    report = json.loads(clean.stdout)
    assert (sum(report["rows"].values()), report["log"]) == (120_000, None)
    assert report["measured"]["output_bytes"] == pytest.approx(
        report["predicted"]["output_bytes"], rel=0.2
    )
    return [*command, "--output=out"], oracle.contents(folder / "out")


def start(job, *runner):
    """Start the job, and return once it is counting."""
    process = subprocess.Popen([*job[0], *runner], stderr=subprocess.PIPE, text=True)
    until(lambda: list(Path().glob(".out.sparkfit/scratch/*/count/1")), pause=0.005)
    return process


def check_resumes(job, *runner):
    command, expected = job
    assert not Path("out").exists()
    again = call(*command, *runner)
    assert again.returncode == 0, again.stderr
    assert "ingest  done earlier" in again.stderr
    assert oracle.contents(Path("out")) == expected
    assert {path.name.partition(".sparkfit.log")[0] for path in Path().iterdir()} == {"out"}


@pytest.mark.parametrize(
    ("number", "status", "first", "second"),
    [
        (signal.SIGKILL, -9, POOL, POOL),
        (signal.SIGINT, 130, POOL, POOL),
        pytest.param(signal.SIGTERM, 143, POOL, SPARK, marks=ON_SPARK),
        pytest.param(signal.SIGKILL, -9, SPARK, POOL, marks=ON_SPARK),
        pytest.param(signal.SIGINT, 130, SPARK, POOL, marks=ON_SPARK),
    ],
)
def test_a_signal_leaves_no_process_and_either_runner_resumes(job, number, status, first, second):
    with start(job, *first) as process:
        started = descendants(process.pid)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert started and process.returncode == status
    until(lambda: not alive(started), 20)
    check_resumes(job, *second)


def test_a_killed_worker_is_named_and_the_same_command_resumes(job):
    with start(job) as process:
        workers = descendants(process.pid)
        environment = workers[0].environ()
        workers[0].kill()
        assert "worker was killed" in process.stderr.read()
    assert (process.returncode, alive(workers)) == (1, [])
    assert environment["ARROW_DEFAULT_MEMORY_POOL"] == "system"
    check_resumes(job)


@on_both
@pytest.mark.slow
def test_a_process_that_outlives_the_run_still_keeps_a_second_run_out(job, runner):
    with start(job, *runner) as first:
        first.send_signal(signal.SIGSTOP)  # Otherwise it would end the process that is to stay.
        started, keepers = descendants(first.pid), descendants(first.pid, "keeper")
        (keepers[0].children() if keepers else started)[0].suspend()
        for process in (*keepers, first):
            process.kill()
    try:
        second = call(*job[0])
    finally:
        for process in alive(started):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert (second.returncode, "Another run is writing" in second.stderr) == (1, True)
    until(lambda: not alive(started), 20)
    check_resumes(job)


@on_both
def test_a_full_disk_is_named_and_the_same_command_resumes(job, runner):
    """A limit on a file's size fails a write as a full disk does, and needs no privileges."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 2**19, 3 * 2**19))

    full = subprocess.run([*job[0], *runner], preexec_fn=limit, capture_output=True, text=True)
    assert full.returncode == 1
    assert "[disk-full]" in full.stderr
    check_resumes(job)
