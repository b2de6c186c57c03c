"""What the job tells its caller while it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Progress:
    """One stage's state. `resumed` means that an earlier run finished it."""

    stage: str
    state: Literal["running", "done", "resumed"]
    fraction: float
    seconds: float  # spent in this stage so far

    @property
    def seconds_left(self) -> float | None:
        """Of this stage, at its pace so far."""
        return self.seconds * (1 - self.fraction) / self.fraction if self.fraction else None


OnProgress = Callable[[Progress], None]
