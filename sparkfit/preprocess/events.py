"""How the Spark driver reports to `sparkfit run`: it appends events to a file as JSON lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, convert, to_builtins

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output.manifest import Summary
from sparkfit.preprocess.progress import Progress


class Advance(Struct, tag=True):
    progress: Progress


class Success(Struct, tag=True):
    summary: Summary


class Failure(Struct, tag=True):
    message: str
    findings: tuple[Finding, ...] = ()
    usage: bool = False  # whether it was a UsageError

    def error(self) -> SparkfitError:
        return (UsageError if self.usage else SparkfitError)(self.message, self.findings)


Event = Advance | Success | Failure


def send(path: Path, event: Event) -> None:
    with path.open("a") as file:
        # msgspec's own JSON would refuse a path that is not UTF-8.
        file.write(f"{json.dumps(to_builtins(event))}\n")


def receive(file: BinaryIO) -> Iterator[Event]:
    """Yield the events written since the last call. A half-written line is left for the next."""
    while (line := file.readline()).endswith(b"\n"):
        yield convert(json.loads(line), Event)
    file.seek(-len(line), 1)
