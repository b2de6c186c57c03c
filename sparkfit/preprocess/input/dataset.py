"""A data set as the sizing model sees it, and its dictionaries' sizes where none were counted.

A column's cardinality at frequency limit k is the number of its values that occur at least k times,
plus one for id 0. It falls roughly as a power of k, so other limits are interpolated or
extrapolated along a straight line in log-log space. Every rule errs high, because too low an
estimate gives a plan that runs out of memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, Literal

from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, plural
from sparkfit.preprocess.schema import CRITEO, Schema

ROW_BYTES = 254  # documented: every day of the Terabyte set has 253 to 254 bytes a row
FIELD = 8  # documented: UnsafeRow has a word for each field, and a string's bytes after those
VALUE_BYTES = 24  # assumed: the length of a categorical value, until a sample shows it
COMPILED_BYTES = 128 * MIB  # measured: on less text, numba's start takes longer than it saves
_BEGUN = 0.5  # assumed: a quiet day still has this share of a usual day's rows

Encoding = Literal["text", "gzip", "parquet"]
# Documented: the size of the Terabyte set as text, over its size in each form.
COMPRESSION = {"text": 1, "gzip": 3, "parquet": 4}

Known = dict[int, tuple[int, ...]]  # frequency limit -> each column's values kept + 1
LIMITS = (1, 2, 3, 5, 8, 15, 30, 100)  # the limits at which estimates are stored

# Assumed: between two known limits, some columns lie slightly above the straight line.
_BETWEEN_MARGIN = 1.02
# Assumed: past the last known limit the curve flattens. Criteo's log-log slopes are up to 1.6
# from limit 1 to 3 and 1.1 from 3 to 15; those of a Zipf law tend to less than 1.
_FLATTENING = 0.75
# Assumed: a day's rows are not quite a random draw from all days.
_PART_MARGIN = 1.1


def is_worth_compiling(text_bytes: int) -> bool:
    return text_bytes >= COMPILED_BYTES


def column_bytes(column: Any) -> float:
    """The size in memory of a Parquet column chunk, from its entry in the footer."""
    size, seen = column.num_values * FIELD, column.statistics
    if column.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"):
        # A dictionary hides how long its values are. The least and the greatest give an idea.
        typical = len(seen.min_raw + seen.max_raw) / 2 if seen and seen.has_min_max else 0
        present = seen.num_values if seen else 0
        size += max(column.total_uncompressed_size, present * typical)
    return float(size)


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
    rows = f"{sum(day_rows):,} valid rows, {day_rows[-1]:,} of them in the last day"
    message = f"With {rows}, the {' and '.join(empty)} split would be empty."
    fix = "Give at least 2 rows in the last day, or 8 in a single file. Bad rows do not count."
    return [Finding.error("input-too-small", message, fix)] if empty else []


def short_last_day(day_rows: Sequence[int], holdout: int, presplit: int) -> list[Finding]:
    """The warning, if one is due, for a last day that is all of the held-out rows and has few."""
    *others, last = day_rows
    if presplit or holdout != 1 or not others or last >= median(others) * _BEGUN:
        return []
    cause = f"has {last:,} rows, and a usual one {median(others):,.0f}, so it may only have begun"
    message = f"The last day {cause}. It alone makes up the test and validation splits."
    fix = "Leave it out of the input until it is whole, or give --holdout 2."
    return [Finding.warning("last-day-short", message, fix)]


@dataclass(frozen=True)
class Dataset:
    """The size of some click logs and of their dictionaries, which is all that a plan needs."""

    name: str
    day_rows: tuple[int, ...]  # the rows in each day; a single file counts as one day
    text_bytes: int  # the size as plain text, however the data is stored
    known_cardinalities: Known  # Limit 1 is always there.
    encoding: Encoding = "text"
    estimated: bool = False  # True if extrapolated from a sample or scaled from a profile
    basis: str = "published"  # the origin of `known_cardinalities`, as a phrase
    schema: Schema = CRITEO
    value_bytes: tuple[int, ...] = ()  # each column's mean length of a distinct value, if known
    plain: bool = True  # whether Spark's own scan takes all of the files, if they are Criteo's
    presplit: int = 0  # the last days that are the held-out parts of a folder which is split
    files: int = 0  # if they were seen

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
        return at_limit(self.known_cardinalities, self.rows, limit)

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
        known = of_part(self.known_cardinalities, self.rows, rows)
        basis = f"scaled from {self.name} to {100 * rows / self.rows:.3g}% of its rows"
        return replace(resized, known_cardinalities=known, estimated=True, basis=basis)


def at_limit(known: Known, rows: int, limit: int) -> tuple[int, ...]:
    """Return each column's cardinality at a frequency limit, for a data set of `rows` rows.

    The result is exact at a known limit, and it never rises as the limit rises.
    """
    if limit in known:
        return known[limit]
    if len(known) == 1:
        return at_limit({**known, 15: _guess_limit_15(known[1], rows)}, rows, limit)
    lower = sorted(k for k in known if k < limit)
    higher = sorted(k for k in known if k > limit)
    start, end = (lower[-1], higher[0]) if higher else lower[-2:]
    result = []
    for first, last in zip(known[start], known[end], strict=True):
        slope = math.log(first / last) / math.log(end / start)
        if higher:
            value = min(first, _BETWEEN_MARGIN * first * (start / limit) ** slope)
        else:
            value = last * (end / limit) ** (_FLATTENING * min(slope, 1))
        result.append(min(math.ceil(value), rows // limit + 1))
    return tuple(result)


def _guess_limit_15(distinct: tuple[int, ...], rows: int) -> tuple[int, ...]:
    """Estimate the cardinalities at limit 15 from those at limit 1, when only those are known.

    The more distinct values a column has per row, the more of them are rare, so the steeper its
    slope. The constants are fitted to stay just above every column of the published Terabyte lists.
    """
    slopes = (min(max(0.45 * math.log10(count / rows / 1e-4), 0), 1.3) for count in distinct)
    columns, most = zip(distinct, slopes, strict=True), rows // 15 + 1
    return tuple(min(math.ceil(count / 15**slope) + 1, count, most) for count, slope in columns)


def of_part(known: Known, rows: int, part_rows: int) -> Known:
    """Estimate the cardinalities, at each of LIMITS, of a subset that has `part_rows` of the rows.

    If rows are in random order, a value that occurs c times in all occurs Binomial(c, share) times
    in the subset. If each value comes in a burst instead, the subset simply has its share of the
    values. The larger of the two estimates is used.
    """
    share = part_rows / rows
    counts = [1]
    while counts[-1] * share < 2 * LIMITS[-1]:
        counts.append(max(counts[-1] + 1, int(counts[-1] * 1.1)))
    # `counts` cuts the possible counts into bands, and reaching[i] is the number of values in band
    # i or above. Giving each value the chance of its band's highest count errs high.
    reaching = [at_limit(known, rows, count + 1) for count in [0, *counts[:-1]]]
    result, ceiling = {}, known[1]
    for limit in LIMITS:
        chances = [_at_least(limit, count, share) for count in counts]
        steps = [now - before for before, now in zip([0.0, *chances], chances, strict=False)]
        row = []
        for column, most in enumerate(at_limit(known, rows, limit)):
            drawn = sum(step * at[column] for step, at in zip(steps, reaching, strict=True))
            value = math.ceil(_PART_MARGIN * max(drawn, share * most))
            row.append(min(value, most, ceiling[column], part_rows // limit + 1))
        result[limit] = ceiling = tuple(row)
    return result


def _at_least(limit: int, count: int, share: float) -> float:
    """Return the probability that Binomial(count, share) is at least `limit`."""
    if count < limit:
        return 0.0
    term, below = count * math.log1p(-share), 0.0
    for seen in range(limit):
        below += math.exp(term)
        term += math.log((count - seen) / (seen + 1) * share / (1 - share))
    return max(0.0, 1 - below)
