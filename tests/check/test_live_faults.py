"""The live check against a real master whose network, hosts or disks are at fault.

Each probe takes seconds, so one probe meets many faults: a different one on each executor.
"""

import json
import os
import shutil
import socket
import socketserver
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pyspark
import pytest

from cluster import start_cluster
from sparkfit.spark import Offer
from support import HUGE_DATASET, assert_finding, findings, script, until

pytestmark = pytest.mark.spark

TIMEOUT = 180
JAVA = shutil.which("java", path=os.environ.get("JAVA_HOME", "") + "/bin") or shutil.which("java")
ONE_CORE = {"spark.executor.cores": 1, "spark.executor.memory": "512m"}
GPU_AMOUNT = "spark.executor.resource.gpu.amount"


@pytest.fixture(scope="module")
def cluster():
    with start_cluster([Offer(4, 64 * 2**30, gpus=(0, 1, 2, 3, 4, 5))]) as master:
        yield master


@pytest.fixture
def master(cluster):
    until(lambda: not state(cluster)["activeapps"])
    return cluster


def state(master):
    with urllib.request.urlopen(f"{master.ui}/json/") as reply:
        return json.load(reply)


def fails(url, conf, folder=Path(), **options):
    (folder / "job.conf").write_text("".join(f"{key} {value}\n" for key, value in conf.items()))
    status, found = findings("dry-run", folder / "job.conf", master=url, timeout=TIMEOUT, **options)
    assert status == 1, found
    return found


def hosts(folder, *preludes):
    """Settings that make each executor's host differ: executor N first runs shell prelude N."""
    cases = "".join(f'*" --executor-id {n} "*) {text};;\n' for n, text in enumerate(preludes))
    script(folder / "jdk/bin/java", f'case "$*" in\n{cases}esac\nexec {JAVA} "$@"')
    return {"spark.executorEnv.JAVA_HOME": folder / "jdk"}


# ---- Requests that the workers cannot meet


@pytest.mark.parametrize(
    ("conf", "id", "facts"),
    [
        ({GPU_AMOUNT: 7}, "gpu-count", [GPU_AMOUNT, 7, 6]),
        ({"spark.executor.cores": 4, "spark.cores.max": 3}, "no-executors", ["spark.cores.max", 4]),
    ],
)
def test_no_executor_can_start(master, conf, id, facts):
    assert_finding(fails(master.url, ONE_CORE | conf), id, "error", *facts)


def test_a_plan_for_the_workers_says_that_their_gpus_are_a_guess(master):
    status, found = findings("generate", master=master.url, dataset="criteo-kaggle")
    assert status == 0
    assert_finding(found, "gpu-assumed", "warning", "T4", "--gpus")


# ---- Hosts that differ from the driver's

# Run at the start of an executor's Python, to make it something else.
OLDER_PYTHON = """
import os, sys
os.register_at_fork(after_in_child=lambda: setattr(sys, "version_info", (3, 7, 0)))
"""
BROKEN_PYTHON = """
import socket
def fail():
    raise OSError(7421, "no host name")
socket.gethostname = fail
"""
ON_JAVA_99 = """
import subprocess
class Popen(subprocess.Popen):
    def __init__(self, command, *rest, **options):
        asks_java = command[1:] == ["-version"]
        command = ["echo", 'openjdk version "99.0.1"'] if asks_java else command
        super().__init__(command, *rest, **options)
subprocess.Popen = Popen
"""


@pytest.fixture(scope="module")
def unlike_hosts(cluster, tmp_path_factory):
    """The findings of one probe, with scratch and output on two disks that are too small."""
    folder = tmp_path_factory.mktemp("hosts")
    (folder / "huge.toml").write_text(HUGE_DATASET)
    (folder / "shared").mkdir()
    script(folder / "bin/nvidia-smi", "echo No devices were found; exit 6")

    def python(name, customised, prelude=""):
        path = f"{folder / name}:{Path(pyspark.__file__).parents[1]}"  # compiled, unlike its zip
        text = f'{prelude}\nPYTHONPATH={path}:$PYTHONPATH exec {sys.executable} "$@"'
        script(folder / name / "site-python", text)
        (folder / name / "sitecustomize.py").write_text(customised)
        return f"PATH={folder / name}:{folder / 'bin'}:$PATH"

    until(lambda: not state(cluster)["activeapps"])
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as scratch,
        pytest.MonkeyPatch.context() as patch,
    ):
        # A disk of the host's own at these paths would not have what the driver put there.
        own_disks = f"find {scratch} {folder / 'shared'} -mindepth 1 -delete"
        conf = hosts(
            folder,
            ": no Python is installed",
            python("older", OLDER_PYTHON),
            python("broken", BROKEN_PYTHON),
            python("apart", ON_JAVA_99, own_disks),
        )
        conf |= ONE_CORE | {GPU_AMOUNT: 1, "spark.task.resource.gpu.amount": 1}
        conf |= {"spark.executor.instances": 3}  # which the master ignores
        patch.setenv("PYSPARK_PYTHON", "site-python")
        places = {"input": folder / "none", "scratch": scratch, "output": folder / "shared/out"}
        return fails(
            cluster.url, conf, folder, job="builtin", dataset=folder / "huge.toml", **places
        )


