"""Reading a finished data set back, for training."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import overload

import numpy as np

from sparkfit.base.errors import UsageError, checked, unknown
from sparkfit.base.units import plural
from sparkfit.preprocess.output.batches import Batches
from sparkfit.preprocess.output.dictionaries import DictionaryFiles
from sparkfit.preprocess.output.layout import DICTIONARIES, cannot_read, cut_range, holds_rows
from sparkfit.preprocess.output.manifest import read_manifest
from sparkfit.preprocess.output.raw import Stored
from sparkfit.storage.places import Place, listed, name_in

_BLOCK_ENTRIES = 2**14


class Output:
    """A data set that `run` wrote, in any format. Get one from `sparkfit.load_output`.

    Attributes:
        rows: The rows of each split.
        cardinalities: For each categorical column, the rows that its embedding table needs.
        dense: The names of the dense columns.
        categorical: The names of the categorical columns.
        kept: The names of the columns that were carried unchanged.
    """

    def __init__(self, folder: Place) -> None:
        given, folder = folder, listed(folder)
        manifest = read_manifest(folder, holds_rows)
        for path in folder.glob("*/[!._]*.parquet"):
            if holds_rows(name := name_in(folder, path)) and name not in manifest.files:
                raise UsageError(f"{path} was not written with this data set. Move it away.")
        summary, schema = manifest.summary, manifest.summary.schema
        self.rows, self.cardinalities = dict(summary.rows), summary.cardinalities
        self.dense, self.categorical, self.kept = schema.dense, schema.categorical, schema.keep
        self._folder, self._format = given, manifest.options["output_format"]
        self._data = Stored(folder, summary.shape, manifest.files, manifest.crc32)

    def __repr__(self) -> str:
        return f"<Output in {self._folder}: {self.rows}>"

    def batches(
        self,
        split: str = "train",
        rows: int = 4096,
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int | None = None,
        keep: Sequence[str] | None = None,
    ) -> Batches:
        """The labels [n], dense values [n, dense] and ids [n, categorical] of a split, in batches.

        Args:
            split: "train", "test" or "validation".
            rows: The rows of a batch. A rank's last batch may have fewer, or its last two.
            rank: Which of `world_size` processes this is. Each gets rows of its own, and the same
                number of batches.
            world_size: The number of processes that share the split.
            seed: Each gives another order of rows; all ranks need the same one. By default the
                order is the stored one.
            keep: Names of kept columns. A batch then ends with a dict of those, each [n].

        Raises:
            SparkfitError: An argument is wrong. Reading a batch raises it if that is damaged.
        """
        if checked(split, "split", str) not in self.rows:
            raise unknown("split", split, self.rows)
        size, ranks = _whole(rows, "rows", 1), _whole(world_size, "world_size", 1)
        if _whole(rank, "rank", 0) >= ranks:
            raise UsageError(f"rank is {rank}, and world_size {ranks}. Give 0 to {ranks - 1}.")
        if self.rows[split] < ranks:
            held, fix = plural(self.rows[split], "row"), "Give a smaller world_size."
            raise UsageError(f"The {split} split has {held}, too few for {ranks} ranks. {fix}")
        seed = None if seed is None else _whole(seed, "seed", 0)
        columns = None if keep is None else self._kept_columns(keep)
        return Batches(self._data, self._format, split, size, (int(rank), ranks), seed, columns)

    def _kept_columns(self, keep: Sequence[str]) -> dict[str, int]:
        for name in checked(keep, "keep", list, tuple):
            if not self.kept:
                fix = f"List {name!r} under `keep` in the profile's [columns], and run again."
                raise UsageError(f"{self._folder} has no kept columns. {fix}")
            if checked(name, "A name in keep", str) not in self.kept:
                raise unknown("kept column", name, self.kept)
        return {name: self.kept.index(name) for name in keep}

    def dictionary(self, column: int | str) -> Sequence[str | int]:
        """The value of id 1, of id 2, and so on, for a categorical column's position or name.

        The values are integers if they are Criteo's hashes or Parquet stored them as numbers, and
        otherwise strings. Their files are checked now, and read as they are asked for.
        """
        if isinstance(checked(column, "column", int, np.integer, str), str):
            if column not in self.categorical:
                raise unknown("categorical column", str(column), self.categorical)
            column = self.categorical.index(column)
        if not 0 <= (at := int(column)) < len(self.categorical):
            raise UsageError(f"There is no column {at}. Give 0 to {len(self.categorical) - 1}.")
        manifest = read_manifest(self._folder, lambda name: name.startswith(DICTIONARIES))
        files = DictionaryFiles(self._data.folder, manifest.summary.schema.keys, at)
        try:
            for path in files.paths:
                self._data.check(name_in(self._folder, path))
        except (OSError, ValueError) as error:
            raise cannot_read(self._folder, error) from None
        return _Dictionary(files, self.cardinalities[at] - 1, manifest.summary.integers[at])


class _Dictionary(Sequence[str | int]):
    def __init__(self, files: DictionaryFiles, size: int, integers: bool) -> None:
        self._files, self._size, self._integers = files, size, integers

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<{self._size:,} values, from {self[:3]}>"

    def __iter__(self) -> Iterator[str | int]:
        return chain.from_iterable(map(self._read, cut_range(range(self._size), _BLOCK_ENTRIES)))

    @overload
    def __getitem__(self, entries: int) -> str | int: ...
    @overload
    def __getitem__(self, entries: slice) -> list[str | int]: ...
    def __getitem__(self, entries: int | slice) -> str | int | list[str | int]:
        chosen = range(self._size)[entries]
        if isinstance(chosen, int):
            return self._read(range(chosen, chosen + 1))[0]
        return self._read(chosen) if chosen and chosen.step == 1 else [self[at] for at in chosen]

    def _read(self, entries: range) -> list[str | int]:
        try:
            if not self._files.kind.has_text:
                return list(self._files.keys(entries).tolist())
            texts = self._files.texts(entries).arrow().to_pylist()
            return list(map(int, texts) if self._integers else texts)
        except (OSError, ValueError) as error:
            raise cannot_read(self._files.folder, error) from None


def _whole(value: int, name: str, least: int) -> int:
    if checked(value, name, int, np.integer) < least:
        raise UsageError(f"{name} is {value}. Give {least} or more.")
    return int(value)
