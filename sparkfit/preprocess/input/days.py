"""Decide from their names alone which files are the input, and which day each belongs to.

The launcher of NVIDIA's job reads the days by this rule too, so this module may use only the
standard library of Python 3.7.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

if TYPE_CHECKING:
    from sparkfit.storage.places import Place

SUFFIXES = r"(?:\.(?:txt|tsv|csv|gz|gzip|parquet|pq|snappy|zstd|c\d{3}|bz2|xz|zst|zip))*"
_DAY = re.compile(rf"(?i)day[_=-]?(\d{{4}}-\d\d-\d\d|\d{{1,6}}){SUFFIXES}")
_DATED = re.compile(rf"(?i)((?:19|20)\d\d-\d\d-\d\d){SUFFIXES}")
# A folder of a partitioned table, a date in its value, and what can only be meant as one.
_PARTITION = re.compile(r"[^=]+=.*")
_DATE = re.compile(
    r"((?:19|20)\d\d)(?:[-_/.](\d\d?)[-_/.](\d\d?)|(0\d|1[0-2])([0-3]\d)(?:\d\d)?)(?!\d)"
)
_LIKE_A_DATE = re.compile(r"(?i)(?:dt|ds|date)=.*|[^=]+=\d+[-_/.]\d+[-_/.]\d+")
_DATE_KEYS = (("year", "yyyy", "yr", "y"), ("month", "mon", "mm", "m"), ("day", "dd", "d"))
_NOT_DATA = re.compile(r"(?i)[._].*|(readme|licen[sc]e|md5sum|sha\d+sum).*|.*\.(md|json|md5|sh|py)")
_LIKE_A_DAY = re.compile(r"(?i)(?<![a-z])day[ _=.-]?(\d{4}-\d\d-\d\d|\d+)")
# These may be named after a day, and never hold its rows: checksums, and the metadata of macOS,
# of Windows and of Hadoop on S3.
_ABOUT_A_DAY = re.compile(r"(?i)\._.*|.*(\.(md5|sha\d*|crc)(sums?)?|Zone\.Identifier|_\$folder\$)")
_MADE_FROM_A_DAY = (".json", ".md", ".sh", ".py", ".log", ".npy", ".npz")
_UNFINISHED = (
    *(".aria2", "._COPYING_", ".crdownload", ".download", ".filepart", ".gstmp", ".incomplete"),
    *(".part", ".partial", ".st"),
)
# These mark a second copy of a part, whose rows would be read twice, or one that is not finished.
_COPY = r".*(\(\d+\)| [Cc]opy|\.(bak|old|orig|tmp)$|~$)"
_PART = re.compile(rf"(?!{_COPY})(part|data|train)([_.-][mr])?[_.-]\d.*|\d+(_\d+)?")
# What sparkfit leaves beside an output or in scratch, and the marks of its outputs.
_OURS = re.compile(r".*\.sparkfit.*|sparkfit-[0-9a-f]{16}")
_OUTPUT_MARKS = ("sparkfit.json", ".sparkfit-run")


class DaysError(ValueError):
    """The names do not say what to read. The message has the cause and the fix."""


def is_day(path: Place) -> bool:
    return _DAY.fullmatch(path.name) is not None


def find_days(folder: Place) -> tuple[list[tuple[int | None, list[Place]]], list[Place]]:
    """Return each day's number and files, and the folder's entries that are not read.

    The first rule that applies decides:

    1. A path that is not a folder is one day.
    2. Entries named like day_3 or day=2015-02-15 are the days. Each is a file or a folder of parts.
    3. A single file named train, as in Kaggle's download, is one day.
    4. A subfolder named data is searched by these same rules.
    5. Folders named key=value, at any depth, give each file's date, as in dt=2024-01-31/hour=05 or
       year=2024/month=1/day=31. The dates are the days.
    6. If all of several entries are named by their date alone, those are the days.
    7. The folder's files are the parts of one day.

    A day's number is None if its name does not give one. A day that is left out would move the test
    split, so an entry that looks like a day and is not read raises DaysError, even in a subfolder.
    """
    days, left_out = _apply_rules(folder)
    read = {path for _, files in days for path in files}
    for path in sorted(read, key=str):
        _refuse_unfinished(path)
    read |= {parent for path in read for parent in path.parents}
    numbers = {number for number, _ in days}
    near = (folder, folder / "data", *left_out)
    for entry in (e for d in near if d.is_dir() and _may(d, os.R_OK) for e in _listed(d)):
        match = _LIKE_A_DAY.search(entry.name)
        if not match or entry in read or _ABOUT_A_DAY.fullmatch(entry.name):
            continue
        is_taken = _number(entry, match[1]) in numbers
        if not (is_taken and (entry.suffix in _MADE_FROM_A_DAY or entry.parent != folder)):
            raise DaysError(_unread_day(entry, folder / f"day_{match[1]}", is_taken))
    return days, left_out


def _unread_day(entry: Place, proper: Place, is_taken: bool) -> str:
    if entry.suffix in _UNFINISHED:
        fix = "It is an unfinished download: let that finish, or move it away."
    elif re.search(r"(?i)\.(tar|tgz|7z|rar)\b", entry.name):
        fix = "It is an archive: unpack it, and move it away."
    elif is_taken:
        fix = "That day is read from another file. Keep the right one, and move the other away."
    elif entry.parent != proper.parent:
        fix = f"If it holds that day, move it to {proper}. Otherwise give the right file or folder"
        fix += f" as the input, such as {entry.parent}."
    else:
        fix = f"If it holds that day, rename it to {proper}. Otherwise move it out of the input."
    return f"{entry} looks like a day, and would not be read. {fix}"


def _refuse_unfinished(path: Place) -> None:
    """Some downloaders write under the final name, and keep their state in a file beside it."""
    for mark in (path, *(path.with_name(path.name + suffix) for suffix in _UNFINISHED)):
        if mark.suffix in _UNFINISHED and mark.exists():
            raise _unfinished(mark)


def _unfinished(mark: Place) -> DaysError:
    return DaysError(f"{mark} is from an unfinished download. Let it finish, or fetch it again.")


def holds_both(one: Place, other: Place, why: str) -> DaysError:
    names = f"{one.name} and {other.name}"
    return DaysError(f"{one.parent} holds both {names}, {why}. Move one of them away.")


def _apply_rules(folder: Place) -> tuple[list[tuple[int | None, list[Place]]], list[Place]]:
    if not folder.is_dir():
        return [(_day_number(folder, _DAY), [folder])], []
    entries = data_entries(folder)
    days, left_out = _named_days(entries, _DAY)
    if days:
        return days, left_out
    train = [e for e in entries if re.fullmatch(f"(?i)train{SUFFIXES}", e.name) and e.is_file()]
    if len(train) == 1:
        return [(None, train)], [entry for entry in entries if entry not in train]
    if any(folder.glob("metadata/*.metadata.json")):
        raise _versioned(folder, "an Iceberg table")
    if folder / "data" in entries and (folder / "data").is_dir():  # Hugging Face's repository
        inside, left_out = find_days(folder / "data")
        return inside, left_out + [entry for entry in entries if entry.name != "data"]
    partitions = list(filter(_is_partition, entries))
    if partitions:
        _refuse_unsettled(folder)
        files = [file for each in partitions for file in _all_parts(each)]
        return _by_date(folder, files), [entry for entry in entries if entry not in partitions]
    are_dated = len(entries) > 1 and all(_DATED.fullmatch(entry.name) for entry in entries)
    if are_dated and not _is_partition(folder):
        return _named_days(entries, _DATED)
    return [(None, _parts(folder))], []


def _named_days(
    entries: list[Place], pattern: re.Pattern[str]
) -> tuple[list[tuple[int | None, list[Place]]], list[Place]]:
    numbered: dict[int, Place] = {}
    for entry in entries:
        number = _day_number(entry, pattern)
        if number is not None and numbered.setdefault(number, entry) != entry:
            raise holds_both(numbered[number], entry, "so that day would be read twice")
    days = ((n, _all_parts(e) if e.is_dir() else [e]) for n, e in sorted(numbered.items()))
    return list(days), [entry for entry in entries if entry not in numbered.values()]


def _is_partition(entry: Place) -> bool:
    return _PARTITION.fullmatch(entry.name) is not None and entry.is_dir()


def _all_parts(folder: Place) -> list[Place]:
    """List the files in a folder, or in the key=value folders below it."""
    entries = data_entries(folder)
    if _is_partition(folder) and re.match(_COPY, folder.name):
        raise DaysError(f"{folder} looks like a copy, whose rows would count twice. Move it away.")
    if not entries or not all(map(_is_partition, entries)):
        return _parts(folder)
    _refuse_unsettled(folder)
    return [file for entry in entries for file in _all_parts(entry)]


def _by_date(folder: Place, files: list[Place]) -> list[tuple[int | None, list[Place]]]:
    above = list(takewhile(_PARTITION.fullmatch, reversed(folder.absolute().parts)))
    days: dict[int | None, list[Place]] = {}
    unread = set()
    for file in files:
        names = [unquote(name) for name in file.parent.parts[len(folder.parts) :]]
        # The input may itself be a partition, as year=2024 is.
        number = _date_of(file.parent, names) or _date_of(file.parent, [*above, *names])
        days.setdefault(number, []).append(file)
        unread |= set() if number else set(filter(_LIKE_A_DATE.fullmatch, names))
    if None in days and (len(days) > 1 or len(unread) > 1):
        cause = f"{days[None][0].parent} has no date in its path, so its rows belong to no day."
        fix = "Rename it with the year first, as in dt=2024-01-31, or move it out of the input."
        raise DaysError(f"{cause} {fix}")
    return sorted(days.items(), key=lambda item: item[0] or 0)


def _date_of(path: Place, partitions: list[str]) -> int | None:
    """Return the number of the day that these key=value folders name, if they name one."""
    values = dict(name.lower().split("=", 1) for name in partitions)
    parts = (values[key] for keys in _DATE_KEYS for key in keys if key in values)
    values["year, month and day"] = "-".join(parts)
    matches = {key: _DATE.match(value) for key, value in values.items()}
    dates = {key: tuple(int(n) for n in m.groups() if n) for key, m in matches.items() if m}
    if len(set(dates.values())) > 1:
        keys, fix = " and under ".join(dates), "Rename one, or give the folder below it as input."
        raise DaysError(f"{path} has different dates under {keys}, so its day is not clear. {fix}")
    return _number(path, "{:04}-{:02}-{:02}".format(*min(dates.values()))) if dates else None


def _refuse_unsettled(folder: Place) -> None:
    """Refuse a table whose files are not just its rows."""
    if (folder / "_temporary").exists() and not (folder / "_SUCCESS").exists():
        why = "so the job that writes it has not finished, and parts may be missing"
        raise DaysError(f"{folder} holds _temporary, {why}. Wait for that job, or run it again.")
    for log in folder.glob("_delta_log/[0-9]*"):
        if "checkpoint" in log.name or (log.suffix == ".json" and b'"remove"' in log.read_bytes()):
            raise _versioned(folder, "a Delta table")


def _versioned(folder: Place, kind: str) -> DaysError:
    why = "which keeps the files of rows that were removed or rewritten"
    return DaysError(f"{folder} is {kind}, {why}. Export it as plain Parquet.")


def _parts(folder: Place) -> list[Place]:
    """List the files of one day: a single file, or the parts that Spark or Arrow wrote."""
    # A folder with nothing to read in it may be the one that was made for the output.
    entries = [entry for entry in data_entries(folder) if not _is_hollow(entry)]
    if not entries:
        raise DaysError(f"{folder} holds no data. Check the path, or download it again.")
    _refuse_unsettled(folder)
    for entry in entries:
        _refuse_unfinished(entry)
    for entry in folder.glob(".*"):  # rsync hides a file until it is whole
        if _PART.fullmatch(entry.name[1:]) and re.fullmatch(r"\.\w{6}", entry.suffix):
            raise _unfinished(entry)
    names = {entry.name for entry in entries}
    for entry in entries:
        if entry.suffix and entry.stem in names:
            raise holds_both(folder / entry.stem, entry, "so those rows may be read twice")
    stems = {re.sub(f"{SUFFIXES}$", "", entry.name) for entry in entries}
    are_files = len(stems) == len(entries) and not any(entry.is_dir() for entry in entries)
    # In a table's folder every writer has its own way to name the parts.
    in_table = _is_partition(folder) and not any(re.match(_COPY, stem) for stem in stems)
    if are_files and (len(entries) == 1 or in_table or all(map(_PART.fullmatch, stems))):
        return entries
    raise DaysError(
        f"Cannot tell what to read in {folder}, which holds {short_list(entries)}. "
        "Give one of those, name the days as day_0 or 2024-01-31.csv is, or put them in folders "
        "named as dt=2024-01-31 is."
    )


def _listed(folder: Place) -> list[Place]:
    """List the entries that sparkfit did not write, in natural order: part-2 before part-10."""
    names = sorted(entry.name for entry in folder.iterdir() if not _OURS.fullmatch(entry.name))
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    entries = (folder / name for name in names)
    return [e for e in entries if not any(_may(e / mark, os.F_OK) for mark in _OUTPUT_MARKS)]


def _may(path: Place, mode: int) -> bool:
    return os.access(path, mode) if isinstance(path, Path) else path.exists()


def data_entries(folder: Place) -> list[Place]:
    """List the entries that may be data."""
    entries = (entry for entry in _listed(folder) if not _NOT_DATA.fullmatch(entry.name))
    return [entry for entry in entries if not _ABOUT_A_DAY.fullmatch(entry.name)]


def _is_hollow(entry: Place) -> bool:
    return entry.is_dir() and not entry.is_symlink() and all(map(_is_hollow, data_entries(entry)))


def _day_number(path: Place, pattern: re.Pattern[str]) -> int | None:
    match = pattern.fullmatch(path.name)
    return _number(path, match[1]) if match else None


def _number(path: Place, text: str) -> int:
    try:
        return date.fromisoformat(text).toordinal() if "-" in text else int(text)
    except ValueError:
        raise DaysError(f"{path}: {text} is not a date. Rename it.") from None


def short_list(paths: Sequence[Place]) -> str:
    """Name the first five paths, and count the rest."""
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return ", ".join(path.name for path in paths[:5]) + more


def place_of(path: Place) -> tuple[str, tuple[str, ...], str]:
    """A file's day, other partitions and name, which outlast a move or a rewrite of the logs."""
    names = [unquote(name) for name in takewhile(_PARTITION.fullmatch, path.parts[-2::-1])]
    folders = (re.sub(r"=0+(?=\d)", "=", name.lower()) for name in names if not _is_date(name))
    return _day_name(path, names), tuple(sorted(folders)), path.name.partition(".")[0]


def _day_name(path: Place, folders: list[str]) -> str:
    """The innermost date, as the folders above the input may have others."""
    named = [match[1] for match in map(_DAY.fullmatch, path.parts[:-3:-1]) if match]
    if named and "-" in named[0]:
        return named[0]
    with suppress(DaysError):
        for depth in range(len(folders)):
            number = _date_of(path, folders[: depth + 1])
            if number:
                return date.fromordinal(number).isoformat()
    if named:
        return f"day_{int(named[0])}"
    return next((match[1] for match in map(_DATED.fullmatch, path.parts[:-3:-1]) if match), "")


def _is_date(folder: str) -> bool:
    """Whether it is a date or a part of one, and has no time of day."""
    key, _, value = folder.lower().partition("=")
    is_part = any(key in keys for keys in _DATE_KEYS)
    return is_part or re.fullmatch(r"(19|20)\d\d([-_/.]\d\d?[-_/.]\d\d?|\d{4})", value) is not None
