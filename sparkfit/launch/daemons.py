"""A standalone master and its workers."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.base.traces import root_cause
from sparkfit.launch import layers
from sparkfit.launch.address import LOOPBACK, listening_on
from sparkfit.launch.host import LIGHT_JVM, Host, folder_in
from sparkfit.launch.orders import Worker
from sparkfit.launch.process import POLL_SECONDS, Child, Deadline, spawn

GPU_SCRIPT = "get_gpu_resources.sh"
START_SECONDS = 120
ELECTED, REGISTERED = "I have been elected leader", "Successfully registered with master"
_HEAP = "256m"  # assumed: ample for a few applications and their executors
_CLOSED = {
    "spark.master.rest.enabled": "false",  # It takes anybody's job, and Spark 4.1 turns it on.
    "spark.ui.killEnabled": "false",
}
# A worker's pages serve its executors' logs and environments to every user of the machine. Spark
# cannot turn them off, so no request is allowed to fit.
_NO_PAGES = {"spark.ui.requestHeaderSize": "1"}
# These are for a cluster on the network, and would mislead one on loopback.
_FOREIGN = ("SPARK_MASTER_", "SPARK_WORKER_", "SPARK_PUBLIC_DNS", "SPARK_DAEMON_JAVA_OPTS")
_LOG_LINES = 200


@dataclass(frozen=True)
class Master:
    url: str  # spark://host:port
    ui: str  # http://host:port


def start_cluster(
    host: Host, workers: Sequence[Worker], settings: Mapping[str, str], deadline: Deadline
) -> Master:
    """Start a master and workers on free loopback ports, and wait until all have registered.

    Spark does not compare a worker's cores and memory with the real hardware, so a worker may
    describe a larger machine, and executors are scheduled as they would be there.
    """
    master = await_master(start_master(host, settings), deadline)
    for worker in [start_worker(host, settings, each, master.url) for each in workers]:
        await_line(worker, "worker", REGISTERED, deadline)
    return master


def start_master(
    host: Host, settings: Mapping[str, str], address: str = "", port: str = "0", ui: str = "0"
) -> Child:
    arguments = ["master.Master", "--port", port, "--webui-port", ui]
    home = folder_in(host.work, "its logs", "master-")
    return _start(host, home, arguments, settings, {}, address)


def start_worker(
    host: Host, settings: Mapping[str, str], worker: Worker, master: str, address: str = ""
) -> Child:
    home, defaults = folder_in(host.work, "its spills", "worker-"), dict(_NO_PAGES)
    arguments = ["worker.Worker", "--webui-port", "0"]
    arguments += ["--cores", str(worker.cores), "--memory", f"{worker.mebibytes}m"]
    arguments += ["--work-dir", str(home / "work"), master]
    environment = dict(worker.environment)
    if worker.gpus:  # It exits at its start if the script finds fewer.
        defaults["spark.worker.resource.gpu.amount"] = str(len(worker.gpus))
        defaults["spark.worker.resource.gpu.discoveryScript"] = str(host.ship(GPU_SCRIPT))
        environment["PLANNED_GPUS"] = " ".join(map(str, worker.gpus))
    return _start(host, home, arguments, {**defaults, **settings}, environment, address)


def _start(
    host: Host,
    home: Path,
    arguments: Sequence[str],
    settings: Mapping[str, str],
    variables: Mapping[str, str],
    address: str,
) -> Child:
    """Run a daemon. With an address it logs to our output, and on loopback to `home`."""
    theirs = {k: v for k, v in host.environment.items() if address or not k.startswith(_FOREIGN)}
    environment = {
        **theirs,
        **listening_on(LOOPBACK),  # Its pages have no login, and listen here whatever its host is.
        "SPARK_LOCAL_HOSTNAME": address or LOOPBACK,
        "SPARK_CONF_DIR": str(home / "none"),  # The site's spark-env.sh and log settings stay out.
        "SPARK_LOCAL_DIRS": host.local_dirs or str(home / "local"),
        "SPARK_DAEMON_MEMORY": _HEAP,
        "SPARK_DAEMON_JAVA_OPTS": theirs.get("SPARK_DAEMON_JAVA_OPTS", LIGHT_JVM),
        **variables,
    }
    properties = layers.write(host.private / f"{home.name}.conf", {**_CLOSED, **settings})
    name, *options = arguments
    command = [str(host.runtime.home / "bin" / "spark-class"), f"org.apache.spark.deploy.{name}"]
    command += ["--properties-file", str(properties), "--host", address or LOOPBACK, *options]
    log = None if address else home / "daemon.log"
    return host.stack.enter_context(spawn(command, environment, log, grace=0, cwd=host.private))


def await_master(child: Child, deadline: Deadline) -> Master:
    """A master picks its own ports, which are then read from its log."""
    log = await_line(child, "master", ELECTED, deadline)
    url = re.findall(r"Starting Spark master at (spark://\S+)", log)[-1]
    port = re.findall(r"started service 'MasterUI' on port (\d+)", log)[-1]
    return Master(url, f"http://{LOOPBACK}:{port}")


def await_line(child: Child, role: str, line: str, deadline: Deadline, times: int = 1) -> str:
    """Wait until a daemon's log has this line so many times, and return the log."""
    while True:
        has_ended, log = child.wait(POLL_SECONDS) is not None, child.output(sys.maxsize)
        refusal = re.search(r"(?m)^sparkfit: error: (.*)", log)
        if refusal:  # Another launcher starts this daemon, and has said why it cannot.
            raise SparkfitError(refusal[1])
        if log.count(line) >= times:
            return log
        if has_ended:
            message = f"Spark's {role} exited while starting: {root_cause(log)}"
            fix = "Check the Spark and Java installations (SPARK_HOME, JAVA_HOME)."
            raise failure("cluster-start", message, fix)
        if not deadline.left:
            message = f"Spark's {role} did not start within the time allowed: {root_cause(log)}"
            fix = "Allow more time, or try again when the machine is less busy."
            raise failure("cluster-start", message, fix)


def executor_logs(work: Path, executor: str = "*/*") -> list[Path]:
    """The logs of one APPLICATION/EXECUTOR of the workers in `work`, or of all, oldest first."""
    return sorted(work.glob(f"worker-*/work/{executor}/stderr"), key=lambda p: p.stat().st_mtime)


def last_words(work: Path) -> str:
    """The ends of the workers' and executors' logs, which often have the cause of a failure."""
    ends = []
    for path in (*executor_logs(work), *work.glob("worker-*/daemon.log")):
        lines = path.read_text(errors="replace").splitlines(keepends=True)
        ends += [f"==> {path} <==\n", *lines[-_LOG_LINES:]]
    return "".join(ends)


def add_to(log: Path | None, text: str) -> None:
    """Add to a job's log or, if it has none, to our own output."""
    if log:
        with log.open("a") as file:
            file.write(text)
    else:
        sys.stderr.write(text)
