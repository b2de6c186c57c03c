"""Work out one input file's encoding, its separator, and which column is which.

The first bytes give the encoding. For text, the first 32 KiB also give the separator and show
whether there is a header. Columns are identified by name if there is a header or a Parquet schema,
and otherwise by position. A file that is clearly not raw click logs is refused here, with a message
that says what it is.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkfit.dataset.model import CATEGORICAL, DENSE, Encoding
from sparkfit.errors import UsageError

COLUMNS = (
    "label",
    *(f"I{n + 1}" for n in range(DENSE)),
    *(f"C{n + 1}" for n in range(CATEGORICAL)),
)
MAX_LINE_BYTES = 4096
MAX_COLUMNS = 64
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", "\1": "^A", " ": "space"}
NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "\\n", "<na>")  # upper or lower case

_HEAD_BYTES = 32 * 1024
_EXPECTED = "Criteo rows have a label, 13 integers and 26 hashes."
_UNPACK = "Unpack it first: sparkfit reads text, gzip and Parquet."
# Files that are often given by mistake: a pattern for the first bytes, what it is, and the fix.
_FOREIGN = (
    (rb"PK\x03\x04", "a zip archive or a spreadsheet", _UNPACK),
    (rb"BZh[1-9]", "a bzip2 file", _UNPACK),
    (rb"\xfd7zXZ", "an xz file", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd file", _UNPACK),
    (rb"\x1f\x8b", "compressed twice", _UNPACK),
    (rb"PAR1", "a compressed Parquet file", "Unpack it first."),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with `git lfs pull`."),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page", "The download failed: fetch it again."),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text", "Convert it with `iconv -f UTF-16 -t UTF-8`."),
    (rb"[^\n\0]*\0", "binary, perhaps already preprocessed", "Give the raw click logs."),
    (rb"[^\n\r]*\r[^\n]+\Z", "text with CR line ends", "Convert it with `tr '\\r' '\\n'`."),
)
# Each kind of column: a pattern for its names, how many there must be, and its name in messages.
_ROLES = (
    (r"label|labels|click|clicked|target|y", 1, "label"),
    (r"(?:i|int|integer|num|numerical|dense)_?(?:feature|f)?_?(\d{1,3})", DENSE, "integer"),
    (r"(?:c|cat|categorical|sparse)_?(?:feature|f)?_?(\d{1,3})", CATEGORICAL, "categorical"),
)


@dataclass(frozen=True)
class Layout:
    columns: tuple[int, ...]  # where each of COLUMNS is among the fields
    fields: int  # in each row, including any that are not used
    names: tuple[str, ...] = ()  # from the header or the schema
    separator: str | None = None  # None for Parquet
    start: int = 0  # bytes of text before the first row: a BOM, a header
    row_groups: tuple[int, ...] = ()  # the rows in each, for Parquet


def sniff(path: Path) -> tuple[Encoding, Layout]:
    """Detect a file's encoding and layout from its content. Rows are validated by the reader."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return "parquet", _parquet_layout(path)
    if not head.startswith(b"\x1f\x8b"):
        return "text", _text_layout(path, head)
    return "gzip", _text_layout(path, _gzip_head(path))


def preprocessed(path: Path | str, reason: str) -> UsageError:
    """Make the error for an input that is a preprocessing job's output."""
    return UsageError(f"{path} is already preprocessed: {reason}. Give the raw click logs instead.")


