"""Scans a log once, and notes where each signature and marker appears in each of its applications.

The log arrives in blocks, which are cut into segments at every newline, at every carriage return,
with which Spark's progress bar redraws itself, and at every form feed, which stands for a newline
within a JSON entry. Combined patterns first drop the segments that match nothing, and only the
rest are tested against single signatures. Matching uses Arrow's RE2, which takes linear time
whatever the log holds.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.base.redaction import redacted, without
from sparkfit.base.traces import LOG_ENTRY, Line
from sparkfit.base.units import KIB, printable
from sparkfit.diagnose.signatures import Detail, Lines, Signature, catalogue, fault_ids

_QUOTE_BYTES = 320
_TRACE_BYTES = 256 * KIB  # A stack overflow's 1,024 frames take about half of this.
# Measured: RE2 runs out of room for its automaton, and is a hundred times slower, with 135
# kinds in one pattern. With a third of them it does not.
_GROUP = 30
_SHOWN_ROW = r"^\|.*\|\s*$"  # DataFrame.show prints data, which may hold any words.
_SEGMENT = re.compile(rb"([^\n\r\f]*)(.?)", re.DOTALL)

_Rows = NDArray[np.int64]


@dataclass
class Sighting:
    """Where one signature matched in an application, and how often.

    `first` and `last` are positions, counted in segments from the start of the log. They serve to
    tell what came after what, while `line` is the number to show to the user.
    """

    line: int  # the line of the first match
    text: bytes  # that segment, and enough of the next ones to hold its stack trace
    first: int
    last: int = 0
    count: int = 0
    newline: bytes = b"\n"

    def lines(self) -> Iterator[Line]:
        number = self.line
        for segment in _SEGMENT.finditer(self.text):
            yield number, segment[1].decode(errors="replace")
            if segment[2] == self.newline:
                number += 1

    def at(self, line: Line) -> "Sighting":
        """Return a sighting of one of its lines."""
        return Sighting(line[0], line[1].encode(), self.first, self.first, count=1)

    def shows(self, detail: Detail) -> bool:
        lines = (text for _, text in self.lines())
        trace = [next(lines), *takewhile(lambda text: not LOG_ENTRY.search(text), lines)]
        return bool(_matches(pa.array(trace), detail.match).any())

    def quote(self, signature: Signature, secrets: Iterable[str]) -> str:
        """Return the line, or the part of a long one around the match, as printable text."""
        raw = redacted(without(secrets, next(self.lines())[1])).rstrip().encode()
        at = pc.find_substring_regex(pa.scalar(raw), "|".join(signature.match)).as_py()
        start = max(0, min(at - _QUOTE_BYTES // 3, len(raw) - _QUOTE_BYTES))
        end = start + _QUOTE_BYTES
        text = printable(raw[start:end].decode(errors="replace")).strip()
        return f"{'...' if start else ''}{text}{'...' if end < len(raw) else ''}"


@dataclass
class Matches:
    """The matches in a log between the start of one Spark application and that of the next."""

    log: str
    sightings: dict[Signature, Sighting] = field(default_factory=dict)
    markers: dict[str, int] = field(default_factory=dict)  # the last position of each

    def last(self, *markers: str) -> int:
        """Return the position at which any of the markers was last seen, or -1."""
        return max((self.markers.get(marker, -1) for marker in markers), default=-1)


class _Segments:
    """A block of a log, as segments."""

    def __init__(self, text: bytes, newline: bytes, heading: bytes) -> None:
        self.text, self._heading = text, heading
        self._codes = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero(self._codes <= ord("\r"))
        ends = ends[np.isin(self._codes[ends], list(b"\n\r\f"))]
        self.offsets = np.concatenate(([0], ends + 1, [len(text)]), dtype=np.int32)
        self.newlines = np.concatenate(([0], np.cumsum(self._codes[ends] == ord(newline))))
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(text)]
        self.segments = pa.Array.from_buffers(pa.binary(), len(self.offsets) - 1, buffers)

    @cached_property
    def _unindented(self) -> _Rows:
        starts = self.offsets[:-1]
        return np.flatnonzero(self._codes[starts[starts < len(self.text)]] > ord(" "))

    def headings(self, rows: _Rows) -> pa.Array:
        """Return the last segment before each of `rows` that is neither indented nor blank."""
        index = np.searchsorted(self._unindented, rows)
        here = self.segments.take(self._unindented[index[index > 0] - 1])
        earlier = pa.array([self._heading] * (len(rows) - len(here)), pa.binary())
        return pa.concat_arrays([earlier, here])


class _Group:
    """Signatures and markers that are looked for with one combined pattern."""

    def __init__(self, kinds: list[Lines]) -> None:
        self._any = _union(kinds)
        self._unseen = kinds
        self._seen: list[Lines] = []

    def match(self, block: _Segments) -> dict[Lines, _Rows]:
        """Return the indexes of the segments that match each signature and marker seen so far."""
        rows = np.flatnonzero(_matches(block.segments, self._any))
        rows = rows[~_matches(block.segments.take(rows), [_SHOWN_ROW])]
        segments = block.segments.take(rows)
        # A log repeats a few kinds of line very often, so one combined test usually rules out
        # every kind that has not been seen yet.
        if self._unseen and len(novel := segments.filter(_matches(segments, _union(self._unseen)))):
            self._seen += [kind for kind in self._unseen if _matches(novel, kind.match).any()]
            self._unseen = [kind for kind in self._unseen if kind not in self._seen]
        found = {}
        for kind in self._seen:
            chosen = rows[_matches(segments, kind.match)]
            if len(chosen) and kind.unless:
                chosen = chosen[~_matches(block.segments.take(chosen), kind.unless)]
            if len(chosen) and kind.after:
                chosen = chosen[_matches(block.headings(chosen), kind.after)]
            if len(chosen) and kind.unless_after:
                chosen = chosen[~_matches(block.headings(chosen), kind.unless_after)]
            found[kind] = chosen
        return found


class Scan:
    """Pass a log's blocks to `feed`, in order. Each application goes to `judge` when it ends."""

    def __init__(self, log: str, judge: Callable[[Matches], None]) -> None:
        self.lines = 0
        self.blank = True
        self._judge = judge
        self._application = Matches(log)
        self._names = {kind: name for name, kind in catalogue().markers.items()}
        kinds = [*self._names, *(s for s in fault_ids() if not (s.in_failure or s.thrown_by))]
        self._groups = [_Group(kinds[at : at + _GROUP]) for at in range(0, len(kinds), _GROUP)]
        self._position = 0
        self._newline = self._heading = b""

    def end_application(self) -> None:
        if self._application.sightings:
            self._judge(self._application)
        self._application = Matches(self._application.log)

    def feed(self, text: bytes) -> None:
        self.blank = self.blank and not text.strip()
        # Lines are numbered as grep numbers them, unless they all end in a bare CR.
        self._newline = self._newline or (b"\r" if b"\r" in text and b"\n" not in text else b"\n")
        block = _Segments(text, self._newline, self._heading)
        with ThreadPoolExecutor() as pool:  # Arrow matches without the interpreter's lock.
            each = pool.map(lambda group: group.match(block), self._groups)
            found = {kind: rows for matches in each for kind, rows in matches.items()}
        starts = found.get(catalogue().markers["started"], np.empty(0, np.int64))
        # The block's first part continues the application before it, and each other starts one.
        parts: dict[int, dict[Lines, _Rows]] = defaultdict(dict)
        for kind, rows in found.items():
            cuts = np.concatenate(([0], np.searchsorted(rows, starts), [len(rows)]))
            for part in np.flatnonzero(np.diff(cuts)).tolist():
                parts[part][kind] = rows[cuts[part] : cuts[part + 1]]
        for part, end in enumerate([*block.offsets[starts], len(text)]):
            if part:
                self.end_application()
            for sighting in self._application.sightings.values():
                sighting.text += text[: max(0, min(end, _TRACE_BYTES - len(sighting.text)))]
            self._note(parts[part], block, end)
        self._heading = block.headings(np.array([len(block.segments)]))[0].as_py()
        self._position += len(block.segments)
        self.lines += int(block.newlines[-1])

    def _note(self, found: dict[Lines, _Rows], block: _Segments, end: int) -> None:
        """Add the matches in one application's part of a block, which ends at the offset `end`."""
        application = self._application
        marked = {self._names[k]: self._position + found[k] for k in found if k in self._names}
        earlier = dict(application.markers)
        application.markers |= {name: int(positions[-1]) for name, positions in marked.items()}

        def latest(marker: str, positions: _Rows) -> _Rows:
            known: _Rows = np.concatenate(([earlier.get(marker, -1)], marked.get(marker, [])))
            return known[np.searchsorted(known[1:], positions)]

        for kind, rows in found.items():
            if not isinstance(kind, Signature):
                continue
            positions = self._position + rows
            if kind.normal_at_shutdown:
                positions = positions[latest("shutdown", positions) <= latest("running", positions)]
            # What the run survived must not be quoted for what ends it.
            if kind.noise_up_to == inf:
                since = application.last(*kind.recovered_by)
                positions = positions[positions >= since]
                if kind in application.sightings and application.sightings[kind].first < since:
                    del application.sightings[kind]
            if not len(positions):
                continue
            if kind not in application.sightings:
                row = int(positions[0]) - self._position
                line = self.lines + int(block.newlines[row]) + 1
                stop = min(end, block.offsets[row + 1] + _TRACE_BYTES)
                text = block.text[block.offsets[row] : stop]
                first = int(positions[0])
                application.sightings[kind] = Sighting(line, text, first, newline=self._newline)
            application.sightings[kind].last = int(positions[-1])
            application.sightings[kind].count += len(positions)


def _union(kinds: Iterable[Lines]) -> list[str]:
    return [pattern for kind in kinds for pattern in kind.match]


def _matches(segments: pa.Array, patterns: Iterable[str]) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(segments, "|".join(patterns)))
