"""The columns of click logs: the label, the dense features and the categorical ones."""

from dataclasses import dataclass
from typing import Literal

DENSE, CATEGORICAL = 13, 26  # Criteo's
MAX_DENSE, MAX_CATEGORICAL = 1024, 256
MAX_VALUE_BYTES = 4096  # of one categorical value

Transform = Literal["signed-log1p", "log3", "none"]


@dataclass(frozen=True)
class Schema:
    label: str
    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    dense_transform: Transform = "signed-log1p"
    # Criteo's categorical values are 32-bit hashes, and are their own keys. Any other value is
    # taken as text, and its key is the 64-bit hash of that.
    is_criteo: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label, *self.dense, *self.categorical)

    @property
    def key_dtype(self) -> str:
        return "uint32" if self.is_criteo else "int64"


CRITEO = Schema(
    "label",
    tuple(f"I{n + 1}" for n in range(DENSE)),
    tuple(f"C{n + 1}" for n in range(CATEGORICAL)),
    "log3",
    is_criteo=True,
)
