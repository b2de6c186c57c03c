"""The general parser of Criteo's rows: it validates Arrow columns and turns them into Rows.

It reads whatever the compiled parsers decline, such as quoted or padded fields. Only this parser
can say which rows are invalid and why.
"""

import binascii
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.cells import Faults
from sparkfit.preprocess.input.criteo.layout import MOST_STRIPPED
from sparkfit.preprocess.input.criteo.reader import MISSING, CriteoRows
from sparkfit.preprocess.input.layout import SEPARATORS, Layout
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import CRITEO, DENSE

_HASH = r"^[0-9a-fA-F]{8}$"
# This is above Criteo's largest cardinality, while seven in eight real hashes are larger still.
LARGEST_ID = 2**29


def from_lines(text: Array, bounds: Array, layout: Layout) -> tuple[CriteoRows, Faults]:
    """Parse the lines `text[bounds[i] : bounds[i + 1]]` into valid rows and the others' faults.

    Blank lines are skipped, and are not faults.
    """
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(text)]
    lines = pc.ascii_rtrim(pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers), "\r\n")
    split = pc.split_pattern(lines, layout.separator)
    offsets = split.offsets.to_numpy()
    widths = np.diff(offsets)
    filled = cells.lengths_of(pc.ascii_ltrim(lines, f'{layout.separator} \t"')) > 0
    fits = widths == layout.fields
    if layout.stripped:  # A short line must end in a hash, which is then checked as any other.
        last = cells.lengths_of(split.values)[offsets[1:] - 1]
        fits |= (widths >= layout.fields - MOST_STRIPPED) & (widths < layout.fields) & (last > 0)
    whole = np.flatnonzero(filled & fits)
    places = (pa.array(offsets[whole] + at, mask=at >= widths[whole]) for at in layout.columns)
    rows, found = from_columns(list(map(split.values.take, places)))
    faults = {int(whole[row]): cause for row, cause in found.items()}
    for line in np.flatnonzero(filled & ~fits).tolist():
        short = "the line is cut short: it" if widths[line] < layout.fields else "the line"
        name = SEPARATORS[layout.separator]
        faults[line] = f"{short} has {widths[line]} of {layout.fields} {name}-separated fields"
    if not layout.names and layout.columns[-1] < layout.fields - 1:  # A separator ends each line.
        spare = cells.lengths_of(split.values.take(offsets[whole] + layout.fields - 1)) > 0
        if spare.any():
            rows = rows[~np.delete(spare, list(found))]
            faults |= dict.fromkeys(whole[spare].tolist(), "the line has a field too many")
    return rows, faults


def from_columns(columns: Sequence[pa.Array]) -> tuple[CriteoRows, Faults]:
    """Convert the 40 columns into valid rows and the others' faults.

    Raises TypeError if a column has a type that cannot be used.
    """
    rows = CriteoRows.empty(len(columns[0]))
    keep, faults = cells.judge(_convert(columns, rows), len(rows))
    return rows[keep] if faults else rows, faults


def _convert(columns: Sequence[pa.Array], rows: CriteoRows) -> Iterator[cells.Verdict]:
    for index, (name, column) in enumerate(zip(CRITEO.names, columns, strict=True)):
        if _copied(column, index, rows):
            continue
        column = cells.plain(column, name)
        if pa.types.is_temporal(column.type):
            raise TypeError(f"{name} has type {column.type}, not numbers or strings")
        if index == 0:
            values = cells.numbers(column)
            rows.labels[:] = values == 1
            yield name, column, (values != 0) & (values != 1), "0 or 1"
        elif index <= DENSE:
            values = cells.numbers(column)
            good = cells.is_whole(values, MISSING + 1, 2**31)
            rows.dense[index - 1] = np.where(good, values, MISSING)
            yield name, column, ~good & ~np.isnan(values), "a whole number of 32 bits"
        elif column.type in (pa.float16(), pa.float32()):
            raise TypeError(f"{name} has type {column.type}, which has lost digits of the hashes")
        else:
            at = index - 1 - DENSE
            bad = _hashes(column, rows.hashes[at], rows.present[at])
            form = "8 hex digits" if column.type == pa.string() else "32 bits"
            yield name, column, bad, f"a hash of {form}"


def _copied(column: pa.Array, index: int, rows: CriteoRows) -> bool:
    """Take a column of the types that Criteo's Parquet has, if all of its cells are valid."""
    if 0 < index <= DENSE and column.type == pa.int32():
        values, is_valid = _int32(column)
        np.multiply(values ^ MISSING, is_valid, out=(dense := rows.dense[index - 1]))
        dense ^= MISSING  # Assigning through a mask is much slower.
        return bool(np.count_nonzero(dense == MISSING) == column.null_count)
    if index > DENSE and column.type == pa.dictionary(pa.int32(), pa.string()):
        size = len(column.dictionary)
        hashes, present = np.empty(size, np.uint32), np.empty(size, np.bool_)
        codes, is_valid = _int32(column.indices)
        codes = (codes * is_valid).view(np.uint32)
        if codes.max(initial=0) >= size or not _unhex(column.dictionary, hashes, present):
            return False
        if not present.all():
            is_valid &= present.take(codes)
        rows.present[index - 1 - DENSE] = is_valid
        np.multiply(hashes.take(codes), is_valid, out=rows.hashes[index - 1 - DENSE])
        return True
    return False


def _int32(column: pa.Array) -> tuple[Array, Array]:
    """A column's values, which are arbitrary where it is null, and a mask of the other cells."""
    values = np.frombuffer(column.buffers()[1], np.int32, len(column), 4 * column.offset)
    if not column.null_count:
        return values, np.ones(len(column), np.bool_)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return values, bits[column.offset :][: len(column)].view(np.bool_)


def holds_ids(columns: Sequence[pa.Array]) -> bool:
    """Tell whether the categorical columns hold dictionary ids, as preprocessed data does.

    Hashes that are stored as integers spread over all 32 bits, whereas ids are all small.
    """
    categorical = columns[1 + DENSE :]
    if not all(pa.types.is_integer(column.type) for column in categorical):
        return False
    values = np.concatenate([cells.numbers(column) for column in categorical])
    return bool(((values >= 0) & (values < LARGEST_ID)).all())


def _hashes(column: pa.Array, hashes: Array, present: Array) -> Array:
    """Fill `hashes` and `present` from a column, and return a mask of its invalid cells."""
    if column.type != pa.string():
        values = cells.numbers(column)
        present[:] = cells.is_whole(values, -(2**31), 2**32)  # It may be signed or not.
        hashes[:] = np.where(present, values, 0).astype(np.int64)
        return np.asarray(~present & ~np.isnan(values))
    if _unhex(column, hashes, present):
        return np.zeros(len(column), np.bool_)
    column, bad = cells.tidy(column, _HASH)
    _unhex(column.fill_null(""), hashes, present)
    return bad


def _unhex(strings: pa.Array, hashes: Array, present: Array) -> bool:
    """Decode a column in one call. Returns False unless every cell is empty or 8 hex digits."""
    offsets = cells.offsets_of(strings)
    lengths = np.diff(offsets)
    np.equal(lengths, 8, out=present)
    if np.count_nonzero(present) != np.count_nonzero(lengths):
        return False
    if strings.null_count and (present & cells.mask(strings.is_null())).any():
        return False  # Arrow lets a null cell keep bytes, which must not be read as a hash
    try:
        digits = binascii.unhexlify(memoryview(strings.buffers()[2])[offsets[0] : offsets[-1]])
    except binascii.Error:
        return False
    hashes[:] = 0
    hashes[present] = np.frombuffer(digits, ">u4")
    return True
