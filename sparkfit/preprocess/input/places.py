"""Where in the logs a file is, in terms that stay the same when the logs are moved or rewritten."""

import re
from contextlib import suppress
from datetime import date
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from sparkfit.preprocess.input.days import DATE_KEYS, DAY, PARTITION, DaysError, date_of


def place_of(path: Path) -> tuple[str, tuple[str, ...], str]:
    """The `day`, `folders` and `name` of its FileRows."""
    names = [unquote(name) for name in takewhile(PARTITION.fullmatch, path.parts[-2::-1])]
    folders = sorted(
        re.sub(r"=0+(?=\d)", "=", name.lower()) for name in names if not _is_date(name)
    )
    return _day(path, names), tuple(folders), path.name.partition(".")[0]


def _day(path: Path, folders: list[str]) -> str:
    """The innermost date, as the folders above the input may have others."""
    named = [match[1] for name in path.parts[:-3:-1] if (match := DAY.fullmatch(name))]
    if named and "-" in named[0]:
        return named[0]
    with suppress(DaysError):
        for depth in range(len(folders)):
            if number := date_of(path, folders[: depth + 1]):
                return date.fromordinal(number).isoformat()
    return f"day_{int(named[0])}" if named and "-" not in named[0] else ""


def _is_date(folder: str) -> bool:
    """Whether it is a date or a part of one, and has no time of day."""
    key, _, value = folder.lower().partition("=")
    is_part = any(key in keys for keys in DATE_KEYS)
    return is_part or re.fullmatch(r"(19|20)\d\d([-_/.]\d\d?[-_/.]\d\d?|\d{4})", value) is not None
