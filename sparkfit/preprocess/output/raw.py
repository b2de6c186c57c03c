"""Files of fixed-width rows, of which the binary and the TorchRec format are both made."""

import os
from collections.abc import Iterator
from pathlib import Path

from sparkfit.base.units import MIB
from sparkfit.preprocess.output.layout import Array, Block, Check, DataFile, windows

_BLOCK_BYTES = MIB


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


def checks(file: DataFile, rows: range, offset: int, check_bytes: int) -> Iterator[Check]:
    """Cut these rows of a split, which the file holds from byte `offset` on, into checks."""
    size = row_bytes(file)
    for window in windows(len(rows), max(1, check_bytes // size)):
        offsets = range(offset + window.start * size, offset + window.stop * size)
        yield Check(file, rows.start + window.start, rows.start + window.stop, offsets, _read)


def unjudged(path: Path, check_bytes: int) -> list[Check]:
    """Checks that take only the checksum of a file, in which any value is valid."""
    file, offsets = DataFile("", path, ()), range(path.stat().st_size)
    return [Check(file, 0, 0, offsets[w], _read) for w in windows(len(offsets), check_bytes)]


def _read(check: Check) -> Iterator[Block]:
    path, features = check.file.path, check.file.features
    if not (width := len(features)):
        return
    dtype = "uint8" if features[0].dtype == "bool" else features[0].dtype
    step = max(1, _BLOCK_BYTES // row_bytes(check.file))
    for window in windows(check.stop - check.start, step):
        values = read_at(
            path, dtype, window.start * width, window.stop * width, check.offsets.start
        )
        yield Block(check.start + window.start, features, values.reshape(-1, width))
