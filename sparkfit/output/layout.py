"""What every output format shares: names, the types of ids, and the records that describe files."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from sparkfit.dataset.model import CATEGORICAL, DENSE
from sparkfit.errors import UsageError
from sparkfit.files import read_bytes
from sparkfit.findings import Finding

if TYPE_CHECKING:
    from numpy.typing import NDArray

SPLITS = ("train", "test", "validation")
COLUMNS = [f"_c{column}" for column in range(1 + DENSE + CATEGORICAL)]  # NVIDIA's names
DICTIONARIES = "dictionaries"
SIZES = "model_size.json"
SKIPPED_ROWS = "skipped_rows.jsonl"
AGAIN = "Preprocess again, or copy the files again."

Array: TypeAlias = "NDArray[Any]"
Channel = Literal["label", "numerical", "categorical"]


@dataclass(frozen=True)
class Encoded:
    """Finished rows, in their final order."""

    labels: Array
    dense: Array  # rows x 13
    ids: Sequence[Array]


@dataclass(frozen=True)
class Feature:
    name: str
    channel: Channel
    dtype: str = ""  # empty where the file states its own types
    cardinality: int = 0


@dataclass(frozen=True)
class DataFile:
    split: str
    path: Path
    features: tuple[Feature, ...]


@dataclass(frozen=True)
class Block:
    """Values that were read back from row `row` of a split on, with a column for each feature."""

    row: int
    features: tuple[Feature, ...]  # all of one channel
    values: Array


@dataclass(frozen=True)
class Check:
    """One task of the verification: rows `start` to `stop` of a split, which are in one file."""

    file: DataFile
    start: int
    stop: int
    offsets: range  # the bytes of the file that hold these rows
    read: Callable[["Check"], Iterator[Block]]


@dataclass(frozen=True)
class Checks:
    checks: list[Check]
    rows: dict[str, int]  # by split
    findings: list[Finding]  # what the descriptions and the files' sizes already show


def id_bytes(cardinality: int) -> int:
    """The width of a column's ids: the narrowest that NVIDIA's loader takes for it."""
    return 1 if cardinality < 127 else 2 if cardinality < 32767 else 4


def id_dtype(cardinality: int) -> str:
    return f"int{8 * id_bytes(cardinality)}"


def dictionary_file(column: int) -> Path:
    """The file that lists the hash of id 1, of id 2, and so on, as little-endian uint32."""
    return Path(DICTIONARIES, f"cat_{column}.hashes")


def write_sizes(folder: Path, sizes: Sequence[int]) -> list[Path]:
    largest_ids = dict(zip(COLUMNS[1 + DENSE :], sizes, strict=True))
    (folder / SIZES).write_text(json.dumps(largest_ids, indent=4))
    return [folder / SIZES]


def read_sizes(folder: Path) -> dict[str, int]:
    path = folder / SIZES
    try:
        sizes = json.loads(read_bytes(path))
        if sizes and all(type(size) is int and size >= 0 for size in sizes.values()):
            return dict(sizes)
    except (ValueError, AttributeError, RecursionError):
        pass
    raise UsageError(f"{path} must map each categorical column to its largest id. Restore it.")


def unreadable(path: Path, error: Exception) -> Finding:
    message = f"Cannot read {path}: {str(error).rstrip('.')}."
    return Finding.error("file-unreadable", message, AGAIN)


def empty_split(folder: Path, split: str) -> Finding:
    fix = "An earlier stage failed: `sparkfit diagnose` on its log says why."
    return Finding.error("split-empty", f"The {split} split of {folder} has no rows.", fix)
