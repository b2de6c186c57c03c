"""Parsed rows, and rows that could not be parsed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB
from sparkfit.preprocess.kernels import Coded, Texts
from sparkfit.preprocess.output import Format
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.places import open_until, place

MOST_SKIPPED = 0.01  # assumed: a larger share of bad rows has a common cause


class Values(NamedTuple):
    """Categorical values as text, and their keys."""

    keys: Array
    texts: Texts

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.texts.offsets.nbytes + self.texts.data.nbytes


class Hashed(NamedTuple):
    """A categorical column of a chunk, as a 32-bit hash for each row."""

    hashes: Array
    present: Array


@dataclass(frozen=True)
class Rows(ABC):
    """A block of valid rows, column by column. Each reader has its own kind."""

    labels: Array  # [n]
    dense: Array  # [dense, n]
    present: Array  # [categorical, n]
    values: tuple[Values, ...] = ()  # each categorical column's, if they are text
    kept: tuple[Array, ...] = ()  # [n] for each column under `keep`

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: "slice | Array") -> Self:
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        taken: dict[str, Any] = {name: each[..., rows] for name, each in arrays.items()}
        return replace(self, **taken, kept=tuple(column[rows] for column in self.kept))

    @abstractmethod
    def keys(self, column: int) -> Array:
        """The keys of the values that are present in a categorical column."""

    @abstractmethod
    def mark(self) -> int:
        """A sum over the rows, by which a file is known again in any form and spelling."""

    @abstractmethod
    def missing_dense(self) -> Array: ...

    @abstractmethod
    def features(self, schema: Schema, output: Format) -> tuple[Array, int]:
        """The final dense values, and how many were too near 0 for the output's type."""

    @classmethod
    @abstractmethod
    def column(cls, blocks: Sequence[Self], at: int) -> Hashed | Coded:
        """Join one categorical column of these blocks."""


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be parsed, or the place at which a file is damaged."""

    file: str
    position: int
    cause: str
    text: str  # the row as found, or "" if the file is damaged and there is no row to skip
    # A task that starts in mid-file knows only the byte offset. Lines and rows count from 1.
    unit: Literal["byte", "line", "row"] = "byte"
    fix: str = ""  # It replaces the usual advice, where that would do harm.

    @property
    def problem(self) -> str:
        """Where the row is and what is wrong with it."""
        return f"{self.file}, {self.unit} {self.position}: {self.cause}"

    @property
    def advice(self) -> str:
        skip = "; --skip-bad-rows sets such rows aside" if self.text else ""
        return self.fix or f"Correct it or download the file again{skip}."

    @property
    def message(self) -> str:
        return f"{self.problem}. {self.advice}"


class BadInput(UsageError):
    """A row cannot be read. For a message with a line number, use `with_line_number(error.row)`."""

    def __init__(self, row: BadRow) -> None:
        super().__init__(row.message)
        self.row = row

    def __reduce__(self) -> tuple[type["BadInput"], tuple[BadRow]]:
        return BadInput, (self.row,)


def too_many_skipped(share: float) -> list[Finding]:
    """The warning, if one is due, for a share of bad rows that --skip-bad-rows sets aside."""
    message = (
        f"{share:.1%} OF THE INPUT IS LEFT OUT as bad rows. More than {MOST_SKIPPED:.0%} is seldom"
        " stray damage, and a model trained on the rest may be biased."
    )
    fix = "Find what these rows have in common, and correct the files before you train."
    return [Finding.warning("too-many-skipped", message, fix)] if share > MOST_SKIPPED else []


def with_line_number(row: BadRow) -> BadRow:
    """Turn the row's byte offset into a line number, by reading the file up to that offset."""
    if row.unit != "byte":
        return row
    line, left = 1, row.position
    try:
        with open_until(place(row.file), left) as file:
            while block := file.read(min(left, MIB)):
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                left -= len(block)
    except OSError:
        return row
    return replace(row, position=line, unit="line")
