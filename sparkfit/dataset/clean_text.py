"""The fast path: lines exactly as Criteo wrote them, whatever the separator and line end.

All lines of a chunk are walked together, one field at a time and eight bytes to a word. Every byte
is accounted for: those inside fields must be digits, so if the chunk also has 39 separators a line
and each walk stops at its line's end, the separators are where the walk assumed them.
"""

import binascii
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkfit.dataset.model import CATEGORICAL, DENSE
from sparkfit.dataset.rows import MISSING, Rows

_WINDOW = 9 * CATEGORICAL
PADDING = 512  # a walk may look this far before the first line and past the last

_ZEROS = np.uint64(int.from_bytes(b"0" * 8))
_MINUS = ord("-") ^ ord("0")


def parse(text: NDArray[np.uint8], ends: NDArray[np.intp], separator: int) -> Rows | None:
    """The lines from PADDING on, whose newlines are at `ends`. None if anything is unusual."""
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
    """A view whose element i starts at byte i."""
    return np.ndarray(len(text) - np.dtype(dtype).itemsize, dtype, text, strides=(1,))


def _dense(
    text: NDArray[np.uint8], at: NDArray[np.intp], separator: int
) -> NDArray[np.int32] | None:
    """Integers of up to eight characters. Moves `at` past them."""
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
    """A copy of each line's tail has hash c at byte 9c, until one is missing.

    A gather costs the same whatever its width, so only those lines are copied again, 8 bytes back.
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
