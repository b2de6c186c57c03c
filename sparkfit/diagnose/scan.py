"""Scan a log once, and note where each signature and marker of signatures.toml appears.

The log arrives in blocks, which are cut into segments at every newline and carriage return, because
Spark's progress bar redraws itself with the latter. One combined pattern first drops the segments
that match nothing, and only the rest are tested against single signatures. Matching uses Arrow's
RE2, which takes linear time whatever the log holds.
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
    """Where one signature or marker matched in a log, and how often.

    `first` and `last` are positions, counted in segments from the start of the log. They serve to
    tell what came after what, while `line` is the number to show to the user.
    """

    line: int  # of the first match
    quote: str
    first: int
    last: int = 0
    count: int = 0
    detailed: bool = False  # the first match's stack trace has the signature's `detail` marker


class Scan:
    """The matches in one log so far. Pass the log's blocks to `feed`, in order."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.sightings: dict[Lines, Sighting] = {}
        self.lines = 0
        self.blank = True
        self._markers = catalogue.markers
        self._unseen: list[Lines] = [*catalogue.markers.values()]
        self._unseen += [each for fault in catalogue.faults.values() for each in fault.signatures]
        self._seen: list[Lines] = []
        self._any = _union(self._unseen)
        self._position = 0
        self._newline = b""

    def last(self, marker: str) -> int:
        """Return the position at which a marker was last seen, or -1 if it was not."""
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
        segments = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)

        found = self._match(segments)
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
                quote = _quote(segments[rows[0]], kind)
                self.sightings[kind] = Sighting(line, quote, self._position + int(rows[0]))
            self.sightings[kind].last = self._position + int(rows[-1])
            self.sightings[kind].count += len(rows)
        for kind, sighting in self.sightings.items():
            if isinstance(kind, Signature) and kind.detail:
                rows = found.get(self._markers[kind.detail.marker], np.empty(0, np.int64))
                below = self._position + rows - sighting.first
                sighting.detailed |= bool(((below >= 0) & (below <= _TRACE_LINES)).any())
        self._position += len(segments)
        self.lines += block.count(self._newline)

    def _match(self, segments: pa.Array) -> dict[Lines, _Rows]:
        """Return the indexes of the segments that match each signature and marker seen so far."""
        rows = np.flatnonzero(_matches(segments, self._any))
        segments = segments.take(rows)
        # A log repeats a few kinds of line very often, so one combined test usually rules out
        # every kind that has not been seen yet.
        if self._unseen and len(novel := segments.filter(_matches(segments, _union(self._unseen)))):
            self._seen += [kind for kind in self._unseen if _matches(novel, _union([kind])).any()]
            self._unseen = [kind for kind in self._unseen if kind not in self._seen]
        found = {}
        for kind in self._seen:
            chosen = np.flatnonzero(_matches(segments, _union([kind])))
            if kind.unless:
                chosen = chosen[~_matches(segments.take(chosen), "|".join(kind.unless))]
            found[kind] = rows[chosen]
        return found

    def _latest(self, marker: str, rows: _Rows, found: dict[Lines, _Rows]) -> _Rows:
        """Return the marker's last position before each of this block's `rows`, or -1."""
        here = found.get(self._markers[marker], np.empty(0, np.int64))
        positions: _Rows = np.concatenate(([self.last(marker)], self._position + here))
        return positions[np.searchsorted(here, rows)]


def _union(kinds: Iterable[Lines]) -> str:
    return "|".join(pattern for kind in kinds for pattern in kind.match)


def _matches(segments: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(segments, pattern))


def _quote(segment: pa.Scalar, kind: Lines) -> str:
    """Return the line, or the part of a long one around the match, with only printable text."""
    raw: bytes = segment.as_py().rstrip()
    at = pc.find_substring_regex(segment, _union([kind])).as_py()
    start = max(0, min(at - _QUOTE_BYTES // 3, len(raw) - _QUOTE_BYTES))
    end = start + _QUOTE_BYTES
    text = raw[start:end].decode(errors="replace")
    text = "".join(char if char.isprintable() else " " for char in text).strip()
    return "..." * (start > 0) + text + "..." * (end < len(raw))
