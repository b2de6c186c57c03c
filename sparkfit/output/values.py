"""Checking the values in one stretch of a finished data set. Runs inside tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkfit.findings import Finding
from sparkfit.output.feature_spec import DataFile, Feature
from sparkfit.units import MIB

_BLOCK_BYTES = MIB
_BATCH_ROWS = 32_768
AGAIN = "Preprocess again, or copy the files again."


@dataclass(frozen=True)
class Check:
    """Rows `start` to `stop` of a split. They are in one binary file, or are one Parquet file."""

    file: DataFile
    start: int
    stop: int
    parquet: bool = False


@dataclass(frozen=True)
class Fault:
    """The first wrong value of a feature, and how many there are."""

    split: str
    feature: Feature
    row: int
    value: str
    count: int


@dataclass(frozen=True)
class Checked:
    faults: list[Fault | Finding]
    set_bytes: int  # those of a binary file that are not 0: a lost write leaves zeros


def run_check(check: Check) -> Checked:
    faults: list[Fault | Finding] = []
    set_bytes = 0

    def binary_blocks() -> Iterator[tuple[int, Feature, NDArray[Any]]]:
        nonlocal set_bytes
        features = check.file.features
        for row, block in _blocks(check):
            set_bytes += int(np.count_nonzero(block.view(np.uint8)))
            # One pass over all the dense columns is far cheaper than a strided pass over each.
            if features[0].channel != "numerical" or len(_wrong(features[0], block.ravel())):
                yield from ((row, f, block[:, at]) for at, f in enumerate(features))

    try:
        for row, feature, values in _parquet_blocks(check) if check.parquet else binary_blocks():
            if len(wrong := _wrong(feature, values)):
                first = int(wrong[0])
                fault = Fault(
                    check.file.split, feature, row + first, str(values[first]), len(wrong)
                )
                faults = merge([*faults, fault])
    except (OSError, ValueError) as error:  # Arrow's errors are of these two kinds
        faults.append(unreadable(check.file.path, error))
    return Checked(faults, set_bytes)


def row_bytes(file: DataFile) -> int:
    return len(file.features) * np.dtype(file.features[0].dtype).itemsize


def _blocks(check: Check) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each block's first row, and its values."""
    features, width = check.file.features, row_bytes(check.file)
    first = features[0]
    step = max(1, _BLOCK_BYTES // width)
    buffer = np.empty((step, len(features)), "uint8" if first.dtype == "bool" else first.dtype)
    with check.file.path.open("rb") as file:
        file.seek(check.start * width)
        for row in range(check.start, check.stop, step):
            block = buffer[: check.stop - row]
            if file.readinto(block.data) != block.nbytes:
                raise ValueError("it shrank while it was read")
            yield row, block


def _parquet_blocks(check: Check) -> Iterator[tuple[int, Feature, NDArray[Any]]]:
    import pyarrow.parquet as pq

    row = check.start
    with pq.ParquetFile(check.file.path, buffer_size=MIB // 16, pre_buffer=False) as parquet:
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            for feature in check.file.features:
                if batch.schema.names.count(feature.name) != 1:
                    raise ValueError(f"it must have one column {feature.name}")
                column = batch.column(feature.name)
                values = column.to_numpy(zero_copy_only=False)  # a null becomes NaN
                floats = feature.channel == "numerical" or column.null_count
                if values.dtype.kind not in ("biuf" if floats else "biu"):
                    raise ValueError(f"its column {feature.name} has type {column.type}")
                yield row, feature, values
            row += batch.num_rows


def _wrong(feature: Feature, values: NDArray[Any]) -> NDArray[np.intp]:
    if feature.channel == "numerical":
        if values.dtype == np.float16:  # numpy has no fast test for half floats
            return np.flatnonzero(values.view(np.uint16) & 0x7FFF >= 0x7C00)
        return np.flatnonzero(~np.isfinite(values))
    end = feature.cardinality if feature.channel == "categorical" else 2
    if values.min(initial=0) >= 0 and values.max(initial=0) < end:
        return np.empty(0, np.intp)
    return np.flatnonzero(~((values >= 0) & (values < end)))


def merge(faults: Iterable[Fault | Finding]) -> list[Fault | Finding]:
    """One for each feature of a split."""
    merged: dict[object, Fault | Finding] = {}
    for fault in faults:
        key = (fault.split, fault.feature) if isinstance(fault, Fault) else fault
        known = merged.get(key)
        if isinstance(known, Fault) and isinstance(fault, Fault):
            fault = replace(min(known, fault, key=lambda f: f.row), count=known.count + fault.count)
        merged[key] = fault
    return list(merged.values())


def unreadable(path: Path, error: Exception) -> Finding:
    return Finding(
        "file-unreadable", "error", f"Cannot read {path}: {str(error).rstrip('.')}.", AGAIN
    )
