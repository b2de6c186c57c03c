"""Notices executors that keep dying, which a master replaces for as long as any one is alive.

`watch` in templates/spark.sh follows the same rule.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

DIED = r"is now EXITED \(Command exited with code [1-9]"  # in the driver's log, as is the next
WORKED = "TaskSetManager: Finished task"


@dataclass
class Deaths:
    executors: int  # that the job should have
    count: int = 0  # since a task last finished

    def are_too_many(self, lines: Iterable[str]) -> bool:
        """Take in the next lines of the driver's log, and tell whether to give up."""
        for line in lines:
            self.count = 0 if WORKED in line else self.count + bool(re.search(DIED, line))
        return self.count >= 10 + 2 * self.executors
