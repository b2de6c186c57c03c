"""All that one run of the job is told. A bundle stores it as job.json."""

from dataclasses import dataclass

from sparkfit.preprocess.schema import Schema

MAX_IDS = 2**31 - 1  # Ids are written as int32.
MOST_PENDING = 2**25  # An output carries the counts of so many of a column's values without an id.


@dataclass(frozen=True)
class Recipe:
    """The options that decide the bytes of the output."""

    schema: Schema
    frequency_limit: int
    seed: int = 0
    output_format: str = "binary"
    skip_bad_rows: bool = False
    holdout: int = 1
    max_ids: int | None = None
    extend: bool = False


@dataclass(frozen=True)
class Settings:
    """The paths are absolute, or URLs. `conf` has the job's own settings among Spark's."""

    input: str
    output: str
    scratch: str | None
    dictionaries: str | None
    recipe: Recipe
    backend: str
    slots: int
    conf: dict[str, str]
