"""job.sbatch on a real Slurm of two nodes."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import sparkfit
from platforms.slurm import NODES, start
from preprocess import oracle
from sparkfit.preprocess.input.criteo.sample import write_sample
from support import SPARKFIT, assert_finding, documented, findings, script, until

pytestmark = pytest.mark.spark

TWO_NODES = {"manager": "slurm", "nodes": 2, "cores": 1, "memory": "4G", "gpus": 0}
ON_GPUS = {"cores": 2, "memory": "7G", "gpus": "1xT4", "dataset": "criteo-kaggle", "backend": "sql"}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not os.environ.get("SPARKFIT_TEST_NAMESPACES"):
        pytest.skip("SPARKFIT_TEST_NAMESPACES is not set")
    if not shutil.which("slurmctld"):
        pytest.skip("slurmctld is not installed")
    with start(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture(scope="module")
def many_rows(tmp_path_factory):
    """Days that take a while, the job.sbatch for them, and the bytes that they give."""
    folder = tmp_path_factory.mktemp("many")
    write_sample(folder / "days", 600_000, days=3)
    sparkfit.run(folder / "days", folder / "alone", gpus=0)
    pins = {"spark.sparkfit.chunkRows": 8192}
    bundle = sparkfit.plan(input=folder / "days", set=pins, **TWO_NODES).write(folder / "bundle")
    return folder / "days", bundle / "job.sbatch", oracle.contents(folder / "alone")


def sbatch_of(**options):
    return sparkfit.plan(**TWO_NODES | options).write("it's a $bündle") / "job.sbatch"


def assert_nothing_is_left(job):
    until(lambda: not job.processes(), 10)
    assert [list(job.slurm.disk(node).iterdir()) for node in NODES] == [[], []]
    assert not list(job.folder.glob(".sparkfit-shared*"))


def in_mid_ingest(output):
    until(lambda: list(Path().glob(f".{output}.sparkfit/scratch/*/ingest/*.chunk")), 300)


def published(real_data):
    return json.loads((real_data / "terabyte/expected.json").read_text())


def test_the_documented_commands_give_nvidias_result(slurm, real_data):
    commands = documented("slurm.md", "sparkfit dry-run").replace("/shared/criteo-binary", "out")
    commands = commands.replace("/shared/criteo", str(real_data / "terabyte/days"))
    small = "main --nodes 2 --cores 1 --gpus 0 --frequency-limit 3"
    commands = commands.replace("compute --nodes 2", small).replace("dry-run", "dry-run --static")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = slurm.call("bash", "-ec", commands, PATH=path, TMPDIR=slurm.local, MASTER="other")
    assert "slurm-accepts" in result.stdout, result.stderr
    job = slurm.job(result.stdout.split()[-1])
    spills = "*/*/worker-*/local/*/executor-*"  # An executor's folder is on its own node's disk.
    until(lambda: all(any(slurm.disk(node).glob(spills)) for node in NODES), 180, 0.5)
    assert job.wait() == "COMPLETED", job.log
    assert oracle.digest(Path("out")) == published(real_data)
    assert_nothing_is_left(job)


@pytest.mark.parametrize(
    ("options", "given", "needed"),
    [
        (["--nodes=1"], "--nodes=1", "--nodes=2"),
        (["--cpus-per-task=1"], "--cpus-per-task=1", "--cpus-per-task=2"),
        (["--mem=1G"], "--mem=1024M", "--mem="),
        (["--gres=none"], "--gres=gpu:0", "--gres=gpu:1"),
        (["--time=1"], "--time=1:00", "--time=2"),
        (["--nodes=1", "--chdir=/", "--output={}/slurm-%j.out"], "--nodes=1", "--nodes=2"),
    ],
)
def test_too_little_is_refused_before_any_work(slurm, options, given, needed):
    options = [each.format(Path.cwd()) for each in options]
    job = slurm.submit(*options, sbatch_of(**ON_GPUS), ".", Path.cwd() / "new/out")
    assert job.wait() == "FAILED"
    assert f"{given} where it needs {needed}" in job.log
    assert not Path("new/out.sparkfit.log").exists()
    assert_finding(findings("diagnose", f"slurm-{job.id}.out")[1], "job-failed", "error", given)


def test_a_signal_that_comes_at_once_does_not_hide_that_the_time_is_too_short(slurm):
    sbatch = sbatch_of(**ON_GPUS)
    sbatch.write_text(sbatch.read_text().replace("\nexec ", "\nkill -USR1 $$\nexec "))
    job = slurm.submit("--time=1", sbatch, ".", "out")
    assert job.wait() == "FAILED"
    assert "where it needs --time=2" in job.log


def test_memory_may_be_asked_for_by_the_core(slurm):
    sbatch = sbatch_of(**ON_GPUS)
    sbatch.write_text(re.sub("SBATCH --mem=.*", "SBATCH --mem-per-cpu=300M", sbatch.read_text()))
    job = slurm.submit(sbatch, ".", "out")
    assert job.wait() == "FAILED"
    assert "--mem=600M where" in job.log


def test_a_script_without_its_bundle_says_so(slurm):
    job = slurm.submit(shutil.copy(sbatch_of(), "copy.sbatch"), "days", "out")
    assert job.wait() == "FAILED"
    assert "no bundle around" in job.log


def test_dry_run_passes_on_slurms_verdict(slurm):
    def verdict(*arguments):
        result = slurm.call(*SPARKFIT, "dry-run", "--static", "--json", *arguments)
        return {each["id"]: each for each in json.loads(result.stdout)["findings"]}

    assert_finding(verdict(sbatch_of(memory="64G", cores=16)), "slurm-refuses", "error")
    assert_finding(verdict(sbatch_of(), "--partition=nope"), "slurm-refuses", "error", "nope")
    assert_finding(verdict(sbatch_of(), "--partition=short"), "slurm-refuses", "error")
    found = verdict("--partition=short", "--gpus=0")
    assert_finding(found, "slurm-accepts", "info", "short")
    assert_finding(found, "slurm-time", "warning", "30 min")
    assert_finding(verdict(sbatch_of(nodes=1), "--partition=short"), "slurm-refuses", "error", "30")


@pytest.mark.slow
def test_a_node_that_cannot_see_the_output_is_named(slurm):
    write_sample("days", 1000)
    job = slurm.submit(sbatch_of(), "days", slurm.local / "out")
    assert job.wait() == "FAILED"
    assert f"n2 does not see what n1 wrote in {slurm.local}" in job.log
    (slurm.disk("n1") / "out.sparkfit.log").unlink()
    assert_nothing_is_left(job)


@pytest.mark.slow
def test_smaller_gpus_than_planned_are_named(slurm, tmp_path):
    script(tmp_path / "bin/nvidia-smi", "echo 8192 MiB")
    job = slurm.submit(
        sbatch_of(**ON_GPUS), ".", "out", PATH=f"{tmp_path}/bin:{os.environ['PATH']}"
    )
    assert job.wait() == "FAILED"
    assert "have 8192 MiB, and the plan is for 15360 MiB" in job.log
    assert_nothing_is_left(job)


@pytest.mark.slow
def test_a_job_that_is_requeued_in_mid_stage_ends_in_the_same_bytes(slurm, many_rows):
    days, sbatch, expected = many_rows
    job = slurm.submit(sbatch, days, "out")
    in_mid_ingest("out")
    assert slurm.call("scancel", "--batch", "--signal=USR1", job.id).returncode == 0
    assert job.wait() == "COMPLETED", job.log
    assert job.field("Restarts") == "1"
    assert (job.log.count("ingest: started"), job.log.count("ingest: done")) == (2, 1)
    assert oracle.contents(Path("out")) == expected
    assert_nothing_is_left(job)


@pytest.mark.slow
def test_it_resumes_on_another_node(slurm, many_rows):
    days, _, expected = many_rows
    job = slurm.submit("--exclude=n2", sbatch_of(nodes=1, input=days), days, "out")
    until(lambda: "ingest: done" in job.log, 300)
    slurm.call("scontrol", "requeuehold", job.id)
    until(lambda: job.field("JobState") == "PENDING", 60, 0.5)
    slurm.call("scontrol", "update", f"JobId={job.id}", "ExcNodeList=n1")
    slurm.call("scontrol", "release", job.id)
    assert job.wait() == "COMPLETED", job.log
    assert "workers on n2" in job.log.partition("workers on n1")[2]
    assert "ingest: done earlier" in job.log
    assert oracle.contents(Path("out")) == expected


@pytest.mark.slow
@pytest.mark.parametrize("only_tasks", [False, True])
def test_scancel_leaves_no_process_and_no_spill(slurm, many_rows, only_tasks):
    """Here Slurm signals every process. Where it tracks them by cgroups, it signals only tasks."""
    job = slurm.submit(many_rows[1], many_rows[0], "out")
    in_mid_ingest("out")
    processes = job.processes()
    assert sum(each.name() == "java" for each in processes) == 6
    secrets = {each.environ().get("SPARKFIT_SECRET_FILE") for each in processes} - {None}
    (secret,) = {Path(each).read_text() for each in secrets}
    assert not [each for each in processes if secret in " ".join(each.cmdline())]
    if only_tasks:
        tasks = [each for each in processes if each.parent().name() == "slurmstepd"]
        assert len(tasks) == 3
        for task in tasks:
            task.terminate()
    else:
        slurm.call("scancel", job.id)
    assert job.wait() == ("FAILED" if only_tasks else "CANCELLED")
    assert_nothing_is_left(job)
    assert not any(map(os.path.exists, secrets))
    assert secret not in job.log + Path("out.sparkfit.log").read_text()


@pytest.mark.slow
def test_a_lost_worker_is_named_and_costs_no_rows(slurm, many_rows):
    job = slurm.submit(many_rows[1], many_rows[0], "out")
    in_mid_ingest("out")
    for each in job.processes():
        if each.name() == "java" and each.environ()["SLURMD_NODENAME"] == "n2":
            each.kill()
    assert job.wait() == "COMPLETED", job.log
    assert "The worker on n2 ended" in job.log
    assert oracle.contents(Path("out")) == many_rows[2]
    assert_nothing_is_left(job)


@pytest.mark.slow
def test_two_jobs_share_the_nodes(slurm):
    oracle.write_days(Path("days"), days := oracle.random_days(0, [60, 40]))
    sbatch = sbatch_of(input="days")
    jobs = {name: slurm.submit("--job-name", name, sbatch, "days", name) for name in "ab"}
    until(lambda: all("has its workers" in job.log for job in jobs.values()), 300)
    assert [job.field("JobState") for job in jobs.values()] == ["RUNNING"] * 2
    for name, job in jobs.items():
        assert job.wait() == "COMPLETED", job.log
        assert oracle.actual(Path(name)) == oracle.expected(days, 15)
    assert_nothing_is_left(job)


OWN = """import sys, time
from pyspark.sql import SparkSession
context = SparkSession.builder.getOrCreate().sparkContext
print("sum", context.range(100).sum(), sys.argv[1:], flush=True)
time.sleep(600 * (sys.argv[1] == "wait"))
sys.exit(7)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "inherited"),
    [
        (["--export=NONE", "--mem=0"], {}),
        (
            [],
            {
                "SQUEUE_PARTITION": "short",
                "SINFO_PARTITION": "x",
                "SRUN_OUTPUT": "x",
                "SLURM_MEM_PER_CPU": 9,
            },
        ),
    ],
)
def test_the_users_own_job_gets_its_arguments_and_passes_on_its_status(slurm, options, inherited):
    Path("own.py").write_text(OWN)
    sbatch = sbatch_of(job="custom", input_size="1G", script="own.py")
    job = slurm.submit(*options, sbatch, "a b", "$c", **inherited)
    assert job.wait() == "FAILED"
    assert "sum 4950 ['a b', '$c']" in job.log
    assert job.field("ExitCode") == "7:0"


