"""The two kinds of key, by which the job tells a categorical column's values apart.

In SQL a value is identified by `col`, the number of its column, and by `key`, a LONG.
"""

from collections.abc import Mapping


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

    def sql_base(self, column: int) -> int:
        """The bits that a column adds to its keys."""
        return column << 32

    def sql_key(self, column: int) -> str:
        return f"((CAST(hash{column} AS LONG) & {2**32 - 1}) | {self.sql_base(column)}L)"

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
    sql_column = "col"

    def sql_base(self, column: int) -> int:
        return 0

    def sql_key(self, column: int) -> str:
        return f"hash{column}"

    def sql_cells(self, keys: Mapping[int, str]) -> str:
        every = ", ".join(keys.get(column, "NULL") for column in range(max(keys) + 1))
        return f"posexplode(array({every})) AS (col, key)"
