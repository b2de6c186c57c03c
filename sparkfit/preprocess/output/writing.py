"""Writing files from tasks. A task may die or run twice, so every write can be repeated."""

import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from sparkfit.preprocess.output.layout import Array
from sparkfit.storage.checksums import Span, crc32

UNFINISHED = ".unfinished"
_SYNCS_AT_ONCE = 32  # A split's files then share one flush of the disk's own cache.


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, and rename it to `path` if the block ends well."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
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


def write_span(path: Path, offset: int, array: Array) -> Span:
    write_at(path, [(offset, array)])
    return Span(path, offset, array.nbytes, crc32(as_bytes(array)))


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
