"""Find the input's files, and the day and layout of each."""

from dataclasses import dataclass
from pathlib import Path

from sparkfit.dataset.days import DaysError, find_days, is_day, resembles_day, short_list
from sparkfit.dataset.layout import Layout, preprocessed, sniff
from sparkfit.dataset.model import Encoding
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.locations import absolute, is_url


@dataclass(frozen=True)
class InputFile:
    path: str  # absolute
    day: int  # the index, from 0, among the days that were found
    size: int
    mtime_ns: int
    encoding: Encoding
    layout: Layout


@dataclass(frozen=True)
class Source:
    path: str
    files: tuple[InputFile, ...]  # in input order
    # The number in each day's name: 3 for day_3, the ordinal of a date, or None if it has none.
    day_numbers: tuple[int | None, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def days(self) -> int:
        return len(self.day_numbers)


def discover(path: str) -> Source:
    """Find the input at a local file or folder. Raises UsageError if it cannot be used."""
    if not path or is_url(str(path)):
        raise UsageError(f"The input {path!r} is not a local path. Give a file or a folder.")
    root = Path(absolute(str(path)))
    try:
        for name in ("feature_spec.yaml", "model_size.json"):
            if (root / name).exists() and not any(map(is_day, root.iterdir())):
                raise preprocessed(root, f"it holds {name}")
        days, left_out = find_days(root)
        files = tuple(_describe(file, day) for day, (_, paths) in enumerate(days) for file in paths)
    except DaysError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename or root}: {error.strerror or error}. Check the path."
        ) from None
    findings = []
    if left_out:
        findings.append(
            Finding(
                "input-ignored",
                "warning" if any(map(resembles_day, left_out)) else "info",
                f"Not read from {root}: {short_list(left_out)}.",
                "Only finished downloads with labels, named day_N, are read.",
            )
        )
    return Source(str(root), files, tuple(number for number, _ in days), tuple(findings))


def _describe(path: Path, day: int) -> InputFile:
    status = path.stat()
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file. Save the data to a file first.")
    return InputFile(str(path), day, status.st_size, status.st_mtime_ns, *sniff(path))
