"""A data set, as the sizing model sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, plural
from sparkfit.preprocess.input import cardinality
from sparkfit.preprocess.schema import CRITEO, Schema

ROW_BYTES = 254  # documented: every day of the Terabyte set has 253 to 254 bytes a row

VALUE_BYTES = 24  # assumed: the length of a categorical value, until a sample shows it
_BEGUN = 0.5  # assumed: a quiet day still has this share of a usual day's rows

Encoding = Literal["text", "gzip", "parquet"]
# Documented: the size of the Terabyte set as text, over its size in each form.
COMPRESSION = {"text": 1, "gzip": 3, "parquet": 4}


def is_worth_compiling(schema: Schema, text_bytes: int) -> bool:
    """Measured: on less text, numba's start takes longer than its parser saves."""
    return schema.is_criteo and text_bytes >= 32 * MIB


def split_rows(day_rows: Sequence[int], holdout: int = 1, presplit: int = 0) -> dict[str, int]:
    """The rows in the train, test and validation splits.

    The last `holdout` days are held out, half for test and half for validation. If there is only
    one day, its last seventh is held out instead. A folder that is already split has `presplit`
    held-out parts as its last days, whatever `holdout` is. Two of those are test and validation.
    """
    rows, holdout = sum(day_rows), presplit or holdout
    if not holdout:
        return {"train": rows}
    held_out = rows - rows * 6 // 7 if len(day_rows) == holdout == 1 else sum(day_rows[-holdout:])
    test = day_rows[-2] if presplit == 2 else held_out // 2
    return {"train": rows - held_out, "test": test, "validation": held_out - test}


def too_few_rows(day_rows: Sequence[int], holdout: int, presplit: int = 0) -> list[Finding]:
    """The error, if one is due, for days that cannot fill every split."""
    empty = [split for split, rows in split_rows(day_rows, holdout, presplit).items() if not rows]
    if not presplit and holdout > 1 and holdout >= len(day_rows):
        message = f"--holdout {holdout} leaves none of {plural(len(day_rows), 'day')} for training."
        return [Finding.error("input-too-small", message, "Hold out fewer days, or give more.")]
    message = (
        f"With {sum(day_rows):,} valid rows, {day_rows[-1]:,} of them in the last day, "
        f"the {' and '.join(empty)} split would be empty."
    )
    fix = "Give at least 2 rows in the last day, or 8 in a single file. Bad rows do not count."
    return [Finding.error("input-too-small", message, fix)] if empty else []


def short_last_day(day_rows: Sequence[int], holdout: int, presplit: int) -> list[Finding]:
    """The warning, if one is due, for a last day that is all of the held-out rows and has few."""
    *others, last = day_rows
    if presplit or holdout != 1 or not others or last >= median(others) * _BEGUN:
        return []
    message = (
        f"The last day has {last:,} rows, and a usual one {median(others):,.0f}, so it may only "
        "have begun. It alone makes up the test and validation splits."
    )
    fix = "Leave it out of the input until it is whole, or give --holdout 2."
    return [Finding.warning("last-day-short", message, fix)]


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
    basis: str = "published"  # the origin of `known_cardinalities`, as a phrase
    schema: Schema = CRITEO
    value_bytes: tuple[int, ...] = ()  # each column's mean length of a distinct value, if known
    plain: bool = True  # whether Spark's own scan takes all of the files, if they are Criteo's
    presplit: int = 0  # the last days that are the held-out parts of a folder which is split

    @property
    def rows(self) -> int:
        return sum(self.day_rows)

    @property
    def stored_bytes(self) -> int:
        """Roughly, the size of the files."""
        return self.text_bytes // COMPRESSION[self.encoding]

    @property
    def text_lengths(self) -> tuple[int, ...]:
        """The bytes of text that each column's distinct value has beside its key."""
        columns = len(self.schema.categorical)
        return self.value_bytes or (VALUE_BYTES if self.schema.keys.has_text else 0,) * columns

    @property
    def split_rows(self) -> dict[str, int]:
        return split_rows(self.day_rows, presplit=self.presplit)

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
