"""Find out in seconds what an input is, how large it is, and whether it is damaged.

The files are sampled, not read in full. If they turn out to be Criteo's published data, or whole
days of it, the published row counts and cardinalities are used. Otherwise both are estimated from
the sample.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import compress
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB
from sparkfit.preprocess.input.criteo.layout import OTHER_LOGS
from sparkfit.preprocess.input.criteo.sample import is_sample
from sparkfit.preprocess.input.dataset import Dataset, short_last_day, too_few_rows
from sparkfit.preprocess.input.layout import SEPARATORS
from sparkfit.preprocess.input.named.spelling import with_spellings
from sparkfit.preprocess.input.profiles import load_dataset
from sparkfit.preprocess.input.rows import MOST_SKIPPED, BadInput, BadRow, with_line_number
from sparkfit.preprocess.input.source import InputFile, Source, discover
from sparkfit.preprocess.input.stats import InputStats
from sparkfit.preprocess.schema import CRITEO, EarlierValues, Schema
from sparkfit.storage.locations import cloud_of
from sparkfit.storage.places import each_near, place

_FIRST_DATE = date(2015, 2, 15).toordinal()  # documented: day_0 in Criteo's Parquet copy
_TOLERANCE = 0.03  # a day matches a published one if its estimated rows are within this share


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found out about an input."""

    source: Source
    dataset: Dataset
    findings: tuple[Finding, ...]
    layouts: tuple[str, ...]  # each kind of file that was found, in words
    sampled_rows: int
    complete: bool  # every row was read, so the figures are exact
    click_rate: float
    missing_rates: dict[str, float]

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain values, for `sparkfit inspect --json`."""
        return {
            "path": self.source.path,
            "files": len(self.source.files),
            "days": self.source.days,
            "layouts": list(self.layouts),
            "stored_bytes": sum(file.size for file in self.source.files),
            "text_bytes": self.dataset.text_bytes,
            "rows": self.dataset.rows,
            "day_rows": list(self.dataset.day_rows),
            "sampled_rows": self.sampled_rows,
            "complete": self.complete,
            "click_rate": self.click_rate,
            "missing_rates": self.missing_rates,
        }


def inspect(
    path: str,
    sample_rows: int | None = None,
    schema: Schema = CRITEO,
    holdout: int = 1,
    known: EarlierValues | None = None,
) -> Inspection:
    """Inspect a file or a folder of days by reading about `sample_rows` rows.

    By default it reads a hundredth of the rows, but at least 200,000 and at most a million. Input
    that cannot be used at all raises UsageError. Rows that --skip-bad-rows would set aside are
    reported as the error finding `input-bad-rows`.
    """
    source = with_spellings(discover(path, schema), known)
    try:
        stats = InputStats(source, sample_rows)
    except BadInput as error:
        raise UsageError(_locate(error.row).message) from None
    if not stats.rows:
        place = _locate(stats.first_bad).problem if stats.first_bad else source.path
        fix = "Correct the files, or the [columns] of the profile."
        if schema.is_criteo:
            fix = "Give the raw click logs: a label, 13 integers, and 26 hashes of 8 hex digits."
            fix += f" {OTHER_LOGS}"
        raise UsageError(f"Found no readable row in {place}. {fix}")

    day_rows = [0] * source.days
    for file, size in zip(source.files, stats.sizes, strict=True):
        day_rows[file.day] += size.rows
    if not stats.complete:  # The estimated total must exceed the rows that were sampled.
        day_rows[-1] += max(0, stats.rows + 1 - sum(day_rows))
    text_bytes = sum(size.text_bytes for size in stats.sizes)
    # If the encodings are mixed, plan for the one that is hardest to split among tasks.
    encoding = min((file.encoding for file in source.files), key=("gzip", "parquet", "text").index)

    generated = is_sample(source)
    is_real = schema.is_criteo and not generated
    published = _published(source, day_rows, text_bytes) if is_real and not stats.complete else None
    sampled = f"estimated from {stats.rows:,} sampled rows"
    dataset = published or Dataset(
        name="sample" if generated else "input",
        day_rows=tuple(day_rows),
        text_bytes=text_bytes,
        known_cardinalities=stats.cardinalities(sum(day_rows)),
        estimated=not stats.complete,
        basis="counted in the input" if stats.complete else sampled,
        schema=schema,
        value_bytes=stats.value_bytes() if schema.keys.has_text else (),
        presplit=source.presplit,
    )
    findings = [*source.findings, *_check_health(source, stats)]
    findings += too_few_rows(dataset.day_rows, holdout, source.presplit)
    if not schema.is_criteo:
        findings += short_last_day(dataset.day_rows, holdout, source.presplit)
    if is_real:
        findings += _check_days(source, day_rows)
    plain = len(source.plain_files) == len(source.files)
    dataset = replace(dataset, text_bytes=text_bytes, encoding=encoding, plain=plain)
    dataset = replace(dataset, files=len(source.files))
    layouts = tuple(dict.fromkeys(map(_describe_layout, source.files)))
    clicks, shares = stats.clicks / stats.rows, (stats.missing / stats.rows).tolist()
    missing = dict(zip(schema.dense + schema.categorical, shares, strict=True))
    return Inspection(
        source, dataset, tuple(findings), layouts, stats.rows, stats.complete, clicks, missing
    )


def _locate(row: BadRow) -> BadRow:
    """Give the row a line number, unless it is so deep in its file that counting would be slow."""
    deepest = GIB // 8 if cloud_of(row.file) else 2 * GIB
    return with_line_number(row) if row.position < deepest else row


def _describe_layout(file: InputFile) -> str:
    layout = file.layout
    if file.encoding == "parquet":
        words = ["Parquet"]
    else:
        words = [f"{SEPARATORS[layout.separator]}-separated {file.encoding}"]
        words.append("with a header" if layout.names else "no header")
    if file.schema.is_criteo and list(layout.columns) != sorted(layout.columns):
        words.append("columns ordered by their names")
    if unused := [at for at in range(layout.fields) if at not in layout.columns]:
        names = (repr(layout.names[at]) if layout.names else str(at + 1) for at in unused)
        words.append(f"column {', '.join(names)} not used")
    return ", ".join(words)


def _terabyte_days(source: Source, days: int) -> list[int]:
    """Return each day's index in the Terabyte set, or nothing if the names do not fit that set."""
    numbers = [n for n in source.day_numbers if n is not None]
    for first in (0, _FIRST_DATE):
        if all(0 <= n - first < days for n in numbers):
            return [n - first for n in numbers]
    return []


