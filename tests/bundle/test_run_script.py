import ipaddress
import subprocess
import sys

import psutil
import pyspark
import pytest

import sparkfit
from preprocess import oracle
from support import SPARKFIT, alive, call, descendants, until

pytestmark = pytest.mark.spark

DAYS = oracle.random_days(5, [60, 50, 21])
ODD = "a b'c\"$(touch pwned)`touch pwned`,#*[é]%20"


@pytest.mark.slow
def test_any_path_is_text_and_a_second_run_writes_nothing(tmp_path):
    home = tmp_path / ODD
    days = oracle.write_days(home / "in", DAYS)
    plan = sparkfit.plan(input=days, output=home / "out", scratch=home / "tmp", gpus=0)
    script = plan.write(home / "bundle") / "run.sh"
    (tmp_path / "random.py").write_text("raise SystemExit('This is not the module.')")
    first = call(script)
    assert first.returncode == 0, first.stderr
    assert oracle.actual(home / "out") == oracle.expected(DAYS, 15)
    assert call(script).stderr.count("done earlier") == 5  # it only verifies
    assert not list(tmp_path.rglob("pwned"))
    assert not list((home / "tmp").iterdir())


@pytest.mark.slow
def test_a_user_with_no_passwd_entry_or_home(unnamed_user, tmp_path):
    """On a standalone cluster, whose daemons and executors each log in to Hadoop too."""
    oracle.write_days(tmp_path / "in", DAYS)
    job = ("--input=in", "--output=out", "--gpus=0", "--manager=standalone")
    result = call(*unnamed_user, *SPARKFIT, "run", *job)
    assert result.returncode == 0, result.stderr
    assert oracle.actual(tmp_path / "out") == oracle.expected(DAYS, 15)


def test_file_urls_are_paths(tmp_path):
    (days := tmp_path / "a b%\\n").mkdir()
    result = call(sparkfit.plan(gpus=0).write("bundle") / "run.sh", days.as_uri(), days.as_uri())
    assert result.returncode == 2
    assert f"The output {days} holds the input" in result.stderr


def test_without_the_jar_that_an_arm_machine_needs_it_does_not_start():
    result = call(sparkfit.plan(profile="dgx-spark").write("bundle") / "run.sh", "bundle", "out")
    assert result.returncode == 1
    assert "cuda12-arm64" in result.stderr


def test_a_list_of_scratch_folders_is_refused(tmp_path):
    script, both = sparkfit.plan(gpus=0).write("bundle") / "run.sh", f"{tmp_path}/a,{tmp_path}/b"
    result = call(script, "bundle", "out", SCRATCH=both)
    assert (result.returncode, "comma" in result.stderr) == (2, True)
    assert not (tmp_path / "a,").exists()


def test_another_frequency_limit_is_refused(tmp_path):
    result = call(sparkfit.plan(gpus=0).write("bundle") / "run.sh", tmp_path, "out", 3)
    assert result.returncode == 2
    assert "sized for frequency limit 15, not 3" in result.stderr


@pytest.mark.slow
def test_it_listens_on_loopback_gives_up_without_an_executor_and_stops_its_cluster(tmp_path):
    days = oracle.write_days(tmp_path / "in", DAYS)
    bundle = sparkfit.plan(input=days, gpus=0, manager="standalone").write("bundle")
    with (bundle / "spark-defaults.conf").open("a") as conf:
        conf.write("spark.executor.memory 9000g\n")
    command = ["env", "-u", "SPARK_LOCAL_IP", "EXECUTOR_WAIT_SECONDS=1", bundle / "run.sh"]
    with subprocess.Popen([*command, days, "out"], stderr=subprocess.PIPE, text=True) as script:
        assert any("ingest: started" in line for line in script.stderr)
        started = descendants(script.pid)
        sockets = [s for each in descendants(script.pid, "java") for s in each.net_connections()]
        assert "No executor arrived" in script.stderr.read()
    assert script.returncode == 1
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert len(hosts) >= 6
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    until(lambda: not alive(started), 10)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(pyspark.__version__ < "4", reason="needs Spark 4")
def test_nvidias_job_names_the_wrong_spark(tmp_path):
    (tmp_path / "preproc").mkdir()
    for name in ("preproc/spark_data_utils.py", "joblib.py", "tqdm.py"):
        (tmp_path / name).touch()
    bundle = sparkfit.plan(job="nvidia", gpus=0, dlrm_checkout=tmp_path).write("bundle")
    result = call(
        bundle / "run.sh", tmp_path, "out", PYSPARK_PYTHON=sys.executable, PYTHONPATH=tmp_path
    )
    assert result.returncode == 1
    assert "needs Spark 3" in result.stderr
    assert "[nvidia]" in result.stderr
