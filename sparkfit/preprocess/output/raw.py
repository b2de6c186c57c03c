"""The bytes of a data set's files: writing and reading them at offsets, and their CRCs.

Every 16 KiB of rows has a CRC-32, so that any part can be checked as it is read. Those are in one
file, as little-endian uint32, in the order of the names of the files of rows.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain

from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.output import layout
from sparkfit.preprocess.output.layout import BLOCK_CRCS, CRC_BLOCK, Array, Check, DataFile, windows
from sparkfit.storage.checksums import Span, crc32, read_span
from sparkfit.storage.files import write_at
from sparkfit.storage.places import Place, StorePath

CHECK_BYTES = 32 * MIB  # the most that one check reads. From a store, it holds all of that
_BLOCK_BYTES = MIB
_CRCS_AHEAD = 4096


def write_rows(path: Place, blocks: Iterable[Array], row: int, header: int = 0) -> list[Span]:
    """Put consecutive blocks into a file of fixed-width rows, from that row on."""
    spans = list[Span]()

    def placed() -> Iterator[tuple[int, memoryview]]:
        for block in (block for block in blocks if block.size):
            start = spans[-1].start + spans[-1].size if spans else header + row * block[:1].nbytes
            spans.append(Span(path, start, block.nbytes, crc32(as_bytes(block))))
            yield start, as_bytes(block)

    pieces = placed()
    if first := next(pieces, None):  # Without any, there is no file.
        write_at(path, chain([first], pieces))
    return spans


def as_bytes(array: Array) -> memoryview:
    return array.ravel().view("uint8").data


def read_at(path: Place, dtype: str, start: int, stop: int, header: int = 0) -> Array:
    """Read these values from after the header. Raises ValueError if the file ends first."""
    import numpy as np

    width = np.dtype(dtype).itemsize
    if isinstance(path, StorePath):
        data = path.read(header + start * width, header + stop * width)
    else:
        data = np.empty((stop - start) * width, np.uint8).data
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = data[: os.preadv(descriptor, [data], header + start * width)]
        finally:
            os.close(descriptor)
    if len(data) < (stop - start) * width:
        raise ValueError(f"{path} is cut short")
    return np.frombuffer(data, dtype)


def row_bytes(file: DataFile) -> int:
    import numpy as np

    return len(file.features) * np.dtype(file.features[0].dtype).itemsize


def checks(file: DataFile, rows: range, offset: int) -> Iterator[Check]:
    """Cut these rows of a split, which the file holds from byte `offset` on, into checks."""
    size = row_bytes(file)
    for window in windows(len(rows), max(1, CHECK_BYTES // size)):
        offsets = range(offset + window.start * size, offset + window.stop * size)
        yield Check(file, rows[window], offsets, _read)


def unjudged(path: Place) -> list[Check]:
    """Checks that take only the checksum of a file, in which any value is valid."""
    file, offsets = DataFile("", path, ()), range(path.stat().st_size)
    return [Check(file, range(0), offsets[w], _read) for w in windows(len(offsets), CHECK_BYTES)]


def _read(check: Check) -> Iterator[layout.Block]:
    (_, path, features), header = check.file, check.offsets.start
    if width := len(features):
        dtype = "uint8" if features[0].dtype == "bool" else features[0].dtype
        for window in windows(len(check.rows), max(1, _BLOCK_BYTES // row_bytes(check.file))):
            values = read_at(path, dtype, window.start * width, window.stop * width, header)
            yield check.rows[window.start], features, values.reshape(-1, width)


def first_blocks(sizes: Mapping[str, int]) -> dict[str, int]:
    """For each file of rows among these, the place of its first CRC."""
    names = sorted(name for name in sizes if layout.holds_rows(name) and name != BLOCK_CRCS)
    firsts = accumulate((ceil_div(sizes[name], CRC_BLOCK) for name in names), initial=0)
    return dict(zip(names, firsts, strict=False))


def block_crcs(data: memoryview) -> list[int]:
    return [crc32(data[start : start + CRC_BLOCK]) for start in range(0, len(data), CRC_BLOCK)]


class Stored:
    """Reads a data set's files, and raises ValueError for any bytes that are not as written."""

    def __init__(
        self, folder: Place, shape: layout.Shape, sizes: dict[str, int], crcs: dict[str, int]
    ) -> None:
        self.folder, self.shape, self.sizes, self._unchecked = folder, shape, sizes, dict(crcs)
        self._first = first_blocks(sizes) if BLOCK_CRCS in sizes else {}
        self._paths: dict[str, Place] = {}
        self._tables: dict[str, tuple[int, Array]] = {}  # for each file, the CRCs last read

    def _path(self, name: str) -> Place:
        """Making a path takes longer than reading a block from the page cache."""
        return self._paths.get(name) or self._paths.setdefault(name, self.folder / name)

    def _crcs(self, name: str, start: int, stop: int) -> list[int]:
        """Those of the next blocks are read too, which saves a store half of its requests."""
        first, crcs = self._tables.get(name, (0, None))
        if crcs is None or not (first <= start and stop <= first + len(crcs)):
            end = max(stop, min(start + _CRCS_AHEAD, self.sizes[BLOCK_CRCS] // 4))
            first, crcs = start, read_at(self._path(BLOCK_CRCS), "<u4", start, end)
            self._tables[name] = first, crcs
        return list(crcs[start - first : stop - first].tolist())

    def check(self, name: str) -> None:
        """Check a whole file, unless that was done."""
        if name in self._unchecked and read_span(self.folder / name).crc != self._unchecked[name]:
            raise ValueError(f"{self.folder / name} does not match its checksum")
        self._unchecked.pop(name, None)

    def read(self, name: str, start: int, stop: int) -> Array:
        blocks = range(start // CRC_BLOCK, ceil_div(stop, CRC_BLOCK))
        path, skipped = self._path(name), blocks.start * CRC_BLOCK
        data = read_at(path, "uint8", skipped, min(blocks.stop * CRC_BLOCK, self.sizes[name]))
        if name not in self._first:  # Formats 2 and 3 have only the checksums of whole files.
            self.check(name)
        else:
            first = self._first[name]
            if block_crcs(data.data) != self._crcs(name, first + blocks.start, first + blocks.stop):
                raise ValueError(f"{path} does not match its checksums in {BLOCK_CRCS}")
        return data[start - skipped : stop - skipped]

    def rows(self, name: str, dtype: str, width: int, rows: range, header: int = 0) -> Array:
        """Read rows of `width` values from after the header."""
        import numpy as np

        if not width:
            return np.empty((len(rows), 0), dtype)
        size = width * np.dtype(dtype).itemsize
        data = self.read(name, header + rows.start * size, header + rows.stop * size)
        return data.view(dtype).reshape(len(rows), width)
