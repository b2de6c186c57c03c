"""What run.sh does for each kind of job. Each module has a `Script`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.launch.bundle import Bundle, say
from sparkfit.storage.locations import check_scratch, named_scratch


class Script(ABC):
    """Making one checks run.sh's arguments. A platform may then look at its files."""

    modules: Sequence[str] = ()  # The driver's Python must have these.
    input: str | None = None
    log: Path | None = None  # Without one, Spark's output is passed on.
    shared_folders: Sequence[Path] = ()  # Tasks on every machine write in these.

    @abstractmethod
    def run(self) -> int:
        """Return the exit status."""


def scratch(bundle: Bundle, *, takes_stores: bool = False) -> str | None:
    """The folder that the environment or the plan names for scratch, if it will do."""
    named = named_scratch(bundle.orders.scratch)
    faults = list(check_scratch(named, takes_stores=takes_stores))
    UsageError.raise_for(faults)
    for each in faults:
        say(f"warning: {each.message} {each.fix}")
    return named


def main(bundle: Bundle, arguments: Sequence[str]) -> int:
    return bundle.runner(arguments).run()
