"""The files that the job keeps in scratch: JSON, and packs of arrays. Every read is checked.

Scratch is never flushed, so a crash may leave any part of any file missing or zeroed.

A pack has its arrays first. Its tail has all that it takes to find and check a part of one, so that
a reader who holds the tail needs one request for each part.
"""

import io
import json
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sparkfit.base.errors import SparkfitError
from sparkfit.base.units import KIB, ceil_div
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.output.raw import as_bytes
from sparkfit.storage.checksums import Span, crc32
from sparkfit.storage.files import Sink, save, writing
from sparkfit.storage.places import Place, StorePath, fetched
from sparkfit.storage.threads import ahead

# The least of an array that can be checked. In a store, tails are sent and must be small.
_DISK_BLOCK, _STORE_BLOCK = 16 * KIB, 64 * KIB
_USUAL_TAIL = 256 * KIB
_SEAL = 29  # the bytes that follow a trailer's JSON


class Damaged(SparkfitError):
    """A file of unfinished work is missing, or not as it was written. The message names it."""


def save_json(path: Place, value: Any) -> Span:
    return save(path, _trailer(path, 0, json.dumps(value, default=vars).encode()))


def load_json(path: Place) -> Any:
    return _File(path).content


class Packer:
    """Appends sets of flat arrays to a file."""

    def __init__(self, path: Place, file: Sink) -> None:
        self._path, self._file, self._held = path, file, io.BytesIO()
        self._tail = Sink(path, self._held.write)
        self._indexes = list[tuple[int, int, int]]()  # each one's offset in the tail, size and CRC

    @property
    def checksum(self) -> int:
        """The CRC-32 of all that is written."""
        return self._file.crc

    def add(self, arrays: Mapping[str, Array], **guides: Array) -> None:
        """`guides` are small arrays that tell a reader where to look, and so go in the tail.

        Each array has a table of the running CRC at each of its blocks. So any run of blocks is
        checked in one step, by continuing the CRC before it.
        """
        index = {}
        for name, array in {**arrays, **guides}.items():
            file = self._tail if name in guides else self._file
            file.write(bytes(-file.tell() % 8))  # numpy is slow on unaligned values.
            offset, crcs = file.tell(), file.write_blocks(as_bytes(array), _block(self._path))
            index[name] = (array.dtype.str, len(array), name in guides, offset, self._tail.tell())
            self._tail.write(np.array(crcs, "<u4").tobytes())
        text = json.dumps(index).encode()
        self._indexes.append((self._tail.tell(), len(text), crc32(text)))
        self._tail.write(text)

    def finish(self) -> None:
        text = json.dumps([self._file.tell(), self._indexes]).encode()
        self._file.write(self._held.getbuffer())
        self._file.write(_trailer(self._path, self._file.tell(), text))


def _block(path: Place) -> int:
    return _STORE_BLOCK if isinstance(path, StorePath) else _DISK_BLOCK


@contextmanager
def packing(path: Place) -> Iterator[Packer]:
    """Write a pack. One file holds a whole task's sets, so that readers have few to open."""
    with writing(path) as file:
        yield (packer := Packer(path, file))
        packer.finish()


def save_arrays(path: Place, arrays: Mapping[str, Array], **guides: Array) -> int:
    """Write a pack of one set, and return the file's CRC-32."""
    with packing(path) as packer:
        packer.add(arrays, **guides)
    return packer.checksum


def load_arrays(path: Place) -> "Arrays":
    """The one set of a pack, for a reader that wants all of it."""
    try:
        return Pack(fetched(path))[0]
    except FileNotFoundError:
        raise Damaged(str(path)) from None


def text_arrays(name: str, texts: Texts) -> dict[str, Array]:
    offsets = texts.offsets.astype(np.min_scalar_type(len(texts.data)))
    return {name: texts.data, f"{name}.offsets": offsets}


