"""The bytes of a data set's files: writing and reading them at offsets, and their CRCs.

A task may die or run twice, so every write can be repeated.

Every 16 KiB of rows has a CRC-32, so that any part can be checked as it is read. Those are in one
file, as little-endian uint32, in the order of the names of the files of rows.
"""

import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.output import layout
from sparkfit.preprocess.output.layout import BLOCK_CRCS, CRC_BLOCK, Array, Check, DataFile, windows
from sparkfit.storage.checksums import Span, checksum, crc32

CHECK_BYTES = 256 * MIB  # the most that one task of the verification reads
_SYNCS_AT_ONCE = 32  # A split's files then share one flush of the disk's own cache.
_BLOCK_BYTES = MIB


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, and rename it to `path` if the block ends well."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_at(path: Path, pieces: Iterable[tuple[int, Array]]) -> None:
    """Put each array at its byte offset, beside what other tasks write to the same file."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        for number, (offset, array) in enumerate(pieces):
            if not number:
                # Unless a lock is held, Linux's NFS client writes whole pages, zeros and all, over
                # other hosts' bytes. File systems that have no locks do not do that.
                with suppress(OSError):
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            file.seek(offset)
            file.write(as_bytes(array))


def write_rows(files: Iterable[tuple[Path, Array]], row: int, header: int = 0) -> list[Span]:
    """Put each array into its file of fixed-width rows, from that row on."""
    spans = []
    for path, array in (pair for pair in files if pair[1].size):
        write_at(path, [(offset := header + row * array[:1].nbytes, array)])
        spans.append(Span(path, offset, array.nbytes, crc32(as_bytes(array))))
    return spans


def flush(paths: Iterable[Path]) -> None:
    """Put files or folders on the disk, so that a crash cannot leave a finished name over holes."""

    def sync(path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, paths))


def as_bytes(array: Array) -> memoryview:
    return array.ravel().view("uint8").data


def read_at(path: Path | str, dtype: str, start: int, stop: int, header: int = 0) -> Array:
    """Read these values from after the header. Raises ValueError if the file ends first."""
    import numpy as np

    values, descriptor = np.empty(stop - start, dtype), os.open(path, os.O_RDONLY)
    try:
        if os.preadv(descriptor, [values.data], header + start * values.itemsize) < values.nbytes:
            raise ValueError(f"{path} is cut short")
    finally:
        os.close(descriptor)
    return values


def row_bytes(file: DataFile) -> int:
    import numpy as np

    return len(file.features) * np.dtype(file.features[0].dtype).itemsize


def checks(file: DataFile, rows: range, offset: int) -> Iterator[Check]:
    """Cut these rows of a split, which the file holds from byte `offset` on, into checks."""
    size = row_bytes(file)
    for window in windows(len(rows), max(1, CHECK_BYTES // size)):
        offsets = range(offset + window.start * size, offset + window.stop * size)
        yield Check(file, rows[window], offsets, _read)


def unjudged(path: Path) -> list[Check]:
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
        self, folder: Path, shape: layout.Shape, sizes: dict[str, int], crcs: dict[str, int]
    ) -> None:
        self.folder, self.shape, self.sizes, self._unchecked = folder, shape, sizes, dict(crcs)
        self._first = first_blocks(sizes) if BLOCK_CRCS in sizes else {}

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
            table, first = f"{self.folder}/{BLOCK_CRCS}", self._first[name]
            crcs = read_at(table, "<u4", first + blocks.start, first + blocks.stop)
            if block_crcs(data.data) != crcs.tolist():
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
