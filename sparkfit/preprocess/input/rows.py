"""Parsed rows, and rows that could not be parsed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB
from sparkfit.preprocess import xxh64
from sparkfit.preprocess.schema import Schema
from sparkfit.preprocess.texts import Texts

MISSING = -(2**31)  # stands for an empty integer field
CRITEO_MARKS = 4096  # so few, because Spark's own scan groups the rows by their marks
MOST_SKIPPED = 0.01  # assumed: a larger share of bad rows has a common cause


class Values(NamedTuple):
    """Categorical values as text, and their keys."""

    keys: NDArray[np.int64]
    texts: Texts

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.texts.offsets.nbytes + self.texts.data.nbytes


@dataclass(frozen=True)
class Rows:
    """A block of valid rows, column by column."""

    labels: NDArray[np.uint8]  # [n]
    dense: NDArray[Any]  # [dense, n]: Criteo's int32 with MISSING, or else float64 with NaN
    # [categorical, n]: Criteo's hash, with 0 for none, or else the value's place in `values`.
    hashes: NDArray[np.uint32]
    present: NDArray[np.bool_]  # [categorical, n]
    values: tuple[Values, ...] = ()  # of each categorical column, unless the rows are Criteo's
    kept: tuple[NDArray[Any], ...] = ()  # [n] for each column under `keep`

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "Rows":
        dense, hashes, present = self.dense[:, rows], self.hashes[:, rows], self.present[:, rows]
        kept = tuple(column[rows] for column in self.kept)
        return Rows(self.labels[rows], dense, hashes, present, self.values, kept)

    def keys(self, column: int) -> NDArray[Any]:
        """The keys of the values that are present in a categorical column."""
        found = self.hashes[column][self.present[column]]
        return np.asarray(self.values[column].keys[found] if self.values else found)

    def mark(self) -> int:
        """A sum over the rows, by which a file is known again in any form and spelling."""
        if not self.values:
            return int((self.hashes.sum(0, np.uint32) % CRITEO_MARKS).sum())
        sums = np.nan_to_num(self.dense + 0.0).view(np.int64).sum(0)
        for values, places, present in zip(self.values, self.hashes, self.present, strict=True):
            sums += np.where(present, values.keys.take(places), 0)
        return int(xxh64.of_longs(sums + self.labels).sum())

    def missing_dense(self) -> NDArray[np.bool_]:
        is_float = self.dense.dtype.kind == "f"
        return np.asarray(np.isnan(self.dense) if is_float else self.dense == MISSING)

    @staticmethod
    def empty(count: int, schema: Schema) -> "Rows":
        """Allocate `count` rows, without initialising them."""
        return Rows(
            np.empty(count, np.uint8),
            np.empty((len(schema.dense), count), np.int32 if schema.is_criteo else np.float64),
            np.empty((len(schema.categorical), count), np.uint32),
            np.empty((len(schema.categorical), count), np.bool_),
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
    fix: str = ""  # if the usual advice would do harm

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
        with Path(row.file).open("rb") as file:
            while block := file.read(min(left, MIB)):
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                left -= len(block)
    except OSError:
        return row
    return replace(row, position=line, unit="line")
