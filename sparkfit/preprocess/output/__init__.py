"""The finished data set. Each format is one module, and is listed here.

The planner imports these modules for sizes, so they load numpy and pyarrow only when they work.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

from sparkfit.base.errors import unknown
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output import binary, parquet, torchrec
from sparkfit.preprocess.output.layout import Array, Checks, Encoded, Shape, Splits
from sparkfit.preprocess.output.raw import Stored
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.checksums import Span
from sparkfit.storage.places import Place


class Format(Protocol):
    """What the module of an output format provides."""

    DENSE_DTYPE: str
    LOGS_MISSING: bool  # Under log3 it follows TorchRec, for which a missing value is ln(0 + 3).
    BUFFER_BYTES: int  # what its writer takes beside the rows

    def row_bytes(self, schema: Schema, cardinalities: Sequence[int], distinct: float) -> float:
        """The size of one row on disk, if a part has so many `distinct` values for each row."""

    def write(self, folder: Place, shape: Shape, split: str, at: int, rows: Encoded) -> list[Span]:
        """Write the rows that start at row `at` of a split, from a task. Returns what it wrote."""

    def finish(self, folder: Place, shape: Shape) -> list[Span]:
        """Write what describes the data set. Returns what it wrote."""

    def advise(self, shape: Shape) -> list[Finding]:
        """What its trainer must be told."""

    def stretches(self, data: Stored, split: str) -> list[range]:
        """Cut a split's rows into the stretches that can be read in any order."""

    def read(
        self, data: Stored, split: str, rows: range, kept: Sequence[int]
    ) -> Iterator[Sequence[Array]]:
        """Yield a stretch's labels, dense values, ids and kept columns, in blocks of a few MiB."""

    def plan_checks(self, folder: Place, splits: Splits) -> Checks | None:
        """Cut the data set into pieces to verify, or return None if it is of another format."""


# `verify` asks them in this order. Parquet is last, as it takes any folder with a model_size.json.
FORMATS: dict[str, Format] = {"binary": binary, "torchrec": torchrec, "parquet": parquet}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise unknown("--format", name, FORMATS)
    return FORMATS[name]
