"""Work out the separator of a file of Criteo's logs, and which column is which.

The first 32 KiB of text give the separator and show whether there is a header. Columns are
identified by name if there is a header or a Parquet schema, and otherwise by position.
"""

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.units import plural
from sparkfit.preprocess.input.criteo.names import (
    COLUMNS,
    EXPECTED,
    OTHER_LOGS,
    by_name,
    check_width,
    no_labels,
)
from sparkfit.preprocess.input.dataset import Encoding
from sparkfit.preprocess.input.layout import (
    NO_VALUE,
    SEPARATORS,
    Layout,
    NoRows,
    head_of,
    open_parquet,
    preprocessed,
)
from sparkfit.preprocess.schema import CATEGORICAL, DENSE, Schema

MAX_LINE_BYTES = 4096
MOST_STRIPPED = CATEGORICAL // 2  # assumed: a line that lacks more fields than this was cut
_HEAD_BYTES = 32 * 1024
_HASH = re.compile(r"[0-9a-fA-F]{8}")
_STRIPPED_SHARE = 0.05  # assumed: fewer short lines than this are more likely damage


def sniff(path: Path, schema: Schema) -> tuple[Encoding, Layout]:
    encoding, head = head_of(path, _HEAD_BYTES)
    if encoding != "parquet":
        return encoding, _text_layout(path, head)
    fields, _, groups = open_parquet(path)
    names = tuple(fields.names)
    columns = by_name(path, names)
    types = tuple(str(fields.types[at]) for at in columns)
    return encoding, Layout(columns, len(names), names, row_groups=groups, types=types)


def looks_stripped(layout: Layout, cells: Sequence[str]) -> bool:
    """Tell whether a line could be whole but for the separators of its last, missing hashes."""
    return 0 < layout.fields - len(cells) <= MOST_STRIPPED and bool(_HASH.fullmatch(cells[-1]))


def restore_separators(fields: int) -> str:
    """The fix for lines that an editor has shortened."""
    return (
        "If the separators at the ends of lines were stripped, put them back, so that each line has"
        f" {fields} fields. For tabs: awk -F '\\t' -v OFS='\\t' '{{NF = {fields}}} 1' FILE >NEW"
    )


def _text_layout(path: Path, head: bytes) -> Layout:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[start:].decode("latin-1").split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES:
            raise UsageError(
                f"{path}, line {number}: the line is over the limit of {MAX_LINE_BYTES:,} bytes. "
                f"Check the path. {EXPECTED} {OTHER_LOGS}"
            )
    if len(head) == _HEAD_BYTES:
        lines.pop()  # It is probably incomplete.
    separator = max(SEPARATORS, key=lambda mark: _width(lines, mark))
    table = [[field.strip(' \t\r"') for field in line.split(separator)] for line in lines]
    filled = [number for number, row in enumerate(table) if any(row)]
    no_rows = UsageError if len(head) == _HEAD_BYTES else NoRows
    if not filled:
        what = "is empty" if no_rows is NoRows else "starts with 32 KiB of blank lines"
        raise no_rows(f"{path} {what}. Download it again, or move it out of the input.")

    # Find the first line that looks like a row or a header. Titles and notes above it are skipped.
    top = next(
        (n for n in filled if sum(map(bool, table[n])) > DENSE or table[n][0] in ("0", "1")), 0
    )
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
    columns, fields = (by_name(path, names), len(names)) if names else _by_position(path, rows)
    start += sum(len(line) + 1 for line in lines[:top])
    layout = Layout(columns, fields, names, separator, start)
    _reject_ids(path, layout, rows)
    # One line that ends with a separator shows that they were not stripped.
    short = sum(looks_stripped(layout, row) for row in rows) if all(row[-1] for row in rows) else 0
    return replace(layout, stripped=short >= max(2, _STRIPPED_SHARE * len(rows)))


def _width(lines: Sequence[str], separator: str) -> int:
    # Without the cap, the spaces that pad a real separator could outnumber it and be chosen.
    return min(max(line.count(separator) for line in lines), len(COLUMNS) - 2)


def _names_among(path: Path, notes: Sequence[str], fields: int) -> tuple[str, ...]:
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


def _by_position(path: Path, rows: Sequence[Sequence[str]]) -> tuple[tuple[int, ...], int]:
    """Return the columns' positions and the number of fields, for a file without a header."""
    widths = [len(row) for row in rows]
    wanted = len(COLUMNS)
    # Rows that were cut short must not decide the layout.
    fields = wanted if wanted in widths else sorted(widths)[len(widths) // 2]
    check_width(path, fields)
    rows = [row for row in rows if len(row) == fields]

    def holds_labels(column: int) -> bool:
        return 2 * sum(row[column] in ("0", "1", "0.0", "1.0") for row in rows) > len(rows)

    def holds_hashes(column: int) -> bool:
        return 2 * sum(len(row[column]) == 8 for row in rows) > len(rows)

    if fields == wanted:
        return tuple(range(wanted)), fields
    if fields == wanted + 1:
        if holds_labels(1) and not holds_hashes(1 + DENSE) and holds_hashes(2 + DENSE):
            return tuple(range(1, fields)), fields  # An id column comes first.
        if holds_hashes(1 + DENSE) and not any(row[-1] for row in rows):
            return tuple(range(wanted)), fields  # A separator ends each line.
    if fields == wanted - 1 and holds_hashes(DENSE):
        raise no_labels(path)
    restore = f" {restore_separators(wanted)}" if 0 < wanted - fields <= MOST_STRIPPED else ""
    raise UsageError(
        f"{path}: its rows have {plural(fields, 'field')}, not {wanted}. "
        f"{EXPECTED} Check the path, or add a header that names them label, I1..I13, C1..C26."
        f"{restore} {OTHER_LOGS}"
    )


def _reject_ids(path: Path, layout: Layout, rows: Sequence[Sequence[str]]) -> None:
    """Refuse a file whose categorical cells are mostly short decimal numbers, not hashes."""
    cells = [
        row[at] for row in rows if len(row) == layout.fields for at in layout.columns[1 + DENSE :]
    ]
    filled = [cell for cell in cells if cell]
    if 2 * sum(cell.isdigit() and len(cell) < 7 for cell in filled) > len(filled):
        raise preprocessed(path)
