"""Many strings as two flat arrays, and their 64-bit keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkfit.preprocess import xxh64


@dataclass(frozen=True)
class Texts:
    """String i is `data[offsets[i] : offsets[i + 1]]`, in UTF-8. This is Arrow's layout."""

    offsets: NDArray[np.int64]  # The first is 0.
    data: NDArray[np.uint8]

    @staticmethod
    def of(strings: Any) -> "Texts":
        """View an Arrow array of type large_string or large_binary."""
        _, offsets, data = strings.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
        return Texts(bounds - bounds[0], np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]])

    @staticmethod
    def joined(parts: Sequence["Texts"]) -> "Texts":
        offsets = np.cumsum(np.concatenate([[0], *(part.lengths for part in parts)]))
        return Texts(offsets, np.concatenate([part.data for part in parts]))

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def arrow(self) -> Any:
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def take(self, positions: NDArray[Any]) -> "Texts":
        return Texts.of(self.arrow().take(positions))

    def keys(self) -> NDArray[np.int64]:
        """Spark's `xxhash64` of each string."""
        return xxh64.of_strings(self.data, self.offsets)
