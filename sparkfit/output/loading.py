"""Reading a finished data set back, for training."""

from collections.abc import Iterator, Sequence
from operator import index
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from sparkfit.errors import UsageError, checked, unknown
from sparkfit.output import format_named
from sparkfit.output.dictionaries import DictionaryFiles
from sparkfit.output.layout import AGAIN, DICTIONARIES, holds_rows, windows
from sparkfit.output.manifest import read_manifest

Batch = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]

_BLOCK_ENTRIES = 2**14


class Output:
    """A data set that `run` wrote, in any format. Get one from `sparkfit.load_output`.

    Attributes:
        rows: The rows of each split.
        cardinalities: For each categorical column, the rows that its embedding table needs.
        dense: The names of the dense columns.
        categorical: The names of the categorical columns.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, read_manifest(folder, holds_rows)
        for path in folder.glob("*/[!._]*.parquet"):
            name = str(path.relative_to(folder))
            if holds_rows(name) and name not in self._manifest.files:
                raise UsageError(f"{path} was not written with this data set. Move it away.")
        self.rows = dict(self._manifest.summary.rows)
        self.cardinalities = self._manifest.summary.cardinalities
        self.dense = self._manifest.summary.schema.dense
        self.categorical = self._manifest.summary.schema.categorical

    def __repr__(self) -> str:
        return f"<Output in {self._folder}: {self.rows}>"

    def batches(self, split: str = "train", rows: int = 4096) -> Iterator[Batch]:
        """Yield the labels [n], dense values [n, dense] and ids [n, categorical] of a split.

        They come in the stored order, and every batch but the last has `rows` rows.
        """
        if checked(split, "split", str) not in self.rows:
            raise unknown("split", split, self.rows)
        if checked(rows, "rows", int, np.integer) < 1:
            raise UsageError(f"rows is {rows}. Give 1 or more.")
        return self._batches(split, int(rows))

    def _batches(self, split: str, rows: int) -> Iterator[Batch]:
        stored = format_named(self._manifest.options["output_format"])
        blocks = stored.read_split(self._folder, self._manifest.summary.shape, split)
        left: Sequence[NDArray[Any]] = [np.empty(0)]  # of the block that was read last
        for window in windows(self.rows[split], rows):
            size, filled = window.stop - window.start, 0
            batch = (
                np.empty(size, np.float32),
                np.empty((size, len(self.dense)), np.float32),
                np.empty((size, len(self.categorical)), np.int64),
            )
            while filled < size:
                try:
                    left = left if len(left[0]) else next(blocks)
                except (OSError, ValueError, StopIteration) as error:
                    raise _unreadable(self._folder, error) from None
                count = min(size - filled, len(left[0]))
                for target, source in zip(batch, left, strict=True):
                    target[filled : filled + count] = source[:count]
                left, filled = [source[count:] for source in left], filled + count
            yield batch

    def dictionary(self, column: int | str) -> Sequence[str | int]:
        """The value of id 1, of id 2, and so on, for a categorical column's position or name.

        The values are integers if they are Criteo's hashes or Parquet stored them as numbers, and
        otherwise strings. They are read from the disk as they are asked for.
        """
        if isinstance(checked(column, "column", int, np.integer, str), str):
            if column not in self.categorical:
                raise unknown("categorical column", str(column), self.categorical)
            column = self.categorical.index(column)
        if not 0 <= (at := int(column)) < len(self.categorical):
            raise UsageError(f"There is no column {at}. Give 0 to {len(self.categorical) - 1}.")
        manifest = read_manifest(self._folder, lambda name: name.startswith(DICTIONARIES))
        files = DictionaryFiles(self._folder, manifest.summary.schema, at)
        return _Dictionary(
            files, self.cardinalities[at] - 1, any(manifest.summary.integers[at : at + 1])
        )


class _Dictionary(Sequence[str | int]):
    def __init__(self, files: DictionaryFiles, size: int, integers: bool) -> None:
        self._files, self._size, self._integers = files, size, integers

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<{self._size:,} values, from {self[:3]}>"

    def __iter__(self) -> Iterator[str | int]:
        for window in windows(self._size, _BLOCK_ENTRIES):
            yield from self._read(window)

    @overload
    def __getitem__(self, entries: int) -> str | int: ...
    @overload
    def __getitem__(self, entries: slice) -> list[str | int]: ...
    def __getitem__(self, entries: int | slice) -> str | int | list[str | int]:
        if not isinstance(entries, slice):
            at = range(self._size)[index(entries)]
            return self._read(slice(at, at + 1))[0]
        chosen = range(self._size)[entries]
        if chosen and chosen.step == 1:
            return self._read(slice(chosen.start, chosen.stop))
        return [self[at] for at in chosen]

    def _read(self, entries: slice) -> list[str | int]:
        try:
            if self._files.schema.is_criteo:
                return list(self._files.keys(entries).tolist())
            texts = self._files.texts(entries).arrow().to_pylist()
            return list(map(int, texts) if self._integers else texts)
        except (OSError, ValueError) as error:
            raise _unreadable(self._files.folder, error) from None


def _unreadable(folder: Path, error: Exception) -> UsageError:
    cause = str(error).rstrip(".") or "it ends early"
    return UsageError(f"Cannot read {folder}: {cause}. {AGAIN}")
