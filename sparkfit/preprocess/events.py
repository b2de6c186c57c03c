"""How the Spark driver reports to `sparkfit run`: it appends events to a file as JSON lines."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output.manifest import Summary
from sparkfit.preprocess.progress import Progress


@dataclass(frozen=True)
class Failure:
    """An error in the driver. `usage` says whether it was a UsageError."""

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
    """Yield the events written since the last call. A half-written line is left for the next."""
    while (line := file.readline()).endswith(b"\n"):
        kind, fields = json.loads(line)
        yield msgspec.convert(fields, _KINDS[kind])
    file.seek(-len(line), 1)
