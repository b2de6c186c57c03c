"""The options that more than one job takes."""

from dataclasses import dataclass, fields
from functools import cached_property

from sparkfit.base.errors import UsageError
from sparkfit.base.options import OptionSet, PathName, option
from sparkfit.preprocess.input.profiles import load_schema
from sparkfit.preprocess.output import FORMATS
from sparkfit.preprocess.schema import CRITEO, Schema
from sparkfit.sizing.plan import Paths
from sparkfit.storage.locations import absolute

FILES, CLICK_LOGS = "The job and its files", "Click logs"


@dataclass(frozen=True, kw_only=True)
class FileOptions(OptionSet):
    input: PathName | None = option(
        FILES, "PATH", "The job's input. The plan is sized for what is there.", places_job=True
    )
    scratch: PathName | None = option(
        FILES, "DIR", "Where temporary data goes. Default: beside the output.", places_job=True
    )

    @property
    def paths(self) -> Paths:
        named = (getattr(self, each.name, None) for each in fields(Paths))
        return Paths(*(absolute(str(each)) if each else None for each in named))


@dataclass(frozen=True, kw_only=True)
class ClickLogOptions(FileOptions):
    output: PathName | None = option(FILES, "DIR", "Where the data set goes.", places_job=True)
    dataset: PathName | None = option(
        CLICK_LOGS, "NAME|FILE", "criteo (the default), criteo-kaggle, or a TOML profile."
    )
    format: str = option(
        CLICK_LOGS, "|".join(FORMATS), "Of the output. Default: binary.", "binary", choices=FORMATS
    )
    frequency_limit: int | None = option(
        CLICK_LOGS,
        "N",
        "Rarer values share id 0. Default: that of --dictionaries, else 1, or 15 for Criteo.",
        limits=(1, 2**31 - 1),
    )

    @cached_property
    def schema(self) -> Schema:
        return load_schema(str(self.dataset)) if self.dataset else CRITEO


def not_for(job: str, what: str, other: str) -> UsageError:
    return UsageError(f"--job {job} takes no {what}. Drop it, or use --job {other}.")
