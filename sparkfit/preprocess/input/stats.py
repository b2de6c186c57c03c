"""Sample the input to estimate its rows and dictionaries, and to count clicks and bad rows.

Each file's rows are first estimated from its first lines or its Parquet footer. A small input is
then read in full. Of a larger one, the same share of each file is read: evenly spaced windows of
plain text, the start of a gzip file (which cannot seek), or the starts of evenly spaced Parquet row
groups. Nothing is random, so the same input always gives the same figures.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from sparkfit.base.units import KIB, MIB, ceil_div
from sparkfit.preprocess.compiled import compiling
from sparkfit.preprocess.input.dataset import LIMITS, Known, is_worth_compiling
from sparkfit.preprocess.input.reader import BLOCK_BYTES, Piece, read
from sparkfit.preprocess.input.rows import BadRow, Rows
from sparkfit.preprocess.input.source import InputFile, Source
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.places import each_near, open_until, place

_MIN_ROWS, _MAX_ROWS = 200_000, 1_000_000  # bounds on the default sample, 1% of the input
_MAX_BYTES = 256 * MIB  # assumed to be read in seconds, so wide rows give a smaller sample
_COLUMN_BYTES = 8 * KIB  # the least of a block for each column, or wide rows are slow to read
_WINDOW_ROWS = 2000  # consecutive rows that are read at each place in a text file
_ROW_GROUPS = 48  # the most to sample, because opening one decodes a page of every column
# Parquet's bad rows are slow to read. After this many and no good one, row groups get a glance.
_HOPELESS_ROWS, _GLANCE_ROWS = 5000, 100
_GZIP_HEAD_BYTES = 192 * KIB
# A gzip file that looks truncated is read to its end to make sure. This bounds the total size of
# such files, so that it takes only a few seconds.
_GZIP_RECHECK_BYTES = 256 * MIB

# The target is an estimate of 1 to 2 times the truth when the input is 100 times the sample.
# This margin is the geometric middle of that range.
_MARGIN = 1.4
_COMMON = 20  # a value seen more often than this is assumed to reach every limit
_REFINEMENTS = 200
_EXACT_LIMITS = (*range(1, 16), 20, 30, 50, 100)


class FileSize(NamedTuple):
    rows: int
    text_bytes: int
    trailer_mismatch: bool = False  # the size in a gzip trailer does not fit the file's length


class _Read(NamedTuple):
    piece: Piece
    expected: int  # about so many rows. This only sets the size of a block
    most: int | None = None


class _Seen:
    """What some rows hold."""

    def __init__(self, schema: Schema) -> None:
        self.rows = self.clicks = self.bad_rows = 0
        self.first_bad: BadRow | None = None
        self.is_cut_short = False
        self.missing = np.zeros(len(schema.dense) + len(schema.categorical), np.int64)
        self.hashes: list[list[Array]] = [[] for _ in schema.categorical]
        self.texts = np.zeros((len(schema.categorical), 2), np.int64)  # their bytes and number

    def note_bad(self, row: BadRow) -> None:
        self.bad_rows += 1
        self.first_bad = self.first_bad or row

    def add_block(self, block: Rows) -> None:
        self.rows += len(block)
        self.clicks += int(block.labels.sum())
        self.missing += np.concatenate([block.missing_dense(), ~block.present]).sum(1)
        for column, parts in enumerate(self.hashes):
            parts.append(block.keys(column))
        for column, (_, texts) in enumerate(block.values):
            self.texts[column] += (len(texts.data), np.count_nonzero(texts.lengths))

    def add(self, later: "_Seen") -> None:
        for name in ("rows", "clicks", "bad_rows", "missing", "texts"):
            setattr(self, name, getattr(self, name) + getattr(later, name))
        self.first_bad = self.first_bad or later.first_bad
        self.is_cut_short |= later.is_cut_short
        for parts, more in zip(self.hashes, later.hashes, strict=True):
            parts += more


class InputStats(_Seen):
    """Statistics of about `sample_rows` rows, taken from all files. Creating it reads them.

    `complete` says whether every row was read. `sizes` describes each whole file, while the other
    counts cover only the rows that were read.
    """

    def __init__(self, source: Source, sample_rows: int | None) -> None:
        super().__init__(schema := source.schema)
        self._recheck_bytes, self._root = _GZIP_RECHECK_BYTES, place(source.path)
        estimates = each_near(self._root, _estimate_size, source.files)
        files = list(zip(source.files, estimates, strict=True))
        total = max(1, sum(size.rows for _, size in files))
        wanted = sample_rows or min(max(total // 100, _MIN_ROWS), _MAX_ROWS)
        wanted = min(wanted, _MAX_BYTES // max(source.row_bytes, 4 * len(schema.names)))
        is_small = total <= 1.25 * wanted  # The slack covers the error of the estimates.
        text_bytes = sum(size.text_bytes for file, size in files if file.encoding != "parquet")
        with _compiling(schema, text_bytes * min(wanted, total) // total):
            share = wanted / total
            self.sizes = self._read_whole(files) if is_small else self._sample(files, share)
        self.complete = is_small and not self.is_cut_short

    def cardinalities(self, rows: int) -> Known:
        """Each column's cardinality at several frequency limits, for an input of so many rows.

        They are exact if the sample is the whole input. Otherwise each value is assumed to occur at
        its own steady (Poisson) rate. The rates that explain the sample are scaled up to all rows,
        and the values' chances of reaching the limit are added up, those of unseen values too.
        """
        counts = [np.unique(np.concatenate(parts), return_counts=True)[1] for parts in self.hashes]
        if self.rows >= rows:
            return {k: tuple(int((c >= k).sum()) + 1 for c in counts) for k in _EXACT_LIMITS}
        growth = rows / self.rows
        # A rate is a value's expected count in the sample. The lowest is so low that such a value
        # hardly ever repeats, even in the whole input.
        rates = np.geomspace(0.05 / growth, 2 * _COMMON, 100)
        tallies = [np.bincount(c[c <= _COMMON], minlength=_COMMON + 1)[1:] for c in counts]
        values = _values_by_rate(np.array(tallies), rates)
        common = np.array([(c > _COMMON).sum() for c in counts])
        margin = _MARGIN ** min(1, 0.2 + 0.4 * math.log10(growth))
        result = {}
        for limit in LIMITS:
            # The second factor below leaves out the values that `common` already counts.
            reach = 1 - _poisson(rates * growth, limit).sum(0)
            kept = values @ (reach * _poisson(rates, _COMMON + 1).sum(0)) + common
            certain = [(c >= limit).sum() for c in counts]
            estimate = np.ceil(np.maximum(kept, certain) * margin)
            result[limit] = tuple(min(int(n), rows // limit, 2**32) + 1 for n in estimate)
        return result

    def value_bytes(self) -> tuple[int, ...]:
        """Return the mean length of each categorical column's distinct values, if they are text."""
        return tuple(ceil_div(size, max(1, count)) for size, count in self.texts.tolist())

    def _is_hopeless(self, file: InputFile, *more: _Seen) -> bool:
        rows, bad = sum(s.rows for s in (self, *more)), sum(s.bad_rows for s in (self, *more))
        return file.encoding == "parquet" and not rows and bad >= _HOPELESS_ROWS

    def _look(self, what: _Read) -> _Seen:
        """Read a piece's rows, or its first `most`."""
        (piece, expected, most), seen = what, _Seen(what.piece.file.schema)
        expected = _GLANCE_ROWS if self._is_hopeless(piece.file) else expected
        largest = max(BLOCK_BYTES, _COLUMN_BYTES * len(piece.file.layout.columns))
        size = min(max(expected * piece.file.layout.row_bytes, 4 * KIB), largest)
        for block in read(piece, size, seen.note_bad, in_part=bool(most)):
            seen.add_block(block[: None if most is None else most - seen.rows])
            if (most and seen.rows + seen.bad_rows >= most) or self._is_hopeless(piece.file, seen):
                seen.is_cut_short = True
                break
        return seen

    def _take(self, reads: Sequence[_Read]) -> Iterator[int]:
        """Add each one's rows to the statistics, and then yield how many."""
        for seen in each_near(self._root, self._look, reads):
            self.add(seen)
            yield seen.rows

    def _read_whole(self, files: Sequence[tuple[InputFile, FileSize]]) -> list[FileSize]:
        sizes, reads = [], [_Read(Piece.whole(file), estimate.rows) for file, estimate in files]
        for (file, estimate), rows in zip(files, self._take(reads), strict=True):
            if is_hopeless := self._is_hopeless(file):  # Perhaps only its start is bad.
                list(self._take(self._row_groups([file], 1)))
            sizes.append(estimate if is_hopeless else FileSize(rows, estimate.text_bytes))
        return sizes

    def _sample(self, files: Sequence[tuple[InputFile, FileSize]], share: float) -> list[FileSize]:
        """Sample `share` of each file, and return the best estimates of their sizes."""
        list(self._take(self._row_groups([file for file, _ in files], share)))
        reads = [_text_reads(file, estimate, share) for file, estimate in files]
        rows = self._take(list(chain.from_iterable(reads)))
        pairs = zip(files, reads, strict=True)
        return [self._size(*file, some, sum(islice(rows, len(some)))) for file, some in pairs]

    def _size(self, file: InputFile, estimate: FileSize, reads: list[_Read], rows: int) -> FileSize:
        if file.encoding == "text" and rows > _WINDOW_ROWS:  # With fewer, the edges skew it.
            width = sum(each.piece.text_bytes for each in reads)
            return FileSize(rows * file.size // width, file.size)
        if estimate.trailer_mismatch and file.size <= self._recheck_bytes and self.rows:
            self._recheck_bytes -= file.size
            with _compiling(file.schema, estimate.text_bytes):
                blocks = read(Piece.whole(file), BLOCK_BYTES, lambda row: None)
                return FileSize(sum(map(len, blocks)), estimate.text_bytes)
        return estimate

    def _row_groups(self, files: Sequence[InputFile], share: float) -> list[_Read]:
        """What to read for `share` of the rows of those `files` that are Parquet."""
        groups = [(f, n, rows) for f in files for n, rows in enumerate(f.layout.row_groups) if rows]
        picked = groups[:: ceil_div(len(groups), _ROW_GROUPS) or 1]
        if picked:
            share *= sum(group[2] for group in groups) / sum(group[2] for group in picked)
        wanted = ((Piece(f, n, n + 1), max(1, round(rows * share))) for f, n, rows in picked)
        return [_Read(piece, rows, rows) for piece, rows in wanted]


def _text_reads(file: InputFile, estimate: FileSize, share: float) -> list[_Read]:
    wanted = max(1, round(estimate.rows * share))
    if file.encoding != "text":
        return [_Read(Piece.whole(file), wanted, wanted)] if file.encoding == "gzip" else []
    # The first and the last window touch the file's ends, where it is most often damaged.
    windows = max(2, wanted // _WINDOW_ROWS)
    width = max(1, int(file.size * share / windows))
    starts = ((file.size - width) * n // (windows - 1) for n in range(windows))
    return [_Read(Piece(file, start, start + width), _WINDOW_ROWS * 2) for start in starts]


def _compiling(schema: Schema, text_bytes: int) -> AbstractContextManager[None]:
    """Only the parser of Criteo's text repays its start on a sample. It needs few of the loops."""
    return compiling(schema.is_criteo and is_worth_compiling(2 * text_bytes))


def _estimate_size(file: InputFile) -> FileSize:
    """Estimate a file's size from its Parquet footer, or from the length of its first lines."""
    if file.encoding == "parquet":
        return FileSize(sum(file.layout.row_groups), Piece.whole(file).text_bytes)
    with open_until(file.place, _GZIP_HEAD_BYTES) as raw:
        head = raw.read(_GZIP_HEAD_BYTES)
        raw.seek(-4, 2)
        trailer = int.from_bytes(raw.read(4), "little")
    text_bytes, trailer_mismatch = file.size, False
    if file.encoding == "gzip":
        stored, (head, members) = len(head), _inflate(head)
        text_bytes = len(head) * file.size // stored
        # The trailer has the true size modulo 2^32, unless the file is cut or has several members.
        stated = trailer + max(0, round((text_bytes - trailer) / 2**32)) * 2**32
        if abs(stated - text_bytes) <= 0.08 * text_bytes:
            text_bytes = stated
        else:
            trailer_mismatch = members == 1
    rows = max(1, head.count(b"\n") * text_bytes // len(head))
    return FileSize(rows, text_bytes, trailer_mismatch)


def _inflate(stored: bytes) -> tuple[bytes, int]:
    """Inflate the start of a gzip file. Returns the text and how many gzip members it spans."""
    parts = []
    while stored:
        member = zlib.decompressobj(wbits=31)
        try:
            parts.append(member.decompress(stored))
        except zlib.error:
            break  # The reader reports the damage later, with its line number.
        stored = member.unused_data
    return b"".join(parts) or b"\n", len(parts)


def _poisson(rates: Array, below: int) -> Array:
    """Return a table whose [k, r] is the chance of k occurrences at rate r, for k < `below`."""
    sightings = np.arange(below)[:, None]
    log_factorial = np.cumsum(np.log(np.maximum(sightings, 1)), axis=0)
    return np.asarray(np.exp(sightings * np.log(rates) - rates - log_factorial))


def _values_by_rate(tallies: Array, rates: Array) -> Array:
    """Return a table whose [column, r] estimates how many of the column's values have rate r.

    `tallies[column, k]` is the number of values that the sample has exactly k + 1 times.
    """
    chances = _poisson(rates, _COMMON + 1)[1:]
    visible = chances.sum(0)

    # The candidates are gamma distributions. A shape below 0 gives Zipf's law with the exponent
    # -1 / shape, and a large shape gives all values about the same rate.
    shapes = np.concatenate([np.linspace(-1, 0, 41), np.geomspace(0.1, 30, 12)])
    scales = np.geomspace(rates[0], 1e4, 60)
    logs = shapes[:, None, None] * np.log(rates) - rates / scales[:, None]
    laws = np.exp(logs - logs.max(-1, keepdims=True)).reshape(-1, len(rates))
    laws /= (laws @ visible)[:, None]
    fit = tallies @ np.log(laws @ chances.T + 1e-300).T
    values = laws[fit.argmax(1)] * tallies.sum(1, keepdims=True)

    for _ in range(_REFINEMENTS):  # Expectation-maximisation refines the best candidate.
        values *= (tallies / (values @ chances.T + 1e-200)) @ chances / visible
    return np.asarray(values)
