"""The columns of click logs: the label, the dense features and the categorical ones."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sparkfit.preprocess.keys import HashedText, Hex32

DENSE, CATEGORICAL = 13, 26  # Criteo's
MAX_DENSE, MAX_CATEGORICAL, MAX_KEPT = 1024, 256, 64
MAX_VALUE_BYTES = 4096  # the longest categorical value

Role = Literal["label", "dense", "categorical", "keep"]
Transform = Literal["signed-log1p", "log3", "none"]


class Spelling(NamedTuple):
    """How a column's dictionary has whole numbers and booleans."""

    suffix: str  # what follows a whole number
    true: str
    false: str
    has_no_words: bool = True  # If so, a word such as NA stands for a missing value.


class EarlierValues(NamedTuple):
    """What the output whose ids are kept shows of its spelling."""

    folder: str
    values: list[list[str]]  # the first of each dictionary
    respelt: tuple[str, ...]  # the names of those columns


@dataclass(frozen=True)
class Schema:
    label: str
    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    dense_transform: Transform = "signed-log1p"
    is_criteo: bool = False
    keep: tuple[str, ...] = ()  # carried to the output unchanged
    verbatim: tuple[str, ...] = ()  # the categorical columns that are never respelt or trimmed

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label, *self.dense, *self.categorical, *self.keep)

    def role(self, name: str) -> Role:
        if name == self.label:
            return "label"
        if name in self.keep:
            return "keep"
        return "dense" if name in self.dense else "categorical"

    @property
    def keys(self) -> Hex32 | HashedText:
        return Hex32() if self.is_criteo else HashedText()


CRITEO = Schema(
    "label",
    tuple(f"I{n + 1}" for n in range(DENSE)),
    tuple(f"C{n + 1}" for n in range(CATEGORICAL)),
    "log3",
    is_criteo=True,
)
