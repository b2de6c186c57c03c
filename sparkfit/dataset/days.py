"""Decide from their names alone which files are the input, and which day each belongs to.

A bundle for NVIDIA's job runs a copy of this file, so that run.sh reads the files that were
planned. NVIDIA's image has Python 3.7 and no sparkfit, so this file may use only the standard
library of Python 3.7.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path

_SUFFIXES = r"(?:\.(?:txt|tsv|csv|gz|gzip|parquet|pq|snappy|zstd|c\d{3}|bz2|xz|zst|zip))*"
_DAY = re.compile(rf"(?i)day[_=-]?(\d{{4}}-\d\d-\d\d|\d{{1,6}}){_SUFFIXES}")
_NOT_DATA = re.compile(r"(?i)[._].*|(readme|licen[sc]e|md5sum|sha\d+sum).*|.*\.(md|json|md5|sh|py)")


class DaysError(ValueError):
    """The names do not say what to read. The message has the cause and the fix."""


def is_day(path: Path) -> bool:
    return _DAY.fullmatch(path.name) is not None


def resembles_day(path: Path) -> bool:
    """Tell whether the name starts like a day's, as that of an unfinished download does."""
    return _DAY.match(path.name) is not None


def find_days(folder: Path) -> tuple[list[tuple[int | None, list[Path]]], list[Path]]:
    """Return each day's number and files, and the folder's entries that are not read.

    The first rule that applies decides:

    1. A path that is not a folder is one day.
    2. Entries named like day_3 or day=2015-02-15 are the days. Each is a file or a folder of parts.
    3. A single file named train, as in Kaggle's download, is one day.
    4. A subfolder named data is searched by these same rules.
    5. The folder's files are the parts of one day.

    A day's number is None if its name does not give one.
    """
    if not folder.is_dir():
        return [(_day_number(folder), [folder])], []
    entries = _entries(folder)
    numbered: dict[int, Path] = {}
    for entry in entries:
        number = _day_number(entry)
        if number is not None and numbered.setdefault(number, entry) != entry:
            raise DaysError(
                f"{folder} holds both {numbered[number].name} and {entry.name}, so that day "
                "would be read twice. Move one of them away."
            )
    if numbered:
        return (
            [(n, _parts(e) if e.is_dir() else [e]) for n, e in sorted(numbered.items())],
            [entry for entry in entries if entry not in numbered.values()],
        )
    train = [e for e in entries if re.fullmatch(f"(?i)train{_SUFFIXES}", e.name) and e.is_file()]
    if len(train) == 1:
        return [(None, train)], [entry for entry in entries if entry not in train]
    if folder / "data" in entries and (folder / "data").is_dir():  # Hugging Face's repository
        days, left_out = find_days(folder / "data")
        return days, left_out + [entry for entry in entries if entry.name != "data"]
    return [(None, _parts(folder))], []


def _parts(folder: Path) -> list[Path]:
    """List the files of one day: a single file, or the parts that Spark or Arrow wrote."""
    entries = _entries(folder)
    if not entries:
        raise DaysError(f"{folder} holds no data. Check the path, or download it again.")
    unfinished = [e for e in entries if e.suffix in (".incomplete", ".part", ".crdownload")]
    if unfinished:
        raise DaysError(f"{unfinished[0]} is an unfinished download. Let it finish, or delete it.")
    stems = {re.sub(f"{_SUFFIXES}$", "", entry.name) for entry in entries}
    if len(stems) == len(entries) and not any(entry.is_dir() for entry in entries):
        parts = [re.fullmatch(r"(part|data|train)[_.-]\d.*|\d+(_\d+)?", stem) for stem in stems]
        if len(entries) == 1 or all(parts):
            return entries
    raise DaysError(
        f"Cannot tell what to read in {folder}, which holds {short_list(entries)}. "
        "Give one file, or name the files day_0, day_1 and so on."
    )


def _entries(folder: Path) -> list[Path]:
    """List the entries that may be data, in natural order: part-2 comes before part-10."""
    names = sorted(e.name for e in folder.iterdir() if not _NOT_DATA.fullmatch(e.name))
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [folder / name for name in names]


def _day_number(path: Path) -> int | None:
    match = _DAY.fullmatch(path.name)
    if not match:
        return None
    try:
        return date.fromisoformat(match[1]).toordinal() if "-" in match[1] else int(match[1])
    except ValueError:
        raise DaysError(f"{path}: {match[1]} is not a date. Rename it.") from None


def short_list(paths: Sequence[Path]) -> str:
    """Name the first five paths, and count the rest."""
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return ", ".join(path.name for path in paths[:5]) + more


def _list_for_nvidia(root: Path) -> None:
    """Print the path of each day's file, followed by a NUL, for run.sh to read."""
    days, left_out = find_days(root)
    if left_out:
        print(f"sparkfit: Not read from {root}: {short_list(left_out)}.", file=sys.stderr)
    for _, files in days:
        if len(files) > 1:
            raise DaysError(
                f"NVIDIA's job takes one file a day, not {short_list(files)}. Use --job builtin."
            )
        sys.stdout.buffer.write(os.fsencode(files[0]) + b"\0")


if __name__ == "__main__":
    try:
        _list_for_nvidia(Path(sys.argv[1]))
    except (DaysError, OSError) as error:
        sys.exit(f"sparkfit: error: {error}")
