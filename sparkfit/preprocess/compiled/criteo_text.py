"""The fast parser, for lines exactly as Criteo wrote them, with any separator and line end.

It finds where the fields end, and then converts each from one word, with no branch on its digits.
If anything is unusual, the block goes to the general parser in criteo/columns.py.
"""

from typing import Any

import numpy as np
from numpy import uint64 as u64

from sparkfit.preprocess.compiled import STRIDE
from sparkfit.preprocess.compiled.machine import loop, matches, ones, put_places, word
from sparkfit.preprocess.input.criteo.reader import MISSING, CriteoRows
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import CATEGORICAL, DENSE

_LF, _CR, _MINUS, _ZERO = b"\n\r-0"
_FIELDS = 1 + DENSE + CATEGORICAL
_TILE = 64  # The fields of so many rows stay in the CPU's nearest cache.
_EACH = u64(0x0101010101010101)  # A byte times this is in each byte of a word.


def parse(text: Array, size: int, separator: int) -> CriteoRows | None:
    """Parse `size` bytes of whole lines, or return None if any of them is unusual.

    STRIDE bytes of any kind must follow them.
    """
    ends = np.empty(size + 1 + STRIDE, np.int32)
    fields, lines = _find_ends(text, size, separator, ends)
    if fields != lines * _FIELDS:
        return None
    rows = CriteoRows.empty(lines)
    return rows if _parse(text, ends, rows.labels, rows.dense, rows.hashes, rows.present) else None


@loop
def _find_ends(text: Array, size: int, separator: int, ends: Array) -> tuple[int, int]:
    """List where the fields end, after a first entry of -1. Returns how many, and the lines."""
    ends[0], fields, lines = -1, 0, 0
    for at in range(0, size, STRIDE):
        inside = ~u64(0) >> u64(max(0, at + STRIDE - size))
        breaks = matches(text, at, _LF) & inside
        found = matches(text, at, separator) & inside | breaks
        fields += put_places(found, at, ends[1 + fields :])
        lines += ones(breaks)
    return fields, lines


@loop
def _between(digits: Any, low: int, high: int) -> Any:
    """Set the top bit of each byte that is from `low` to `high`. All bytes must be below 128."""
    return (digits + u64(128 - low) * _EACH) & ~(digits + u64(127 - high) * _EACH)


@loop
def from_hex(digits: Any) -> Any:
    """The value of a word of 8 hex digits, or -1 if it is anything else."""
    is_letter = _between(digits | u64(32) * _EACH, 97, 102)
    is_digit = (is_letter | _between(digits, 48, 57)) & ~digits & u64(128) * _EACH
    value = (digits & u64(15) * _EACH) + (is_letter >> u64(7) & _EACH) * u64(9)
    value = (value << u64(4) | value >> u64(8)) & u64(0x00FF00FF00FF00FF)
    value = (value << u64(8) | value >> u64(16)) & u64(0x0000FFFF0000FFFF)
    value = (value << u64(16) | value >> u64(32)) & u64(0xFFFFFFFF)
    return np.int64(value) if is_digit == u64(128) * _EACH else -1


@loop
def _from_decimal(digits: Any, length: int) -> Any:
    """The value of a word's first 1 to 8 digits, or -1 if they are anything else."""
    value = (digits ^ u64(_ZERO) * _EACH) << u64(64 - 8 * length & 63)
    is_wrong = (value | value + u64(118) * _EACH) & u64(128) * _EACH
    value = (value * u64(10) + (value >> u64(8))) & u64(0x00FF00FF00FF00FF)
    value = (value * u64(100) + (value >> u64(16))) & u64(0x0000FFFF0000FFFF)
    value = (value * u64(10_000) + (value >> u64(32))) & u64(0xFFFFFFFF)
    return -1 if is_wrong else np.int64(value)


@loop
def _parse(
    text: Array, ends: Array, labels: Array, dense: Array, hashes: Array, present: Array
) -> bool:
    words, lengths = np.empty((_FIELDS, _TILE), u64), np.empty((_FIELDS, _TILE), np.int64)
    is_wrong = False
    for first in range(0, len(labels), _TILE):
        count = min(_TILE, len(labels) - first)
        for row in range(count):
            bounds = ends[(first + row) * _FIELDS :]
            for field in range(_FIELDS):
                words[field, row] = word(text, bounds[field] + 1)
                lengths[field, row] = bounds[field + 1] - bounds[field] - 1
            is_wrong |= text[bounds[_FIELDS]] != _LF
            lengths[-1, row] -= text[bounds[_FIELDS] - 1] == _CR
            label = text[bounds[0] + 1] - _ZERO
            is_wrong |= lengths[0, row] != 1 or not 0 <= label <= 1
            labels[first + row] = label
        for column in range(DENSE):
            values, digits, sizes = dense[column, first:], words[1 + column], lengths[1 + column]
            is_other = False
            for row in range(count):
                is_negative = digits[row] & u64(255) == _MINUS
                size = sizes[row] - is_negative
                value = _from_decimal(digits[row] >> u64(8 * is_negative), size)
                is_other |= (sizes[row] > 8) | (sizes[row] > 0) & ((value < 0) | (size < 1))
                values[row] = MISSING if sizes[row] == 0 else -value if is_negative else value
            for row in range(count if is_other else 0):
                if sizes[row]:
                    at = ends[(first + row) * _FIELDS + 1 + column] + 1
                    values[row] = _long_number(text[at : at + sizes[row]])
                    is_wrong |= values[row] == MISSING
        for column in range(CATEGORICAL):
            found, flags = hashes[column, first:], present[column, first:]
            digits, sizes = words[1 + DENSE + column], lengths[1 + DENSE + column]
            for row in range(count):
                value = from_hex(digits[row])
                is_wrong |= (sizes[row] != 0) & ((sizes[row] != 8) | (value < 0))
                found[row], flags[row] = value if sizes[row] else 0, sizes[row] != 0
    return not is_wrong


@loop
def _long_number(field: Array) -> Any:
    """The value of a field that one word may not hold, or MISSING if it is no int32."""
    digits, value = field[1:] if field[0] == _MINUS else field, 0
    for digit in digits[:10]:
        value = value * 10 + digit - _ZERO
        if not _ZERO <= digit <= _ZERO + 9:
            return MISSING
    if not 1 <= len(digits) <= 10 or value >= -MISSING:
        return MISSING
    return -value if field[0] == _MINUS else value
