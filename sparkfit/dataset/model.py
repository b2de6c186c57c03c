"""A data set, as the sizing model sees it."""

from dataclasses import dataclass, replace
from typing import Literal

from sparkfit.dataset import cardinality

DENSE = 13
CATEGORICAL = 26
ROW_BYTES = 254  # documented: every day of the Terabyte set has 253 to 254 bytes a row

Encoding = Literal["text", "gzip", "parquet"]


@dataclass(frozen=True)
class Dataset:
    """The size of some click logs and of their dictionaries, which is all that a plan needs."""

    name: str
    day_rows: tuple[int, ...]  # the rows in each day; a single file counts as one day
    text_bytes: int  # the size as plain text, however the data is stored
    # Frequency limit -> each column's cardinality (values kept + 1). Limit 1 is always there.
    known_cardinalities: dict[int, tuple[int, ...]]
    encoding: Encoding = "text"
    estimated: bool = False  # True if extrapolated from a sample or scaled from a profile
    basis: str = "published"  # where `known_cardinalities` came from, as a phrase

    @property
    def rows(self) -> int:
        return sum(self.day_rows)

    @property
    def split_rows(self) -> dict[str, int]:
        """The rows in the train, test and validation splits.

        The last day is held out, half for test and half for validation. If there is only one day,
        its last seventh is held out instead.
        """
        single = len(self.day_rows) == 1
        held_out = self.rows - self.rows * 6 // 7 if single else self.day_rows[-1]
        test = held_out // 2
        return {"train": self.rows - held_out, "test": test, "validation": held_out - test}

    def cardinalities(self, limit: int) -> tuple[int, ...]:
        """Return each column's cardinality at a frequency limit. Estimates err high."""
        return cardinality.at_limit(self.known_cardinalities, self.rows, limit)

    def cardinality_note(self, limit: int) -> str:
        """Say where `cardinalities(limit)` comes from, as a phrase for a message."""
        if limit in self.known_cardinalities:
            return self.basis
        below = max(known for known in self.known_cardinalities if known < limit)
        above = min((known for known in self.known_cardinalities if known > limit), default=None)
        if above is None:
            return f"extrapolated, erring high, from limit {below} ({self.basis})"
        return f"interpolated, erring high, between limits {below} and {above} ({self.basis})"

    def part(self, day_rows: tuple[int, ...]) -> "Dataset":
        """Describe a subset with these rows per day. Its cardinalities are scaled, erring high."""
        rows = sum(day_rows)
        resized = replace(self, day_rows=day_rows, text_bytes=self.text_bytes * rows // self.rows)
        if rows >= self.rows:
            return resized
        return replace(
            resized,
            known_cardinalities=cardinality.of_part(self.known_cardinalities, self.rows, rows),
            estimated=True,
            basis=f"scaled from {self.name} to {100 * rows / self.rows:.3g}% of its rows",
        )


@dataclass(frozen=True)
class Tables:
    """The size of whatever a user's own job reads."""

    stored_bytes: int
    memory_bytes: int  # as Spark's rows
    basis: str  # where `memory_bytes` came from, as a phrase that follows "by"
    files: int | None = None
