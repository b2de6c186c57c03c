"""One pass over a log, noting where each signature and marker appears.

The matching is Arrow's RE2: one pass for many patterns, in linear time whatever the line.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.diagnose.signatures import Catalogue, Lines, Signature

_QUOTE_BYTES = 320
_TRACE_LINES = 60  # how far below a message its stack trace is looked for

_Rows = NDArray[np.int64]


@dataclass
class Sighting:
    """Positions count the pieces between line ends and a progress bar's carriage returns."""

    line: int  # of the first match
    quote: str
    first: int
    last: int = 0
    count: int = 0
    detailed: bool = False  # the marker of the signature's detail is in the first one's trace


class Scan:
    def __init__(self, catalogue: Catalogue) -> None:
        self.sightings: dict[Lines, Sighting] = {}
        self.lines = 0
        self.blank = True
        self._markers = catalogue.markers
        self._unmet: list[Lines] = [*catalogue.markers.values()]
        self._unmet += [each for fault in catalogue.faults.values() for each in fault.signatures]
        self._met: list[Lines] = []
        self._any = _union(self._unmet)
        self._position = 0
        self._newline = b""

    def last(self, marker: str) -> int:
        """Where a marker was last seen, or -1."""
        sighting = self.sightings.get(self._markers[marker])
        return sighting.last if sighting else -1

    def feed(self, block: bytes) -> None:
        self.blank = self.blank and not block.strip()
        # Lines are numbered as grep numbers them, unless they all end in a bare CR.
        self._newline = self._newline or (b"\r" if b"\r" in block and b"\n" not in block else b"\n")
        codes = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero((codes == ord("\n")) | (codes == ord("\r"))) + 1
        offsets = np.concatenate(([0], ends, [len(block)]), dtype=np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
        pieces = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)

        found = self._match(pieces)
        for kind in found:
            if isinstance(kind, Signature) and kind.normal_at_shutdown:
                rows = found[kind]
                running = self._latest("running", rows, found)
                found[kind] = rows[self._latest("shutdown", rows, found) <= running]
        for kind, rows in found.items():
            if not len(rows):
                continue
            if kind not in self.sightings:
                line = self.lines + block.count(self._newline, 0, offsets[rows[0]]) + 1
                quote = _quote(pieces[rows[0]], kind)
                self.sightings[kind] = Sighting(line, quote, self._position + int(rows[0]))
            self.sightings[kind].last = self._position + int(rows[-1])
            self.sightings[kind].count += len(rows)
        for kind, sighting in self.sightings.items():
            if isinstance(kind, Signature) and kind.detail:
                rows = found.get(self._markers[kind.detail.marker], np.empty(0, np.int64))
                below = self._position + rows - sighting.first
                sighting.detailed |= bool(((below >= 0) & (below <= _TRACE_LINES)).any())
        self._position += len(pieces)
        self.lines += block.count(self._newline)

    def _match(self, pieces: pa.Array) -> dict[Lines, _Rows]:
        rows = np.flatnonzero(_matches(pieces, self._any))
        pieces = pieces.take(rows)
        # A log repeats a few kinds of line very often. One pass rules out all the other kinds.
        if self._unmet and len(novel := pieces.filter(_matches(pieces, _union(self._unmet)))):
            self._met += [kind for kind in self._unmet if _matches(novel, _union([kind])).any()]
            self._unmet = [kind for kind in self._unmet if kind not in self._met]
        found = {}
        for kind in self._met:
            chosen = np.flatnonzero(_matches(pieces, _union([kind])))
            if kind.unless:
                chosen = chosen[~_matches(pieces.take(chosen), "|".join(kind.unless))]
            found[kind] = rows[chosen]
        return found

    def _latest(self, marker: str, rows: _Rows, found: dict[Lines, _Rows]) -> _Rows:
        """For each of this block's `rows`, where the marker was last seen before it, or -1."""
        here = found.get(self._markers[marker], np.empty(0, np.int64))
        positions: _Rows = np.concatenate(([self.last(marker)], self._position + here))
        return positions[np.searchsorted(here, rows)]


def _union(kinds: Iterable[Lines]) -> str:
    return "|".join(pattern for kind in kinds for pattern in kind.match)


def _matches(pieces: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(pieces, pattern))


def _quote(piece: pa.Scalar, kind: Lines) -> str:
    """The line, or the part of a long one around the match, safe to print."""
    raw: bytes = piece.as_py().rstrip()
    at = pc.find_substring_regex(piece, _union([kind])).as_py()
    start = max(0, min(at - _QUOTE_BYTES // 3, len(raw) - _QUOTE_BYTES))
    end = start + _QUOTE_BYTES
    text = raw[start:end].decode(errors="replace")
    text = "".join(char if char.isprintable() else " " for char in text).strip()
    return "..." * (start > 0) + text + "..." * (end < len(raw))
