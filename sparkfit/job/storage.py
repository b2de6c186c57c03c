"""The files that the job keeps in scratch: JSON, and sets of arrays."""

import json
import mmap
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sparkfit.job.kernels import Array
from sparkfit.output.writing import as_bytes, atomically
from sparkfit.units import round_up

_ALIGNMENT = 8


def save_json(path: Path, value: Any) -> None:
    with atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n")


def load_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write flat arrays end to end, then a JSON index of them, then the offset of that index."""
    index = {}
    with atomically(path) as temporary, temporary.open("wb") as file:
        for name, array in arrays.items():
            index[name] = (array.dtype.str, len(array), file.tell())
            file.write(as_bytes(array))
            file.write(bytes(round_up(array.nbytes, _ALIGNMENT) - array.nbytes))
        file.write(json.dumps(index).encode() + file.tell().to_bytes(8, "little"))


class Arrays:
    """A file from `save_arrays`, mapped: only the parts that are touched are read.

    A view keeps the file open, so copy what is gathered from many files.
    """

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._index = json.loads(self._map[int.from_bytes(self._map[-8:], "little") : -8])

    def __getitem__(self, name: str) -> Array:
        dtype, count, offset = self._index[name]
        return np.frombuffer(self._map, dtype, count, offset)


def folder_bytes(folder: Path) -> int:
    """The size of all files under `folder`, which may come and go while they are counted."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
