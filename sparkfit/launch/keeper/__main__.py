"""Run a command, and end it with all its descendants on SIGTERM or when our parent dies.

    keeper PARENT_PID GRACE_SECONDS COMMAND...

A parent that is killed with -9 can clean up nothing, so this process does. A process group
would not be enough: PySpark's worker daemon leaves its group.
"""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05


def keep(parent: int, grace: float, command: list[str]) -> int:
    """Run `command`, and return its exit status as a shell would, once no descendant is left."""
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stops.append(received))
    # Orphans become our children instead of init's, so that they can still be found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, close_fds=False)  # It inherits what we were passed.
    statuses: dict[int, int] = {}
    while _reap(statuses) and child.pid not in statuses and not stops and os.getppid() == parent:
        time.sleep(_POLL_SECONDS)

    _signal_all(signal.SIGTERM)
    kill_at = time.monotonic() + grace
    while _reap(statuses):
        if time.monotonic() >= kill_at:
            _signal_all(signal.SIGKILL)
        time.sleep(_POLL_SECONDS / 5)
    child.returncode = statuses[child.pid]
    return child.returncode


def _reap(statuses: dict[int, int]) -> bool:
    """Record the exit status of each child that has ended, and return whether any is left."""
    try:
        for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
            is_killed = os.WIFSIGNALED(status)
            statuses[pid] = 128 + os.WTERMSIG(status) if is_killed else os.WEXITSTATUS(status)
    except ChildProcessError:
        return False
    return True


def _signal_all(number: int) -> None:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            parent = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(pid))
    descendants = children.get(os.getpid(), [])
    for each in descendants:
        descendants += children.pop(each, [])
        with suppress(OSError):
            os.kill(each, number)


if __name__ == "__main__":
    sys.exit(keep(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
