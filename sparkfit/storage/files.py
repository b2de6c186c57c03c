"""What is done to a file otherwise on a disk than in a store.

A task may die or run twice, so every write can be repeated.
"""

import fcntl
import io
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

from sparkfit.base.units import KIB
from sparkfit.storage.checksums import Span, crc32
from sparkfit.storage.pieces import PiecedPath
from sparkfit.storage.places import Place, StorePath
from sparkfit.storage.streams import READ_BLOCK
from sparkfit.storage.threads import ahead, do_all

_COPY_BLOCK = 256 * KIB  # It stays in the CPU's cache from its read to its write.
_SYNCS_AT_ONCE = 32  # A split's files then share one flush of the disk's own cache.


class Sink(io.RawIOBase):
    """A file that is being written, and the CRC-32 of it so far."""

    def __init__(self, path: Place, write: Callable[[Any], object]) -> None:
        self._path, self._write, self._size, self.crc = path, write, 0, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.write_blocks(memoryview(data), len(data) or 1)
        return len(data)

    def write_blocks(self, data: memoryview, block: int) -> list[int]:
        """Returns the file's CRC up to each block of `data`, and up to its end."""
        blocks = (data[start : start + block] for start in range(0, len(data), block))
        crcs = list(accumulate(blocks, lambda crc, each: crc32(each, crc), initial=self.crc))
        self._write(data)
        self._size, self.crc = self._size + len(data), crcs[-1]
        return crcs

    def tell(self) -> int:
        return self._size

    @property
    def span(self) -> Span:
        return Span(self._path, 0, self._size, self.crc)


@contextmanager
def writing(path: Place) -> Iterator[Sink]:
    """Write a file, which appears only if the block ends well."""
    if isinstance(path, StorePath):
        with path.writer() as write:
            yield Sink(path, write)
        return
    temporary = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        with temporary.open("wb") as file:
            yield Sink(path, file.write)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def save(path: Place, data: bytes) -> Span:
    with writing(path) as file:
        file.write(data)
    return file.span


def copy(sources: Iterable[Place], target: Place) -> Span:
    """Stream these files into one."""
    with writing(target) as file:
        for path in sources:
            with path.open("rb") as source:
                shutil.copyfileobj(source, file, _COPY_BLOCK)
    return file.span


class Stretch(NamedTuple):
    """Some bytes of a file, and the file that is to be made of them."""

    source: StorePath
    offsets: range
    target: StorePath


def copy_stretch(stretch: Stretch) -> Span:
    source, offsets, target = stretch

    def read(start: int) -> memoryview:
        return source.read(start, min(start + READ_BLOCK, offsets.stop))

    with writing(target) as file:
        for data in ahead(read, offsets[::READ_BLOCK], 2):
            file.write(data)
    return Span(source, offsets.start, file.tell(), file.crc)


def write_at(path: Place, pieces: Iterable[tuple[int, memoryview]]) -> None:
    """Put the bytes at their offsets, beside what other tasks write to the same file."""
    if isinstance(path, StorePath):
        assert isinstance(path, PiecedPath)
        path.write_at(pieces)
        return
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        for number, (offset, data) in enumerate(pieces):
            if not number:
                # Unless a lock is held, Linux's NFS client writes whole pages, zeros and all, over
                # other hosts' bytes. File systems that have no locks do not do that.
                with suppress(OSError):
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            file.seek(offset)
            file.write(data)


def flush(paths: Iterable[Place]) -> None:
    """Put files or folders on the disk, so that a crash cannot leave a finished name over holes."""

    def sync(path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    do_all(sync, [path for path in paths if isinstance(path, Path)], _SYNCS_AT_ONCE)


def remove(paths: Iterable[Place]) -> None:
    """Delete those of these files that exist. This is for the driver; a task uses `unlink`."""
    paths = list(paths)
    # Freeing a file's pages takes a core, and its blocks may wait for the disk.
    do_all(lambda path: path.unlink(missing_ok=True), (p for p in paths if isinstance(p, Path)))
    stored = (path for path in paths if isinstance(path, StorePath))
    for bucket, some in groupby(stored, lambda path: path.bucket):
        bucket.delete_all([key for path in some for key in path.keys()])  # noqa: SIM118


def remove_tree(folder: Place) -> None:
    if isinstance(folder, StorePath):
        folder.bucket.clear(folder.key)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def folder_bytes(folder: Place) -> int:
    """The size of all files under `folder`, which may come and go while they are counted."""
    if isinstance(folder, StorePath):
        return sum(each.st_size for each in folder.bucket.objects(folder.key).values())
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
