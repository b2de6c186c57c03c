"""The fast parser, for CSV in which each line is a row with all of its fields.

A quote must begin or end a field, or be doubled within a quoted one. Any other text goes to the
general parser in named/reader.py. The bytes are judged STRIDE at a time, with a bit for each.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import uint64 as u64

from sparkfit.preprocess.compiled import STRIDE
from sparkfit.preprocess.compiled.machine import copy, loop, matches, ones, put_places
from sparkfit.preprocess.input.layout import Layout
from sparkfit.preprocess.output.layout import Array

_LF, _CR, _QUOTE = b'\n\r"'
_ONE, _LAST = u64(1), u64(STRIDE - 1)
_TILE = 256  # The text of so many rows stays in the CPU's cache while each column is copied.
_SHORT = 32  # To copy just so many bytes takes no call, so a shorter field's copy goes on past it.


class CleanRows(NamedTuple):
    text: Array
    layout: Layout
    ends: Array  # where each field ends, after a first entry of -1
    has_doubled: bool  # whether any quote is doubled

    @property
    def bounds(self) -> Sequence[int]:
        """Where each row starts and the last one ends."""
        return (self.ends[:: self.layout.fields] + 1).data

    def columns(self, first: int, last: int) -> list[pa.Array]:
        """The layout's columns of these rows, as Arrow's reader of CSV gives them."""
        fields, columns = self.layout.fields, []
        ends = self.ends[first * fields : last * fields + 1]
        found = _columns(self.text, ends, fields, np.array(self.layout.columns, np.uint32))
        for offsets, data in found:
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            column = pa.Array.from_buffers(pa.binary(), last - first, buffers)
            is_escaped = self.has_doubled and (data == _QUOTE).any()
            columns.append(pc.replace_substring(column, '""', '"') if is_escaped else column)
        return columns


def clean_rows(lines: bytes, layout: Layout) -> CleanRows | None:
    """Find the fields of whole lines, or return None if any of them is unusual."""
    if len(lines) + STRIDE >= 2**31:  # The places have 32 bits.
        return None
    text = np.frombuffer(lines + bytes(STRIDE), np.uint8)
    ends = np.empty(1 + len(text), np.int32)
    fields, rows, has_doubled = _find_ends(text, ord(layout.separator), ends)
    last_ends = ends[layout.fields : 1 + fields : layout.fields]
    is_clean = fields == rows * layout.fields and (text[last_ends] == _LF).all()
    return CleanRows(text, layout, ends[: 1 + fields], has_doubled) if is_clean else None


@loop
def _find_ends(text: Array, separator: int, ends: Array) -> tuple[int, int, bool]:
    """List where the fields end, after a first entry of -1.

    Returns how many, the lines or -1 if the text is unusual, and whether any quote is doubled.
    """
    ends[0], fields, lines = -1, 0, 0
    # Each of these says whether the last byte before the present ones was of its kind.
    was_inside, was_edge, was_closing, was_return = u64(0), _ONE, u64(0), u64(0)
    wrong = doubled = u64(0)
    for at in range(0, len(text) - STRIDE, STRIDE):
        breaks, returns = matches(text, at, _LF), matches(text, at, _CR)
        inside = quotes = matches(text, at, _QUOTE)
        for shift in (1, 2, 4, 8, 16, 32):  # A byte is inside if the quotes up to it are odd.
            inside ^= inside << u64(shift)
        inside ^= u64(0) - was_inside
        found, closing = matches(text, at, separator) & ~inside | breaks, quotes & ~inside
        after_closing = closing << _ONE | was_closing
        wrong |= breaks & inside
        wrong |= quotes & inside & ~(found << _ONE | was_edge | after_closing)
        wrong |= after_closing & ~(found | returns | quotes)
        wrong |= (returns << _ONE | was_return) & ~breaks
        doubled |= after_closing & quotes
        was_inside, was_edge = inside >> _LAST, found >> _LAST
        was_closing, was_return = closing >> _LAST, returns >> _LAST
        fields += put_places(found, at, ends[1 + fields :])
        lines += ones(breaks)
    return fields, -1 if wrong else lines, doubled != 0


@loop
def _columns(text: Array, ends: Array, fields: int, wanted: Array) -> list[tuple[Array, Array]]:
    """The offsets and the bytes of these columns' fields, without their own quotes."""
    rows, room = (len(ends) - 1) // fields, np.zeros(fields, np.int64)
    for row in range(rows):
        for field in range(fields):
            room[field] += ends[row * fields + field + 1] - ends[row * fields + field]
    found = [(np.zeros(rows + 1, np.int32), np.empty(room[at] + _SHORT, np.uint8)) for at in wanted]
    for first in range(0, rows, _TILE):
        for column, (offsets, data) in enumerate(found):
            at, to = wanted[column], np.int64(offsets[first])
            for row in range(first, min(rows, first + _TILE)):
                place = u64(row * fields + at)
                start, end = ends[place] + 1, ends[place + _ONE]
                is_quoted = text[u64(start)] == _QUOTE
                size = end - (text[end - 1] == _CR) - 2 * is_quoted - start
                if size <= _SHORT:
                    copy(data, to, text, start + is_quoted, _SHORT)
                else:
                    copy(data, to, text, start + is_quoted, size)
                to += size
                offsets[u64(row + 1)] = to
    return [(offsets, data[: offsets[-1]]) for offsets, data in found]
