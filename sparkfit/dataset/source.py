"""Which files are the input, and which day each belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sparkfit.dataset.layout import Layout, preprocessed, sniff
from sparkfit.dataset.model import Encoding
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.locations import absolute, is_url

_SUFFIXES = r"(?:\.(?:txt|tsv|csv|gz|gzip|parquet|pq|snappy|zstd|c\d{3}|bz2|xz|zst|zip))*"
_DAY = re.compile(rf"(?i)day[_=-]?(\d{{4}}-\d\d-\d\d|\d{{1,6}}){_SUFFIXES}")
_NOT_DATA = re.compile(r"(?i)[._].*|(readme|licen[sc]e|md5sum|sha\d+sum).*|.*\.(md|json|md5|sh|py)")


@dataclass(frozen=True)
class InputFile:
    path: str  # absolute
    day: int  # position among the days that are there, from 0
    size: int
    mtime_ns: int
    encoding: Encoding
    layout: Layout


@dataclass(frozen=True)
class Source:
    path: str
    files: tuple[InputFile, ...]  # in input order
    # What the names call each day: 3 for day_3, a date's ordinal; None where they do not say.
    day_numbers: tuple[int | None, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def days(self) -> int:
        return len(self.day_numbers)


def discover(path: str) -> Source:
    """The input at a local file or folder, with every file's layout."""
    if not path or is_url(str(path)):
        raise UsageError(f"The input {path!r} is not a local path. Give a file or a folder.")
    root = Path(absolute(str(path)))
    try:
        days, left_out = _days(root) if root.is_dir() else ([(_day_number(root), [root])], [])
        files = tuple(_describe(file, day) for day, (_, paths) in enumerate(days) for file in paths)
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename or root}: {error.strerror or error}. Check the path."
        ) from None
    findings = []
    if left_out:
        findings.append(
            Finding(
                "input-ignored",
                "warning" if any(_DAY.match(entry.name) for entry in left_out) else "info",
                f"Not read from {root}: {_some(left_out)}.",
                "Only finished downloads with labels, named day_N, are read.",
            )
        )
    return Source(str(root), files, tuple(number for number, _ in days), tuple(findings))


def is_day(path: Path) -> bool:
    return _DAY.fullmatch(path.name) is not None


def _describe(path: Path, day: int) -> InputFile:
    status = path.stat()
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file. Save the data to a file first.")
    return InputFile(str(path), day, status.st_size, status.st_mtime_ns, *sniff(path))


def _days(folder: Path) -> tuple[list[tuple[int | None, list[Path]]], list[Path]]:
    """Each day's number and files, and the entries that were left out."""
    for name in ("feature_spec.yaml", "model_size.json"):
        if (folder / name).exists() and not any(map(is_day, folder.iterdir())):
            raise preprocessed(folder, f"it holds {name}")
    entries = _entries(folder)
    numbered: dict[int, Path] = {}
    for entry in entries:
        number = _day_number(entry)
        if number is not None and numbered.setdefault(number, entry) != entry:
            raise UsageError(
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
        days, left_out = _days(folder / "data")
        return days, left_out + [entry for entry in entries if entry.name != "data"]
    return [(None, _parts(folder))], []


def _parts(folder: Path) -> list[Path]:
    """The files of one day: a single file, or the parts that Spark or Arrow wrote."""
    entries = _entries(folder)
    if not entries:
        raise UsageError(f"{folder} holds no data. Check the path, or download it again.")
    if unfinished := [e for e in entries if e.suffix in (".incomplete", ".part", ".crdownload")]:
        raise UsageError(f"{unfinished[0]} is an unfinished download. Let it finish, or delete it.")
    stems = {re.sub(f"{_SUFFIXES}$", "", entry.name) for entry in entries}
    if len(stems) == len(entries) and not any(entry.is_dir() for entry in entries):
        parts = [re.fullmatch(r"(part|data|train)[_.-]\d.*|\d+(_\d+)?", stem) for stem in stems]
        if len(entries) == 1 or all(parts):
            return entries
    raise UsageError(
        f"Cannot tell what to read in {folder}, which holds {_some(entries)}. "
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
        raise UsageError(f"{path}: {match[1]} is not a date. Rename it.") from None


def _some(paths: Sequence[Path]) -> str:
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return ", ".join(path.name for path in paths[:5]) + more
