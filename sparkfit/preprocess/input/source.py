"""Find the input's files, and the day and layout of each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.input import days as by_name
from sparkfit.preprocess.input.dataset import Encoding
from sparkfit.preprocess.input.layout import SPARK_TYPES, Layout, NoRows
from sparkfit.preprocess.input.named.layout import has_column
from sparkfit.preprocess.schema import CRITEO, Schema, Spelling
from sparkfit.storage.places import Place, StorePath, each_near, listed, place

Day = tuple[int | None, list[Place]]  # its number, and its files

_SPLIT = re.compile(
    r"(?i)(?:[^=]+[=_.-])?(?:(train|training)|(test|testing)|(val|valid|validation|dev|eval))"
    rf"(?:[_-](?:set|data))?(?P<shard>-\d+-of-\d+)?{by_name.SUFFIXES}"
)


@dataclass(frozen=True)
class InputFile:
    path: str  # absolute
    day: int  # the index, from 0, among the days that were found
    size: int
    mtime_ns: int
    encoding: Encoding
    layout: Layout
    schema: Schema
    spellings: tuple[Spelling | None, ...] = ()  # one for each categorical column, or None

    @property
    def place(self) -> Place:
        path = place(self.path)
        return path.sized(self.size) if isinstance(path, StorePath) else path

    def last_byte(self) -> bytes:
        with self.place.open("rb") as raw:
            raw.seek(-1, 2)
            return raw.read(1)

    @property
    def rows_about(self) -> int:
        """The rows of a file that is not gzip: exactly for Parquet, and roughly for text."""
        return sum(self.layout.row_groups) or self.size // self.layout.row_bytes

    @property
    def is_plain(self) -> bool:
        """Whether it is Criteo's, in a form that Spark can split and scan without Python."""
        layout = self.layout
        # Hadoop cannot open a path with a colon, and Spark passes over hidden files.
        _, *names = self.place.parts
        if not self.schema.is_criteo or ":" in "".join(names) or names[-1][0] in "._":
            return False
        if self.encoding == "parquet":
            return SPARK_TYPES.keys() >= set(layout.types)
        is_bare = layout.is_usual and layout.separator == "\t" and not layout.start
        return self.encoding == "text" and is_bare and not layout.stripped


@dataclass(frozen=True)
class Source:
    path: str
    files: tuple[InputFile, ...]
    # The number in each day's name: 3 for day_3, the ordinal of a date, or None if it has none.
    day_numbers: tuple[int | None, ...]
    findings: tuple[Finding, ...]
    stamps: Mapping[Place, tuple[int, int]]  # the size and time of every part, empty ones too
    presplit: int = 0  # the last days that are the held-out parts of a folder which is split
    respelt: tuple[str, ...] = ()  # the columns that later runs must respell too
    origin: Path | None = None  # the path in the URL of which this is a passing copy

    @property
    def days(self) -> int:
        return len(self.day_numbers)

    @property
    def schema(self) -> Schema:
        return self.files[0].schema

    @property
    def row_bytes(self) -> int:
        return sum(file.layout.row_bytes for file in self.files) // len(self.files)

    @property
    def plain_files(self) -> list[InputFile]:
        """The files for Spark's own scan, which has one schema: that of the first plain file."""
        plain = [file for file in self.files if file.is_plain]
        form = attrgetter("layout.names", "layout.types")
        return [file for file in plain if form(file) == form(plain[0])]

    @property
    def integers(self) -> tuple[bool, ...]:
        """Whether each categorical column is stored as numbers in every file."""
        as_text = (False,) * len(self.schema.categorical)
        flags = (file.layout.integers or as_text for file in self.files)
        return tuple(map(all, zip(*flags, strict=True)))


@contextmanager
def reading(path: str) -> Iterator[Place]:
    """Yield the input's absolute path, and turn a failure to list or open it into UsageError."""
    if not path:
        raise UsageError("The input is empty. Give a file or a folder.")
    root = listed(place(path))
    try:
        for name in ("feature_spec.yaml", "model_size.json"):
            if (root / name).exists() and not any(map(by_name.is_day, root.iterdir())):
                fix = "Give the raw click logs instead."
                raise UsageError(f"{root} is already preprocessed: it holds {name}. {fix}")
        yield root
    except by_name.DaysError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        cause = f"{error.filename or root}: {error.strerror or error}"
        raise UsageError(f"Cannot read {cause}. Check the path.") from None


