"""Which files are the input, and which day each belongs to, by their names alone.

A bundle for NVIDIA's job runs a copy of this file, so that run.sh reads the files that were
planned. NVIDIA's image has Python 3.7 and no sparkfit, so it uses only that standard library.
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
    return _DAY.match(path.name) is not None


def find_days(folder: Path) -> tuple[list[tuple[int | None, list[Path]]], list[Path]]:
    """Each day's number and files, and the entries that were left out. A file is one day."""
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
    """The files of one day: a single file, or the parts that Spark or Arrow wrote."""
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
        f"Cannot tell what to read in {folder}, which holds {some(entries)}. "
        "Give one file, or name the files day_0, day_1 and so on."
    )


def _entries(folder: Path) -> list[Path]:
    """What may be data, with numbers in the names ordered as numbers."""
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


def some(paths: Sequence[Path]) -> str:
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return ", ".join(path.name for path in paths[:5]) + more


def _list_for_nvidia(root: Path) -> None:
    """Print each day's one file, followed by a NUL."""
    days, left_out = find_days(root)
    if left_out:
        print(f"sparkfit: Not read from {root}: {some(left_out)}.", file=sys.stderr)
    for _, files in days:
        if len(files) > 1:
            raise DaysError(
                f"NVIDIA's job takes one file a day, not {some(files)}. Use --job builtin."
            )
        sys.stdout.buffer.write(os.fsencode(files[0]) + b"\0")


if __name__ == "__main__":
    try:
        _list_for_nvidia(Path(sys.argv[1]))
    except (DaysError, OSError) as error:
        sys.exit(f"sparkfit: error: {error}")
