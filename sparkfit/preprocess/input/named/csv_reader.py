"""Reads a piece of a CSV file whose fields may be quoted, and may then hold line breaks.

Arrow parses the fields. This module finds where the rows end, which Arrow does not tell, so that
a file can be shared among tasks and a bad row can be set aside with its place.

A task that starts in mid-file cannot know whether it is inside quotes. It starts at the first line
from which several whole rows follow. The task before it makes the same guess, and must find that
its own last row ends just there. So a wrong guess is an error, and never a misread.
"""

import mmap
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from io import BufferedIOBase
from itertools import accumulate, pairwise, starmap

import numpy as np
import pyarrow as pa
from pyarrow import csv

from sparkfit.preprocess.input.cells import Faults
from sparkfit.preprocess.input.layout import GZIP_ERRORS, SEPARATORS, Layout, gzip_damage
from sparkfit.preprocess.input.named.layout import MAX_ROW_BYTES
from sparkfit.preprocess.input.pieces import Piece
from sparkfit.preprocess.input.rows import BadInput, BadRow
from sparkfit.storage import fast_zlib

_Locate = Callable[[int, str, bytes], BadRow]  # It takes an offset, a cause and the row.

_ROWS_AS_PROOF = 8
_PARSE_BYTES = 2**19  # measured: Arrow is twice as fast on text that fits in the CPU's cache


@dataclass(frozen=True)
class Cells:
    """Consecutive rows of a file, as cells."""

    columns: list[pa.Array]  # those of the layout, from the rows that have all their fields
    places: list[int]  # each of those rows' index among all the block's rows
    faults: Faults  # the other rows' faults
    bad_row: Callable[[int, str], BadRow | None]  # It gives None for a blank row.


@dataclass(frozen=True)
class _Grammar:
    field: re.Pattern[bytes]
    row: re.Pattern[bytes]  # any row. Its group 1 is set if it is well formed, with every field
    proof: re.Pattern[bytes]
    padded: re.Pattern[bytes]  # a quoted field: the spaces before, its text, its end, those after


@cache
def _grammar(separator: str, fields: int) -> _Grammar:
    separator = re.escape(separator)
    quoted = rf'"(?:[^"]{{1,{MAX_ROW_BYTES}}}+(?=")|"")*+"'
    rest, count = rf"[^{separator}\r\n]*+", f"{{{fields - 1}}}"

    def row(field: str, times: str) -> str:
        return rf"{field}(?:{separator}{field}){times}(?:\r\n|\n|\r)"

    loose = rf'(?:{quoted}|(?!")){rest}'
    good = row(rf'(?:{quoted}|(?!"){rest})', count)
    # The end of a quoted field would pass for a field with a stray quote, so those prove nothing.
    strict = row(rf'(?:{quoted}|[^"{separator}\r\n]*+)', count)
    patterns = (
        rf"{loose}(?:{separator}|[\r\n]+)",
        f"({good})|{row(loose, '*+')}",
        rf"(?:{strict}[\r\n]*+|\Z){{{_ROWS_AS_PROOF}}}",
        rf'(?<![^{separator}\r\n])( *+)"((?:[^"]++|"")*+)("|\Z)( *+)',
    )
    return _Grammar(*(re.compile(each.encode()) for each in patterns))


