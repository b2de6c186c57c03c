"""What the job tells its caller while it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sparkfit.units import duration


@dataclass(frozen=True)
class Progress:
    """How far one stage of the job has come. `str()` of it is a line to show to people.

    Attributes:
        stage: `ingest`, `count`, `rank`, `encode`, `write` or `verify`.
        state: `running`, `done`, or `resumed` if an earlier run finished the stage.
        fraction: The share of the stage's tasks that are finished, from 0 to 1.
        seconds: The time that this run has spent in the stage.
    """

    stage: str
    state: Literal["running", "done", "resumed"]
    fraction: float
    seconds: float

    @property
    def seconds_left(self) -> float | None:
        """The time that this stage still needs at its pace so far, or None at its start."""
        return self.seconds * (1 - self.fraction) / self.fraction if self.fraction else None

    def __str__(self) -> str:
        state = "done earlier" if self.state == "resumed" else f"done in {duration(self.seconds)}"
        if self.state == "running":
            left = self.seconds_left
            state = f"{self.fraction:4.0%}" + (f", {duration(left)} left" if left else "")
        return f"{self.stage:8}{state}"


OnProgress = Callable[[Progress], object]