@pytest.mark.slow
def test_at_a_real_time_limit_the_users_job_is_requeued_only_if_they_ask(slurm):
    Path("own.py").write_text(OWN)
    sbatch = sbatch_of(job="custom", input_size="1G", script="own.py")
    once, again = (slurm.submit("--time=2", *how, sbatch, "wait") for how in ([], ["--requeue"]))
    assert once.wait() == "FAILED"
    assert "may not be requeued" in once.log
    until(lambda: again.log.count("is requeued") == 2, 300)
    slurm.call("scancel", again.id)
    assert again.wait() == "CANCELLED"
    assert_nothing_is_left(again)


@pytest.mark.slow
def test_a_task_of_an_array_requeues_only_itself(slurm):
    Path("own.py").write_text(OWN)
    sbatch = sbatch_of(job="custom", input_size="1G", script="own.py", nodes=1, memory="5G")
    job = slurm.submit("--array=0-1", "--requeue", "--output=slurm-%A.out", sbatch, "wait")
    until(lambda: job.log.count("has its workers") == 2, 300)
    slurm.call("scancel", "--batch", "--signal=USR1", f"{job.id}_1")
    until(lambda: job.log.count("has its workers") == 3, 300)
    assert slurm.job(f"{job.id}_0").field("Restarts") == "0"
    slurm.call("scancel", job.id)
    until(lambda: not slurm.call("squeue", "-h").stdout, 60, 0.5)


