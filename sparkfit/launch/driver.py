"""A running driver, which is given up on where Spark would go on for ever."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.base.traces import root_cause
from sparkfit.launch import daemons
from sparkfit.launch.process import POLL_SECONDS, Child

_WAITING = re.compile(r"Initial job has not accepted|\(state: ACCEPTED\)")
_DIED = re.compile(r"is now EXITED \(Command exited with code [1-9]")
_WORKED = "TaskSetManager: Finished task"
_FIRST_NOTICE_SECONDS = 15  # Spark has waited this long when it first says so.


@dataclass
class Driver:
    work: Path  # This has the folders of any workers of ours.
    executors: int  # The job should have so many.
    patience: int  # It may wait so many seconds for one, or for ever if this is 0.
    listen: Callable[[str], object]
    deaths: int = 0  # These are counted since a task last finished, as are the next two.
    first_waiting: float = 0
    waited: float = 0
    child: Child = field(init=False)

    def take(self, line: str) -> None:
        self.listen(line)
        if _WORKED in line:
            self.deaths = self.first_waiting = self.waited = 0
        elif _DIED.search(line):
            self.deaths += 1
        elif _WAITING.search(line):
            self.first_waiting = self.first_waiting or time.monotonic()
            self.waited = time.monotonic() - self.first_waiting + _FIRST_NOTICE_SECONDS

    def poll(self) -> int | None:
        """Wait a moment for its exit status. This raises if the job is getting nowhere."""
        status = self.child.wait(POLL_SECONDS)
        if status is not None:
            return status
        # A master replaces executors for as long as any one of them is alive, however briefly.
        if self.deaths >= 10 + 2 * self.executors:
            raise _executors_die(self.deaths, daemons.executor_logs(self.work))
        if self.patience and round(self.waited) >= self.patience:
            message = f"No executor arrived in {self.patience} s."
            raise failure("no-resources", message, "`sparkfit dry-run` names what is lacking.")
        return None


def _executors_die(count: int, logs: list[Path]) -> SparkfitError:
    message = f"{count} executors died, and no task finished."
    if not logs:
        return failure("executors-die", message, "Their logs, on the workers, have the cause.")
    message += f" The first one's log says: {root_cause(logs[0].read_text(errors='replace'))}"
    return failure("executors-die", message, "The ends of their logs follow Spark's own.")