def blocks(piece: Piece, raw: BufferedIOBase, block_bytes: int) -> Iterator[Cells]:
    """Yield the rows that start in the piece."""
    file, layout = piece.file, piece.file.layout
    grammar = _grammar(layout.separator, layout.fields)
    zipped = file.encoding == "gzip"
    stream: BufferedIOBase = fast_zlib.gzip.open(raw) if zipped else raw
    start, stop = piece.text_range
    if zipped:  # It is read from its start, so there is nothing to guess.
        line, position = 1 + stream.read(layout.start).count(b"\n"), layout.start
    else:
        start, stop = (_row_start(raw, offset, layout, grammar) for offset in (start, stop))
        line, position = 0, stream.seek(start)

    def bad(text: bytes, position: int, line: int, at: int, cause: str, row: bytes = b"") -> BadRow:
        found = row.decode(errors="backslashreplace").rstrip("\r\n")
        if zipped:
            return BadRow(file.path, line + text.count(b"\n", 0, at), cause, found, "line")
        return BadRow(file.path, position + at, cause, found)

    text = b""  # It starts at `position`. After a block it keeps a row whose quote is open.
    while position < stop:
        wanted = block_bytes if zipped else min(block_bytes, stop - position - len(text))
        try:
            more = stream.read(wanted)
            if more and not more.endswith(b"\n"):
                more += stream.readline(MAX_ROW_BYTES + 1).removesuffix(b"\n") + b"\n"
        except GZIP_ERRORS as error:
            raise BadInput(bad(text, position, line, 0, gzip_damage(error))) from None
        text += more
        if layout.padded and b'"' in text:  # Arrow takes a quote only at the very start of a field.
            text = grammar.padded.sub(rb'"\1\2\4\3', text)
        bounds, malformed = _split(text, layout.separator or "", grammar)
        for at in np.flatnonzero(np.diff(bounds) > MAX_ROW_BYTES + 1).tolist():
            cause = f"the row is over the limit of {MAX_ROW_BYTES:,} bytes"
            raise BadInput(bad(text, position, line, bounds[at], cause))
        first, last = (
            bisect_left(bounds, at - position, hi=len(bounds) - 1) for at in (start, stop)
        )
        if first < last:
            locate, in_piece = partial(bad, text, position, line), bounds[first : last + 1]
            _refuse_joined_rows(text, in_piece, layout, locate)
            malformed = {row - first for row in malformed if first <= row < last}
            yield _parse(text, in_piece, malformed, layout, grammar, locate)
        line += text.count(b"\n", 0, bounds[-1]) if zipped else 0
        position, text = position + bounds[-1], text[bounds[-1] :]
        if text and position < stop and (not more or len(text) > MAX_ROW_BYTES):
            raise BadInput(_open_quote(bad(text, position, line, 0, "")))
        if not more:
            return


def _open_quote(place: BadRow) -> BadRow:
    cause = "a quote opens in this row, and its end cannot be found"
    fix = (
        "Close it, or double it if it is part of the value. If it does close, on a later line,"
        " gzip the file or save it as Parquet."
    )
    return replace(place, cause=cause, fix=fix)


def _refuse_joined_rows(text: bytes, bounds: list[int], layout: Layout, locate: _Locate) -> None:
    """Stop at a row of which two lines would each be a row, if their quotes were only text.

    It is not a bad row, because to set it aside would lose all the rows that it has taken in.
    """
    if b'"' not in text:
        return
    separator, label = str(layout.separator).encode(), layout.columns[0]

    def is_row(line: bytes) -> bool:
        cells = line.split(separator)
        if len(cells) < layout.fields:
            return False
        # A value may hold separators too, so the label is sought from both ends.
        places = (label, label - layout.fields)
        return any(_is_label(cells[at].strip(b' \t"').lower()) for at in places)

    with_lf = text.replace(b"\r\n", b" \n").replace(b"\r", b"\n") if b"\r" in text else text
    breaks = np.flatnonzero(np.frombuffer(with_lf, np.uint8) == ord("\n"))
    for index in np.flatnonzero(np.diff(breaks.searchsorted(bounds)) > 1).tolist():
        lines = text[bounds[index] : bounds[index + 1]].splitlines()
        if sum(map(is_row, lines)) > 1:
            cause = f"a quote opens in this row, and joins {len(lines):,} lines that look like rows"
            fix = (
                "Write the file with quoting, which encloses such a value and doubles its quotes."
                " If these lines are one value, save the file as Parquet."
            )
            raise BadInput(replace(locate(bounds[index], cause, b""), fix=fix))


def _is_label(cell: bytes) -> bool:
    with suppress(ValueError):
        return float(cell) in (0, 1)
    return cell in (b"true", b"false")