@pytest.mark.slow
def test_nvidias_job(slurm, real_data, dlrm_checkout):
    pytest.importorskip("joblib", reason="needs the [nvidia] extra")
    days = real_data / "terabyte/days"
    sbatch = sbatch_of(job="nvidia", input=days, frequency_limit=3, dlrm_checkout=dlrm_checkout)
    job = slurm.submit(sbatch, days, "out", PYSPARK_PYTHON=sys.executable)
    until(lambda: "train: started" in job.log or job.has_ended(), 600, 0.5)
    slurm.call("scancel", "--batch", "--signal=USR1", job.id)
    assert job.wait(900) == "COMPLETED", job.log
    assert "dictionary: done earlier" in job.log
    assert oracle.digest(Path("out")) == published(real_data)
    assert_nothing_is_left(job)


def test_in_an_apptainer_image(slurm, real_data, apptainer_image):
    days = real_data / "terabyte/days"
    sbatch = sbatch_of(input=days, frequency_limit=3)
    broken = dict.fromkeys(("JAVA_HOME", "SPARK_HOME", "PYSPARK_PYTHON"), "/none")
    job = slurm.submit(sbatch, days, "out", SPARKFIT_IMAGE=apptainer_image, **broken)
    assert job.wait() == "COMPLETED", job.log
    assert oracle.digest(Path("out")) == published(real_data)
    assert_nothing_is_left(job)
