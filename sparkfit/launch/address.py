"""What a master URL says."""

import ipaddress
import re
import socket

from sparkfit.base.errors import UsageError
from sparkfit.launch.process import within
from sparkfit.spark.managers import manager_of

LOOPBACK = "127.0.0.1"
# Web UIs bind to every interface unless SPARK_LOCAL_IP is set, whatever else is.
LOOPBACK_ENV = {"SPARK_LOCAL_IP": LOOPBACK, "SPARK_LOCAL_HOSTNAME": LOOPBACK}


def is_local(master: str) -> bool:
    return manager_of(master).in_driver


def check_master(master: str) -> None:
    """Refuse what Spark would not take for a master."""
    if not re.fullmatch(manager_of(master).master_pattern, master):
        raise UsageError(
            f"{master!r} is not a master. Give spark://HOST:PORT, yarn, k8s://URL or local[N]."
        )
    if manager_of(master).has_workers:
        endpoints(master)


def endpoints(master: str) -> list[tuple[str, int]]:
    """The hosts and ports of spark://a:7077,b:7077, which lists a master and its standbys."""
    found = []
    for part in master.removeprefix("spark://").split(","):
        match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})", part)
        if not match or not 0 < int(match[2]) < 2**16:
            raise UsageError(
                f"{master!r} is not a standalone master's URL. Give it as spark://HOST:PORT, "
                "as at the top of the master's web page."
            )
        found.append((match[1], int(match[2])))
    return found


def on_loopback(master: str) -> bool:
    """Whether this master, and so all its workers, can only be on this machine."""
    if not manager_of(master).has_workers:
        return is_local(master)
    hosts = [host.strip("[]") for host, _ in endpoints(master)]
    try:
        found = within(2, lambda: [socket.getaddrinfo(host, None)[0][4][0] for host in hosts])
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address).is_loopback for address in found)


def page_host(host: str, port: int) -> str:
    """Where a master on `host` has its page. A bundle's master serves only its own loopback."""
    try:
        with socket.socket() as trial:
            trial.bind((host, 0))  # which fails unless that is this machine
            return LOOPBACK if trial.connect_ex((host, port)) else host
    except OSError:
        return host