def discover(path: str, schema: Schema = CRITEO) -> Source:
    """Find the input at a file or a folder. Raises UsageError if it cannot be used."""
    with reading(path) as root:
        days, left_out, presplit = _days(root, schema)
        stamps = {part: stamp(part) for _, parts in days for part in parts}
        every = ((path, day) for day, (_, paths) in enumerate(days) for path in paths)
        found = each_near(root, lambda each: _describe(*each, schema), every)
        files = tuple(f for _, paths in days for f in _with_rows(list(islice(found, len(paths)))))
    _refuse_mixed_orders(files)
    findings = []
    if left_out:
        message = f"Not read from {root}: {by_name.short_list(left_out)}."
        fix = "Only days and splits that have labels are read."
        findings.append(Finding.info("input-ignored", message, fix))
    read = {file.path for file in files}
    if empty := [part for part in stamps if str(part) not in read]:
        finished = all(part.with_name("_SUCCESS").exists() for part in empty)
        message = f"These parts in {root} have no rows: {by_name.short_list(empty)}."
        fix = "Spark writes such parts. If these are failed downloads, fetch them again."
        findings.append(Finding("input-ignored", "info" if finished else "warning", message, fix))
    if stripped := [file.place for file in files if file.layout.stripped]:
        message = (
            f"In {by_name.short_list(stripped)}, the separators at the ends of lines were stripped,"
            " as some editors do. The fields that a line lacks are read as missing values."
        )
        fix = "A line that was cut after a field would look the same, so prefer the original files."
        findings.append(Finding.warning("input-stripped", message, fix))
    numbers = tuple(number for number, _ in days)
    return Source(str(root), files, numbers, tuple(findings), stamps, presplit)


def _days(root: Place, schema: Schema) -> tuple[list[Day], list[Place], int]:
    if schema.is_criteo:  # Kaggle's test.txt has no labels, and Criteo's own logs are not split.
        return *by_name.find_days(root), 0
    return split_days(root, schema.label)


def split_days(folder: Place, label: str | None) -> tuple[list[Day], list[Place], int]:
    """As `find_days`, and how many of the last days are the held-out parts of a split folder.

    Test and validation are one day each. Without a `label`, only the train split is read.
    """
    entries = by_name.data_entries(folder) if folder.is_dir() else []
    matches = {entry: match for entry in entries if (match := _SPLIT.fullmatch(entry.name))}
    train, *others = ([entry for entry, match in matches.items() if match[n]] for n in (1, 2, 3))
    if not (train and any(others)) or any(map(by_name.is_day, entries)):
        return *by_name.find_days(folder), 0

    def days_of(named: list[Place]) -> list[Day]:
        if all(matches[entry]["shard"] for entry in named):
            return [(None, named)]
        if len(named) > 1:
            raise by_name.holds_both(named[0], named[1], "which are named for the same split")
        days, unread = by_name.find_days(named[0])
        left_out.extend(unread)
        return days

    left_out, held_out = [entry for entry in entries if entry not in matches], list[Day]()
    for named in filter(None, others):
        files = [file for _, files in days_of(named) for file in files]
        if label is not None and has_column(files[0], label):
            held_out.append((None, files))
        else:  # A competition's test set has no labels.
            left_out.extend(named)
    return days_of(train) + held_out, left_out, len(held_out)


def check_unchanged(source: Source) -> None:
    """Raise UsageError if a file was edited, added or removed since."""
    with reading(source.path) as root:
        parts = (part for _, parts in _days(root, source.schema)[0] for part in parts)
        if {part: stamp(part) for part in parts} != source.stamps:
            raise changed(root)


def changed(path: Place | str) -> UsageError:
    return UsageError(f"{path} changed while it was read. Retry when it stops changing.")


def stamp(path: Place) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _describe(path: Place, day: int, schema: Schema) -> InputFile | NoRows:
    from sparkfit.preprocess.input.reader import reader_of

    if not path.is_file():
        raise UsageError(f"{path} is not a regular file. Save the data to a file first.")
    try:
        found = (*stamp(path), *reader_of(schema).sniff(path, schema))
        return InputFile(str(path), day, *found, schema)
    except NoRows as error:
        return error


def _with_rows(parts: Sequence[InputFile | NoRows]) -> list[InputFile]:
    """A day's files. Spark writes a part for an empty partition too, which is left out."""
    files = [part for part in parts if isinstance(part, InputFile)]
    if isinstance(parts[0], NoRows) and not files:
        raise parts[0]
    return files


def _refuse_mixed_orders(files: Sequence[InputFile]) -> None:
    """A file that was split keeps its header in the first piece only."""
    bare = [file for file in files if not file.layout.names]
    for file in files if bare else ():
        if list(file.layout.columns) != sorted(file.layout.columns):
            order = f"The header of {file.path} gives the columns another order than Criteo's"
            fix = "Put a header on every file."
            raise UsageError(f"{order}, and {bare[0].path} has no header to give its own. {fix}")
