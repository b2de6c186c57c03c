"""The files that map a column's ids back to its values. Each lists id 1, id 2, and so on.

Criteo's column has one file, of its hashes. Any other has three: the values' keys, their text, and
the offset at which each text ends. So new ids are only ever appended.

A further file has the keys of the values that have no id yet, by falling count. The manifest says
how many have each count.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparkfit.preprocess.output.layout import DICTIONARIES, Array
from sparkfit.preprocess.output.raw import read_rows
from sparkfit.preprocess.schema import MAX_VALUE_BYTES, Schema
from sparkfit.preprocess.texts import Texts


@dataclass(frozen=True)
class DictionaryFiles:
    folder: Path  # of the data set
    schema: Schema
    column: int

    @property
    def keys_path(self) -> Path:
        suffix = "hashes" if self.schema.is_criteo else "keys"
        return self.folder / DICTIONARIES / f"cat_{self.column}.{suffix}"

    @property
    def ends_path(self) -> Path:
        return self.keys_path.with_suffix(".ends")

    @property
    def text_path(self) -> Path:
        return self.keys_path.with_suffix(".text")

    @property
    def pending_path(self) -> Path:
        return self.keys_path.with_suffix(".pending")

    @property
    def paths(self) -> list[Path]:
        return [
            self.keys_path,
            *(() if self.schema.is_criteo else (self.ends_path, self.text_path)),
        ]

    def text_bytes(self) -> int:
        return 0 if self.schema.is_criteo else self.text_path.stat().st_size

    def keys(self, entries: slice) -> Array:
        """Entry 0 is that of id 1."""
        return _read(self.keys_path, self.schema.key_dtype, entries.start, entries.stop)

    def pending(self, entries: slice) -> Array:
        return _read(self.pending_path, self.schema.key_dtype, entries.start, entries.stop)

    def texts(self, entries: slice) -> Texts:
        """Raises ValueError if the files do not agree."""
        offsets = _read(self.ends_path, "int64", max(0, entries.start - 1), entries.stop)
        offsets = offsets if entries.start else np.concatenate([[0], offsets])
        lengths = np.diff(offsets)
        if offsets[0] < 0 or not ((lengths > 0) & (lengths <= MAX_VALUE_BYTES)).all():
            raise ValueError(f"{self.ends_path} does not fit {self.text_path.name}")
        text = _read(self.text_path, "uint8", int(offsets[0]), int(offsets[-1]))
        return Texts(offsets - offsets[0], text)


def _read(path: Path, dtype: str, start: int, stop: int) -> Array:
    return read_rows(path, dtype, 1, slice(start, stop)).ravel()
