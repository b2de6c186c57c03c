"""The general parser: it validates Arrow columns of strings or numbers and turns them into Rows.

It reads Parquet, and any text that the fast parser in clean_text.py declines, such as quoted or
padded fields. Only this parser can say which rows are invalid and why.
"""

import binascii
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.dataset.layout import MOST_STRIPPED, NO_VALUE, SEPARATORS, Layout
from sparkfit.dataset.model import DENSE
from sparkfit.dataset.names import COLUMNS
from sparkfit.dataset.rows import MISSING, Rows

Faults = dict[int, str]  # row in the block -> the first thing wrong with it

_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?$"
_HASH = r"^[0-9a-fA-F]{8}$"
# This is above Criteo's largest cardinality, while seven in eight real hashes are larger still.
_LARGEST_ID = 2**29


def from_lines(
    text: NDArray[np.uint8], bounds: NDArray[np.intp], layout: Layout
) -> tuple[Rows, Faults]:
    """Parse the lines `text[bounds[i] : bounds[i + 1]]` into valid rows and the others' faults.

    Blank lines are skipped, and are not faults.
    """
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(text)]
    lines = pc.ascii_rtrim(pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers), "\r\n")
    split = pc.split_pattern(lines, layout.separator)
    offsets = split.offsets.to_numpy()
    widths = np.diff(offsets)
    filled = _lengths(pc.ascii_ltrim(lines, f'{layout.separator} \t"')) > 0
    fits = widths == layout.fields
    if layout.stripped:  # a short line must end in a hash, which is then checked as any other
        last = _lengths(split.values)[offsets[1:] - 1]
        fits |= (widths >= layout.fields - MOST_STRIPPED) & (widths < layout.fields) & (last > 0)
    whole = np.flatnonzero(filled & fits)
    places = (pa.array(offsets[whole] + at, mask=at >= widths[whole]) for at in layout.columns)
    rows, found = from_columns(list(map(split.values.take, places)))
    faults = {int(whole[row]): cause for row, cause in found.items()}
    for line in np.flatnonzero(filled & ~fits).tolist():
        short = "the line is cut short: it" if widths[line] < layout.fields else "the line"
        name = SEPARATORS[layout.separator or ""]
        faults[line] = f"{short} has {widths[line]} of {layout.fields} {name}-separated fields"
    if not layout.names and layout.columns[-1] < layout.fields - 1:  # a separator ends each line
        spare = _lengths(split.values.take(offsets[whole] + layout.fields - 1)) > 0
        if spare.any():
            rows = rows[~np.delete(spare, list(found))]
            faults |= dict.fromkeys(whole[spare].tolist(), "the line has a field too many")
    return rows, faults


def from_columns(columns: Sequence[pa.Array]) -> tuple[Rows, Faults]:
    """Convert the 40 columns into valid rows and the others' faults.

    Raises TypeError if a column has a type that cannot be used.
    """
    rows = Rows.empty(len(columns[0]))
    faults: Faults = {}
    keep = np.ones(len(rows), np.bool_)
    for index, (name, column) in enumerate(zip(COLUMNS, columns, strict=True)):
        column = _plain(column, name)
        if index == 0:
            values = _numbers(column)
            rows.labels[:] = values == 1
            bad, wanted = (values != 0) & (values != 1), "0 or 1"
        elif index <= DENSE:
            values = _numbers(column)
            good = _whole(values, MISSING + 1, 2**31)
            rows.dense[index - 1] = np.where(good, values, MISSING)
            bad, wanted = ~good & ~np.isnan(values), "a whole number of 32 bits"
        else:
            at = index - 1 - DENSE
            bad = _hashes(column, rows.hashes[at], rows.present[at])
            wanted = "a hash of " + ("8 hex digits" if column.type == pa.string() else "32 bits")
        if new := np.flatnonzero(bad & keep).tolist():
            keep[new] = False
            for row, cell in zip(new, _cells(column, new), strict=True):
                faults[row] = f"{name} is {repr(cell[:40]) if cell else 'missing'}, not {wanted}"
    return rows[keep] if faults else rows, faults


def holds_ids(columns: Sequence[pa.Array]) -> bool:
    """Tell whether the categorical columns hold dictionary ids, as preprocessed data does.

    Hashes that are stored as integers spread over all 32 bits, whereas ids are all small.
    """
    categorical = columns[1 + DENSE :]
    if not all(pa.types.is_integer(column.type) for column in categorical):
        return False
    values = np.concatenate([_numbers(column) for column in categorical])
    return bool(((values >= 0) & (values < _LARGEST_ID)).all())


