"""Which input rows an earlier run has counted, so that a day that is given twice counts once.

A file is known by its place and by a mark of its rows, which stays the same when the file is
converted or respelt. An output lists how many of each file's first rows were counted.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkfit.findings import Finding, listed
from sparkfit.output.layout import Counted


class ReadFile(NamedTuple):
    place: str  # from `days.place_of`
    mark: str
    rows: int


class Counting(NamedTuple):
    fresh: tuple[range, ...]  # the rows to add to the earlier counts
    counted: Counted  # once they are added
    findings: list[Finding]


def counting(
    files: Sequence[ReadFile], deciding: int, earlier: Counted, is_whole: bool
) -> Counting:
    """Of the first `deciding` rows, find those that are new.

    A dated folder in which files went and others came was written again. Its new files then take
    the place of as many rows as went, unless the input is not the `is_whole` folder.
    """
    left = {place: Counter(marks) for place, marks in earlier.items()}
    known = [_take(left.get(file.place, Counter()), file.mark, file.rows) for file in files]
    rewritten = set()
    for number, file in enumerate(files):
        if is_whole and file.mark not in earlier.get(file.place, ()):
            for marks in _same_hours(file.place, left):
                for mark in marks:
                    known[number] += _take(marks, mark, file.rows - known[number])
            if known[number]:
                rewritten.add(_date(file.place))

    fresh, first, repeated = list[range](), 0, 0
    for file, old in zip(files, known, strict=True):
        used = min(max(deciding - first, 0), file.rows)
        if old < used:
            follows = fresh and fresh[-1].stop == first + old
            fresh.append(range(fresh.pop().start if follows else first + old, first + used))
        left.setdefault(file.place, Counter())[file.mark] += max(old, used)
        first, repeated = first + file.rows, repeated + min(old, used)
    counted = {place: dict(+marks) for place, marks in left.items() if +marks}
    return Counting(tuple(fresh), counted, _notes(repeated, sorted(rewritten)))


def _take(marks: Counter[str], mark: str, most: int) -> int:
    if taken := min(marks[mark], most):
        marks[mark] -= taken
    return taken


def _date(place: str) -> str:
    return place.partition("/")[0]


def _same_hours(place: str, left: Mapping[str, Counter[str]]) -> list[Counter[str]]:
    """The files of that date which were in the same folder, in one above it, or in one below."""
    if not (date := _date(place)):
        return []
    names = set(place.split("/"))
    same_date = ((set(p.split("/")), marks) for p, marks in left.items() if p.startswith(date))
    return [marks for others, marks in same_date if others <= names or others >= names]


def _notes(repeated: int, rewritten: Sequence[str]) -> list[Finding]:
    if not repeated:
        return []
    message = f"{repeated:,} of these rows were counted by an earlier run, and do not count again."
    if not rewritten:
        return [Finding.info("days-repeated", message)]
    message += (
        f" The files of {listed(rewritten)} have changed, and are taken to replace the others."
    )
    fix = "If they only add late rows, give each day's folder with its earlier files too."
    return [Finding.warning("days-repeated", message, fix)]