class _File:
    """A file that ends in a trailer. On a disk it stays open for as long as this object lives."""

    def __init__(self, path: Place) -> None:
        self.path, self._end = path, b""  # The end of a store's file is held.
        try:
            if isinstance(path, Path):
                self._descriptor = os.open(path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
                self._size = os.fstat(self._descriptor).st_size
            else:
                self.path = path.opened()
                self._size = self.path.stat().st_size
                self._hold_from(max(0, self._size - _USUAL_TAIL))
            offset = int(bytes(self.read(self._size - _SEAL + 2, 16)), 16)
        except (FileNotFoundError, ValueError):
            raise Damaged(str(path)) from None
        trailer = bytes(self.read(offset, self._size - offset))
        if trailer != _trailer(path, offset, text := trailer[1:-_SEAL]):
            raise Damaged(str(path))
        self.content = json.loads(text)

    def _hold_from(self, offset: int) -> None:
        if isinstance(self.path, StorePath):
            self._end = bytes(self.read(offset, self._size - offset))

    def read(self, offset: int, size: int) -> bytes | memoryview:
        if min(offset, size) < 0 or offset + size > self._size:
            raise Damaged(str(self.path))
        if (at := offset - self._size + len(self._end)) >= 0:
            return memoryview(self._end)[at : at + size]
        try:
            if isinstance(self.path, StorePath):
                return self.path.read(offset, offset + size)
        except FileNotFoundError:
            raise Damaged(str(self.path)) from None
        if len(data := os.pread(self._descriptor, size, offset)) < size:
            raise Damaged(str(self.path))
        return data


class Pack(_File):
    """A file from `packing`. Only the parts that are asked for are read and checked."""

    def __init__(self, path: Place) -> None:
        super().__init__(path)
        self.tail, indexes = self.content
        self.content = np.array(indexes, np.int64)  # A task may hold hundreds of packs.
        self._hold_from(self.tail)

    def __getitem__(self, number: int) -> "Arrays":
        offset, size, crc = self.content[number].tolist()
        if crc32(text := self.read(self.tail + offset, size)) != crc:
            raise Damaged(str(self.path))
        return Arrays(self, json.loads(str(text, "utf-8")))


# A task's items all read from the same packs, which it opens once if its limit of open files
# allows. The runner closes them.
task_pack = lru_cache(os.sysconf("SC_OPEN_MAX") * 3 // 4)(Pack)


class Packs:
    """The packs that all tasks of a stage read.

    The driver fetches the tails of those in a store, once, and they are sent with the tasks.
    """

    def __init__(self, paths: Iterable[Place]) -> None:
        stored = [path for path in paths if isinstance(path, StorePath)]
        self._held: dict[Place, Pack] = dict(zip(stored, ahead(Pack, stored), strict=True))

    def __getitem__(self, path: Place) -> Pack:
        return self._held.get(path) or task_pack(path)

    def on_driver(self, path: Place) -> Pack:
        """The driver must not keep files open."""
        return self._held.get(path) or Pack(path)


class Arrays:
    """One set of a pack."""

    def __init__(self, pack: Pack, index: Mapping[str, Any]) -> None:
        self._pack, self._index = pack, index

    def __getitem__(self, name: str) -> Array:
        return self.read(name, 0, self.size(name))

    def read(self, name: str, start: int, stop: int) -> Array:
        """Return `self[name][start:stop]`, and raise Damaged if that part is."""
        pack, (dtype, count, is_guide, offset, table) = self._pack, self._index[name]
        width, block = np.dtype(dtype).itemsize, _block(pack.path)
        start, stop, size = int(start) * width, min(int(stop), count) * width, count * width
        if start == stop:
            return np.empty(0, dtype)
        first, last = start // block, ceil_div(stop, block)
        offset += first * block + (pack.tail if is_guide else 0)
        data = pack.read(offset, min(last * block, size) - first * block)
        crcs = pack.read(pack.tail + table + 4 * first, 4 * (last - first + 1))
        before, after = (int.from_bytes(crc, "little") for crc in (crcs[:4], crcs[-4:]))
        if crc32(data, before) != after:
            raise Damaged(str(pack.path))
        return np.frombuffer(data, dtype, (stop - start) // width, start - first * block)

    def texts(self, name: str, start: int, stop: int) -> Texts:
        """Return some of the strings that were saved with `text_arrays`."""
        offsets = self.read(f"{name}.offsets", start, stop + 1).astype(np.int64)
        data = self.read(name, offsets[0], offsets[-1])
        is_short = len(data) < 16 * _block(self._pack.path)  # It would keep whole blocks in memory.
        return Texts(offsets - offsets[0], data.copy() if is_short else data)

    def size(self, name: str) -> int:
        return int(self._index[name][1])


def _trailer(path: Place, offset: int, text: bytes) -> bytes:
    """Wrap JSON with its offset and checksum. That covers its name, in case files are mixed up."""
    name = os.fsencode(f"{path.parent.name}/{path.name}")
    return b'[%b,"%016x%08x"]\n' % (text, offset, crc32(text, crc32(name)))
