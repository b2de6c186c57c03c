"""A master and two workers, started by a bundle's own scripts.

With SPARKFIT_TEST_NAMESPACES=1, as root with iproute2, they are separate hosts. Otherwise they are
all on loopback.
"""

import os
import re
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

import sparkfit
from platforms.hosts import Host, namespaces
from preprocess import oracle
from sparkfit.launch.process import spawn
from sparkfit.preprocess.input.criteo.sample import write_sample
from support import SPARKFIT, call, descendants, until

pytestmark = pytest.mark.spark

SECRET = "correct horse battery staple"


@dataclass
class Cluster:
    url: str
    workers: list
    head: Host
    environment: dict
    folder: Path

    @property
    def on_head(self):
        return [*self.head.enter, "env", *(f"{k}={v}" for k, v in self.environment.items())]

    def command(self, *arguments):
        return [*self.on_head, *SPARKFIT, *arguments, f"--master={self.url}"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, executor_python):
    folder = tmp_path_factory.mktemp("hosts")
    (folder / "secret").write_text(f"{SECRET}\n")
    (folder / "partly-shared").mkdir()
    bundle = sparkfit.plan(cores=1, memory="8G", gpus=0, nodes=2).write(folder / "bundle")
    shared = {"SPARKFIT_SECRET_FILE": str(folder / "secret"), "PYSPARK_PYTHON": executor_python}
    with ExitStack() as stack:
        hosts = [Host() for _ in range(3)]
        if os.environ.get("SPARKFIT_TEST_NAMESPACES"):
            hosts = stack.enter_context(namespaces())
            hide = f'mount -t tmpfs none {folder / "partly-shared"} && exec "$@"'
            hosts[2].enter += ("sh", "-c", hide, "-")  # `ip netns exec` has mounts of its own

        def start(n, script, *arguments, sign):
            env = os.environ | shared | {"SCRATCH": str(folder)}
            command = [*hosts[n].enter, bundle / script, *map(str, arguments)]
            child = stack.enter_context(spawn(command, log=folder / f"{n}.log", env=env, grace=10))
            until(lambda: sign in child.output() or child.wait(0) is not None)
            assert child.wait(0) is None, child.output()
            return child

        master = start(0, "start-master.sh", hosts[0].address, 0, 0, sign="elected leader")
        url = re.search(r"spark://[\d.:]+", master.output())[0]
        workers = [
            start(n, "start-worker.sh", n, url, hosts[n].address, sign="Successfully registered")
            for n in (1, 2)
        ]
        address = {"SPARK_LOCAL_IP": hosts[0].address, "SPARK_LOCAL_HOSTNAME": hosts[0].address}
        yield Cluster(url, workers, hosts[0], shared | address, folder)


def test_without_the_secret_nothing_gets_in(cluster):
    command = [word for word in cluster.command("dry-run") if "SECRET" not in word]
    result = call(*command)
    assert result.returncode == 1
    assert "SPARKFIT_SECRET_FILE" in result.stdout


def test_no_status_page_is_open_to_the_network(cluster):
    if not cluster.head.enter:
        pytest.skip("SPARKFIT_TEST_NAMESPACES is not set")
    for number in range(3):
        log = (cluster.folder / f"{number}.log").read_text()
        (address,) = re.findall(r"Bound \w+WebUI to (\S+),", log)
        assert address == "127.0.0.1"


def test_run_sh_submits_to_it(cluster, tmp_path):
    days = oracle.random_days(4, [90, 20])
    oracle.write_days(tmp_path / "days", days)
    script = cluster.folder / "bundle" / "run.sh"
    result = call(*cluster.on_head, f"MASTER={cluster.url}", script, "days", "out")
    assert result.returncode == 0, result.stderr
    assert oracle.actual(tmp_path / "out") == oracle.expected(days, 15)


def test_a_path_that_one_worker_cannot_see_is_named_before_any_work(cluster):
    if not cluster.head.enter:
        pytest.skip("SPARKFIT_TEST_NAMESPACES is not set")
    hidden = cluster.folder / "partly-shared"
    write_sample("days", 1000)
    result = call(*cluster.command("run", "--input=days", "--output=out", f"--scratch={hidden}"))
    assert result.returncode == 1
    assert re.search(rf"10\.77\.0\.3.*{hidden}|{hidden}.*10\.77\.0\.3", result.stderr)
    assert "ingest" not in result.stderr


@pytest.mark.slow
def test_a_worker_killed_in_mid_stage_costs_no_rows(cluster, tmp_path):
    write_sample("days", 300_000, days=3)
    sparkfit.run("days", "alone", gpus=0)
    job = ("--input=days", "--output=out", "--set=spark.sparkfit.chunkRows=8192")
    checked = call(*cluster.command("dry-run", *job, "--timeout=120"))
    assert "Granted 2 executors" in checked.stdout
    assert checked.returncode == 0, checked.stdout

    with subprocess.Popen(cluster.command("run", *job), stderr=subprocess.PIPE, text=True) as run:
        victim = cluster.workers[1].keeper.pid
        until(lambda: list(tmp_path.glob(".out.sparkfit/scratch/*/ingest/*.chunk")))
        until(lambda: descendants(victim, "pyspark.daemon"))
        for process in descendants(victim, "java"):
            process.kill()
        assert run.wait() == 0, run.stderr.read()
    assert oracle.contents(tmp_path / "out") == oracle.contents(tmp_path / "alone")

    log = (tmp_path / "out.sparkfit.log").read_text()
    assert "Lost executor" in log
    others = [*cluster.folder.glob("*.log"), *cluster.folder.glob("bundle/*")]
    assert SECRET not in log
    assert not [path for path in others if SECRET.encode() in path.read_bytes()]