def _row_start(file: BufferedIOBase, offset: int, layout: Layout, grammar: _Grammar) -> int:
    """Guess where the first row at or after `offset` starts. A later offset never gives less."""
    if offset <= layout.start:
        return layout.start
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        start = offset - 1
        while start := text.find(b"\n", start) + 1:
            if start > offset + MAX_ROW_BYTES or grammar.proof.match(text, start):
                return start
        return len(text)


def _split(text: bytes, separator: str, grammar: _Grammar) -> tuple[list[int], set[int]]:
    """Return where each whole row starts and the last one ends, and which rows are malformed.

    If every quote begins or ends a field, counting them shows which line breaks end a row. Then no
    row is called malformed yet, as Arrow counts fields much faster than the grammar.
    """
    if b"\r" in text and text.count(b"\r") != text.count(b"\r\n"):
        return _split_by_grammar(text, grammar)
    array = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(array == ord("\n"))
    if b'"' in text:  # The text ends with a line break, so every quote has two neighbours.
        quotes = np.flatnonzero(array == ord('"'))
        outside = np.concatenate([array.take(quotes[::2] - 1), array.take(quotes[1::2] + 1)])
        if outside.tobytes().translate(None, f'{separator}"\r\n'.encode()):
            return _split_by_grammar(text, grammar)
        ends = ends[quotes.searchsorted(ends) % 2 == 0]
    return [0, *(ends + 1).tolist()], set()


def _split_by_grammar(text: bytes, grammar: _Grammar) -> tuple[list[int], set[int]]:
    bounds, malformed = [0], set()
    while match := grammar.row.match(text, bounds[-1]):
        if not match.lastindex:
            malformed.add(len(bounds) - 1)
        bounds.append(match.end())
    return bounds, malformed


def _parse(
    text: bytes,
    bounds: list[int],
    malformed: set[int],
    layout: Layout,
    grammar: _Grammar,
    locate: _Locate,
) -> Cells:
    def row(index: int) -> bytes:
        return text[bounds[index] : bounds[index + 1]]

    def bad_row(index: int, cause: str) -> BadRow | None:
        is_blank = not row(index).strip(f'{layout.separator} \t"\r\n'.encode())
        return None if is_blank else locate(bounds[index], cause, row(index))

    def cause(index: int) -> str:
        fields, name = len(grammar.field.findall(row(index))), SEPARATORS[layout.separator or ""]
        if fields == layout.fields:
            return "a field goes on after its closing quote"
        return f"the row has {fields} of {layout.fields} {name}-separated fields"

    places = list(range(len(bounds) - 1))
    if not malformed:
        with suppress(pa.ArrowInvalid):
            if len((columns := _fields(text, bounds, layout))[0]) == len(places):
                return Cells(columns, places, {}, bad_row)
        malformed = _split_by_grammar(text[bounds[0] : bounds[-1]], grammar)[1]
    places = [index for index in places if index not in malformed]
    rows = list(map(row, places))
    columns = _fields(b"".join(rows), list(accumulate(map(len, rows), initial=0)), layout)
    return Cells(columns, places, {index: cause(index) for index in malformed}, bad_row)


def _fields(text: bytes, bounds: list[int], layout: Layout) -> list[pa.Array]:
    names = list(map(str, range(layout.fields)))
    used = [names[at] for at in layout.columns]
    parse = csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True)
    convert = csv.ConvertOptions(
        include_columns=used, column_types=dict.fromkeys(used, pa.binary())
    )

    def table(start: int, stop: int) -> pa.Table:
        rows = b"\n" + text[start:stop]  # Arrow would drop a BOM that begins the first value
        whole = csv.ReadOptions(use_threads=False, block_size=len(rows) + 1, column_names=names)
        return csv.read_csv(pa.py_buffer(rows), whole, parse, convert)

    step = max(1, _PARSE_BYTES // layout.row_bytes)
    cuts = [bounds[0], *bounds[step:-1:step], bounds[-1]]
    return [each.combine_chunks() for each in pa.concat_tables(starmap(table, pairwise(cuts)))]
