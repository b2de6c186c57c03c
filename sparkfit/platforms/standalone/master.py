"""What a standalone master knows: its workers and its applications."""

import json
import re
import socket
import urllib.request
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.base.redaction import without
from sparkfit.base.traces import root_cause
from sparkfit.base.units import MIB, plural
from sparkfit.hardware.model import Gpu, Hardware, Node
from sparkfit.launch.address import LOOPBACK, endpoints
from sparkfit.launch.daemons import Master
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.orders import Orders
from sparkfit.launch.process import Deadline, within
from sparkfit.launch.runtime import find_runtime
from sparkfit.launch.secret import SECRET_KEY, SECRET_VARIABLE
from sparkfit.spark import Conf, Offer

# The settings that decide whether a master lets us in.
SECURITY_PREFIXES = ("spark.authenticate", "spark.network.crypto.", "spark.ssl.")
_REPLY_SECONDS = 10  # assumed: a healthy master answers in well under a second
_MAX_REPLY_BYTES = 64 * MIB
_CHECK_MASTER = "Check that the master is running, and the spark:// URL at the top of its web page."


@dataclass(frozen=True)
class ListedWorker:
    id: str
    ui: str
    total: Offer
    free: Offer


@dataclass(frozen=True)
class MasterState:
    status: str  # ALIVE, STANDBY or RECOVERING
    workers: tuple[ListedWorker, ...]  # the live ones
    holders: tuple[str, ...]  # For each application or driver that has cores, a clause says so.


def cluster_hardware(url: str, timeout: float = 60) -> Hardware:
    """What the live workers offer. A master knows how many GPUs there are, but not which."""
    deadline = Deadline.after(timeout)
    workers = read_state(find_master(url, timeout), deadline.left).workers
    if not workers:
        raise no_workers(url)
    unknown = Gpu(name="unknown", memory_bytes=0)
    shapes = Counter(worker.total for worker in workers)
    node = partial(Node, cores_bound_by="master", memory_bound_by="master")
    nodes = [node(s.cores, s.memory_bytes, (unknown,) * len(s.gpus), n) for s, n in shapes.items()]
    # Largest first: the master lists its workers in no fixed order.
    nodes.sort(key=lambda node: (node.memory_bytes, node.cores, len(node.gpus)), reverse=True)
    return Hardware(url, tuple(nodes), offered=True)


def no_workers(url: str) -> SparkfitError:
    return failure(
        "no-workers",
        f"The master at {url} has 0 live workers, so a job would wait for ever.",
        f"Start a worker for {url}. If one was started, its log says why it did not register.",
    )


def find_master(url: str, timeout: float, conf: Mapping[str, str] | None = None) -> Master:
    """Ask the master where its web UI is. If `url` lists several masters, return the leader."""
    deadline = Deadline.after(timeout)
    with ExitStack() as stack:
        spark = Launcher(stack, find_runtime(), lambda name: b"", Orders("local"))
        given = spark.settings([conf or {}])
        security = {k: v for k, v in given.items() if k.startswith(SECURITY_PREFIXES)}
        if Conf(security).flag("spark.authenticate") and SECRET_KEY not in security:
            raise _locked_out("spark.authenticate is on, and no secret was given.")
        hosts = _listening(url, deadline)
        replies = _ask_ui_ports(spark, hosts, security, deadline)
    masters = [
        Master(url, f"http://{_page_host(hosts[endpoint], reply)}:{reply}")
        for endpoint, reply in replies.items()
        if isinstance(reply, int)
    ]
    if not masters:
        reply = without(spark.secrets_in(security), str(next(iter(replies.values()))))
        raise _refusal(url, reply, security)
    leaders = (each for each in masters[:-1] if read_state(each, deadline.left).status == "ALIVE")
    return next(leaders, masters[-1])


def read_state(master: Master, timeout: float) -> MasterState:
    try:
        state = json.loads(fetch(f"{master.ui}/json/", timeout))
        workers = [each for each in state["workers"] if each["state"] == "ALIVE"]
        users = state["activeapps"] + state["activedrivers"]
        holders = tuple(
            f"{each.get('name', 'a driver')!r} ({each['id']}) holds {plural(cores, 'core')}"
            for each in users
            if (cores := int(each["cores"]))
        )
        return MasterState(state["status"], tuple(map(_worker, workers)), holders)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise failure(
            "master-ui-unreachable",
            f"The master's list of workers could not be read from {master.ui}/json/: {error}.",
            "Run this on the master's machine, or describe the workers with --cores and --memory.",
        ) from None


