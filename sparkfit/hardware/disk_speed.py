"""Measure a disk as the job uses it: several large files at once, past the page cache."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sparkfit.base.units import MIB, ceil_div

_BLOCK = 4 * MIB
_FILES = 4


def measure_disk(folder: str, size: int) -> int:
    """The bytes a second, in whole MiB, at which about `size` bytes are written and read back."""
    blocks = ceil_div(size, _FILES * _BLOCK)
    content = os.urandom(_BLOCK)  # A file system cannot compress random bytes.

    def write(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines([content] * blocks)
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read(path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            buffer = bytearray(_BLOCK)
            while file.readinto(buffer):
                pass

    with (
        tempfile.TemporaryDirectory(prefix=".sparkfit-calibrate-", dir=folder) as scratch,
        ThreadPoolExecutor(_FILES) as threads,
    ):
        paths, began = [Path(scratch, str(number)) for number in range(_FILES)], time.monotonic()
        list(threads.map(write, paths))
        list(threads.map(read, paths))
        speed = 2 * _FILES * blocks * _BLOCK / (time.monotonic() - began)
    return max(1, round(speed / MIB)) * MIB
