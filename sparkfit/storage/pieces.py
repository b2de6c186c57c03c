"""Files that many tasks write at offsets, in a store, which cannot do that.

Each write becomes an object of its own below the file's key, named START-STOP by the offsets that
it covers. A write of several runs is named START-STOP-RUNS, and begins with each run's offset and
size. The file is read through its pieces, until it is copied to a place where it is whole.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, chain
from typing import Any, NamedTuple

from sparkfit.storage import streams
from sparkfit.storage.places import Place, StorePath
from sparkfit.storage.threads import do_all

_RUN = struct.Struct("<qq")


class Piece(NamedTuple):
    start: int
    stop: int
    runs: int  # 0 if it is one run
    key: str
    size: int


class Pieces(NamedTuple):
    """What `stat` gives for a file of pieces."""

    st_size: int
    st_mtime_ns: int
    pieces: Sequence[Piece]


class PiecedPath(StorePath):
    def _objects(self) -> Mapping[str, Pieces]:
        files = defaultdict[str, list[Piece]](list)
        for key, (size, *_) in self.bucket.objects(self.key).items():
            file, _, name = key.rpartition("/")
            numbers = [int(each) for each in name.split("-") if each.isdecimal()]
            start, stop, runs = (*numbers, 0, 0, 0)[:3]
            files[file].append(Piece(start, stop if runs else start + size, runs, key, size))
        return {k: Pieces(max(p.stop for p in some), 0, sorted(some)) for k, some in files.items()}

    def _look_up(self) -> Any:
        return self.known or StorePath._look_up(self.listed())

    def keys(self) -> list[str]:
        file = self.listed()
        return [piece.key for piece in file._look_up().pieces] if file.is_file() else []

    def _buffer(self, size: int) -> memoryview:
        """What no piece covers reads as zeros, as on a disk."""
        return memoryview(bytearray(size))

    def _sources(
        self, known: Any, start: int, target: memoryview
    ) -> Iterator[tuple[str, int, int, memoryview]]:
        stop = start + len(target)
        wanted = [piece for piece in known.pieces if piece.start < stop and start < piece.stop]
        do_all(lambda piece: self._scatter(piece, start, target), [p for p in wanted if p.runs])
        for piece in (piece for piece in wanted if not piece.runs):
            first, last = max(start, piece.start), min(stop, piece.stop)
            yield piece.key, piece.size, first - piece.start, target[first - start : last - start]

    def _scatter(self, piece: Piece, start: int, target: memoryview) -> None:
        """Fill in the parts of `target` that a piece of several runs has."""
        source = StorePath(self.root, piece.key).sized(piece.size)
        table = source.read(0, piece.runs * _RUN.size)
        runs = list(_RUN.iter_unpack(table)) if len(table) == piece.runs * _RUN.size else []
        places = accumulate((size for _, size in runs), initial=len(table))
        wanted = []  # each one's place in the piece, its place in the target, and its size
        for (offset, size), place in zip(runs, places, strict=False):
            first, last = max(start, offset), min(start + len(target), offset + size)
            if first < last and 0 <= place <= piece.size - size:  # Damage is for a CRC to find.
                wanted.append((place + first - offset, first - start, last - first))
        if wanted:
            base = min(wanted)[0]
            data = source.read(base, max(place + size for place, _, size in wanted))
            for place, at, size in wanted:
                target[at : at + size] = data[place - base :][:size]

    def first_piece(self) -> StorePath:
        """Begin the file anew, with an object of any size."""
        self.unlink()
        return StorePath(self.root, f"{self.key}/0")

    def writer(self) -> AbstractContextManager[Callable[[Any], object]]:
        return self.first_piece().writer()

    def write_at(self, writes: Iterable[tuple[int, memoryview]]) -> None:
        runs = sorted(((offset, data) for offset, data in writes if data), key=lambda run: run[0])
        if not runs:
            return
        start, stop = runs[0][0], runs[-1][0] + len(runs[-1][1])
        name, table = f"{start}-{stop}", []
        if stop - start != sum(len(data) for _, data in runs):
            name += f"-{len(runs)}"
            table = [_RUN.pack(offset, len(data)) for offset, data in runs]
        with streams.writer(self.bucket, f"{self.key}/{name}") as write:
            for data in chain(table, (data for _, data in runs)):
                write(data)

    def joinable(self) -> list[tuple[str, int]]:
        """The pieces and their sizes, if the store can join them by itself."""
        every = self._look_up().pieces
        pieces = [piece for piece in every if piece.size] or every[:1]
        starts = [0, *(piece.stop for piece in pieces[:-1])]
        tiles = all((p.start, p.runs) == (at, 0) for p, at in zip(pieces, starts, strict=True))
        is_fit = tiles and self.bucket.can_join([piece.size for piece in pieces])
        return [(piece.key, piece.size) for piece in pieces] if is_fit else []


def for_many_writers(folder: Place) -> Place:
    """A folder whose files can be written at offsets."""
    return PiecedPath(folder.root, folder.key) if isinstance(folder, StorePath) else folder
