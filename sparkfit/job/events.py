"""The Spark application's reports to `sparkfit run`, as lines of JSON in a file."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from sparkfit.errors import SparkfitError, UsageError
from sparkfit.findings import Finding
from sparkfit.job.progress import Progress
from sparkfit.output.destination import Summary


@dataclass(frozen=True)
class Failure:
    message: str
    findings: tuple[Finding, ...]
    usage: bool

    def error(self) -> SparkfitError:
        return (UsageError if self.usage else SparkfitError)(self.message, self.findings)


Event = Progress | Summary | Failure
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Progress, Summary, Failure)}


def send(path: Path, event: Event) -> None:
    with path.open("ab") as file:
        file.write(json.dumps([type(event).__name__, asdict(event)]).encode() + b"\n")


def receive(file: BinaryIO) -> Iterator[Event]:
    """The events that have been written whole since the last call."""
    while (line := file.readline()).endswith(b"\n"):
        kind, fields = json.loads(line)
        yield msgspec.convert(fields, _KINDS[kind])
    file.seek(-len(line), 1)