def _published(source: Source, day_rows: Sequence[int], text_bytes: int) -> Dataset | None:
    """Return the published profile if the input is Kaggle's set or whole Terabyte days."""

    def near(found: int, expected: int) -> bool:
        return abs(found - expected) <= _TOLERANCE * expected

    kaggle, terabyte = load_dataset("criteo-kaggle"), load_dataset("criteo")
    same_size = text_bytes == kaggle.text_bytes or day_rows[0] == kaggle.rows
    if source.days == 1 and same_size and near(day_rows[0], kaggle.rows):
        return kaggle
    days = _terabyte_days(source, len(terabyte.day_rows))
    expected = tuple(terabyte.day_rows[day] for day in days)
    return terabyte.part(expected) if days and all(map(near, day_rows, expected)) else None


def _check_health(source: Source, stats: InputStats) -> Iterator[Finding]:
    """Report bad rows, and files that look truncated."""
    if stats.first_bad:
        bad, read, first = stats.bad_rows, stats.rows + stats.bad_rows, _locate(stats.first_bad)
        message = f"{bad:,} of the {read:,} rows read cannot be used. The first: {first.problem}."
        fix = first.advice
        if (share := bad / read) > MOST_SKIPPED and first.text and not first.fix:
            fix = f"Correct the files: --skip-bad-rows would leave out {share:.1%} of the rows."
        yield Finding.error("input-bad-rows", message, fix)
    sizes = zip(source.files, stats.sizes, strict=True)
    if suspect := [file.path for file, size in sizes if size.trailer_mismatch]:
        message = (
            f"{len(suspect)} gzip file(s), first {suspect[0]}, record an unpacked size that does "
            "not fit their size on disk: they are truncated, or were joined from several files."
        )
        fix = "Test them with `gzip -t`. The job stops at a truncated file."
        yield Finding.warning("input-gzip-size", message, fix)
    are_cut = each_near(place(source.path), _ends_at_separator, source.files)
    cut = [file.path for file in compress(source.files, are_cut)]
    if cut and source.schema.is_criteo and stats.missing[-1] <= len(cut):
        sign = "an empty C26 and no newline, though C26 is otherwise always there"
        message = f"{cut[0]} ends with {sign}. It was probably cut at that point."
        yield Finding.warning("input-cut", message, "Compare its size with the original's.")


def _ends_at_separator(file: InputFile) -> bool:
    if file.encoding != "text" or file.layout.columns[-1] != file.layout.fields - 1:
        return False
    return file.last_byte().decode("latin-1") == file.layout.separator


def _check_days(source: Source, day_rows: Sequence[int]) -> list[Finding]:
    """Warn, in one finding, of Terabyte days that are missing or far smaller than published."""
    published = load_dataset("criteo").day_rows
    if not (days := _terabyte_days(source, len(published))):
        return []
    notes = []
    if absent := [day for day in range(len(published)) if day not in days]:
        count = f"{len(absent)} of Criteo's {len(published)}"
        notes.append(f"{count} days are missing ({_ranges(absent)})")
    rows = dict(zip(days, day_rows, strict=True))
    if small := [day for day in days if rows[day] < 0.8 * published[day]]:
        first = f"day {small[0]} has about {rows[small[0]]:,} rows, not {published[small[0]]:,}"
        count = f"{len(small)} of the days here"
        notes.append(f"{count} are far smaller than published ({_ranges(small)}): {first}")
    fix = "If you meant to use the whole set, download those days again."
    return [Finding.warning("input-partial", "; ".join(notes) + ".", fix)] if notes else []


def _ranges(numbers: Sequence[int]) -> str:
    """Format ascending numbers as ranges, such as "0-3, 7"."""
    firsts = [n for n in numbers if n - 1 not in numbers]
    lasts = [n for n in numbers if n + 1 not in numbers]
    return ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
