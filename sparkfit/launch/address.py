"""What a master URL says."""

from __future__ import annotations

import ipaddress
import re
import socket

from sparkfit.base.errors import UsageError
from sparkfit.launch.process import within

LOOPBACK = "127.0.0.1"


def listening_on(address: str) -> dict[str, str]:
    """The environment for that. Without SPARK_LOCAL_IP, web UIs bind to every interface."""
    return {"SPARK_LOCAL_IP": address, "SPARK_LOCAL_HOSTNAME": address}


def is_local(master: str) -> bool:
    return master.startswith("local")


def endpoints(master: str) -> list[tuple[str, int]]:
    """The hosts and ports of spark://a:7077,b:7077, which lists a master and its standbys."""
    found = []
    for part in master.partition("://")[2].split(","):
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
    if not master.startswith("spark:"):
        return is_local(master)
    hosts = [host.strip("[]") for host, _ in endpoints(master)]
    try:
        found = within(2, lambda: [socket.getaddrinfo(host, None)[0][4][0] for host in hosts])
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address).is_loopback for address in found)
