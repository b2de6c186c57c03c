"""Files that tasks write. A task may die or run twice, so every write can be repeated."""

import fcntl
import json
import mmap
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from sparkfit.job.kernels import Array
from sparkfit.units import round_up

UNFINISHED = ".unfinished"
_ALIGNMENT = 8


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes `path` if the block ends well."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def save_json(path: Path, value: Any) -> None:
    with atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n")


def load_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Flat arrays end to end, then an index of them, then where that index begins."""
    index = {}
    with atomically(path) as temporary, temporary.open("wb") as file:
        for name, array in arrays.items():
            index[name] = (array.dtype.str, len(array), file.tell())
            file.write(_bytes(array))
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
            file.write(_bytes(array))


def folder_bytes(folder: Path) -> int:
    """Files may come and go while they are counted."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total


def _bytes(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data
