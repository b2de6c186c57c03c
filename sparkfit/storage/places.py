"""A place is a file or a folder: a `Path` on a disk, or a `StorePath`, which works like one."""

import errno
import io
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self, TypeAlias

from sparkfit.base.errors import UsageError
from sparkfit.storage import streams
from sparkfit.storage.azure import AzureContainer
from sparkfit.storage.buckets import Bucket, Stat
from sparkfit.storage.gcs import GoogleBucket
from sparkfit.storage.locations import absolute, cloud_of, local_path, needs_hadoop, split_url
from sparkfit.storage.s3 import S3Bucket
from sparkfit.storage.threads import AT_ONCE, R, T, ahead, do_all

_BUCKETS: dict[str | None, type[Bucket]] = {
    "s3": S3Bucket,
    "gs": GoogleBucket,
    "abfs": AzureContainer,
}


@lru_cache(64)
def _bucket(url: str, process: int, *variables: str | None) -> Bucket:
    """A forked process must not share its parent's connections."""
    return _BUCKETS[cloud_of(url)](url)


class Listing:
    """The objects that one listing found, and the folders that their keys imply."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.folders = defaultdict[str, set[str]](set)
        for key in objects:
            is_new = True
            while key and is_new:
                key, _, name = key.rpartition("/")
                is_new = key not in self.folders
                self.folders[key].add(name)
        # Some tools mark a folder with an empty object of its name.
        self.files = {key: each for key, each in objects.items() if key not in self.folders}


@dataclass(frozen=True, order=True)
class StorePath:
    """The part of `Path` that sparkfit uses. A folder exists while any object is below it."""

    root: str  # the scheme and the bucket
    key: str
    listing: Listing | None = field(default=None, compare=False, repr=False)
    known: Any = field(default=None, compare=False, repr=False)  # this file's `stat`
    held: tuple[int, memoryview] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.root}/{self.key}" if self.key else self.root

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        return self._at(f"{self.key}/{name}".strip("/"))

    def __reduce__(self) -> tuple[Any, ...]:
        """A task is sent what is known of this one file, and no more."""
        in_listing = self.listing.files.get(self.key) if self.listing else None
        return type(self), (self.root, self.key, None, self.known or in_listing)

    def _at(self, key: str) -> Self:
        return type(self)(self.root, key, self.listing)

    @property
    def bucket(self) -> Bucket:
        variables = (value for name, value in os.environ.items() if name.startswith(_PREFIXES))
        return _bucket(self.root, os.getpid(), *variables)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self.root, *filter(None, self.key.split("/"))

    @property
    def parent(self) -> Self:
        return self._at(self.key.rpartition("/")[0])

    @property
    def parents(self) -> list[Self]:
        return [self.parent, *self.parent.parents] if self.key else []

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Self:
        return self.with_name(self.stem + suffix)

    def absolute(self) -> Self:
        return self

    def is_symlink(self) -> bool:
        return False

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        return

    def listed(self) -> Self:
        """This path, such that it and all that are made from it answer from one listing."""
        return self if self.listing else replace(self, listing=Listing(self._objects()))

    def sized(self, size: int) -> Self:
        """This file, such that no request is made for its size."""
        return replace(self, known=Stat(size))

    def _objects(self) -> Mapping[str, Any]:
        if below := self.bucket.objects(self.key):
            return below
        with suppress(FileNotFoundError):
            if own := self.key and self.bucket.stat(self.key):
                return {self.key: own}
        return {}

    def _look_up(self) -> Stat | None:
        """None stands for a folder."""
        if self.known or not self.listing:
            return self.known or self.bucket.stat(self.key)
        if self.key not in self.listing.files and self.key not in self.listing.folders:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self.listing.files.get(self.key)

    def _kind(self) -> Literal["file", "folder", None]:
        try:
            return "file" if self._look_up() else "folder"
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "folder"

    def stat(self) -> Stat:
        if found := self._look_up():
            return found
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(self))

    lstat = stat

    def iterdir(self) -> Iterator[Self]:
        folder = self.listed()
        assert folder.listing
        return (folder / name for name in sorted(folder.listing.folders.get(self.key, ())))

    def glob(self, pattern: str) -> Iterator[Self]:
        folder, (first, _, rest) = self.listed(), pattern.partition("/")
        yield from folder.glob(rest) if first == "**" else ()
        for each in folder.iterdir():
            if first == "**":
                yield from each.glob(pattern) if each.is_dir() else ()
            elif fnmatchcase(each.name, first):
                yield from each.glob(rest) if rest else [each]

    def read(self, start: int, stop: int) -> memoryview:
        """These bytes, or fewer if the file ends first."""
        known = self.stat()
        stop = max(start, min(stop, known.st_size))
        if self.held and self.held[0] <= start and stop <= self.held[0] + len(self.held[1]):
            return self.held[1][start - self.held[0] : stop - self.held[0]]
        data, step, bucket = self._buffer(stop - start), streams.READ_BLOCK, self.bucket
        requests = [
            (key, size, offset + at, target[at : at + step])
            for key, size, offset, target in self._sources(known, start, data)
            for at in range(0, len(target), step)
        ]
        do_all(lambda each: bucket.read_into(*each), requests, min(len(requests), AT_ONCE) or 1)
        return data

    def _buffer(self, size: int) -> memoryview:
        """It is not zeroed, as that would take a tenth of the job's time."""
        import numpy as np

        return np.empty(size, np.uint8).data

    def _sources(
        self, known: Stat, start: int, target: memoryview
    ) -> Iterable[tuple[str, int, int, memoryview]]:
        """The arguments of `Bucket.read_into` that fill `target` from that byte of the file on."""
        return [(self.key, known.st_size, start, target)]

    def read_bytes(self) -> bytes:
        return bytes(self.read(0, 2**63))

    def opened(self) -> Self:
        """This file, such that its size is asked for only this once."""
        return replace(self, known=self.stat())

    def open(self, mode: Literal["rb"], stop: int = 2**63) -> io.BufferedReader:
        """`stop` is where the reading will probably end."""
        file, stop = self.opened(), 0 if self.held else stop
        return io.BufferedReader(streams.Reader(file.read, file.stat().st_size, stop))

    def writer(self) -> AbstractContextManager[Callable[[Any], object]]:
        return streams.writer(self.bucket, self.key)

    def write_bytes(self, data: bytes) -> None:
        with self.writer() as write:
            write(data)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def unlink(self, missing_ok: bool = False) -> None:
        do_all(self.bucket.delete, self.keys(), 1)

    def keys(self) -> list[str]:
        """Those of the objects that hold this file."""
        return [self.key]


