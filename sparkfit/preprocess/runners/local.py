"""Run tasks in a pool of processes on this machine, with no Spark and no Java.

The workers are fresh interpreters. Those of `multiprocessing` would import the caller's script
again, or else be forked from a process that may have threads.
"""

import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.base.no_pandas import hide_pandas
from sparkfit.preprocess.runners.base import POLL_SECONDS, Batch, R, Runner, T, Task

_ENVIRONMENT = "spark.executorEnv."
# Measured: a worker takes 0.3 s to start, so even rows that are ten times as wide as a rough time
# assumes are done sooner without one.
_BRIEF_SECONDS = 0.03
# sparkfit itself comes from where the caller found it, even if that is the current folder.
# A worker may open as many files as the hard limit allows, as a JVM's may.
_START = f"""import resource, sys, contextlib
with contextlib.suppress(ValueError, OSError):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
root, *path = sys.argv[3:]
sys.path[:] = [root, *path]
import sparkfit
sys.path[:] = path
from {__name__} import serve
serve(*map(int, sys.argv[1:3]))"""


class TaskError(Exception):
    """An unforeseen error in a worker. The message is its stack trace."""


class Pool(Runner):
    """Starts workers as they are needed, and keeps them until `close`.

    They get the environment that `conf` gives executors. Each inherits the lock's descriptors, and
    so keeps a second run out for as long as it lives.
    """

    errors = (OSError, TaskError)

    def __init__(self, slots: int, conf: Mapping[str, str], lock: Sequence[int]) -> None:
        super().__init__(slots)
        keys = (key for key in conf if key.startswith(_ENVIRONMENT))
        self._environment = os.environ | {key.removeprefix(_ENVIRONMENT): conf[key] for key in keys}
        self._lock = lock
        self._workers: dict[Connection, subprocess.Popen[bytes]] = {}

    def close(self) -> None:
        for process in self._workers.values():
            process.kill()
        while self._workers:
            connection, process = self._workers.popitem()
            process.wait()
            connection.close()

    def warm_up(self) -> None:
        self._start(self.slots)

    def _run(self, task: Task[T, R], batches: list[Batch[T]], seconds: float) -> Batch[R]:
        if seconds < _BRIEF_SECONDS and not self.compiles:  # The driver need not load numba.
            return task([item for batch in batches for item in batch])
        results: Batch[R] = []
        waiting, busy = batches[::-1], set[Connection]()
        try:
            self._start(min(self.slots, len(batches)))
            while waiting or busy:
                for idle in list(self._workers.keys() - busy)[: len(waiting)]:
                    busy.add(idle)
                    with suppress(ConnectionError):  # The next read tells how the worker ended.
                        idle.send((task, waiting.pop()))
                for ready in busy.intersection(wait(busy, POLL_SECONDS)):
                    results += self._receive(ready)
                    busy.remove(ready)
                self.report(len(batches) - len(waiting) - len(busy), len(batches))
        except BaseException:
            self.close()
            raise
        return results

    def _start(self, workers: int) -> None:
        while len(self._workers) < workers:
            self._start_one()

    def _start_one(self) -> None:
        path = [each for each in map(os.path.realpath, sys.path) if each != str(Path.cwd())]
        ours, theirs = Pipe()
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid(), Path(__file__).parents[3], *path))
            self._workers[ours] = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                cwd="/",  # An empty entry of PYTHONPATH stands for the current folder.
                env=self._environment,
                pass_fds=(theirs.fileno(), *self._lock),
                start_new_session=True,  # Ctrl-C must reach only the driver, which ends the workers
            )

    def _receive(self, connection: Connection) -> Batch[R]:
        try:
            outcome: Batch[R] | Exception = connection.recv()
        except (EOFError, OSError):
            status = self._workers[connection].wait()
            killed = "was killed, perhaps for want of memory"
            cause = killed if status == -9 else f"ended with status {status}"
            raise failure("job-failed", f"A worker {cause}.", "The same command resumes.") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def serve(descriptor: int, driver: int) -> None:
    """Run tasks, as a worker, until the process `driver` closes the pool or dies."""

    def die_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.1)
        os._exit(1)

    hide_pandas()
    threading.Thread(target=die_with_driver, daemon=True).start()
    with suppress(EOFError, ConnectionError), Connection(descriptor) as connection:
        while True:
            task, batch = connection.recv()
            try:
                outcome: object = task(batch)
            except (SparkfitError, OSError) as error:
                outcome = error
            except Exception:
                outcome = TaskError(traceback.format_exc())
            connection.send(outcome)
