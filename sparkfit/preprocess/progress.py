"""What the job tells its caller while it runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from sparkfit.base.findings import Finding
from sparkfit.base.units import duration

State = Literal["running", "done", "resumed"]


@dataclass(frozen=True)
class Progress:
    """How far one stage of the job has come. `str()` of it is a line to show to people.

    Attributes:
        stage: `ingest`, `count`, `rank`, `encode`, `write` or `verify`.
        state: `running`, `done`, or `resumed` if an earlier run finished the stage.
        fraction: The share of the stage's tasks that are finished, from 0 to 1.
        seconds: The time that this run has spent in the stage.
        findings: What the job has to say since the last call, such as that it will replace an
            earlier output. The result has these too.
    """

    stage: str
    state: State
    fraction: float
    seconds: float
    findings: tuple[Finding, ...] = ()

    @property
    def seconds_left(self) -> float | None:
        """The time that this stage still needs at its pace so far, or None at its start."""
        return self.seconds * (1 - self.fraction) / self.fraction if self.fraction else None

    def __str__(self) -> str:
        state = "done earlier" if self.state == "resumed" else f"done in {duration(self.seconds)}"
        if self.state == "running":
            left = self.seconds_left
            state = f"{self.fraction:4.0%}" + (f", {duration(left)} left" if left else "")
        notes = "".join(f"{each.message} {each.fix}".strip() + "\n" for each in self.findings)
        return f"{notes}{self.stage:8}{state}"


OnProgress = Callable[[Progress], object]


class Reporter:
    """Times the stages, and passes each finding on once, with the next report of progress."""

    def __init__(self, progress: OnProgress) -> None:
        self.findings: list[Finding] = []
        self._progress = progress
        self._findings_sent = 0
        self._began: dict[str, float] = {}
        self._running: str | None = None

    def note(self, *findings: Finding) -> None:
        self.findings += [each for each in findings if each not in self.findings]

    def skip(self, stage: str) -> None:
        if stage not in self._began:  # After a repair, the job passes its finished stages again.
            self._began[stage] = time.monotonic()
            self._send(stage, "resumed", 1, 0)

    @contextmanager
    def stage(self, stage: str) -> Iterator[None]:
        self._running, self._began[stage] = stage, time.monotonic()
        self._send(stage, "running", 0, 0)
        try:
            yield
        finally:
            self._running = None
        self._send(stage, "done", 1, time.monotonic() - self._began[stage])

    def advance(self, done: int, total: int) -> None:
        """Report the finished tasks of the stage that is running."""
        if stage := self._running:
            seconds = time.monotonic() - self._began[stage]
            self._send(stage, "running", done / max(total, 1), seconds)

    def _send(self, stage: str, state: State, fraction: float, seconds: float) -> None:
        news, self._findings_sent = tuple(self.findings[self._findings_sent :]), len(self.findings)
        self._progress(Progress(stage, state, fraction, seconds, news))
