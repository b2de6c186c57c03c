"""The days of a folder that is already split into train, test and validation."""

import re
from pathlib import Path
from typing import NamedTuple

from sparkfit.preprocess.input.days import SUFFIXES, DaysError, data_entries, find_days, is_day
from sparkfit.preprocess.input.named.layout import has_column

Day = tuple[int | None, list[Path]]  # its number, and its files

_SPLIT = re.compile(
    r"(?i)(?:[^=]+[=_.-])?(?:(train|training)|(test|testing)|(val|valid|validation|dev|eval))"
    rf"(?:[_-](?:set|data))?(?P<shard>-\d+-of-\d+)?{SUFFIXES}"
)


class Days(NamedTuple):
    train: list[Day]  # all the days, if the folder is not split
    held_out: list[Day]  # one for the test split and one for validation, as far as they are there
    left_out: list[Path]


def split_days(folder: Path, label: str | None) -> Days:
    """Without a `label`, only the train split is read. Any other input goes by `find_days`."""
    entries = data_entries(folder) if folder.is_dir() else []
    matches = {entry: match for entry in entries if (match := _SPLIT.fullmatch(entry.name))}
    train, *others = ([entry for entry, match in matches.items() if match[n]] for n in (1, 2, 3))
    if not (train and any(others)) or any(map(is_day, entries)):
        days, left_out = find_days(folder)
        return Days(days, [], left_out)

    def days_of(named: list[Path]) -> list[Day]:
        if all(matches[entry]["shard"] for entry in named):
            return [(None, named)]
        if len(named) > 1:
            raise DaysError(
                f"{folder} holds both {named[0].name} and {named[1].name}, which are named for the "
                "same split. Move one of them away."
            )
        days, unread = find_days(named[0])
        left_out.extend(unread)
        return days

    left_out, held_out = [entry for entry in entries if entry not in matches], list[Day]()
    for named in filter(None, others):
        files = [file for _, files in days_of(named) for file in files]
        if label is not None and has_column(files[0], label):
            held_out.append((None, files))
        else:  # A competition's test set has no labels.
            left_out.extend(named)
    return Days(days_of(train), held_out, left_out)
