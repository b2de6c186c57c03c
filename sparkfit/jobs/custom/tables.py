"""The size of any files that Spark reads, on disk and as rows in memory."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, human, plural
from sparkfit.jobs.custom.lakes import live_files
from sparkfit.preprocess.input.dataset import FIELD, column_bytes
from sparkfit.storage.magic import kind_of
from sparkfit.storage.places import Place, children, each_near, listed, place

UNREAD_GROWTH = 4  # assumed: bytes in memory for a byte on disk. TPC-H in Parquet has 4 to 5
ROW = 24  # documented: an UnsafeRow's null bits, and its pointer and key prefix in a sort

_MOST_FILES, _MOST_ROW_GROUPS, _TEXT_SAMPLE = 64, 4, 4 * MIB
_UNSPLITTABLE = (".gz", ".zst", ".lz4", ".snappy", ".deflate")  # Hadoop goes by the name
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_LONG_TASK = 256 * MIB  # assumed: of a file that one task must read alone
_FOOTERS, _SAMPLE = "Parquet's footers", "a sample of the text"
_GUESS = f"an assumed ratio of {UNREAD_GROWTH}"


@dataclass(frozen=True)
class Tables:
    """The size of whatever a user's own job reads, as it is stored and as Spark's rows."""

    stored_bytes: int
    memory_bytes: int
    basis: str  # the origin of `memory_bytes`, as a phrase that follows "by"
    files: int | None = None


def stated_tables(stored_bytes: int) -> Tables:
    return Tables(stored_bytes, stored_bytes * UNREAD_GROWTH, _GUESS)


def read_tables(path: str) -> tuple[Tables, list[Finding]]:
    """Size a file, or all the tables under a folder. Raises UsageError if there are none."""
    try:
        sizes = {file: size for file, size in _files(listed(place(path))) if size}
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename}: {error.strerror}. Give --input a file or a folder, or "
            "state its size with --input-size."
        ) from None
    if not sizes:
        raise UsageError(f"{path} holds no data. Check the path, or give --input-size.")
    memory, bases, sample = 0.0, Counter[str](), _sample(sizes)
    growths = each_near(place(path), _growth, sample)
    for stands_for, (growth, basis) in zip(sample.values(), growths, strict=True):
        memory += growth * stands_for
        bases[basis] += round(stands_for)
    stored = sum(sizes.values())
    basis = " and ".join(name for name, size in bases.most_common() if size * 100 >= stored)
    return Tables(stored, round(memory), basis, len(sizes)), list(_check_splits(sizes))


def _files(path: Place) -> Iterator[tuple[Place, int]]:
    if not path.is_dir():
        yield path, path.stat().st_size
    elif (live := live_files(path)) is not None:
        yield from live.items()
    else:
        for each in children(path):
            # Documented: HadoopFSUtils.shouldFilterOutPathName.
            if not each.name.startswith(".") and (
                not each.name.startswith("_") or "=" in each.name
            ):
                yield from _files(each)


def _sample(sizes: dict[Place, int]) -> dict[Place, float]:
    """The files to open, each with the bytes that it stands for. Larger ones are likelier."""
    if len(sizes) <= _MOST_FILES:
        return dict(sizes)
    files, ends = list(sizes), list(accumulate(sizes.values()))
    step = ends[-1] / _MOST_FILES
    hits = Counter(files[bisect(ends, (n + 0.5) * step)] for n in range(_MOST_FILES))
    return {file: times * step for file, times in hits.items()}


def _growth(file: Place) -> tuple[float, str]:
    """The bytes in memory for each byte of a file, and how that was found."""
    import pyarrow as pa
    from pyarrow.parquet import read_metadata

    try:
        with file.open("rb") as raw:
            if kind_of(raw.peek(4)) == "parquet":
                return _parquet_bytes(read_metadata(raw)) / file.stat().st_size, _FOOTERS
            with pa.input_stream(raw, compression=_CODECS.get(file.suffix)) as stream:
                text, read = stream.read(_TEXT_SAMPLE), raw.tell()
    except (OSError, pa.ArrowException) as error:
        fix = "Copy it again, or move it out of the input."
        raise UsageError(f"Cannot read {file}: {str(error).rstrip('.')}. {fix}") from None
    if b"\0" in text:  # ORC, Avro, or text in a codec that only Hadoop has
        return UNREAD_GROWTH, _GUESS
    lines = max(map(text.count, (b"\n", b"\r"))) + 1
    fields = lines + max(map(text.count, (b",", b"\t", b"|", b";", b"\x01")))
    return (len(text) + fields * FIELD + lines * ROW) / read, _SAMPLE


def _parquet_bytes(footer: Any) -> float:
    every = max(1, footer.num_row_groups // _MOST_ROW_GROUPS)
    groups = [footer.row_group(at) for at in range(0, footer.num_row_groups, every)]
    size = sum(column_bytes(g.column(at)) for g in groups for at in range(g.num_columns))
    return float(footer.num_rows * (ROW + size / max(1, sum(g.num_rows for g in groups))))


def _check_splits(sizes: dict[Place, int]) -> Iterator[Finding]:
    long = [f for f, size in sizes.items() if f.suffix in _UNSPLITTABLE and size > _LONG_TASK]
    if long:
        largest = max(long, key=sizes.__getitem__)
        yield Finding.warning(
            "input-compressed",
            f"Spark cannot split {plural(len(long), 'large compressed file')}, so one task reads "
            f"all {human(sizes[largest])} of {largest}.",
            "No setting changes that. Unpack them, or convert them to Parquet once.",
        )
