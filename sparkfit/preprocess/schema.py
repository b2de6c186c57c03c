"""The columns of click logs, and the two kinds of key that tell categorical values apart.

In SQL a value is identified by `col`, the number of its column, and by `key`, a LONG.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

DENSE, CATEGORICAL = 13, 26  # Criteo's
MAX_DENSE, MAX_CATEGORICAL, MAX_KEPT = 1024, 256, 64
MAX_VALUE_BYTES = 4096  # the longest categorical value

Role = Literal["label", "dense", "categorical", "keep"]
Transform = Literal["signed-log1p", "log3", "none"]


class Hex32:
    """Values that are 32-bit hashes already, and so are their own keys.

    In SQL the column is packed above the hash, as one LONG is Spark's fastest kind of key.
    """

    dtype, key_bytes = "uint32", 4
    has_text = False
    files: tuple[str, ...] = ("hashes",)  # the suffixes of a column's dictionary
    entry_bytes, tally_bytes = 4, 4  # a value's size in a dictionary and in a tally, less its text
    check_seconds = 5e-9  # the rough time to read an entry back, to balance tasks
    sql_fields = "hash{0} INT"  # a column's fields in an ingested row
    sql_identity: tuple[str, ...] = ("key",)
    sql_column = "CAST(shiftright(key, 32) AS INT)"
    sql_stride = 2**32  # A column adds its number times this to its keys.

    def sql_key(self, column: int) -> str:
        return f"((CAST(hash{column} AS LONG) & {2**32 - 1}) | {column * self.sql_stride}L)"

    def sql_cells(self, keys: Mapping[int, str]) -> str:
        """Make a row with the `sql_identity` of each of these columns' keys."""
        return f"explode(array({', '.join(keys.values())})) AS key"


class HashedText:
    """Values that are text, whose keys are their 64-bit hashes. The dictionary keeps both."""

    dtype, key_bytes = "int64", 8
    has_text = True
    files: tuple[str, ...] = ("keys", "ends", "text")
    entry_bytes, tally_bytes = 16, 12  # a key and an offset
    check_seconds = 1e-7
    sql_fields = "hash{0} LONG, text{0} STRING"
    sql_identity: tuple[str, ...] = ("col", "key")
    sql_column, sql_stride = "col", 0

    def sql_key(self, column: int) -> str:
        return f"hash{column}"

    def sql_cells(self, keys: Mapping[int, str]) -> str:
        every = ", ".join(keys.get(column, "NULL") for column in range(max(keys) + 1))
        return f"posexplode(array({every})) AS (col, key)"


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


_INTEGERS = tuple(f"I{n + 1}" for n in range(DENSE))
_HASHES = tuple(f"C{n + 1}" for n in range(CATEGORICAL))
CRITEO = Schema("label", _INTEGERS, _HASHES, "log3", is_criteo=True)
