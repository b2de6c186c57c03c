"""The finished data set. Each format is one module, and is listed here.

The planner imports these modules for sizes, so they load numpy and pyarrow only when they work.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sparkfit.checksums import Span
from sparkfit.errors import unknown
from sparkfit.output import binary, parquet
from sparkfit.output.layout import Checks, Encoded


class Format(Protocol):
    """What the module of an output format provides."""

    DENSE_DTYPE: str
    USES_PYARROW: bool  # its writer loads pyarrow, which costs each Python worker memory

    def row_bytes(self, cardinalities: Sequence[int]) -> int:
        """The size of one row on disk."""

    def write_part(self, folder: Path, offset: int, rows: Encoded) -> list[Span]:
        """Write the rows that start at `offset` of a split, from a task. Returns what it wrote."""

    def finish(self, folder: Path, sizes: Sequence[int]) -> list[Path]:
        """Write and return the files that describe the data set, given each column's largest id."""

    def plan_checks(self, folder: Path, check_bytes: int) -> Checks | None:
        """Cut the data set into pieces to verify, or return None if it is of another format."""


# `verify` asks them in this order. Parquet is last, as it takes any folder with a model_size.json.
FORMATS: dict[str, Format] = {"binary": binary, "parquet": parquet}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise unknown("--format", name, FORMATS)
    return FORMATS[name]
