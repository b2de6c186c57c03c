"""Child processes that never outlive this one, and time limits for waiting on them.

Every command runs under scripts/keeper.py, which ends the command and all its descendants when it
is told to, or when this process dies.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sparkfit.base.errors import UsageError
from sparkfit.base.units import MIB

# A short-lived or idle JVM gains nothing from the optimising compiler or a parallel collector.
LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
POLL_SECONDS = 0.1
_MAX_TIMEOUT_SECONDS = 86_400

T = TypeVar("T")


@dataclass(frozen=True)
class Child:
    """A running command. `keeper` is its parent process, which exits with the command's status."""

    keeper: subprocess.Popen[bytes]
    log: Path

    def poll(self) -> int | None:
        return self.keeper.poll()

    def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit status, or None if the command still runs after `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            self.keeper.wait(timeout)
        return self.keeper.returncode

    def output(self) -> str:
        """Return the last MiB of the log."""
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - MIB))
            return file.read().decode(errors="replace")


@contextmanager
def spawn(
    command: Sequence[str | Path],
    *,
    log: Path,
    env: Mapping[str, str],
    grace: float = 0,
    cwd: Path | None = None,
    remove: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator[Child]:
    """Run `command`, appending its output to `log`, until the block or this process ends.

    At that point its processes get SIGTERM, and SIGKILL `grace` seconds later. The folder `remove`
    is deleted once they are gone.
    """
    keeper: list[str | Path]
    keeper = [
        sys.executable,
        Path(__file__).with_name("keeper.py"),
        str(os.getpid()),
        str(grace),
        remove or "",
    ]
    with log.open("ab") as output:
        process = subprocess.Popen(
            [*keeper, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,  # a signal to our whole group must not reach the keeper
        )
    try:
        yield Child(process, log)
    finally:
        process.terminate()
        # The keeper exits only once all of the command's descendants are gone, unless it is killed.
        if process.wait() < 0:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Deadline:
    """A moment on the monotonic clock, by which several steps together must finish."""

    at: float

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @classmethod
    def for_timeout(cls, timeout: float) -> "Deadline":
        """Make a deadline from the user's --timeout, or raise UsageError if it is out of range."""
        if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise UsageError(f"--timeout {timeout}: give from 1 to {_MAX_TIMEOUT_SECONDS} seconds.")
        return cls.after(timeout)

    @property
    def left(self) -> float:
        return max(0.0, self.at - time.monotonic())


def within(seconds: float, call: Callable[[], T]) -> T:
    """Return `call()`, or raise TimeoutError if it takes longer than `seconds`.

    A socket's own timeout is not enough: it bounds neither a DNS look-up nor a reply that arrives a
    few bytes at a time. A call that times out is left running in a daemon thread.
    """
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(call())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError("timed out")
