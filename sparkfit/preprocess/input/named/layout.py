"""Find the columns that a profile names, in a CSV file's header or in a Parquet file's schema."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice
from statistics import mode
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.dataset import Encoding, column_bytes
from sparkfit.preprocess.input.layout import NO_VALUE, SEPARATORS, Layout, NoRows, head_of
from sparkfit.preprocess.schema import Role, Schema
from sparkfit.storage.places import Place

MAX_ROW_BYTES = 128 * 1024
_HEAD_ROWS = 100  # The header is sought among so many.
_TYPES = {"label": "numbers or booleans", "dense": "numbers or strings"}
_TYPES |= {"categorical": "integers or strings", "keep": "numbers or timestamps"}


def sniff(path: Place, schema: Schema | None) -> tuple[Encoding, Layout]:
    """Detect a file's encoding and layout. Without a schema, all its columns are taken."""
    encoding, head = head_of(path, 2 * MAX_ROW_BYTES)
    return encoding, _parquet(path, schema) if encoding == "parquet" else _csv(path, head, schema)


def has_column(path: Place, name: str) -> bool:
    """A file that cannot be read is taken to have it, so that its fault is reported."""
    with suppress(UsageError):
        return name in sniff(path, None)[1].names
    return True


def unusable(kind: Any, role: Role) -> str | None:
    """Say why a column of this Arrow type cannot have a role, as a clause, or return None."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_nested(kind):
        return f"it has type {kind}, and sparkfit takes one value for each row"
    if role == "keep" and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return None
    is_other = pa.types.is_temporal(kind) or isinstance(kind, pa.BaseExtensionType)
    if is_other or (role == "categorical" and pa.types.is_decimal(kind) and kind.scale):
        return f"it has type {kind}, not {_TYPES[role]}"
    return None


def _parquet(path: Place, schema: Schema | None) -> Layout:
    import pyarrow as pa

    layout, fields, footer = Layout.of_parquet(path)
    if schema is None:
        return layout
    columns = _positions(path, layout.names, schema)
    for name in schema.names:
        if cause := unusable(fields.field(name).type, schema.role(name)):
            fix = "Leave it out of the profile, or make a flat column of it first."
            raise UsageError(f"{path}: the column {name!r} cannot be used: {cause}. {fix}")
    row_bytes = 8 * len(columns)
    if rows := max(layout.row_groups, default=0):
        group, used = footer.row_group(layout.row_groups.index(rows)), set(schema.names)
        chunks = map(group.column, range(group.num_columns))
        size = sum(column_bytes(chunk) for chunk in chunks if chunk.path_in_schema in used)
        row_bytes = max(row_bytes, round(size / rows))
    kinds = (fields.field(name).type for name in schema.categorical)
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    integers = tuple(any(test(getattr(k, "value_type", k)) for test in numeric) for k in kinds)
    return replace(layout, columns=columns, row_bytes=row_bytes, integers=integers)


def _csv(path: Place, head: bytes, schema: Schema | None) -> Layout:
    bom = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[bom:].splitlines(keepends=True)
    if any(len(line) > MAX_ROW_BYTES for line in lines):
        fix = "Check the path, or save the columns as Parquet."
        raise UsageError(f"{path} has a row over the limit of {MAX_ROW_BYTES:,} bytes. {fix}")
    if not head[bom:].strip():
        raise NoRows(f"{path} is empty. Download it again, or move it out of the input.")
    wanted = set(schema.names if schema else ())

    def headers() -> Iterator[tuple[tuple[int, ...], str, tuple[str, ...], int]]:
        """Yield each row as each separator cuts it, with how much it looks like the header."""
        for separator in SEPARATORS:
            rows = list(islice(_rows(lines, separator), _HEAD_ROWS))
            usual = mode(len(names) for names, _ in rows[len(rows) // 2 :]) if rows else 0
            for names, line in rows:
                fits = len(names) == usual > 1 and 2 * sum(map(bool, names)) > usual
                score = (len(wanted & {*names}), fits, separator != " ", -line, len(names))
                yield score, separator, names, line

    best = max(headers(), key=lambda each: each[0], default=((0, 0), ",", (), 0))
    (matches, fits, *_), separator, names, line = best
    rows = list(islice(_rows(lines, separator), _HEAD_ROWS))
    if not (matches or (fits and _is_header(names, [cells for cells, at in rows if at > line]))):
        fix = "Put one on every file, with the same separator as the rows."
        raise UsageError(f"{path} has no header that names its columns. {fix}")
    columns = _positions(path, names, schema) if schema else tuple(range(len(names)))
    for cells, at in rows:
        if at < line and len(cells) == len(names) and 2 * sum(map(bool, cells)) > len(names):
            cause = f"this looks like a row, and comes before the header on line {line}"
            fix = "Move the header to the top, or delete what is above it."
            raise UsageError(f"{path}, line {at}: {cause}. {fix}")
    start = bom + sum(map(len, lines[:line]))
    if not (body := head[start:]).strip():
        raise NoRows(f"{path} has a header and no rows after it. Move it out of the input.")
    row_bytes = max(len(names), len(body) // (len(lines) - line))
    layout = Layout(columns, len(names), names, separator, start, row_bytes=row_bytes)
    return replace(layout, padded=_is_padded(body, separator.encode()))


def _is_header(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Names may be numbers, if they count the columns or if a word stands above numbers."""
    if not any(map(_is_number, names)) or list(names) == list(map(str, range(len(names)))):
        return True
    whole = [row for row in rows if len(row) == len(names)]
    return any(
        not _is_number(name) and name.lower() not in NO_VALUE and all(map(_is_number, below))
        for name, *below in zip(names, *whole, strict=True)
        if len(below) > 1
    )


def _is_padded(text: bytes, separator: bytes) -> bool:
    bare = re.sub(rb'"[^"]*"', b"q", text)
    spaces = max(bare.count(separator + b" "), bare.count(b" " + separator))
    return separator != b" " and 4 * spaces > 3 * bare.count(separator)


def _rows(lines: Sequence[bytes], separator: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield the cells of each row that has any, and the number of lines up to its end."""
    text = (line.decode(errors="replace") for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # The reader reports a quote that never closes.
        for row in reader:
            if any(cells := tuple(cell.strip() for cell in row)):
                yield cells, reader.line_num


def _is_number(cell: str) -> bool:
    is_boolean = cell.lower() in ("true", "false")
    return is_boolean or cell.removeprefix("-").replace(".", "", 1).isdecimal()


def _positions(path: Place, names: Sequence[str], schema: Schema) -> tuple[int, ...]:
    for name in schema.names:
        if names.count(name) > 1:
            raise UsageError(f"{path} has two columns named {name!r}. Rename one.")
        if name not in names:
            others = {each.lower(): each for each in names if each not in schema.names}
            near = get_close_matches(name.lower(), others, n=1)
            hint = f" Is it {others[near[0]]!r}?" if near else ""
            if any(part.startswith(f"{name}=") for part in path.parent.parts):
                hint = " A folder's key is not read as a column."
            fix = "Correct the profile, or add the column to every file."
            raise UsageError(f"{path} has no column {name!r}, which the profile names.{hint} {fix}")
    return tuple(map(names.index, schema.names))
