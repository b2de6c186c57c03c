"""Child processes and folders that never outlive this process, and time limits for waiting."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from sparkfit.base.errors import UsageError

POLL_SECONDS = 0.1
GRACE_SECONDS = 10  # A job that is stopped has this long to tidy up.
_MAX_TIMEOUT_SECONDS = 86_400
_LONGEST_LINE = 2**16
# It waits for its standard input to close, as it does when this process dies. Processes may still
# write in the folder until their keepers have ended them, so it sweeps twice.
_SWEEPER = (
    f'trap "" TERM INT HUP; read _; rm -rf -- "$1"; sleep {GRACE_SECONDS + 1}; rm -rf -- "$1"'
)

T = TypeVar("T")


@dataclass(frozen=True)
class Child:
    """A running command. `keeper` is its parent process, which exits with the command's status."""

    keeper: subprocess.Popen[bytes]
    log: Path | None
    copier: threading.Thread

    def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit status, or None if the command still runs after `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            self.keeper.wait(timeout)
            self.copier.join(GRACE_SECONDS)
        return self.keeper.returncode

    def output(self, most: int = 2**20) -> str:
        """Return the last bytes of the log."""
        assert self.log
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - most))
            return file.read().decode(errors="replace")


def ignore(line: str) -> None:
    """The listener of a command whose output is only logged."""


@contextmanager
def spawn(
    command: Sequence[str | Path],
    env: Mapping[str, str],
    log: Path | None,
    *,
    listen: Callable[[str], object] = ignore,
    grace: float = GRACE_SECONDS,
    cwd: Path | None = None,
    stdin: int = subprocess.DEVNULL,
    fds: Sequence[int] = (),
) -> Iterator[Child]:
    """Run `command` until the block or this process ends.

    At that point its processes get SIGTERM, and SIGKILL `grace` seconds later. Its output is added
    to `log`, and `listen` is called with each line. Without a log, its output is passed on as ours,
    and `listen` gets only its standard error.
    """
    keeper = [sys.executable, "-IS", str(Path(__file__).with_name("keeper")), str(os.getpid())]
    with open(log or os.dup(2), "ab", buffering=0) as sink:  # noqa: PTH123
        process = subprocess.Popen(
            [*keeper, str(grace), *command],
            stdin=stdin,
            stdout=subprocess.PIPE if log else None,
            stderr=subprocess.STDOUT if log else subprocess.PIPE,
            bufsize=0,
            env=env,
            cwd=cwd,
            pass_fds=fds,
            start_new_session=True,  # A signal to our whole group must not reach the keeper.
        )
        source = process.stdout or process.stderr
        copier = threading.Thread(target=_copy, args=(source, sink, listen), daemon=True)
        copier.start()
        child = Child(process, log, copier)
        try:
            yield child
        finally:
            process.terminate()
            # The keeper outlasts all of the command's descendants, unless it is killed.
            if process.wait() < 0:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            child.wait()


def _copy(source: IO[bytes], sink: IO[bytes], listen: Callable[[str], object]) -> None:
    rest = b""
    with source:
        for chunk in iter(lambda: source.read(_LONGEST_LINE), b""):
            *lines, rest = (rest[:_LONGEST_LINE] + chunk).split(b"\n")
            # A full disk or a closed terminal must not leave the command blocked on its pipe.
            with suppress(OSError, ValueError):
                sink.write(chunk)
            for line in lines:
                with suppress(OSError):
                    listen(line.decode(errors="replace"))


@contextmanager
def swept(path: str | Path) -> Iterator[Path]:
    """Delete a folder when the block ends, or when this process is killed."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _SWEEPER, "sweeper", os.path.abspath(path)],  # noqa: PTH100
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={"PATH": os.defpath},
        start_new_session=True,
    ) as sweeper:
        try:
            yield Path(path)
        finally:
            shutil.rmtree(path, ignore_errors=True)
            sweeper.kill()


@dataclass(frozen=True)
class Deadline:
    """A moment on the monotonic clock, by which several steps together must finish."""

    at: float

    @classmethod
    def after(cls, seconds: float) -> Deadline:
        return cls(time.monotonic() + seconds)

    @classmethod
    def for_timeout(cls, timeout: float) -> Deadline:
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
