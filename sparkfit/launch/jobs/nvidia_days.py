"""The input as NVIDIA's job wants it: day_0, day_1 and so on, and the last day's two halves."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.launch.bundle import say
from sparkfit.preprocess.input.days import DaysError, find_days, short_list

_FIELDS, _END_BYTES = 40, 4096


def find(root: Path) -> list[Path]:
    """Each day's file, by the rule with which the input was planned."""
    try:
        days, left_out = find_days(root)
    except (DaysError, OSError) as error:
        raise UsageError(str(error)) from None
    if left_out:
        say(f"Not read from {root}: {short_list(left_out)}.")
    for _, files in days:
        if len(files) > 1:
            raise UsageError(
                f"NVIDIA's job takes one file a day, not {short_list(files)}. Use --job builtin."
            )
        _check_ends(Path(str(files[0])))
    return [Path(str(files[0])) for _, files in days]


def _check_ends(day: Path) -> None:
    """Spark would read any other layout as rows of nulls, and a cut line as a shorter row."""
    with day.open("rb") as file:
        first = file.readline(_END_BYTES)
        file.seek(max(0, day.stat().st_size - _END_BYTES))
        last = [b"", *filter(bytes.strip, file)][-1]
    for fields in (first.split(b"\t"), last.split(b"\t")):
        if len(fields) != _FIELDS or not fields[0].endswith((b"0", b"1")):
            raise UsageError(
                f"{day} is compressed, cut short, or not 40 tab-separated fields with no header. "
                "For the cause, run sparkfit inspect. The built-in job reads more layouts."
            )


def lay_out(days: list[Path], folder: Path) -> list[Path]:
    """Number the days without a gap. A single file gives six sevenths to train."""
    folder.mkdir(exist_ok=True)
    if len(days) > 1:
        for number, day in enumerate(days):
            link(folder / f"day_{number}", day)
        return days
    train = _count(days[0]) * 6 // 7
    return [
        _copy(days[0], 0, train, folder / "day_0"),
        _copy(days[0], train, None, folder / "day_1"),
    ]


def write_half(day: Path, is_first: bool, folder: Path) -> None:
    half = _count(day) // 2
    if not half:
        raise UsageError("The last day needs at least 2 rows, for test and validation.")
    folder.mkdir(exist_ok=True)
    _copy(day, 0 if is_first else half, half if is_first else None, folder / "day_0")


def link(name: Path, target: Path) -> None:
    if os.path.lexists(name):
        name.unlink()
    name.symlink_to(target)


def _rows(day: Path) -> Iterator[bytes]:
    with day.open("rb") as file:
        yield from filter(bytes.strip, file)


def _count(day: Path) -> int:
    return sum(1 for _ in _rows(day))


def _copy(day: Path, start: int, stop: int | None, target: Path) -> Path:
    with target.open("wb") as file:
        file.writelines(islice(_rows(day), start, stop))
    return target
