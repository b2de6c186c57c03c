"""Whether a finished data set is safe to train on. It streams, and its checks can be spread out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkfit.errors import UsageError
from sparkfit.findings import Finding, Report
from sparkfit.job.destination import LocalFolder, against_manifest
from sparkfit.job.verify_spec import SIZES, SPEC, DataFile, Feature, binary_files, parquet_files
from sparkfit.units import MIB

_BLOCK_BYTES = MIB
_BATCH_ROWS = 32_768
_AGAIN = "Preprocess again, or copy the files again."


@dataclass(frozen=True)
class Check:
    """Rows `start` to `stop` of a split. They are in one binary file, or are one Parquet file."""

    file: DataFile
    start: int
    stop: int
    parquet: bool = False


@dataclass(frozen=True)
class Checks:
    checks: tuple[Check, ...]
    rows: dict[str, int]  # by split
    findings: tuple[Finding, ...]  # what the spec and the files' sizes already show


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


def verify(directory: str | Path) -> Report:
    planned = plan_checks(directory)
    recorded = against_manifest(LocalFolder(Path(directory).expanduser()))
    planned = replace(planned, findings=(*planned.findings, *recorded))
    results = [run_check(check) for check in planned.checks]
    for split in planned.rows:
        read = [r for c, r in zip(planned.checks, results, strict=True) if c.file.split == split]
        if read and not (planned.checks[0].parquet or any(each.set_bytes for each in read)):
            message = f"Every byte of the {split} split is 0, as in a copy that was not finished."
            read[0].faults.append(Finding("split-blank", "warning", message, _AGAIN))
    return report(planned, results)


def plan_checks(directory: str | Path, check_bytes: int = 256 * MIB) -> Checks:
    folder = Path(directory).expanduser().absolute()
    try:
        if (folder / SPEC).exists():
            return _plan_binary(folder, check_bytes)
        if (folder / SIZES).exists() and not any(folder.glob("*/*.bin")):
            return _plan_parquet(folder)
        problem = f"has no {SPEC}" if folder.is_dir() else "is not a folder"
    except OSError as error:
        problem = f"cannot be read ({error})"
    raise UsageError(f"{folder} {problem}. Give the folder that holds train, test and {SPEC}.")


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
                faults = _merge([*faults, fault])
    except (OSError, ValueError) as error:  # Arrow's errors are of these two kinds
        faults.append(_unreadable(check.file.path, error))
    return Checked(faults, set_bytes)


def report(planned: Checks, results: Iterable[Checked]) -> Report:
    """The verdict, from what `run_check` gave for each check, in any order."""
    faults = _merge(fault for result in results for fault in result.faults)
    findings = [*planned.findings, *(_explain(f) if isinstance(f, Fault) else f for f in faults)]
    if Report(tuple(findings)).ok:
        rows = ", ".join(f"{split} {count:,}" for split, count in planned.rows.items())
        findings.append(Finding("verified", "info", f"Every value is in range. Rows: {rows}."))
    return Report(tuple(findings))


def _plan_binary(folder: Path, check_bytes: int) -> Checks:
    files, findings = binary_files(folder)
    checks, rows = [], {}
    for split in dict.fromkeys(file.split for file in files):
        members = [file for file in files if file.split == split]
        if absent := [file.path for file in members if not file.path.is_file()]:
            message = f"{split} lacks {len(absent)} of its {len(members)} files, first {absent[0]}."
            findings.append(Finding("file-missing", "error", message, _AGAIN))
        sizes = {file: file.path.stat().st_size for file in members if file.path not in absent}
        counts = [size // _row_bytes(file) for file, size in sizes.items()]
        rows[split] = max(counts, key=counts.count, default=0)
        for file, size in sizes.items():
            count, spare = divmod(size, _row_bytes(file))
            if spare or count != rows[split]:
                message = (
                    f"{file.path} has {size:,} bytes, which is {count:,} rows"
                    f"{' and a part of one' * bool(spare)}. Most of {split} has {rows[split]:,}."
                )
                findings.append(Finding("row-count", "error", message, _AGAIN))
            step = max(1, check_bytes // _row_bytes(file))
            checks += [Check(file, at, min(at + step, count)) for at in range(0, count, step)]
        if sizes and not rows[split]:
            findings.append(_empty(folder, split))
    return Checks(tuple(checks), rows, tuple(findings))


def _plan_parquet(folder: Path) -> Checks:
    import pyarrow.parquet as pq

    checks, findings, damaged = [], [], set()
    rows: dict[str, int] = {}
    for file in parquet_files(folder):
        start = rows.setdefault(file.split, 0)
        if file.path.is_file():
            try:
                rows[file.split] += pq.read_metadata(file.path).num_rows
                checks.append(Check(file, start, rows[file.split], parquet=True))
            except (OSError, ValueError) as error:
                findings.append(_unreadable(file.path, error))
                damaged.add(file.split)
    findings += [_empty(folder, s) for s, count in rows.items() if not count and s not in damaged]
    return Checks(tuple(checks), rows, tuple(findings))


def _row_bytes(file: DataFile) -> int:
    return len(file.features) * np.dtype(file.features[0].dtype).itemsize


def _blocks(check: Check) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each block's first row, and its values."""
    features, row_bytes = check.file.features, _row_bytes(check.file)
    first = features[0]
    step = max(1, _BLOCK_BYTES // row_bytes)
    buffer = np.empty((step, len(features)), "uint8" if first.dtype == "bool" else first.dtype)
    with check.file.path.open("rb") as file:
        file.seek(check.start * row_bytes)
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


def _merge(faults: Iterable[Fault | Finding]) -> list[Fault | Finding]:
    """One for each feature of a split."""
    merged: dict[object, Fault | Finding] = {}
    for fault in faults:
        key = (fault.split, fault.feature) if isinstance(fault, Fault) else fault
        known = merged.get(key)
        if isinstance(known, Fault) and isinstance(fault, Fault):
            fault = replace(min(known, fault, key=lambda f: f.row), count=known.count + fault.count)
        merged[key] = fault
    return list(merged.values())


def _explain(fault: Fault) -> Finding:
    feature = fault.feature
    place = f"{fault.split}, {feature.name}, row {fault.row} (from 0)"
    total = f" {fault.count:,} rows of this column are wrong." if fault.count > 1 else ""
    if feature.channel == "categorical":
        return Finding(
            "id-out-of-range",
            "error",
            f"{place}: id {fault.value} is outside 0 to {feature.cardinality - 1}, for cardinality "
            f"{feature.cardinality}. In training this is a CUDA device-side assert.{total}",
            "A cardinality is the largest id plus 1. Use the spec that was written with these "
            "files, or preprocess again.",
        )
    if feature.channel == "numerical":
        message = f"{place}: {fault.value} is not finite, and would make the loss NaN.{total}"
        fix = "Preprocess again with `sparkfit run`, which writes 0 where ln(x+3) is undefined."
        return Finding("dense-not-finite", "error", message, fix)
    message = f"{place}: the label is {fault.value}, not 0 or 1.{total}"
    return Finding("label-invalid", "error", message, _AGAIN)


def _empty(folder: Path, split: str) -> Finding:
    fix = "An earlier stage failed: `sparkfit diagnose` on its log says why."
    return Finding("split-empty", "error", f"The {split} split of {folder} has no rows.", fix)


def _unreadable(path: Path, error: Exception) -> Finding:
    return Finding(
        "file-unreadable", "error", f"Cannot read {path}: {str(error).rstrip('.')}.", _AGAIN
    )