def row_texts(columns: Sequence[pa.Array], rows: list[int]) -> list[str]:
    """Format these rows as tab-separated text, for the file of skipped rows."""
    cells = (_cells(_plain(column, ""), rows) for column in columns if rows)
    return list(map("\t".join, zip(*cells, strict=True)))


def _cells(column: pa.Array, rows: list[int]) -> list[str]:
    if column.type == pa.string():
        cells = column.view(pa.binary()).take(rows).to_pylist()
        return [(cell or b"").decode(errors="replace") for cell in cells]
    return ["" if value is None else str(value) for value in column.take(rows).to_pylist()]


def _plain(column: pa.Array, name: str) -> pa.Array:
    """Reduce a column to plain strings or numbers, or raise TypeError if that cannot be done."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]:
        return column.cast(pa.binary()).view(pa.string())
    if name.startswith("C") and kind in (pa.float16(), pa.float32()):
        raise TypeError(f"{name} has type {kind}, which has lost digits of the hashes")
    if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
        raise TypeError(f"{name} has type {kind}, not numbers or strings")
    return column


def _offsets(strings: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def _lengths(strings: pa.Array) -> NDArray[np.int32]:
    return np.diff(_offsets(strings))


def _mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def _tidy(strings: pa.Array, pattern: str) -> tuple[pa.Array, NDArray[np.bool_]]:
    """Strip quotes and padding, and replace the strings that do not match `pattern` with null.

    Also returns a mask of the invalid cells, which neither match nor are one of the NO_VALUE
    spellings.
    """
    strings = pc.ascii_trim(strings, ' \t"')
    good = pc.match_substring_regex(strings, pattern)
    absent = pc.is_in(pc.ascii_lower(strings), pa.array(NO_VALUE))
    return pc.if_else(good, strings, None), _mask(pc.invert(pc.or_(good, absent)))


def _numbers(column: pa.Array) -> NDArray[np.float64]:
    """Convert a column to floats, with NaN for a missing value and infinity for a non-number."""
    if column.type != pa.string():
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    with suppress(pa.ArrowInvalid):
        numbers = pc.if_else(_lengths(column) > 0, column, None).cast(pa.float64())
        if not pc.any(pc.is_nan(numbers)).as_py():  # Arrow reads more as NaN than NO_VALUE lists
            return _numbers(numbers)
    column, bad = _tidy(column, _NUMBER)
    return np.where(bad, np.inf, _numbers(column.cast(pa.float64())))


def _whole(values: NDArray[np.float64], low: int, high: int) -> NDArray[np.bool_]:
    return np.asarray((values >= low) & (values < high) & (np.floor(values) == values))


def _hashes(
    column: pa.Array, hashes: NDArray[np.uint32], present: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Fill `hashes` and `present` from a column, and return a mask of its invalid cells."""
    if column.type != pa.string():
        values = _numbers(column)
        present[:] = _whole(values, -(2**31), 2**32)  # signed or unsigned
        hashes[:] = np.where(present, values, 0).astype(np.int64)
        return np.asarray(~present & ~np.isnan(values))
    if _unhex(column, hashes, present):
        return np.zeros(len(column), np.bool_)
    column, bad = _tidy(column, _HASH)
    _unhex(column.fill_null(""), hashes, present)
    return bad


def _unhex(strings: pa.Array, hashes: NDArray[np.uint32], present: NDArray[np.bool_]) -> bool:
    """Decode a column in one call. Returns False unless every cell is empty or 8 hex digits."""
    offsets = _offsets(strings)
    lengths = np.diff(offsets)
    np.equal(lengths, 8, out=present)
    if np.count_nonzero(present) != np.count_nonzero(lengths):
        return False
    if strings.null_count and (present & _mask(strings.is_null())).any():
        return False  # Arrow lets a null cell keep bytes, which must not be read as a hash
    try:
        digits = binascii.unhexlify(memoryview(strings.buffers()[2])[offsets[0] : offsets[-1]])
    except binascii.Error:
        return False
    hashes[:] = 0
    hashes[present] = np.frombuffer(digits, ">u4")
    return True