def _gzip_head(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            return file.read(_HEAD_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        state = "truncated" if isinstance(error, EOFError) else f"damaged ({error})"
        raise UsageError(f"{path}: the gzip file is {state}. Download it again.") from None


def _parquet_layout(path: Path) -> Layout:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            names, metadata = tuple(parquet.schema_arrow.names), parquet.metadata
    except (pa.ArrowException, OSError) as error:
        raise UsageError(
            f"{path}: the Parquet file is truncated or damaged ({error}). Download it again."
        ) from None
    groups = tuple(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))
    return Layout(_by_name(path, names), len(names), names, row_groups=groups)


def _text_layout(path: Path, head: bytes) -> Layout:
    for pattern, what, fix in _FOREIGN:
        if re.match(pattern, head):
            raise UsageError(f"{path} is {what}. {fix}")
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[start:].decode("latin-1").split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES:
            raise UsageError(
                f"{path}, line {number}: the line is over the limit of {MAX_LINE_BYTES:,} bytes. "
                f"Check the path. {_EXPECTED}"
            )
    if len(head) == _HEAD_BYTES:
        lines.pop()  # it is probably incomplete
    separator = max(SEPARATORS, key=lambda mark: _width(lines, mark))
    table = [[field.strip(' \t\r"') for field in line.split(separator)] for line in lines]
    rows = [row for row in table if any(row)]
    if not rows:
        raise UsageError(f"{path} is empty. Download it again, or move it out of the input.")

    # Find the first line that looks like a row or a header. Notes above a header are skipped.
    top = next((row for row in rows if sum(map(bool, row)) > DENSE or row[0] in ("0", "1")), None)
    if top is None or not _is_header(top):
        layout = Layout(*_by_position(path, rows), (), separator, start)
    else:
        rows = rows[rows.index(top) + 1 :]
        if not rows:
            raise UsageError(f"{path} has a header and no rows. Move it out of the input.")
        start += sum(len(line) + 1 for line in lines[: table.index(top) + 1])
        layout = Layout(_by_name(path, top), len(top), tuple(top), separator, start)
    _reject_ids(path, layout, rows)
    return layout


def _width(lines: Sequence[str], separator: str) -> int:
    # Without the cap, the spaces that pad a real separator could outnumber it and be chosen.
    return min(max(line.count(separator) for line in lines), len(COLUMNS) - 2)


def _is_header(row: Sequence[str]) -> bool:
    if list(row[-len(COLUMNS) :]) == [str(n) for n in range(len(COLUMNS))]:
        return True  # what pandas writes for unnamed columns
    words = [
        field
        for field in row
        if field.lower() not in NO_VALUE
        and not re.fullmatch(r"(?i)(0x)?[0-9a-f]{4,}|[-+.\de]+", field)
    ]
    return len(words) > 0.8 * len(row)


def _check_width(path: Path, fields: int) -> None:
    if fields > MAX_COLUMNS:
        raise UsageError(
            f"{path} has {fields:,} columns, over the limit of {MAX_COLUMNS}. {_EXPECTED} "
            "Drop the others."
        )


def _no_labels(path: Path) -> UsageError:
    return UsageError(
        f"{path} has no label column, like Kaggle's test.txt. Training needs labels: "
        "use train.txt, or name the label column `label` in a header."
    )


def _by_position(path: Path, rows: Sequence[Sequence[str]]) -> tuple[tuple[int, ...], int]:
    """Return the columns' positions and the number of fields, for a file without a header."""
    widths = [len(row) for row in rows]
    wanted = len(COLUMNS)
    # Rows that were cut short must not decide the layout.
    fields = wanted if wanted in widths else sorted(widths)[len(widths) // 2]
    _check_width(path, fields)
    rows = [row for row in rows if len(row) == fields]

    def holds_labels(column: int) -> bool:
        return 2 * sum(row[column] in ("0", "1", "0.0", "1.0") for row in rows) > len(rows)

    def holds_hashes(column: int) -> bool:
        return 2 * sum(len(row[column]) == 8 for row in rows) > len(rows)

    if fields == wanted:
        return tuple(range(wanted)), fields
    if fields == wanted + 1:
        if holds_labels(1) and not holds_hashes(1 + DENSE) and holds_hashes(2 + DENSE):
            return tuple(range(1, fields)), fields  # an id column first
        if holds_hashes(1 + DENSE) and not any(row[-1] for row in rows):
            return tuple(range(wanted)), fields  # a separator ends each line
    if fields == wanted - 1 and holds_hashes(DENSE):
        raise _no_labels(path)
    raise UsageError(
        f"{path}: its rows have {fields} field{'s' * (fields > 1)}, not {wanted}. "
        f"{_EXPECTED} Check the path, or add a header that names them label, I1..I13, C1..C26."
    )


def _by_name(path: Path, names: Sequence[str]) -> tuple[int, ...]:
    """Return the columns' positions from their names, which may come in any order.

    Names that are only numbered, such as Spark's _c0 to _c39, are ordered by number. Forty names
    that are not recognised are taken in the file's order.
    """
    _check_width(path, len(names))
    plain = [re.sub(r"[ -]", "_", name.strip().lower()) for name in names]
    for first in (0, 1):
        for prefix in ("", "_c", "c", "f", "col", "col_", "column", "column_"):
            numbered = [f"{prefix}{n + first}" for n in range(len(COLUMNS))]
            if all(plain.count(name) == 1 for name in numbered):
                return tuple(map(plain.index, numbered))
    found = []
    for pattern, _, _ in _ROLES:
        matches = ((re.fullmatch(pattern, name), at) for at, name in enumerate(plain))
        found.append(sorted((int(m[1]) if m.groups() else 0, at) for m, at in matches if m))
    counts = [len({number for number, _ in role}) for role in found]
    if counts == [len(role) for role in found] == [1, DENSE, CATEGORICAL]:
        return tuple(at for role in found for _, at in role)
    if counts == [0, DENSE, CATEGORICAL]:
        raise _no_labels(path)
    if len(names) == len(COLUMNS) and found[0] in ([], [(0, 0)]) and counts[1:] == [0, 0]:
        return tuple(range(len(COLUMNS)))
    seen = ", ".join(f"{len(role)} {_ROLES[n][2]}" for n, role in enumerate(found))
    raise UsageError(
        f"{path}: its {len(names)} column names give {seen} columns. {_EXPECTED} "
        "Name them label, I1..I13 and C1..C26, each once."
    )


def _reject_ids(path: Path, layout: Layout, rows: Sequence[Sequence[str]]) -> None:
    """Refuse a file whose categorical cells are mostly short decimal numbers, not hashes."""
    cells = [
        row[at] for row in rows if len(row) == layout.fields for at in layout.columns[1 + DENSE :]
    ]
    filled = [cell for cell in cells if cell]
    if 2 * sum(cell.isdigit() and len(cell) < 7 for cell in filled) > len(filled):
        raise preprocessed(path, "its categorical columns hold small ids, not hashes")
