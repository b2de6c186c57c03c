"""Run a command, and end it with all its descendants on SIGTERM or when our parent dies.

    keeper.py PARENT_PID GRACE_SECONDS FOLDER_TO_REMOVE COMMAND...

A parent that is killed with -9 can clean up nothing, so this process does. A process group
would not be enough: PySpark's worker daemon leaves its group.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05


def keep(parent: int, grace: float, command: list[str]) -> int:
    """Run `command`, and return its exit status as a shell would, once no descendant is left."""
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stops.append(received))
    if sys.platform == "linux":
        # Orphans become our children instead of init's, so that they can still be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, close_fds=False)  # it inherits what we were passed
    statuses: dict[int, int] = {}
    while _reap(statuses) and child.pid not in statuses and not stops and os.getppid() == parent:
        time.sleep(_POLL_SECONDS)

    _signal_all(signal.SIGTERM)
    kill_at = time.monotonic() + grace
    while _reap(statuses):
        if time.monotonic() >= kill_at:
            _signal_all(signal.SIGKILL)
        time.sleep(_POLL_SECONDS / 5)
    child.returncode = status = statuses[child.pid]
    return status if status >= 0 else 128 - status


def _reap(statuses: dict[int, int]) -> bool:
    """Record the exit status of each child that has ended. Returns whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _signal_all(number: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    try:
        sys.exit(keep(int(sys.argv[1]), float(sys.argv[2]), sys.argv[4:]))
    finally:
        if sys.argv[3]:
            shutil.rmtree(sys.argv[3], ignore_errors=True)