@pytest.mark.parametrize(
    ("id", "severity", "facts"),
    [
        ("instances-ignored", "warning", [4, 3, "spark.cores.max"]),
        ("input-unreadable", "error", ["executor 3", "none", "--input"]),
        ("python-missing", "error", ["executor 0", "site-python"]),
        ("python-mismatch", "error", ["executor 1", "3.7", "{}.{}".format(*sys.version_info)]),
        ("task-failed", "error", ["executor 2", 7421]),
        ("java-mismatch", "warning", ["executor 3", "99.0.1"]),
        ("gpu-not-seen", "warning", ["executor 3", "nvidia-smi"]),
        ("scratch-not-shared", "error", ["executor 3", "/dev/shm/", "--scratch"]),
        ("output-not-shared", "error", ["executor 3", "shared/out", "--output"]),
        ("disk-too-small", "error", ["shared/out", "the driver", "--output"]),
    ],
)
def test_each_hosts_fault_is_named(unlike_hosts, id, severity, facts):
    assert_finding(unlike_hosts, id, severity, *facts)


def test_folders_that_cannot_be_made():
    places = {"scratch": "/proc/scratch", "output": "/proc/output"}
    found = fails("local[1]", {"spark.driver.memory": "512m"}, gpus=0, **places)
    assert_finding(found, "scratch-unwritable", "error", "/proc/scratch")
    assert_finding(found, "output-unwritable", "error", "/proc/output")


# ---- Hangs


@pytest.fixture
def hanging_python(tmp_path, monkeypatch):
    """Tasks get a Python that hangs. Once one does, the clock skips the wait for the timeout."""
    sign, clock = tmp_path / "hanging", time.monotonic
    python = script(tmp_path / "python", f"sleep 0.5; touch {sign}; exec sleep 600")
    monkeypatch.setenv("PYSPARK_PYTHON", str(python))
    monkeypatch.setattr(time, "monotonic", lambda: clock() + TIMEOUT * sign.exists())


def test_a_task_that_hangs(hanging_python):
    found = fails("local[1]", {"spark.driver.memory": "512m"}, gpus=0)
    assert_finding(found, "task-timeout", "error", "--timeout")


# ---- A master behind a firewall, which passes only the port in its URL

FIREWALL = "127.0.0.2"


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def forwarded(master):
    """The master's URL at an address where its web page is not."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(master.url).port)) as inside:
                threading.Thread(target=copy, args=(inside, self.request), daemon=True).start()
                copy(self.request, inside)

    with serving(socketserver.ThreadingTCPServer((FIREWALL, 0), Forward)) as server:
        yield f"spark://{FIREWALL}:{server.server_address[1]}"


@pytest.mark.slow
def test_an_executor_that_never_reaches_the_driver(master, forwarded, hanging_python, tmp_path):
    conf = ONE_CORE | {"spark.cores.max": 2} | hosts(tmp_path, "exec sleep 600")
    page = (FIREWALL, urlsplit(master.ui).port)
    with serving(HTTPServer(page, BaseHTTPRequestHandler)):  # which refuses every request
        found = fails(forwarded, conf)
    assert_finding(found, "master-ui-unreachable", "warning", "{}:{}".format(*page))
    assert_finding(found, "executors-late", "error", 1, 2, "spark.driver.host")


def test_a_master_on_standby(master, forwarded):
    """A real one needs ZooKeeper. This is the real master's page, with its status changed."""
    body = json.dumps(state(master) | {"status": "STANDBY"}).encode()

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with serving(HTTPServer((FIREWALL, urlsplit(master.ui).port), Page)):
        assert_finding(fails(forwarded, ONE_CORE), "master-standby", "error", forwarded, "STANDBY")
