"""Parsed rows, and rows that could not be parsed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sparkfit.dataset.model import CATEGORICAL, DENSE
from sparkfit.errors import UsageError
from sparkfit.units import MIB

MISSING = -(2**31)  # stands for an empty integer field


@dataclass(frozen=True)
class Rows:
    """A block of valid rows, column by column."""

    labels: NDArray[np.uint8]  # [n]
    dense: NDArray[np.int32]  # [13, n]; MISSING where there is no value
    hashes: NDArray[np.uint32]  # [26, n]; 0 where there is no value
    present: NDArray[np.bool_]  # [26, n]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "Rows":
        return Rows(
            self.labels[rows], self.dense[:, rows], self.hashes[:, rows], self.present[:, rows]
        )

    @staticmethod
    def empty(count: int) -> "Rows":
        """Allocate `count` rows, without initialising them."""
        return Rows(
            np.empty(count, np.uint8),
            np.empty((DENSE, count), np.int32),
            np.empty((CATEGORICAL, count), np.uint32),
            np.empty((CATEGORICAL, count), np.bool_),
        )


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be parsed, or the place at which a file is damaged."""

    file: str
    position: int
    cause: str
    text: str  # the row as found, or "" if the file is damaged and there is no row to skip
    # A task that starts in mid-file knows only the byte offset. Lines and rows count from 1.
    unit: Literal["byte", "line", "row"] = "byte"

    @property
    def problem(self) -> str:
        """Where the row is and what is wrong with it."""
        return f"{self.file}, {self.unit} {self.position}: {self.cause}"

    @property
    def message(self) -> str:
        """The problem, followed by the fix."""
        skip = "; --skip-bad-rows sets such rows aside" if self.text else ""
        return f"{self.problem}. Correct it or download the file again{skip}."


class BadInput(UsageError):
    """A row cannot be read. For a message with a line number, use `with_line_number(error.row)`."""

    def __init__(self, row: BadRow) -> None:
        super().__init__(row.message)
        self.row = row

    def __reduce__(self) -> tuple[type["BadInput"], tuple[BadRow]]:
        return BadInput, (self.row,)


def with_line_number(row: BadRow) -> BadRow:
    """Turn the row's byte offset into a line number, by reading the file up to that offset."""
    if row.unit != "byte":
        return row
    line, left = 1, row.position
    try:
        with Path(row.file).open("rb") as file:
            while block := file.read(min(left, MIB)):
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                left -= len(block)
    except OSError:
        return row
    return replace(row, position=line, unit="line")
