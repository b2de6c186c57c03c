"""Files of fixed-width rows, of which the binary and the TorchRec format are both made."""

from collections.abc import Iterator
from pathlib import Path

from sparkfit.base.units import MIB
from sparkfit.preprocess.output.layout import Array, Block, Check, DataFile, windows

_BLOCK_BYTES = MIB


def read_rows(path: Path, dtype: str, width: int, rows: slice, header: int = 0) -> Array:
    """Read rows of `width` values from after the header. Raises ValueError if the file ends."""
    import numpy as np

    count, offset = rows.stop - rows.start, header + rows.start * width * np.dtype(dtype).itemsize
    values = np.fromfile(path, dtype, count * width, offset=offset)
    if len(values) < count * width:
        raise ValueError(f"{path} is cut short")
    return values.reshape(count, width)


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
    return [Check(file, 0, 0, offsets[w], _no_blocks) for w in windows(len(offsets), check_bytes)]


def _no_blocks(check: Check) -> Iterator[Block]:
    return iter(())


def _read(check: Check) -> Iterator[Block]:
    path, features = check.file.path, check.file.features
    dtype = "uint8" if features[0].dtype == "bool" else features[0].dtype
    step = max(1, _BLOCK_BYTES // row_bytes(check.file))
    for window in windows(check.stop - check.start, step):
        values = read_rows(path, dtype, len(features), window, check.offsets.start)
        yield Block(check.start + window.start, features, values)
