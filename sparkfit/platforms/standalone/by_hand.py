"""start-master.sh and start-worker.sh, which each run one daemon until it or they are stopped."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence

from sparkfit.base.errors import UsageError
from sparkfit.launch import daemons
from sparkfit.launch.bundle import WORKER_CONF, Bundle, say
from sparkfit.launch.host import SPILL_VARIABLE, folder_in
from sparkfit.launch.secret import SECRET_VARIABLE, given_secret


def main(bundle: Bundle, arguments: Sequence[str]) -> int:
    role, *rest = arguments
    return _master(bundle, *rest[:3]) if role == "master" else _worker(bundle, *rest[:3])


def _master(bundle: Bundle, address: str = "", port: str = "7077", ui: str = "8080") -> int:
    settings, address = _settings(bundle), address or socket.getfqdn()
    return daemons.start_master(bundle.host(), settings, address, port, ui).wait() or 0


def _worker(bundle: Bundle, machine: str = "", master: str = "", address: str = "") -> int:
    workers = {str(number): each for number, each in enumerate(bundle.orders.workers, 1)}
    if machine not in workers:
        raise UsageError(
            f"usage: start-worker.sh MACHINE MASTER [ADDRESS], where MACHINE is 1 to {len(workers)}"
        )
    if not master.startswith("spark://"):
        raise UsageError("Give the master's URL, as in spark://HOST:7077.")
    if not workers[machine].cores:
        say(f"The plan has no executor on machine {machine}, so it needs no worker.")
        return 0
    settings, host = _settings(bundle), bundle.host()
    scratch = next(filter(None, map(os.environ.get, (SPILL_VARIABLE, "SCRATCH", "TMPDIR"))), "/tmp")
    host.work_in(folder_in(scratch, "its spills"))
    address = address or socket.getfqdn()
    return daemons.start_worker(host, settings, workers[machine], master, address).wait() or 0


def _settings(bundle: Bundle) -> dict[str, str]:
    secret = given_secret()
    if not secret:
        raise UsageError(
            "Anybody who can reach this cluster could run code on it. Make a secret with (umask "
            "077; openssl rand -hex 32 >FILE), copy it to each host, and name it in "
            f"{SECRET_VARIABLE}."
        )
    return {**bundle.conf(WORKER_CONF), **secret}
