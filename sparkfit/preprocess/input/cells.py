"""What both general parsers do with a column of Arrow cells."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.preprocess.input.layout import NO_VALUE

Faults = dict[int, str]  # row in the block -> the first thing wrong with it
# A column's name, its cells, a mask of the invalid ones, and what they should have been.
Verdict = tuple[str, pa.Array, NDArray[np.bool_], str]

NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?$"


def judge(verdicts: Iterable[Verdict], rows: int) -> tuple[NDArray[np.bool_], Faults]:
    """Return a mask of the valid rows, and the faults of the others."""
    keep, faults = np.ones(rows, np.bool_), {}
    for name, column, bad, wanted in verdicts:
        if new := np.flatnonzero(bad & keep).tolist():
            keep[new] = False
            for row, cell in zip(new, _cells(column, new), strict=True):
                faults[row] = f"{name} is {repr(cell[:40]) if cell else 'missing'}, not {wanted}"
    return keep, faults


def row_texts(columns: Sequence[pa.Array], rows: list[int]) -> list[str]:
    """Format these rows as tab-separated text, for the file of skipped rows."""
    cells = (_cells(column, rows) for column in columns if rows)
    return list(map("\t".join, zip(*cells, strict=True)))


def _cells(column: pa.Array, rows: list[int]) -> list[str]:
    taken = plain(column.take(rows), "") if is_coded(column) else plain(column, "").take(rows)
    if taken.type == pa.string():
        cells = taken.view(pa.binary()).to_pylist()
        return [(cell or b"").decode(errors="replace") for cell in cells]
    if pa.types.is_timestamp(taken.type):  # Without pandas, Arrow refuses to list nanoseconds.
        return ["" if np.isnat(at) else str(at) for at in taken.to_numpy(zero_copy_only=False)]
    return ["" if value is None else str(value) for value in taken.to_pylist()]


def is_coded(column: pa.Array) -> bool:
    """Whether a column has codes into a dictionary of strings, which is no longer than itself."""
    kinds = (pa.dictionary(pa.int32(), kind) for kind in (pa.string(), pa.binary()))
    if column.type not in kinds or len(column.dictionary) > len(column):
        return False
    # A damaged file may have a code outside the dictionary. Only decoding it reports that.
    least, most = (each or 0 for each in pc.min_max(column.indices).as_py().values())
    return bool(least >= 0 and most < len(column.dictionary))


def plain(column: pa.Array, name: str) -> pa.Array:
    """Reduce a column to plain strings, numbers or times, or raise TypeError."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = str(column.type).partition("<")[0]
    if "string" in kind or "binary" in kind:
        return column.cast(pa.binary()).view(pa.string())
    if pa.types.is_nested(column.type):
        raise TypeError(f"{name} has type {column.type}, not numbers or strings")
    return column


def offsets_of(strings: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def lengths_of(strings: pa.Array) -> NDArray[np.int32]:
    return np.diff(offsets_of(strings))


def mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def trimmed(strings: pa.Array) -> pa.Array:
    return pc.ascii_trim(strings, " \t")


def as_digits(strings: pa.Array) -> pa.Array:
    """Replace the words true and false by 1 and 0."""
    words = pc.ascii_lower(pc.ascii_trim_whitespace(strings))
    for word, digit in (("true", "1"), ("false", "0")):
        strings = pc.if_else(pc.equal(words, word), digit, strings)
    return strings


def tidy(strings: pa.Array, pattern: str) -> tuple[pa.Array, NDArray[np.bool_]]:
    """Strip quotes and padding, and replace the strings that do not match `pattern` with null.

    Also returns a mask of the invalid cells, which neither match nor are one of NO_VALUE.
    """
    strings = pc.ascii_trim(strings, ' \t"')
    good = pc.match_substring_regex(strings, pattern)
    absent = pc.is_in(pc.ascii_lower(strings), pa.array(NO_VALUE))
    return pc.if_else(good, strings, None), mask(pc.invert(pc.or_(good, absent)))


def numbers(column: pa.Array) -> NDArray[np.float64]:
    """Convert a column to floats, with NaN for a missing value and infinity for a non-number."""
    if column.type != pa.string():
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    with suppress(pa.ArrowInvalid):
        parsed = pc.if_else(lengths_of(column) > 0, column, None).cast(pa.float64())
        if not pc.any(pc.is_nan(parsed)).as_py():  # Arrow reads more as NaN than NO_VALUE lists
            return numbers(parsed)
    column, bad = tidy(column, NUMBER)
    return np.where(bad, np.inf, numbers(column.cast(pa.float64())))


def is_whole(values: NDArray[np.float64], low: int, high: int) -> NDArray[np.bool_]:
    return np.asarray((values >= low) & (values < high) & (np.floor(values) == values))
