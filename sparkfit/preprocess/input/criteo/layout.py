"""Work out the separator of a file of Criteo's logs, and which column is which.

The first 32 KiB of text give the separator and show whether there is a header. Columns are
identified by name if there is a header or a Parquet schema, and otherwise by position.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sparkfit.base.errors import UsageError
from sparkfit.base.units import plural
from sparkfit.preprocess.input.dataset import Encoding
from sparkfit.preprocess.input.layout import NO_VALUE, SEPARATORS, Layout, NoRows, head_of
from sparkfit.preprocess.schema import CATEGORICAL, CRITEO, DENSE, Schema
from sparkfit.storage.places import Place

MAX_LINE_BYTES = 4096
TOO_LONG = f"the line is over the limit of {MAX_LINE_BYTES:,} bytes"
MOST_STRIPPED = CATEGORICAL // 2  # assumed: a line that lacks more fields than this was cut
_HEAD_BYTES = 32 * 1024
_HASH = re.compile(r"[0-9a-fA-F]{8}")
_STRIPPED_SHARE = 0.05  # assumed: fewer short lines than this are more likely damage

COLUMNS, _MAX_COLUMNS = CRITEO.names, 64
EXPECTED = "Criteo rows have a label, 13 integers and 26 hashes."
OTHER_LOGS = (
    "If these are not Criteo's logs, draft a profile of their columns with "
    "`sparkfit inspect PATH --save FILE`, and give that file as --dataset."
)

# Each kind of column, as messages call it, and a pattern for its names.
_ROLES = {
    "label": r"label|labels|click|clicked|target|y",
    "integer": r"(?:i|int|integer|num|numerical|dense)_?(?:feature|f)?_?(\d{1,3})",
    "categorical": r"(?:c|cat|categorical|sparse)_?(?:feature|f)?_?(\d{1,3})",
}


def sniff(path: Place, schema: Schema) -> tuple[Encoding, Layout]:
    encoding, head = head_of(path, _HEAD_BYTES)
    if encoding != "parquet":
        return encoding, _text_layout(path, head)
    layout, fields, _ = Layout.of_parquet(path)
    columns = _by_name(path, layout.names)
    types = tuple(str(fields.field(at).type) for at in columns)
    return encoding, replace(layout, columns=columns, types=types)


def preprocessed(path: Place | str) -> UsageError:
    cause = "is already preprocessed: its categorical columns hold small ids, not hashes"
    return UsageError(f"{path} {cause}. Give the raw click logs instead.")


def looks_stripped(layout: Layout, cells: Sequence[str]) -> bool:
    """Tell whether a line could be whole but for the separators of its last, missing hashes."""
    return 0 < layout.fields - len(cells) <= MOST_STRIPPED and bool(_HASH.fullmatch(cells[-1]))


def restore_separators(fields: int) -> str:
    """The fix for lines that an editor has shortened."""
    return (
        "If the separators at the ends of lines were stripped, put them back, so that each line has"
        f" {fields} fields. For tabs: awk -F '\\t' -v OFS='\\t' '{{NF = {fields}}} 1' FILE >NEW"
    )


def _text_layout(path: Place, head: bytes) -> Layout:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[start:].decode("latin-1").split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES:
            fix = f"Check the path. {EXPECTED} {OTHER_LOGS}"
            raise UsageError(f"{path}, line {number}: {TOO_LONG}. {fix}")
    if len(head) == _HEAD_BYTES:
        lines.pop()  # It is probably incomplete.
    widths = {mark: max(line.count(mark) for line in lines) for mark in SEPARATORS}
    # Without the cap, the spaces that pad a real separator could outnumber it and be chosen.
    separator = max(widths, key=lambda mark: min(widths[mark], len(COLUMNS) - 2))
    table = [[field.strip(' \t\r"') for field in line.split(separator)] for line in lines]
    filled = [number for number, row in enumerate(table) if any(row)]
    no_rows = UsageError if len(head) == _HEAD_BYTES else NoRows
    if not filled:
        what = "is empty" if no_rows is NoRows else "starts with 32 KiB of blank lines"
        raise no_rows(f"{path} {what}. Download it again, or move it out of the input.")

    # Find the first line that looks like a row or a header. Titles and notes above it are skipped.
    like_rows = (n for n in filled if sum(map(bool, table[n])) > DENSE or table[n][0] in ("0", "1"))
    top = next(like_rows, 0)
    header = lines[top].removeprefix("#").lstrip(" ") if lines[top][:1] == "#" else lines[top]
    names = tuple(field.strip(' \t\r"') for field in header.split(separator))
    if top in filled and _is_header(names) and sum(map(bool, names)) > DENSE:
        top += 1
    else:
        top = next((n for n in filled if n < top and not _is_note(table[n])), top)
        names = _names_among(path, lines[:top], max(map(len, table[top:])))
    rows = [table[n] for n in filled if n >= top]
    if not rows:
        raise no_rows(f"{path} has a header and no rows after it. Move it out of the input.")
    columns, fields = (_by_name(path, names), len(names)) if names else _by_position(path, rows)
    start += sum(len(line) + 1 for line in lines[:top])
    layout = Layout(columns, fields, names, separator, start)
    cells = [row[at] for row in rows if len(row) == fields for at in columns[1 + DENSE :]]
    if 2 * sum(cell.isdigit() and len(cell) < 7 for cell in cells) > sum(map(bool, cells)):
        raise preprocessed(path)
    # One line that ends with a separator shows that they were not stripped.
    short = sum(looks_stripped(layout, row) for row in rows) if all(row[-1] for row in rows) else 0
    return replace(layout, stripped=short >= max(2, _STRIPPED_SHARE * len(rows)))


def _names_among(path: Place, notes: Sequence[str], fields: int) -> tuple[str, ...]:
    """Find a header that has another separator than the rows, and so was taken for a title."""
    for note in notes:
        words = tuple(re.findall(f'[^\r"#{"".join(SEPARATORS)}]+', note))
        if len(words) > CATEGORICAL and sum(word[-1].isdigit() for word in words) >= DENSE:
            if len(words) != fields:
                raise UsageError(
                    f"{path} has {len(words)} names above rows of {fields} fields. Make that line a"
                    " header, with one name for each field and the rows' separator, or remove it."
                )
            return words
    return ()


def _is_header(row: Sequence[str]) -> bool:
    last = set(row[-len(COLUMNS) :])
    if any(last == {str(first + n) for n in range(len(COLUMNS))} for first in (0, 1)):
        return True  # pandas writes this for unnamed columns.
    # A name such as cf10 also reads as hex. A row's label and integers do not read as such names.
    names = (cell for cell in row if _is_word(cell) or re.fullmatch(r"(?i)[a-f]+\d+", cell))
    return sum(map(bool, names)) > 0.8 * len(row)


def _is_note(row: Sequence[str]) -> bool:
    """Tell a title from a damaged row, or from the end of one, which must be reported."""
    words = (cell for cell in row if _is_word(cell) and not re.fullmatch(r"(?i)[0-9a-f]+", cell))
    return any(words) and not any(map(_HASH.fullmatch, row))


def _is_word(cell: str) -> bool:
    is_number = re.fullmatch(r"(?i)(0x)?[0-9a-f]{4,}|[-+.\de]+", cell)
    return not is_number and cell.lower() not in NO_VALUE


def _by_position(path: Place, rows: Sequence[Sequence[str]]) -> tuple[tuple[int, ...], int]:
    """Return the columns' positions and the number of fields, for a file without a header."""
    widths, wanted = [len(row) for row in rows], len(COLUMNS)
    # Rows that were cut short must not decide the layout.
    fields = wanted if wanted in widths else sorted(widths)[len(widths) // 2]
    _check_width(path, fields)
    rows = [row for row in rows if len(row) == fields]

    def holds_hashes(column: int) -> bool:
        return 2 * sum(len(row[column]) == 8 for row in rows) > len(rows)

    if fields == wanted:
        return tuple(range(wanted)), fields
    if fields == wanted + 1:
        has_labels = 2 * sum(row[1] in ("0", "1", "0.0", "1.0") for row in rows) > len(rows)
        if has_labels and not holds_hashes(1 + DENSE) and holds_hashes(2 + DENSE):
            return tuple(range(1, fields)), fields  # An id column comes first.
        if holds_hashes(1 + DENSE) and not any(row[-1] for row in rows):
            return tuple(range(wanted)), fields  # A separator ends each line.
    if fields == wanted - 1 and holds_hashes(DENSE):
        raise _no_labels(path)
    restore = f" {restore_separators(wanted)}" if 0 < wanted - fields <= MOST_STRIPPED else ""
    raise UsageError(
        f"{path}: its rows have {plural(fields, 'field')}, not {wanted}. "
        f"{EXPECTED} Check the path, or add a header that names them label, I1..I13, C1..C26."
        f"{restore} {OTHER_LOGS}"
    )


def _by_name(path: Place, names: Sequence[str]) -> tuple[int, ...]:
    """Return the positions of COLUMNS. Numbered columns go by their numbers, in any order.

    The first rule that applies decides:

    1. With no label named, forty names in a series, such as Spark's _c0 to _c39, are the columns.
    2. The usual names, such as label, I1 and cat_0, give each column's kind.
    3. Beside a label, a series of 13 names is the integers and one of 26 the hashes. One of 39 is
       both.
    4. Forty other names are in the file's order, but each series among them is sorted.
    """
    _check_width(path, len(names))
    plain = [re.sub(r"[ -]", "_", name.strip().lower()) for name in names]
    series, found = _series(plain), []
    for pattern in _ROLES.values():
        matches = ((re.fullmatch(pattern, name), at) for at, name in enumerate(plain))
        found.append(sorted((int(m[1]) if m.groups() else 0, at) for m, at in matches if m))
    counts = [len({number for number, _ in role}) for role in found]
    for each in series:
        if len(each) >= len(COLUMNS) and not found[0]:
            return tuple(each[: len(COLUMNS)])
    if counts == [len(role) for role in found] == [1, DENSE, CATEGORICAL]:
        return tuple(at for role in found for _, at in role)
    if counts == [0, DENSE, CATEGORICAL]:
        raise _no_labels(path)

    long = max(_long(series), _long(_series(plain, varying=r"[0-9].*")), key=len)
    if list(map(len, long)) in ([DENSE, CATEGORICAL], [DENSE + CATEGORICAL]):
        features = [at for each in long for at in each]
        labels = [at for _, at in found[0]] or list({*range(len(names))} - {*features})
        if not labels:
            raise _no_labels(path)
        if len(labels) == 1:
            return (*labels, *features)
    elif len(names) == len(COLUMNS) and found[0] in ([], [(0, 0)]) and counts[1:] == [0, 0]:
        pairs = (pair for each in series for pair in zip(sorted(each), each, strict=True))
        moved = dict(pairs)  # Each series is sorted among its own places.
        return tuple(moved.get(place, place) for place in range(len(COLUMNS)))
    seen = ", ".join(f"{len(role)} {kind}" for kind, role in zip(_ROLES, found, strict=True))
    fix = f"{EXPECTED} Name them label, I1..I13 and C1..C26, each once. {OTHER_LOGS}"
    raise UsageError(f"{path}: its {len(names)} column names give {seen} columns. {fix}")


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


def _check_width(path: Place, fields: int) -> None:
    if fields > _MAX_COLUMNS:
        fix = f"{EXPECTED} Drop the others. {OTHER_LOGS}"
        raise UsageError(f"{path} has {fields:,} columns, over the limit of {_MAX_COLUMNS}. {fix}")


def _no_labels(path: Place) -> UsageError:
    fix = "Training needs labels: use train.txt, or name the label column `label` in a header."
    return UsageError(f"{path} has no label column, like Kaggle's test.txt. {fix}")
