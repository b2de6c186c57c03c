"""The reader of the columns that a profile names, from Parquet or CSV.

A quoted field of CSV may hold line breaks. Arrow parses the fields, but does not tell where rows
end. This module finds that, so that tasks can share a file and set a bad row aside with its place.

A task that starts in mid-file cannot know whether it is inside quotes. It starts at the first line
from which several whole rows follow. The task before it makes the same guess, and must find that
its own last row ends just there. So a wrong guess is an error, and never a misread.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from sparkfit.base.units import ceil_div
from sparkfit.preprocess import compiled
from sparkfit.preprocess.input.cells import Faults, is_coded, plain
from sparkfit.preprocess.input.layout import GZIP_ERRORS, SEPARATORS, Layout, gzip_damage
from sparkfit.preprocess.input.named import layout as layouts
from sparkfit.preprocess.input.named.columns import from_columns
from sparkfit.preprocess.input.named.layout import MAX_ROW_BYTES
from sparkfit.preprocess.input.reader import Batches, Blocks, ParquetSource, Piece
from sparkfit.preprocess.input.rows import BadInput, BadRow
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.knobs import block_row
from sparkfit.storage import fast_zlib

_Locate = Callable[[int, str, bytes], BadRow]  # It takes an offset, a cause and the row.

BYTE_SECONDS = 16e-9
_PROBE_ROWS = 8192  # So many rows of Parquet are read first, to see how long they are.
_ROWS_AS_PROOF = 8
_PROOF_BYTES = (_ROWS_AS_PROOF + 1) * MAX_ROW_BYTES
_PARSE_BYTES = 2**19  # measured: Arrow is twice as fast on text that fits in the CPU's cache
_CLOSE_IT = (
    "Close it, or double it if it is part of the value. If it does close, on a later line,"
    " gzip the file or save it as Parquet."
)

sniff = layouts.sniff


def block_bytes(file: InputFile, chunk_rows: int) -> int:
    """In a larger block more values repeat, and are hashed once. But it is beside the chunk."""
    return chunk_rows * min(file.layout.row_bytes // 4 + 1, block_row(len(file.schema.names)))


def text(piece: Piece, raw: BufferedIOBase, size: int, dtype: str) -> Blocks:
    for block in csv_blocks(piece, raw, size):
        columns = [column.view(pa.string()) for column in block.columns]
        rows, found = from_columns(columns, piece.file, dtype)
        faults = block.faults | {block.places[row]: cause for row, cause in found.items()}
        yield from filter(None, (block.bad_row(*fault) for fault in sorted(faults.items())))
        yield rows


def parquet(piece: Piece, source: ParquetSource, size: int, dtype: str) -> Batches:
    names, groups = piece.file.layout.used_names, range(piece.start, piece.stop)
    file, most = source.open(groups), ceil_div(size, piece.file.layout.row_bytes)
    categorical = set(piece.file.schema.categorical)
    for batch in file.iter_batches(min(most, _PROBE_ROWS), groups, names, use_threads=False):
        given = zip(names, map(batch.column, names), strict=True)
        columns = [c if n in categorical and is_coded(c) else plain(c, n) for n, c in given]
        # The footer does not show how long the values in a dictionary page are.
        fit = ceil_div(size * len(batch), sum(each.nbytes for each in columns) or 1)
        file.reader.set_batch_size(min(most, fit))
        yield columns, *from_columns(columns, piece.file, dtype)


class Cells(NamedTuple):
    """Consecutive rows of a CSV file, as cells."""

    columns: list[pa.Array]  # those of the layout, from the rows that have all their fields
    places: Sequence[int]  # each of those rows' index among all the block's rows
    faults: Faults  # the other rows' faults
    bad_row: Callable[[int, str], BadRow | None]  # It gives None for a blank row.


def csv_blocks(piece: Piece, raw: BufferedIOBase, block_bytes: int) -> Iterator[Cells]:
    """Yield the rows that start in the piece."""
    file, layout, zipped = piece.file, piece.file.layout, piece.file.encoding == "gzip"
    stream: BufferedIOBase = fast_zlib.gzip.open(raw) if zipped else raw
    (start, stop), grammar = piece.text_range, _Grammar(layout)
    if zipped:  # It is read from its start, so there is nothing to guess.
        line, position = 1 + stream.read(layout.start).count(b"\n"), layout.start
    else:
        start, stop = grammar.row_start(raw, start), grammar.row_start(raw, stop)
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
        clean = None
        if compiled.is_on():
            from sparkfit.preprocess.compiled.clean_csv import clean_rows

            clean = clean_rows(text, layout)
        bounds, malformed = (clean.bounds, set[int]()) if clean else grammar.split(text)
        for at in np.flatnonzero(np.diff(bounds) > MAX_ROW_BYTES + 1).tolist():
            cause = f"the row is over the limit of {MAX_ROW_BYTES:,} bytes"
            raise BadInput(bad(text, position, line, bounds[at], cause))
        first = bisect_left(bounds, start - position, hi=len(bounds) - 1)
        last = bisect_left(bounds, stop - position, hi=len(bounds) - 1)
        if first < last:
            locate, in_piece = partial(bad, text, position, line), bounds[first : last + 1]
            bad_row = partial(_bad_row, text, in_piece, layout, locate)
            if clean:
                yield Cells(clean.columns(first, last), range(last - first), {}, bad_row)
            else:
                _refuse_joined_rows(text, in_piece, layout, locate)
                malformed = {row - first for row in malformed if first <= row < last}
                yield Cells(*grammar.parse(text, in_piece, malformed), bad_row)
        line += text.count(b"\n", 0, bounds[-1]) if zipped else 0
        position, text = position + bounds[-1], text[bounds[-1] :]
        if text and position < stop and (not more or len(text) > MAX_ROW_BYTES):
            cause = "a quote opens in this row, and its end cannot be found"
            raise BadInput(replace(bad(text, position, line, 0, cause), fix=_CLOSE_IT))
        if not more:
            return


def _bad_row(
    text: bytes, bounds: Sequence[int], layout: Layout, locate: _Locate, index: int, cause: str
) -> BadRow | None:
    row = text[bounds[index] : bounds[index + 1]]
    is_blank = not row.strip(f'{layout.separator} \t"\r\n'.encode())
    return None if is_blank else locate(bounds[index], cause, row)


def _refuse_joined_rows(
    text: bytes, bounds: Sequence[int], layout: Layout, locate: _Locate
) -> None:
    """Stop at a row of which two lines would each be a row, if their quotes were only text.

    It is not a bad row, because to set it aside would lose all the rows that it has taken in.
    """
    if b'"' not in text:
        return
    separator, label = layout.separator.encode(), layout.columns[0]

    def is_row(line: bytes) -> bool:
        cells = line.split(separator)
        # A value may hold separators too, so the label is sought from both ends.
        places = (label, label - layout.fields) if len(cells) >= layout.fields else ()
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


class _Grammar:
    """Finds the rows and the fields in text of one layout."""

    def __init__(self, layout: Layout) -> None:
        self.layout, sep = layout, re.escape(layout.separator)
        quoted = rf'"(?:[^"]{{1,{MAX_ROW_BYTES}}}+(?=")|"")*+"'
        rest, count = rf"[^{sep}\r\n]*+", f"{{{layout.fields - 1}}}"

        def row(field: str, times: str) -> str:
            return rf"{field}(?:{sep}{field}){times}(?:\r\n|\n|\r)"

        loose, good = rf'(?:{quoted}|(?!")){rest}', rf'(?:{quoted}|(?!"){rest})'
        self.field = re.compile(rf"{loose}(?:{sep}|[\r\n]+)".encode())
        # This matches any row. Its group 1 is set if the row is well formed, with every field.
        self.row = re.compile(f"({row(good, count)})|{row(loose, '*+')}".encode())
        # The end of a quoted field would pass for a field with a stray quote, which is no proof.
        strict = row(rf'(?:{quoted}|[^"{sep}\r\n]*+)', count)
        self.proof = re.compile(rf"(?:{strict}[\r\n]*+|\Z){{{_ROWS_AS_PROOF}}}".encode())
        # The groups are the spaces before a quoted field, its text, its end, and the spaces after.
        self.padded = re.compile(rf'(?<![^{sep}\r\n])( *+)"((?:[^"]++|"")*+)("|\Z)( *+)'.encode())

    def row_start(self, file: BufferedIOBase, offset: int) -> int:
        """Guess where the first row from `offset` on starts. A later offset never gives less."""
        if offset <= self.layout.start:
            return self.layout.start
        size = file.seek(0, 2)
        file.seek(offset - 1)
        text, start = file.read(1 + MAX_ROW_BYTES + _PROOF_BYTES), 0
        while start := text.find(b"\n", start, 1 + MAX_ROW_BYTES) + 1:
            if self.proof.match(text, start, start + _PROOF_BYTES):
                return offset - 1 + start
        file.seek(min(offset + MAX_ROW_BYTES, size))  # Without a proof, it is the line after this.
        while (line := file.readline(MAX_ROW_BYTES)) and not line.endswith(b"\n"):
            pass
        return file.tell()

    def split(self, text: bytes) -> tuple[list[int], set[int]]:
        """Return where each whole row starts and the last one ends, and which rows are malformed.

        If every quote begins or ends a field, counting them shows which line breaks end a row. Then
        no row is called malformed yet, as Arrow counts fields much faster than the patterns do.
        """
        if b"\r" in text and text.count(b"\r") != text.count(b"\r\n"):
            return self._match_rows(text)
        array = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero(array == ord("\n"))
        if b'"' in text:  # The text ends with a line break, so every quote has two neighbours.
            quotes = np.flatnonzero(array == ord('"'))
            outside = np.concatenate([array.take(quotes[::2] - 1), array.take(quotes[1::2] + 1)])
            if outside.tobytes().translate(None, f'{self.layout.separator}"\r\n'.encode()):
                return self._match_rows(text)
            ends = ends[quotes.searchsorted(ends) % 2 == 0]
        return [0, *(ends + 1).tolist()], set()

    def _match_rows(self, text: bytes) -> tuple[list[int], set[int]]:
        bounds, malformed = [0], set()
        while match := self.row.match(text, bounds[-1]):
            if not match.lastindex:
                malformed.add(len(bounds) - 1)
            bounds.append(match.end())
        return bounds, malformed

    def parse(
        self, text: bytes, bounds: Sequence[int], malformed: set[int]
    ) -> tuple[list[pa.Array], list[int], Faults]:
        """The columns of the rows that have all their fields, their places, and the faults."""
        layout, places = self.layout, list(range(len(bounds) - 1))

        def row(index: int) -> bytes:
            return text[bounds[index] : bounds[index + 1]]

        if not malformed:
            with suppress(pa.ArrowInvalid):
                if len((columns := _fields(text, bounds, layout))[0]) == len(places):
                    return columns, places, {}
            malformed = self._match_rows(text[bounds[0] : bounds[-1]])[1]
        places = [index for index in places if index not in malformed]
        rows = list(map(row, places))
        columns = _fields(b"".join(rows), list(accumulate(map(len, rows), initial=0)), layout)
        return columns, places, {at: self._fault(row(at)) for at in malformed}

    def _fault(self, row: bytes) -> str:
        fields, name = len(self.field.findall(row)), SEPARATORS[self.layout.separator]
        if fields == self.layout.fields:
            return "a field goes on after its closing quote"
        return f"the row has {fields} of {self.layout.fields} {name}-separated fields"


def _fields(text: bytes, bounds: Sequence[int], layout: Layout) -> list[pa.Array]:
    names = list(map(str, range(layout.fields)))
    used = [names[at] for at in layout.columns]
    parse = csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True)
    types = dict.fromkeys(used, pa.binary())
    convert = csv.ConvertOptions(include_columns=used, column_types=types)

    def table(start: int, stop: int) -> pa.Table:
        rows = b"\n" + text[start:stop]  # Arrow would drop a BOM that begins the first value
        whole = csv.ReadOptions(use_threads=False, block_size=len(rows) + 1, column_names=names)
        return csv.read_csv(pa.py_buffer(rows), whole, parse, convert)

    step = max(1, _PARSE_BYTES // layout.row_bytes)
    cuts = [bounds[0], *bounds[step:-1:step], bounds[-1]]
    return [each.combine_chunks() for each in pa.concat_tables(starmap(table, pairwise(cuts)))]
