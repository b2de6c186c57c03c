"""The built-in job's options."""

from dataclasses import dataclass
from functools import cached_property

from sparkfit.base.errors import UsageError
from sparkfit.base.options import PathName, option
from sparkfit.jobs.options import CLICK_LOGS, FILES, ClickLogOptions
from sparkfit.preprocess.knobs import MAX_IDS
from sparkfit.preprocess.output.manifest import Manifest, open_earlier


@dataclass(frozen=True, kw_only=True)
class BuiltinOptions(ClickLogOptions):
    backend: str | None = option(
        FILES,
        "arrow|sql",
        "arrow uses CPUs, and sql GPUs if there are any. With GPUs, a plan takes sql where that "
        "fits, and run the faster.",
        choices=("arrow", "sql"),
    )
    max_ids: int | None = option(
        CLICK_LOGS,
        "N",
        "The most rows in a table, id 0 included. Frequent values stay.",
        limits=(1, MAX_IDS),
    )
    holdout: int | None = option(
        CLICK_LOGS,
        "N",
        "The last N days, halved, are test and validation. Default: 1.",
        limits=(0, 10_000),
    )
    seed: int = option(CLICK_LOGS, "N", "Of the shuffle. Default: 0.", 0, limits=(0, 2**63 - 1))
    skip_bad_rows: bool = option(
        CLICK_LOGS, "", "Set unreadable rows aside, and count them.", False
    )
    dictionaries: PathName | None = option(
        CLICK_LOGS, "DIR", "Encode with the ids of this earlier output."
    )
    extend: bool = option(
        CLICK_LOGS, "", "With --dictionaries: new values get the next ids. Counts add up.", False
    )

    def __post_init__(self) -> None:
        if self.extend and not self.dictionaries:
            raise UsageError("--extend adds to an earlier output. Name it: --dictionaries DIR.")

    @property
    def held_out_days(self) -> int:
        return 1 if self.holdout is None else self.holdout

    @cached_property
    def earlier(self) -> Manifest | None:
        """The record of the output that --dictionaries names."""
        kept = self.paths.dictionaries
        return open_earlier(kept, self.schema, self.max_ids) if kept else None