def fetch(url: str, timeout: float) -> str:
    """A page of a master's or a worker's web UI, or OSError. No HTTP proxy is used."""
    seconds = min(timeout, _REPLY_SECONDS / 2)

    def get() -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=seconds) as reply:
            return bytes(reply.read(_MAX_REPLY_BYTES)).decode(errors="replace")

    try:
        return within(seconds, get)
    except (HTTPException, ValueError) as error:
        raise OSError(f"not a web page ({type(error).__name__})") from None


def _worker(fields: dict[str, Any]) -> ListedWorker:
    def resources(suffix: str) -> Offer:
        gpus = fields[f"resources{suffix}"].get("gpu", {}).get("addresses", [])
        memory = fields[f"memory{suffix}"] * MIB
        return Offer(fields[f"cores{suffix}"], memory, tuple(range(len(gpus))))

    return ListedWorker(fields["id"], fields["webuiaddress"], resources(""), resources("free"))


def _listening(url: str, deadline: Deadline) -> dict[str, str]:
    """Map each host:port that accepts a connection to its host. This is quick: it needs no JVM."""
    addresses = endpoints(url)
    seconds = min(deadline.left, _REPLY_SECONDS) / len(addresses)

    def connect(host: str, port: int) -> None:
        within(seconds, lambda: socket.create_connection((host.strip("[]"), port), seconds).close())

    hosts, reason = {}, ""
    for host, port in addresses:
        try:
            connect(host, port)
            hosts[f"{host}:{port}"] = host
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or str(error)
    if not hosts:
        message = f"The master at {url} does not answer: {reason}."
        raise failure("master-unreachable", message, _CHECK_MASTER)
    return hosts


def _page_host(host: str, port: int) -> str:
    """Where a master on `host` has its page. A bundle's master serves only its own loopback."""
    try:
        with socket.socket() as trial:
            trial.bind((host, 0))  # This fails unless the host is this machine.
            return LOOPBACK if trial.connect_ex((host, port)) else host
    except OSError:
        return host


def _ask_ui_ports(
    spark: Launcher, hosts: dict[str, str], security: dict[str, str], deadline: Deadline
) -> dict[str, int | str]:
    """For each host:port, the UI's port or what went wrong."""
    spark.be_brief()
    spark.keep_python()
    script = spark.ship("ask_master.py", Path(__file__).with_name("ask_master.py").read_bytes())
    answer, seconds = spark.private / "answer.json", min(_REPLY_SECONDS, deadline.left / 2)
    arguments: list[str | Path] = [script, answer, str(max(1, int(seconds / len(hosts)))), *hosts]
    command = spark.command(spark.settings([security]), arguments)
    with spark.submit(command, spark.private / "log", grace=0) as driver:
        status = None
        while status is None and deadline.left and not answer.exists():
            status = driver.poll()
    if answer.exists():
        return dict(json.loads(answer.read_text()))
    if status is None:
        return dict.fromkeys(hosts, "TimeoutException")
    cause = root_cause(without(spark.secrets_in(security), driver.child.output()))
    fix = "Check the Spark and Java installations (SPARK_HOME, JAVA_HOME)."
    raise failure("driver-failed", f"Spark does not start here: {cause}", fix)


def _refusal(url: str, reply: str, security: dict[str, str]) -> SparkfitError:
    if "TimeoutException" in reply:
        return failure(
            "master-silent",
            f"The master at {url} accepts connections, but did not answer in time.",
            f"{_CHECK_MASTER} Restart it if it hangs; on a busy machine, allow more time.",
        )
    if re.search("InvalidClassException|ClassNotFoundException", reply):
        return failure(
            "version-mismatch",
            f"The master at {url} runs another Spark than this client's, {find_runtime().spark}: "
            f"{reply}",
            "Install the cluster's version of pyspark here, or point SPARK_HOME at it.",
        )
    if "Too large frame" not in reply:  # An HTTP reply looks like that to Spark.
        if SECRET_KEY in security:
            return _locked_out(f"The master at {url} did not accept the secret, or uses none.")
        if re.search("sasl|auth", reply, re.IGNORECASE):
            return _locked_out(f"The master at {url} requires authentication.")
    return failure(
        "master-unreachable",
        f"What listens at {url} does not answer as a Spark master: {reply}",
        f"{_CHECK_MASTER} Its port is not the web page's.",
    )


def _locked_out(message: str) -> SparkfitError:
    fix = f"Set {SECRET_VARIABLE} to a file that holds the cluster's secret, if it has one."
    return failure("master-auth", message, fix)
