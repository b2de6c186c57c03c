"""What every output format shares: names, the types of ids, and the records that describe files."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.base.units import KIB
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.checksums import Span
from sparkfit.storage.files import save
from sparkfit.storage.places import Place

if TYPE_CHECKING:
    from numpy.typing import NDArray

SPLITS = ("train", "test", "validation")
BLOCK_CRCS = "blocks.crc32"
CRC_BLOCK = 16 * KIB  # the bytes that each of those checks
DAY_FILES = "day_*.npy"
DICTIONARIES = "dictionaries"
SIZES = "model_size.json"
SKIPPED_ROWS = "skipped_rows.jsonl"
AGAIN = "Preprocess again, or copy the files again."

Array: TypeAlias = "NDArray[Any]"
Splits = Mapping[str, int]  # the rows that each should have, or 0 where that is not known
Levels = tuple[tuple[int, int], ...]  # counts, falling, each with the number of values that have it
Channel = Literal["label", "numerical", "categorical"]


class FileRows(NamedTuple):
    """The first rows of an input file."""

    day: str  # "2024-01-31", "day_3" or ""
    folders: tuple[str, ...]  # the key=value folders that say more than its day, such as hour=5
    name: str  # its name, without suffixes
    mark: str  # a sum over all its rows
    rows: int


class Encoded(NamedTuple):
    """Finished rows, in their final order."""

    labels: Array
    dense: Array  # rows x dense columns
    ids: Sequence[Array]
    kept: Sequence[Array] = ()


class Shape(NamedTuple):
    """The dimensions of a data set."""

    dense: int  # columns
    sizes: tuple[int, ...]  # each categorical column's largest id
    rows: dict[str, int]
    kept: tuple[str, ...] = ()  # the types of those columns

    @property
    def kept_types(self) -> dict[str, str]:
        """The same, under the names that the output gives them."""
        return {kept_name(column): dtype for column, dtype in enumerate(self.kept)}

    @property
    def columns(self) -> list[str]:
        """NVIDIA's names for the label and the features."""
        return [f"_c{column}" for column in range(1 + self.dense + len(self.sizes))]

    @property
    def block_rows(self) -> int:
        """How many rows to read at once, for a few MiB."""
        return 2**20 // (1 + self.dense + len(self.sizes))


class Feature(NamedTuple):
    name: str
    channel: Channel
    dtype: str = ""  # empty where the file states its own types
    cardinality: int = 0


class DataFile(NamedTuple):
    split: str
    path: Place
    features: tuple[Feature, ...]


# Values that were read back: the number of their first row in the split, features of one channel,
# and an array with a column for each of those.
Block = tuple[int, tuple[Feature, ...], Array]


class Check(NamedTuple):
    """One task of the verification: rows of a split that are in one file."""

    file: DataFile
    rows: range
    offsets: range  # the bytes of the file that hold these rows
    read: Callable[["Check"], Iterator[Block]]


class Checks(NamedTuple):
    checks: list[Check]
    rows: dict[str, int]
    findings: list[Finding]  # what the descriptions and the files' sizes already show


def id_bytes(cardinality: int) -> int:
    """The width of a column's ids: the narrowest that NVIDIA's loader takes for it."""
    return 1 if cardinality < 127 else 2 if cardinality < 32767 else 4


def values_in(levels: Sequence[tuple[int, int]]) -> int:
    return sum(values for _, values in levels)


def kept_name(column: int) -> str:
    return f"keep_{column}"


def kept_bytes(schema: Schema) -> int:
    """The most that a row's kept columns take. Their types are known only once they are read."""
    return 8 * len(schema.keep)


def id_dtype(cardinality: int) -> str:
    return f"int{8 * id_bytes(cardinality)}"


def windows(length: int, step: int) -> Iterator[slice]:
    """Cut a length into slices of `step`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def cut_range(whole: range, step: int) -> list[range]:
    return [whole[window] for window in windows(len(whole), step)]


def runs(weights: Sequence[int], most: int) -> list[range]:
    """Cut the indexes of `weights` into at most so many runs, of about equal weight."""
    total = max(1, sum(weights))
    shares = [start * most // total for start in accumulate(weights[:-1], initial=0)]
    starts = [at for at in range(len(weights)) if not at or shares[at] > shares[at - 1]]
    return [range(start, stop) for start, stop in pairwise([*starts, len(weights)])]


def holds_rows(name: str) -> bool:
    """Tell by its name in a data set whether a file or folder holds rows, or their CRCs."""
    return name.partition("/")[0] in (*SPLITS, BLOCK_CRCS) or fnmatch(name, DAY_FILES)


def write_sizes(folder: Place, shape: Shape) -> list[Span]:
    largest_ids = dict(zip(shape.columns[1 + shape.dense :], shape.sizes, strict=True))
    return [save(folder / SIZES, json.dumps(largest_ids, indent=4).encode())]


def numbered_features(folder: Place) -> tuple[Feature, ...]:
    """The columns, from the sizes alone. The dense ones are those before the first that has one."""
    sizes = read_sizes(folder)
    first = re.fullmatch(r"_c([1-9]\d{0,3})", next(iter(sizes)))
    if not first:
        raise UsageError(f"{folder / SIZES} must name its columns as in _c14. Restore it.")
    dense = (Feature(f"_c{column}", "numerical") for column in range(1, int(first[1])))
    ids = (Feature(name, "categorical", cardinality=size + 1) for name, size in sizes.items())
    return Feature("_c0", "label"), *dense, *ids


def read_sizes(folder: Place) -> dict[str, int]:
    path = folder / SIZES
    with suppress(ValueError, AttributeError, RecursionError):
        sizes = json.loads(read_bytes(path))
        if sizes and all(type(size) is int and size >= 0 for size in sizes.values()):
            return dict(sizes)
    raise UsageError(f"{path} must map each categorical column to its largest id. Restore it.")


def unreadable(path: Place, error: Exception) -> Finding:
    return Finding.error("file-unreadable", f"Cannot read {path}: {str(error).rstrip('.')}.", AGAIN)


def cannot_read(folder: Place, error: Exception) -> UsageError:
    cause = str(error).rstrip(".") or "it ends early"
    return UsageError(f"Cannot read {folder}: {cause}. {AGAIN}")


def empty_split(folder: Place, split: str) -> Finding:
    fix = "An earlier stage failed: `sparkfit diagnose` on its log says why."
    return Finding.error("split-empty", f"The {split} split of {folder} has no rows.", fix)