_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")
Place: TypeAlias = Path | StorePath


def place(location: str | Path | StorePath) -> Place:
    """The place that a user's path or a store's URL names."""
    if isinstance(location, StorePath):
        return location
    if needs_hadoop(name := os.fspath(location)):
        stores = "or to s3://, gs:// or abfss://"
        raise UsageError(f"Only Hadoop's client opens {name}. Copy it to this machine, {stores}.")
    return StorePath(*split_url(name)) if cloud_of(name) else Path(absolute(name))


def real_place(location: str) -> Place | None:
    """The same, with links resolved. None stands for a URL that only Hadoop opens."""
    return place(location) if cloud_of(location) else local_path(location)


def listed(path: Place) -> Place:
    """The same place. In a store, all questions about it and what is in it take one listing."""
    return path.listed() if isinstance(path, StorePath) else path


def opened(path: Place) -> Place:
    """The same file. A store is asked for its size now, and not for each read."""
    return path.opened() if isinstance(path, StorePath) else path


def fetched(path: Place, start: int = 0, stop: int = 2**63) -> Place:
    """The same file. In a store, these bytes are fetched now, and then read from memory."""
    if isinstance(path, Path):
        return path
    file = path.opened()
    return replace(file, held=(start, file.read(start, stop)))


def open_until(path: Place, stop: int) -> io.BufferedReader:
    """Open a file that will be read up to about that byte."""
    return path.open("rb", stop) if isinstance(path, StorePath) else path.open("rb")


def children(folder: Place) -> list[Place]:
    found: Iterable[Place] = folder.iterdir()
    return sorted(found, key=str)


def files_in(folder: Place, pattern: str) -> list[Place]:
    """The files that match a pattern of `glob`, by name."""
    found: Iterable[Place] = folder.glob(pattern)
    return sorted((path for path in found if path.is_file()), key=str)


def existing(paths: Iterable[Place]) -> list[Place]:
    """Those that are files. In a store they know their sizes, from one listing of their folder.

    A folder may be large, so it is not listed for the sake of one file.
    """
    paths, found, listing = list(paths), list[Place](), cache(listed)
    counts = Counter(path.parent for path in paths if isinstance(path, StorePath))
    for path in paths:
        if isinstance(path, StorePath) and not path.listing and counts[path.parent] > 1:
            path = listing(path.parent) / path.name
        with suppress(FileNotFoundError, IsADirectoryError):
            found += [file] if (file := opened(path)).is_file() else []
    return found


def name_in(folder: Place, path: Place) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def each_near(
    near: Place, function: Callable[[T], R], items: Iterable[T], most: int = AT_ONCE
) -> Iterator[R]:
    """As `map`, for a function that reads or writes near that place."""
    return ahead(function, items, most if isinstance(near, StorePath) else 1)
