"""The files that map a column's ids back to its values. Each lists id 1, id 2, and so on.

The first has the keys. If those are of text, the others have the offset at which each text ends,
and the text. So new ids are only ever appended.

A further file has the keys of the values that have no id yet, by falling count. The manifest says
how many have each count.
"""

import numpy as np

from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import DICTIONARIES, Array
from sparkfit.preprocess.output.raw import read_at
from sparkfit.preprocess.schema import MAX_VALUE_BYTES, HashedText, Hex32
from sparkfit.storage.places import Place, opened


class DictionaryFiles:
    def __init__(self, folder: Place, kind: Hex32 | HashedText, column: int) -> None:
        self.folder, self.kind = folder, kind
        self.paths = [folder / DICTIONARIES / f"cat_{column}.{suffix}" for suffix in kind.files]
        self.pending_path = self.paths[0].with_suffix(".pending")

    def open(self, is_pending: bool) -> list[Place]:
        """Return the files of the ids, or of the pending values. A store is asked for them once."""
        if is_pending:
            self.pending_path = opened(self.pending_path)
            return [self.pending_path]
        self.paths = list(map(opened, self.paths))
        return self.paths

    def keys(self, places: range, is_pending: bool = False) -> Array:
        """Place 0 is that of id 1, or of the first pending value."""
        path = self.pending_path if is_pending else self.paths[0]
        return read_at(path, self.kind.dtype, places.start, places.stop)

    def texts(self, places: range) -> Texts:
        """Raises ValueError if the files do not agree."""
        _, ends, text = self.paths
        offsets = read_at(ends, "int64", max(0, places.start - 1), places.stop)
        offsets = offsets if places.start else np.concatenate([[0], offsets])
        lengths = np.diff(offsets)
        if offsets[0] < 0 or not ((lengths > 0) & (lengths <= MAX_VALUE_BYTES)).all():
            raise ValueError(f"{ends} does not fit {text.name}")
        return Texts(offsets - offsets[0], read_at(text, "uint8", *offsets[[0, -1]].tolist()))
