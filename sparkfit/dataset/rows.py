"""Parsed rows, and rows that could not be parsed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sparkfit.dataset.model import CATEGORICAL, DENSE
from sparkfit.errors import UsageError
from sparkfit.units import MIB

MISSING = -(2**31)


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
        """Room for `count` rows."""
        return Rows(
            np.empty(count, np.uint8),
            np.empty((DENSE, count), np.int32),
            np.empty((CATEGORICAL, count), np.uint32),
            np.empty((CATEGORICAL, count), np.bool_),
        )


@dataclass(frozen=True)
class BadRow:
    file: str
    position: int
    cause: str
    text: str
    # A task that starts in mid-file knows only the byte offset. Lines and rows count from 1.
    unit: Literal["byte", "line", "row"] = "byte"


class BadInput(UsageError):
    """A row that cannot be read. `describe(error.row)` is the message with a line number."""

    def __init__(self, row: BadRow) -> None:
        super().__init__(_message(row, row.unit, row.position))
        self.row = row

    def __reduce__(self) -> tuple[type["BadInput"], tuple[BadRow]]:
        return BadInput, (self.row,)


def describe(row: BadRow) -> str:
    """The file, line, cause and fix. It may read the file up to that line."""
    if row.unit != "byte":
        return _message(row, row.unit, row.position)
    line, left = 1, row.position
    try:
        with Path(row.file).open("rb") as file:
            while block := file.read(min(left, MIB)):
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                left -= len(block)
    except OSError:
        return _message(row, "byte", row.position)
    return _message(row, "line", line)


def _message(row: BadRow, unit: str, position: int) -> str:
    fix = "Correct it or download the file again"
    if row.text:  # otherwise the fault is the file's, and there is no row to skip
        fix += "; --skip-bad-rows sets such rows aside"
    return f"{row.file}, {unit} {position}: {row.cause}. {fix}."
