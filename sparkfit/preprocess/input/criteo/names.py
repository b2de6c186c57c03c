"""Tell which column is which from the names in a header or a Parquet schema."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.schema import CATEGORICAL, CRITEO, DENSE

COLUMNS = CRITEO.names
MAX_COLUMNS = 64
EXPECTED = "Criteo rows have a label, 13 integers and 26 hashes."
OTHER_LOGS = (
    "If these are not Criteo's logs, draft a profile of their columns with "
    "`sparkfit inspect PATH --save FILE`, and give that file as --dataset."
)

# Each kind of column: a pattern for its names, how many there must be, and its name in messages.
_ROLES = (
    (r"label|labels|click|clicked|target|y", 1, "label"),
    (r"(?:i|int|integer|num|numerical|dense)_?(?:feature|f)?_?(\d{1,3})", DENSE, "integer"),
    (r"(?:c|cat|categorical|sparse)_?(?:feature|f)?_?(\d{1,3})", CATEGORICAL, "categorical"),
)


def by_name(path: Path, names: Sequence[str]) -> tuple[int, ...]:
    """Return the positions of COLUMNS. Numbered columns go by their numbers, in any order.

    The first rule that applies decides:

    1. With no label named, forty names in a series, such as Spark's _c0 to _c39, are the columns.
    2. The usual names, such as label, I1 and cat_0, give each column's kind.
    3. Beside a label, a series of 13 names is the integers and one of 26 the hashes. One of 39 is
       both.
    4. Forty other names are in the file's order, but each series among them is sorted.
    """
    check_width(path, len(names))
    plain = [re.sub(r"[ -]", "_", name.strip().lower()) for name in names]
    series = _series(plain)
    found = []
    for pattern, _, _ in _ROLES:
        matches = ((re.fullmatch(pattern, name), at) for at, name in enumerate(plain))
        found.append(sorted((int(m[1]) if m.groups() else 0, at) for m, at in matches if m))
    counts = [len({number for number, _ in role}) for role in found]
    for each in series:
        if len(each) >= len(COLUMNS) and not found[0]:
            return tuple(each[: len(COLUMNS)])
    if counts == [len(role) for role in found] == [1, DENSE, CATEGORICAL]:
        return tuple(at for role in found for _, at in role)
    if counts == [0, DENSE, CATEGORICAL]:
        raise no_labels(path)

    long = max(_long(series), _long(_series(plain, varying=r"[0-9].*")), key=len)
    if list(map(len, long)) in ([DENSE, CATEGORICAL], [DENSE + CATEGORICAL]):
        features = [at for each in long for at in each]
        labels = [at for _, at in found[0]] or list({*range(len(names))} - {*features})
        if not labels:
            raise no_labels(path)
        if len(labels) == 1:
            return (*labels, *features)
    elif len(names) == len(COLUMNS) and found[0] in ([], [(0, 0)]) and counts[1:] == [0, 0]:
        return _sorted_within(series)
    seen = ", ".join(f"{len(role)} {_ROLES[n][2]}" for n, role in enumerate(found))
    raise UsageError(
        f"{path}: its {len(names)} column names give {seen} columns. {EXPECTED} "
        f"Name them label, I1..I13 and C1..C26, each once. {OTHER_LOGS}"
    )


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(int(digits[:18]) for digits in re.findall(r"[0-9]+", name))


def _series(names: Sequence[str], varying: str = r"[0-9]+") -> list[list[int]]:
    """Group the positions of the names that differ only in `varying`, and sort each by number."""
    groups = defaultdict(list)
    for at in sorted(range(len(names)), key=lambda at: _numbers(names[at])):
        groups[re.sub(varying, "0", names[at])].append(at)
    return [g for g in groups.values() if len({_numbers(names[at]) for at in g}) == len(g)]


def _long(series: Sequence[list[int]]) -> list[list[int]]:
    return sorted((each for each in series if len(each) >= DENSE), key=len)


def _sorted_within(series: Sequence[list[int]]) -> tuple[int, ...]:
    """Sort each series among its own places."""
    columns = list(range(len(COLUMNS)))
    for each in series:
        for place, at in zip(sorted(each), each, strict=True):
            columns[place] = at
    return tuple(columns)


def check_width(path: Path, fields: int) -> None:
    if fields > MAX_COLUMNS:
        raise UsageError(
            f"{path} has {fields:,} columns, over the limit of {MAX_COLUMNS}. {EXPECTED} "
            f"Drop the others. {OTHER_LOGS}"
        )


def no_labels(path: Path) -> UsageError:
    return UsageError(
        f"{path} has no label column, like Kaggle's test.txt. Training needs labels: "
        "use train.txt, or name the label column `label` in a header."
    )
