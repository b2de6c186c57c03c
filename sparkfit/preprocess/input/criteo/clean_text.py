"""The fast parser, for lines exactly as Criteo wrote them, with any separator and line end.

It is a loop over the bytes, which numba compiles. It gives up at the first byte that it does not
expect, and the block then goes to the general parser in columns.py.
"""

from typing import Any

import numpy as np
from numba import njit

from sparkfit.preprocess.input.criteo.reader import MISSING, CriteoRows
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import CATEGORICAL, DENSE

_LF, _CR, _MINUS, _ZERO = b"\n\r-0"
_MOST_DIGITS = 9  # So many always fit in 32 bits.
_HEX = np.full(256, -1, np.int16)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
# The value of any two bytes as hex digits. If they are not, it makes the whole hash negative.
_HEX_PAIRS = (_HEX[:, None] << 4 | _HEX).ravel()


def parse(text: Array, lines: int, separator: int) -> CriteoRows | None:
    """Parse so many lines from the start of `text`, or return None if any of them is unusual.

    Eight bytes of any kind must follow the last line.
    """
    rows = CriteoRows.empty(lines)
    is_clean = _parse(text, separator, rows.labels, rows.dense, rows.hashes, rows.present)
    return rows if is_clean else None


@njit
def _byte(text: Array, at: int) -> Any:
    return np.int64(text[np.uint64(at)])  # An unsigned index spares the test for a negative one.


@njit
def _parse(
    text: Array, separator: int, labels: Array, dense: Array, hashes: Array, present: Array
) -> bool:
    at = 0
    for row in range(len(labels)):
        label = _byte(text, at) - _ZERO
        if not 0 <= label <= 1:
            return False
        labels[row] = label
        at += 1
        for column in range(DENSE):
            if _byte(text, at) != separator:
                return False
            is_negative = _byte(text, at + 1) == _MINUS
            at = start = at + 1 + is_negative
            value: Any = 0
            while _ZERO <= _byte(text, at) <= _ZERO + 9:
                value = value * 10 + _byte(text, at) - _ZERO
                at += 1
            if at - start > _MOST_DIGITS or (is_negative and at == start):
                return False
            dense[column, row] = MISSING if at == start else -value if is_negative else value
        for column in range(CATEGORICAL):
            if _byte(text, at) != separator:
                return False
            at += 1
            value = 0
            for place in range(0, 8, 2):
                pair = _byte(text, at + place) << 8 | _byte(text, at + place + 1)
                value |= np.int64(_HEX_PAIRS[np.uint64(pair)]) << 24 - 4 * place
            present[column, row] = value >= 0
            if value >= 0:
                hashes[column, row] = value
                at += 8
            else:
                hashes[column, row] = 0
        at += _byte(text, at) == _CR
        if _byte(text, at) != _LF:
            return False
        at += 1
    return True
