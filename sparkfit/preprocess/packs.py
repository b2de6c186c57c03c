"""The files that the job keeps in scratch: JSON, and packs of arrays. Every read is checked.

Scratch is never flushed, so a crash may leave any part of any file missing or zeroed.
"""

import json
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np

from sparkfit.base.errors import SparkfitError
from sparkfit.base.units import KIB, ceil_div
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import Array, windows
from sparkfit.preprocess.output.raw import as_bytes, atomically
from sparkfit.storage.checksums import crc32

_BLOCK = 16 * KIB  # the least of an array that can be checked
_SEAL = 29  # the bytes that follow a trailer's JSON


class Damaged(SparkfitError):
    """A file of unfinished work is missing, or not as it was written. The message names it."""


def save_json(path: Path, value: Any) -> None:
    with atomically(path) as temporary:
        temporary.write_bytes(_trailer(path, 0, json.dumps(value, default=vars).encode()))


def load_json(path: Path) -> Any:
    return _File(path).content


class Packer:
    """Appends sets of flat arrays to a file, each set followed by an index of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.indexes: list[tuple[int, int, int]] = []  # each one's offset, size and CRC
        self.checksum = 0  # the CRC-32 of all that is written

    def add(self, arrays: Mapping[str, Array]) -> None:
        """After each array come the CRCs of the file up to each of the array's blocks.

        So any run of blocks is checked in one step, by continuing the CRC before it.
        """
        index = {}
        for name, array in arrays.items():
            index[name] = (array.dtype.str, len(array), self._file.tell())
            data = as_bytes(array)
            blocks = (data[window] for window in windows(len(data), _BLOCK))
            crcs = list(accumulate(blocks, lambda crc, b: crc32(b, crc), initial=self.checksum))
            self._file.write(data)
            self.checksum = crcs[-1]
            self.write(np.array(crcs, "<u4").tobytes())
        text = json.dumps(index).encode()
        self.indexes.append((self._file.tell(), len(text), crc32(text)))
        self.write(text)

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.checksum = crc32(data, self.checksum)


@contextmanager
def packing(path: Path) -> Iterator[Packer]:
    """Write a pack. One file holds a whole task's sets, so that readers have few to open."""
    with atomically(path) as temporary, temporary.open("wb") as file:
        yield (packer := Packer(file))
        packer.write(_trailer(path, file.tell(), json.dumps(packer.indexes).encode()))


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> int:
    """Write a pack of one set, and return the file's CRC-32."""
    with packing(path) as packer:
        packer.add(arrays)
    return packer.checksum


def load_arrays(path: Path) -> "Arrays":
    return Pack(path)[0]


def text_arrays(name: str, texts: Texts) -> dict[str, Array]:
    offsets = texts.offsets.astype(np.min_scalar_type(len(texts.data)))
    return {name: texts.data, f"{name}.offsets": offsets}


class _File:
    """A file that ends in a trailer. It stays open for as long as this object lives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            size = os.fstat(self._descriptor).st_size
            offset = int(self.read(size - _SEAL + 2, 16), 16)
        except (FileNotFoundError, ValueError):
            raise Damaged(str(path)) from None
        trailer = self.read(offset, size - offset)
        if trailer != _trailer(path, offset, text := trailer[1:-_SEAL]):
            raise Damaged(str(path))
        self.content = json.loads(text)

    def read(self, offset: int, size: int) -> bytes:
        if min(offset, size) < 0 or len(data := os.pread(self._descriptor, size, offset)) < size:
            raise Damaged(str(self.path))
        return data


class Pack(_File):
    """A file from `packing`. Only the parts that are asked for are read and checked."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.content = np.array(self.content, np.int64)  # A task may hold hundreds of packs.

    def __getitem__(self, number: int) -> "Arrays":
        offset, size, crc = self.content[number].tolist()
        if crc32(text := self.read(offset, size)) != crc:
            raise Damaged(str(self.path))
        return Arrays(self, json.loads(text.decode()))


# A task's items all read from the same packs, which it opens once if its limit of open files
# allows. `run_batch` closes them.
task_pack = lru_cache(os.sysconf("SC_OPEN_MAX") * 3 // 4)(Pack)


class Arrays:
    """One set of a pack."""

    def __init__(self, pack: Pack, index: Mapping[str, Any]) -> None:
        self._pack, self._index = pack, index

    def __getitem__(self, name: str) -> Array:
        return self.read(name, 0, self.size(name))

    def read(self, name: str, start: int, stop: int) -> Array:
        """Return `self[name][start:stop]`, and raise Damaged if that part is."""
        dtype, count, offset = self._index[name]
        width = np.dtype(dtype).itemsize
        start, stop, size = int(start) * width, min(int(stop), count) * width, count * width
        first, last = start // _BLOCK, ceil_div(stop, _BLOCK)
        data = self._pack.read(offset + first * _BLOCK, min(last * _BLOCK, size) - first * _BLOCK)
        table = self._pack.read(offset + size + 4 * first, 4 * (last - first + 1))
        before, after = (int.from_bytes(crc, "little") for crc in (table[:4], table[-4:]))
        if crc32(data, before) != after:
            raise Damaged(str(self._pack.path))
        return np.frombuffer(data, dtype, (stop - start) // width, start - first * _BLOCK)

    def texts(self, name: str, start: int, stop: int) -> Texts:
        """Return some of the strings that were saved with `text_arrays`."""
        offsets = self.read(f"{name}.offsets", start, stop + 1).astype(np.int64)
        return Texts(offsets - offsets[0], self.read(name, offsets[0], offsets[-1]).copy())

    def size(self, name: str) -> int:
        return int(self._index[name][1])


def _trailer(path: Path, offset: int, text: bytes) -> bytes:
    """Wrap JSON with its offset and checksum. That covers its name, in case files are mixed up."""
    name = os.fsencode(f"{path.parent.name}/{path.name}")
    return b'[%b,"%016x%08x"]\n' % (text, offset, crc32(text, crc32(name)))


def folder_bytes(folder: Path) -> int:
    """The size of all files under `folder`, which may come and go while they are counted."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
