"""The files that the job keeps in scratch: JSON, and sets of arrays. Every read is checked.

Scratch is never flushed, so a crash may leave any part of any file missing or zeroed.
"""

import json
import mmap
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from sparkfit.checksums import crc32
from sparkfit.dataset.texts import Texts
from sparkfit.errors import SparkfitError
from sparkfit.job.kernels import Array
from sparkfit.output.layout import windows
from sparkfit.output.writing import as_bytes, atomically
from sparkfit.units import KIB, ceil_div, round_up

_ALIGNMENT = 8
_BLOCK = 16 * KIB  # the least of an array that can be checked


class Damaged(SparkfitError):
    """A file of unfinished work is missing, or not as it was written. The message names it."""


def save_json(path: Path, value: Any) -> None:
    with atomically(path) as temporary:
        temporary.write_bytes(_trailer(path, 0, json.dumps(value).encode()))


def load_json(path: Path) -> Any:
    return _open(path)[1]


def is_sealed(path: Path) -> bool:
    """Tell whether a JSON file is sound, or whether the index of a file of arrays is."""
    with suppress(Damaged):
        return bool(_open(path))
    return False


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> int:
    """Write flat arrays and then an index of them, and return the file's CRC-32.

    After each array come the CRCs of the file up to each of the array's blocks. So any run of
    blocks is checked in one step, by continuing the CRC before it.
    """
    index, crc = {}, 0
    with atomically(path) as temporary, temporary.open("wb") as file:
        for name, array in arrays.items():
            index[name] = (array.dtype.str, len(array), file.tell())
            data = as_bytes(array)
            blocks = (data[window] for window in windows(len(data), _BLOCK))
            crcs = list(accumulate(blocks, lambda crc, block: crc32(block, crc), initial=crc))
            after = bytes(-len(data) % _ALIGNMENT) + np.array(crcs, "<u8").tobytes()
            file.writelines((data, after))
            crc = crc32(after, crcs[-1])
        trailer = _trailer(path, file.tell(), json.dumps([index, crc]).encode())
        file.write(trailer)
    return crc32(trailer, crc)


def text_arrays(name: str, texts: Texts) -> dict[str, Array]:
    offsets = texts.offsets.astype(np.min_scalar_type(len(texts.data)))
    return {name: texts.data, f"{name}.offsets": offsets}


class Arrays:
    """A file from `save_arrays`, mapped: only the parts that are asked for are read and checked.

    A view keeps the file open, so copy what is gathered from many files.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._map, (self._index, crc), trailer = _open(path)
        self.checksum = crc32(trailer, crc)  # of the whole file, as it was written

    def __getitem__(self, name: str) -> Array:
        return self.read(name, 0, self.size(name))

    def read(self, name: str, start: int, stop: int) -> Array:
        """Return `self[name][start:stop]`, and raise Damaged if that part is."""
        array, offset = self._unchecked(name), self._index[name][2]
        first = int(start) * array.itemsize // _BLOCK
        last = ceil_div(min(int(stop), len(array)) * array.itemsize, _BLOCK)
        crcs = np.frombuffer(
            self._map, "<u8", last + 1, offset + round_up(array.nbytes, _ALIGNMENT)
        )
        blocks = as_bytes(array)[first * _BLOCK : last * _BLOCK]
        if crc32(blocks, int(crcs[first]) % 2**32) != crcs[last]:
            raise Damaged(str(self._path))
        return array[start:stop]

    def texts(self, name: str, start: int, stop: int) -> Texts:
        """Return a copy of some of the strings that were saved with `text_arrays`."""
        offsets = self.offsets(name, start, stop)
        return Texts(offsets - offsets[0], self.read(name, offsets[0], offsets[-1]).copy())

    def offsets(self, name: str, start: int, stop: int) -> Array:
        """Return where each of those strings starts, and where the last one ends."""
        return self.read(f"{name}.offsets", start, stop + 1).astype(np.int64)

    def size(self, name: str) -> int:
        return int(self._index[name][1])

    def search(self, name: str, value: Any, side: Any) -> int:
        """Return `self[name].searchsorted(value, side)`, without reading the whole array."""
        place = int(self._unchecked(name).searchsorted(value, side))
        # The search compared both neighbours, so it is right if they are sound.
        self.read(name, max(place - 1, 0), place + 1)
        return place

    def _unchecked(self, name: str) -> Array:
        dtype, count, offset = self._index[name]
        return np.frombuffer(self._map, dtype, count, offset)


def _trailer(path: Path, offset: int, text: bytes) -> bytes:
    """Wrap JSON with its offset and checksum. That covers its name, in case files are mixed up."""
    name = os.fsencode(f"{path.parent.name}/{path.name}")
    return b'[%b,"%016x%08x"]\n' % (text, offset, crc32(text, crc32(name)))


def _open(path: Path) -> tuple[mmap.mmap, Any, bytes]:
    """Map a file, and return the map, the JSON in its trailer, and the trailer."""
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        offset = int(content[-27:-11], 16)
    except (FileNotFoundError, ValueError):
        raise Damaged(str(path)) from None
    trailer = content[offset:]
    if trailer != _trailer(path, offset, text := trailer[1:-29]):
        raise Damaged(str(path))
    return content, json.loads(text), trailer


def folder_bytes(folder: Path) -> int:
    """The size of all files under `folder`, which may come and go while they are counted."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
