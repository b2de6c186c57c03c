"""The fast parser, for lines exactly as Criteo wrote them, with any separator and line end.

It keeps one cursor for each line of a block, and advances all cursors together, one field at a
time. Each step loads the eight bytes at every cursor as one 64-bit word, and finds the separator
and converts the digits with integer arithmetic on those words.

It does not check each separator, yet it accepts no malformed line. Every byte inside a field must
be a digit, the block must have 39 separators per line, and every cursor must stop at the end of its
line. Together these leave no other place for the separators than where they were assumed. If any
check fails, the block goes to the slower parser in columns.py.
"""

import binascii
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkfit.dataset.rows import MISSING, Rows
from sparkfit.dataset.schema import CATEGORICAL, DENSE

_WINDOW = 9 * CATEGORICAL  # bytes in a line's hashes, each with the separator after it
PADDING = 512  # spare bytes around the text, because loads reach beyond the first and last line

_ZEROS = np.uint64(int.from_bytes(b"0" * 8))
_MINUS = ord("-") ^ ord("0")


def parse(text: NDArray[np.uint8], ends: NDArray[np.intp], separator: int) -> Rows | None:
    """Parse the lines that start at `text[PADDING]` and have their newlines at `ends`.

    Returns None if any line is unusual, whether or not it is invalid.
    """
    count = len(ends)
    if np.count_nonzero(text[PADDING : ends[-1]] == separator) != count * (DENSE + CATEGORICAL):
        return None
    at = np.concatenate(([PADDING], ends[:-1] + 1))
    ends = ends - (text.take(ends - 1) == ord("\r"))
    labels = text.take(at) ^ np.uint8(ord("0"))
    if labels.max() > 1:
        return None
    at += 2
    dense = _dense(text, at, separator)
    hashes = None if dense is None else _hashes(text, at, ends, separator)
    return None if dense is None or hashes is None else Rows(labels, dense, *hashes)


def _windows(text: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """Return an overlapping view of `text` in which element i starts at byte i."""
    return np.ndarray(len(text) - np.dtype(dtype).itemsize, dtype, text, strides=(1,))


def _dense(
    text: NDArray[np.uint8], at: NDArray[np.intp], separator: int
) -> NDArray[np.int32] | None:
    """Parse the 13 integers, of up to eight characters each, and move the cursors past them."""
    words = _windows(text, "<u8")
    dense = np.empty((DENSE, len(at)), np.int32)
    for column in dense:
        word = words[at]
        marks = (word.view(np.uint8) == separator).view(np.uint64)
        bits = np.bitwise_count((marks - 1) & ~marks)  # 8 for each byte before the separator
        at += (bits >> 3) + 1
        word ^= _ZEROS
        negative = np.flatnonzero(word.astype(np.uint8) == _MINUS)
        if len(negative):
            word[negative] ^= _MINUS
            if bits[negative].min() < 16:
                return None
        word <<= 64 - bits  # drops what follows the field, and leaves leading zeros
        if word.view(np.uint8).max() > 9:
            return None
        # Neighbouring digits are joined into pairs, then fours, then the number.
        for dtype, scale, width in (
            (np.uint16, 10, 8),
            (np.uint32, 100, 16),
            (np.uint64, 10**4, 32),
        ):
            lanes: NDArray[Any] = word.view(dtype)
            lanes *= (scale << width) + 1
            lanes >>= width
        column[:] = word
        column |= (bits == 0) * np.int32(MISSING)
        if len(negative):
            column[negative] *= -1
    return dense


def _hashes(
    text: NDArray[np.uint8], at: NDArray[np.intp], ends: NDArray[np.intp], separator: int
) -> tuple[NDArray[np.uint32], NDArray[np.bool_]] | None:
    """Parse the 26 hashes, and return them with a mask of those that are present.

    The rest of each line is copied into a row of a table, where hash c is at byte 9c as long as
    none is missing. A missing hash makes the later ones start 8 bytes sooner, so the lines that
    lack one are copied again from 8 bytes earlier. That is cheap, because a numpy gather costs
    about the same whatever the width of its elements.
    """
    count = len(at)
    windows = _windows(text, f"V{_WINDOW}")
    tails = windows[at]
    fields = np.ndarray((CATEGORICAL, count), "<u8", tails, strides=(9, _WINDOW))
    hashes = np.empty((CATEGORICAL, count), np.uint32)
    present = np.empty((CATEGORICAL, count), np.bool_)
    for column in range(CATEGORICAL):
        word = fields[column].copy()
        if column < CATEGORICAL - 1:
            empty = word.astype(np.uint8) == separator
        else:
            empty = at + 9 * column == ends
        np.logical_not(empty, out=present[column])
        if len(missing := np.flatnonzero(empty)):
            word[missing] = _ZEROS
            at[missing] = moved = at[missing] - 8
            tails[missing] = windows[moved]
        try:
            hashes[column] = np.frombuffer(binascii.unhexlify(word.data), ">u4")
        except binascii.Error:
            return None
    return (hashes, present) if np.array_equal(at + _WINDOW - 1, ends) else None
