"""Start a standalone Spark master and workers on this machine, on free loopback ports."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sparkfit.base.errors import failure
from sparkfit.base.traces import root_cause
from sparkfit.base.units import MIB
from sparkfit.launch.address import LOOPBACK, LOOPBACK_ENV
from sparkfit.launch.process import LIGHT_JVM, POLL_SECONDS, Child, Deadline, spawn
from sparkfit.launch.runtime import find_runtime
from sparkfit.launch.settings import GPU_ORDER_ENV, own_secret, with_user_name, write_properties
from sparkfit.platforms.standalone.master import Master
from sparkfit.spark import Offer, keys

DAEMON_HEAP_BYTES = 256 * MIB  # assumed: ample for a few applications and their executors
_START_SECONDS = 120
# A worker's pages serve its executors' logs and environments to every user of the machine. Spark
# cannot turn them off, so no request is allowed to fit.
NO_PAGES = {"spark.ui.requestHeaderSize": "1"}


@contextmanager
def local_cluster(
    offers: Sequence[Offer],
    folder: Path,
    *,
    env: Mapping[str, str],
    timeout: float = _START_SECONDS,
) -> Iterator[tuple[Master, dict[str, str]]]:
    """Start a master and a worker for each offer. Yield the master, and the settings that let in.

    `folder` gets the daemons' logs, and the executors' logs and spills, so it belongs on the
    scratch disk. The caller removes it.
    """
    deadline, secret = Deadline.after(timeout), own_secret()
    with (
        start_master(folder, secret, timeout=timeout) as master,
        start_workers(
            master.url, offers, folder, secret | NO_PAGES, env=env, timeout=deadline.left
        ),
    ):
        yield master, secret


def executor_logs(folder: Path, executor: str = "*/*") -> list[Path]:
    """The logs of one APPLICATION/EXECUTOR of the cluster in `folder`, or of all, oldest first."""
    return sorted(folder.glob(f"worker-*/work/{executor}/stderr"), key=lambda p: p.stat().st_mtime)


@contextmanager
def start_master(
    folder: Path, conf: Mapping[str, str], *, timeout: float = _START_SECONDS
) -> Iterator[Master]:
    """Start a master. It picks its own ports, which are then read from its log."""
    conf = {**conf, "spark.master.rest.enabled": "false"}
    with _daemon("master.Master", [], conf, {}, _new_folder(folder, "master")) as child:
        log = _await(child, "master", "I have been elected leader", Deadline.after(timeout))
        url = re.findall(r"Starting Spark master at (spark://\S+)", log)[-1]
        port = re.findall(r"started service 'MasterUI' on port (\d+)", log)[-1]
        yield Master(url, f"http://{LOOPBACK}:{port}")


@contextmanager
def start_workers(
    url: str,
    offers: Sequence[Offer],
    folder: Path,
    conf: Mapping[str, str],
    *,
    env: Mapping[str, str] | None = None,
    timeout: float = _START_SECONDS,
) -> Iterator[list[Child]]:
    """Start a worker for each offer, and wait until all have registered. Executors inherit `env`.

    Spark does not compare a worker's cores, memory and GPUs with the real hardware, so an offer may
    describe a larger machine, and executors are scheduled as they would be there.
    """
    deadline = Deadline.after(timeout)
    with ExitStack() as stack:
        workers = []
        for offer in offers:
            home = _new_folder(folder, "worker")
            args = ["--cores", str(offer.cores), "--memory", f"{offer.memory_bytes // MIB}m"]
            args += ["--work-dir", str(home / "work"), url]
            settings = {**conf, **_declare_gpus(offer, home)}
            daemon = _daemon("worker.Worker", args, settings, env or {}, home)
            workers.append(stack.enter_context(daemon))
        for worker in workers:
            _await(worker, "worker", "Successfully registered with master", deadline)
        yield workers


def _declare_gpus(offer: Offer, home: Path) -> dict[str, str]:
    """Write a worker's GPUs to a resources file, and return the settings that point to it."""
    if not offer.gpus:
        return {}
    resource = {
        "id": {"componentName": "spark.worker", "resourceName": "gpu"},
        "addresses": [str(ordinal) for ordinal in offer.gpus],
    }
    file = home / "gpus.json"
    file.write_text(json.dumps([resource]))
    return {
        keys.WORKER_GPUS: str(len(offer.gpus)),
        keys.WORKER_RESOURCES: str(file),
    }


def _new_folder(parent: Path, role: str) -> Path:
    number = 0
    while (folder := parent.absolute() / f"{role}-{number}").exists():
        number += 1
    folder.mkdir(parents=True, mode=0o700)
    return folder


@contextmanager
def _daemon(
    name: str, args: list[str], conf: dict[str, str], env: Mapping[str, str], home: Path
) -> Iterator[Child]:
    """Run a class of org.apache.spark.deploy, with its settings and log in the folder `home`."""
    spark = find_runtime().home
    # The site's spark-env.sh, log settings and daemon variables belong to another cluster.
    foreign = ("SPARK_MASTER_", "SPARK_WORKER_", "SPARK_PUBLIC_DNS", "SPARK_LOCAL_DIRS")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    environment |= LOOPBACK_ENV | {
        "SPARK_HOME": str(spark),
        **GPU_ORDER_ENV,
        "SPARK_CONF_DIR": str(home),
        "SPARK_DAEMON_MEMORY": f"{DAEMON_HEAP_BYTES // MIB}m",
        "SPARK_DAEMON_JAVA_OPTS": LIGHT_JVM,
        "SPARK_LAUNCHER_OPTS": LIGHT_JVM,
        **env,
    }
    private = home / "conf"  # it may hold a secret, so it is deleted when the daemon ends
    private.mkdir()
    environment = with_user_name(environment, home)
    conf = conf | {"spark.local.dir": str(home / "local"), "spark.ui.killEnabled": "false"}
    command: list[str | Path] = [spark / "bin" / "spark-class", f"org.apache.spark.deploy.{name}"]
    command += ["--host", LOOPBACK, "--port", "0", "--webui-port", "0"]
    command += ["--properties-file", write_properties(private / "spark.conf", conf), *args]
    with spawn(command, log=home / "daemon.log", env=environment, remove=private) as child:
        yield child


def _await(child: Child, role: str, ready_text: str, deadline: Deadline) -> str:
    """Wait until `ready_text` appears in a daemon's log, and return the log."""
    while ready_text not in (log := child.output()):
        if child.poll() is not None:
            message = f"Spark's {role} exited while starting: {root_cause(child.output())}"
            fix = "Check the Spark and Java installations (SPARK_HOME, JAVA_HOME)."
        elif not deadline.left:
            message = f"Spark's {role} did not start within the time allowed."
            fix = "Allow more time, or try again when the machine is less busy."
        else:
            time.sleep(POLL_SECONDS)
            continue
        raise failure("cluster-start", message, fix)
    return log
