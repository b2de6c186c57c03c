"""An object as a file that is read or written."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from sparkfit.base.units import KIB, MIB
from sparkfit.storage.buckets import Bucket

READ_BLOCK = 16 * MIB  # documented: S3's guide to performance advises ranges of 8 or 16 MB
UPLOAD_PART = 10 * MIB  # documented: pyarrow's
_BLOCKS_AHEAD = 4
_LEAST_READ = 256 * KIB
_GROWTH = 4  # A file is fetched ahead by so many times what was just read of it in order.


class Reader(io.RawIOBase):
    """Fetches ahead while it is read in order, but hardly past `stop`."""

    def __init__(self, fetch: Callable[[int, int], memoryview], size: int, stop: int) -> None:
        self._fetch, self._size, self._stop = fetch, size, stop
        self._position = self._next = self._in_order = 0
        self._blocks = deque[tuple[range, Future[memoryview]]]()
        self._threads = ThreadPoolExecutor(_BLOCKS_AHEAD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        position, blocks = self._position, self._blocks
        if position >= self._size:
            return 0
        if not (blocks and blocks[0][0].start <= position <= self._next):
            self._next, self._in_order = position, 0
        while blocks and (position not in blocks[0][0] or self._next == position):
            blocks.popleft()[1].cancel()
        self._fetch_ahead(len(buffer))
        offsets, future = blocks[0]
        data = future.result()[position - offsets.start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        self._in_order += len(data)
        return len(data)

    def _fetch_ahead(self, asked: int) -> None:
        wanted = max(asked, _GROWTH * self._in_order if self._position < self._stop else 0)
        step = min(max(wanted, _LEAST_READ), READ_BLOCK)
        end = min(self._size, max(self._stop, self._position + asked) + _LEAST_READ)
        while self._next < min(end, self._position + wanted) and len(self._blocks) < _BLOCKS_AHEAD:
            offsets = range(self._next, min(self._next + step, end))
            fetching = self._threads.submit(self._fetch, offsets.start, offsets.stop)
            self._blocks.append((offsets, fetching))
            self._next = offsets.stop

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._blocks.clear()
        super().close()


@contextmanager
def writer(bucket: Bucket, key: str) -> Iterator[Callable[[Any], object]]:
    """Yield a function that appends bytes. The object is there only if the block ends well."""
    held, send_part = bytearray(), None

    def send(data: bytearray | memoryview) -> None:
        nonlocal send_part
        send_part = send_part or stack.enter_context(bucket.upload(key))
        send_part(data)

    def write(data: Any) -> None:
        rest = memoryview(data).cast("B")
        while len(held) + len(rest) > UPLOAD_PART:
            some, rest = rest[: UPLOAD_PART - len(held)], rest[UPLOAD_PART - len(held) :]
            if held:
                held.extend(some)
            send(held or some)
            held.clear()
        held.extend(rest)

    with ExitStack() as stack:
        yield write
        if send_part:
            send(held)
        else:
            bucket.put(key, held)
