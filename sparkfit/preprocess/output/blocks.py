"""A CRC-32 for every 16 KiB of a data set's rows, so that any part can be checked as it is read.

They are in one file, as little-endian uint32: those of each file of rows, in the order of names.
"""

from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.output.layout import BLOCK_CRCS, CRC_BLOCK, Array, holds_rows, windows
from sparkfit.preprocess.output.raw import read_at
from sparkfit.preprocess.output.writing import write_at
from sparkfit.storage.checksums import checksum, crc32

_BLOCKS_AT_ONCE = 64


def first_blocks(sizes: Mapping[str, int]) -> dict[str, int]:
    """For each file of rows among these, the place of its first CRC."""
    names = sorted(name for name in sizes if holds_rows(name) and name != BLOCK_CRCS)
    firsts = accumulate((ceil_div(sizes[name], CRC_BLOCK) for name in names), initial=0)
    return dict(zip(names, firsts, strict=False))


def record(table: Path, first: int, path: Path, offsets: range) -> None:
    """Write the CRCs of the blocks that hold these bytes of a file. This runs inside tasks."""
    blocks = range(offsets.start // CRC_BLOCK, ceil_div(offsets.stop, CRC_BLOCK))
    crcs = []
    with path.open("rb") as file:
        file.seek(blocks.start * CRC_BLOCK)
        for window in windows(len(blocks), _BLOCKS_AT_ONCE):
            crcs += _crcs(memoryview(file.read((window.stop - window.start) * CRC_BLOCK)))
    write_at(table, [(4 * (first + blocks.start), np.array(crcs, "<u4"))])


def _crcs(data: memoryview) -> list[int]:
    return [crc32(data[start : start + CRC_BLOCK]) for start in range(0, len(data), CRC_BLOCK)]


class CheckedFiles:
    """Reads a data set's files, and raises ValueError for any bytes that are not as written."""

    def __init__(self, folder: Path, sizes: Mapping[str, int], crcs: Mapping[str, int]) -> None:
        self.folder, self.sizes = folder, sizes
        self._first = first_blocks(sizes) if BLOCK_CRCS in sizes else {}
        self._unchecked = dict(crcs)

    def check(self, name: str) -> None:
        """Check a whole file, unless that was done."""
        if name in self._unchecked and checksum(self.folder / name) != self._unchecked[name]:
            raise ValueError(f"{self.folder / name} does not match its checksum")
        self._unchecked.pop(name, None)

    def read(self, name: str, start: int, stop: int) -> Array:
        blocks = range(start // CRC_BLOCK, ceil_div(stop, CRC_BLOCK))
        path, skipped = f"{self.folder}/{name}", blocks.start * CRC_BLOCK
        data = read_at(path, "uint8", skipped, min(blocks.stop * CRC_BLOCK, self.sizes[name]))
        if name not in self._first:  # Formats 2 and 3 have only the checksums of whole files.
            self.check(name)
        else:
            first = self._first[name]
            crcs = read_at(
                f"{self.folder}/{BLOCK_CRCS}", "<u4", first + blocks.start, first + blocks.stop
            )
            if _crcs(data.data) != crcs.tolist():
                raise ValueError(f"{path} does not match its checksums in {BLOCK_CRCS}")
        return data[start - skipped : stop - skipped]

    def rows(self, name: str, dtype: str, width: int, rows: range, header: int = 0) -> Array:
        """Read rows of `width` values from after the header."""
        if not width:
            return np.empty((len(rows), 0), dtype)
        size = width * np.dtype(dtype).itemsize
        data = self.read(name, header + rows.start * size, header + rows.stop * size)
        return data.view(dtype).reshape(len(rows), width)
