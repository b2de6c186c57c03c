"""An input file's encoding, which its first bytes give, and the record of its layout.

A file that is clearly not click logs is refused here, with a message that says what it is.
"""

import gzip
import re
import zlib
from dataclasses import dataclass
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.dataset import ROW_BYTES, Encoding
from sparkfit.preprocess.schema import CRITEO
from sparkfit.storage import fast_zlib
from sparkfit.storage.magic import kind_of
from sparkfit.storage.places import Place

SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", "\1": "^A", " ": "space"}
NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "\\n", "<na>")  # upper or lower case
GZIP_ERRORS = (EOFError, zlib.error, fast_zlib.zlib.error, gzip.BadGzipFile)
# Arrow's names and Spark's, of the types of Parquet column that Spark's own scan is given.
SPARK_TYPES = {"int8": "BYTE", "int16": "SHORT", "int32": "INT", "int64": "LONG"}
SPARK_TYPES |= {"double": "DOUBLE", "string": "STRING", "large_string": "STRING"}

_PACKED = {"zip": "a zip archive or a spreadsheet", "tar": "a tar archive", "xz": "an xz file"}
_PACKED |= {"bzip2": "a bzip2 file", "zstd": "a zstd file", "lz4": "an lz4 file"}
_PACKED |= {"gzip": "compressed twice", "parquet": "a compressed Parquet file"}
# Other files that are often given by mistake: a pattern for their start, what it is, and the fix.
_FOREIGN = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with `git lfs pull`."),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page", "The download failed: fetch it again."),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text", "Convert it with `iconv -f UTF-16 -t UTF-8`."),
    (rb"[^\n\0]*\0", "binary, perhaps already preprocessed", "Give the raw click logs."),
    (rb"[^\n\r]*\r[^\n]+\Z", "text with CR line ends", "Convert it with `tr '\\r' '\\n'`."),
)


@dataclass(frozen=True)
class Layout:
    columns: tuple[int, ...]  # the place of each of the schema's columns among the fields
    fields: int  # a row's fields, including any that are not used
    names: tuple[str, ...] = ()  # the header's, or the Parquet schema's
    separator: str = ""  # Parquet has none.
    start: int = 0  # bytes of text before the first row: a BOM, a title, a header
    row_groups: tuple[int, ...] = ()  # the rows in each, for Parquet
    stripped: bool = False  # lines lack the separators at their ends, so they may be short
    padded: bool = False  # spaces stand beside its separators, and are no part of the values
    row_bytes: int = ROW_BYTES  # a row's rough size, as text or, from Parquet, in memory
    integers: tuple[bool, ...] = ()  # whether Parquet stores each categorical column as numbers
    types: tuple[str, ...] = ()  # Arrow's names for the types of Criteo's columns in Parquet

    @staticmethod
    def of_parquet(path: Place) -> tuple["Layout", Any, Any]:
        """The layout that takes all of a file's columns, its Arrow schema, and its footer."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with path.open("rb") as file:
                parquet = pq.ParquetFile(file)
                fields, footer = parquet.schema_arrow, parquet.metadata
        except (pa.ArrowException, OSError) as error:
            cause = f"the Parquet file is truncated or damaged ({error})"
            raise UsageError(f"{path}: {cause}. Download it again.") from None
        groups = tuple(footer.row_group(n).num_rows for n in range(footer.num_row_groups))
        whole = Layout(tuple(range(len(fields))), len(fields), (*fields.names,), row_groups=groups)
        return whole, fields, footer

    @property
    def is_usual(self) -> bool:
        """Whether the fields are Criteo's columns in their order, and no others."""
        return self.columns == tuple(range(self.fields)) and self.fields == len(CRITEO.names)

    @property
    def used_names(self) -> list[str]:
        return [self.names[at] for at in self.columns]


class NoRows(UsageError):
    """A text file is whole, and holds no row."""


def head_of(path: Place, size: int) -> tuple[Encoding, bytes]:
    """Tell a file's encoding by its content, and return that with the start of its text."""
    with path.open("rb") as file:
        head = file.read(size)
    if kind_of(head) == "parquet":
        return "parquet", b""
    if not head and path.suffix in (".gz", ".parquet"):  # Even without rows, these have a header.
        raise UsageError(f"{path} is empty. Download it again.")
    if zipped := kind_of(head) == "gzip":
        try:
            with path.open("rb") as file, gzip.open(file) as inflated:
                head = inflated.read(size)
        except GZIP_ERRORS as error:
            raise UsageError(f"{path}: {gzip_damage(error)}. Download it again.") from None
    if what := _PACKED.get(kind_of(head) or ""):
        raise UsageError(f"{path} is {what}. Unpack it first, to text, gzip or Parquet.")
    for pattern, what, fix in _FOREIGN:
        if re.match(pattern, head):
            raise UsageError(f"{path} is {what}. {fix}")
    return "gzip" if zipped else "text", head


def gzip_damage(error: Exception) -> str:
    return "the gzip file is " + ("truncated" if type(error) is EOFError else f"damaged ({error})")
