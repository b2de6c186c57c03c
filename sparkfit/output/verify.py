"""Whether a finished data set is safe to train on. It streams, and its checks can be spread out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sparkfit.errors import UsageError
from sparkfit.findings import Finding, Report
from sparkfit.output.destination import LocalFolder, against_manifest
from sparkfit.output.feature_spec import SIZES, SPEC, binary_files, parquet_files
from sparkfit.output.values import (
    AGAIN,
    Check,
    Checked,
    Fault,
    merge,
    row_bytes,
    run_check,
    unreadable,
)
from sparkfit.units import MIB


@dataclass(frozen=True)
class Checks:
    checks: tuple[Check, ...]
    rows: dict[str, int]  # by split
    findings: tuple[Finding, ...]  # what the spec and the files' sizes already show


def verify(directory: str | Path) -> Report:
    planned = plan_checks(directory)
    recorded = against_manifest(LocalFolder(Path(directory).expanduser()))
    planned = replace(planned, findings=(*planned.findings, *recorded))
    results = [run_check(check) for check in planned.checks]
    for split in planned.rows:
        read = [r for c, r in zip(planned.checks, results, strict=True) if c.file.split == split]
        if read and not (planned.checks[0].parquet or any(each.set_bytes for each in read)):
            message = f"Every byte of the {split} split is 0, as in a copy that was not finished."
            read[0].faults.append(Finding("split-blank", "warning", message, AGAIN))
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


def report(planned: Checks, results: Iterable[Checked]) -> Report:
    """The verdict, from what `run_check` gave for each check, in any order."""
    faults = merge(fault for result in results for fault in result.faults)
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
            findings.append(Finding("file-missing", "error", message, AGAIN))
        sizes = {file: file.path.stat().st_size for file in members if file.path not in absent}
        counts = [size // row_bytes(file) for file, size in sizes.items()]
        rows[split] = max(counts, key=counts.count, default=0)
        for file, size in sizes.items():
            count, spare = divmod(size, row_bytes(file))
            if spare or count != rows[split]:
                message = (
                    f"{file.path} has {size:,} bytes, which is {count:,} rows"
                    f"{' and a part of one' * bool(spare)}. Most of {split} has {rows[split]:,}."
                )
                findings.append(Finding("row-count", "error", message, AGAIN))
            step = max(1, check_bytes // row_bytes(file))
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
                findings.append(unreadable(file.path, error))
                damaged.add(file.split)
    findings += [_empty(folder, s) for s, count in rows.items() if not count and s not in damaged]
    return Checks(tuple(checks), rows, tuple(findings))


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
    return Finding("label-invalid", "error", message, AGAIN)


def _empty(folder: Path, split: str) -> Finding:
    fix = "An earlier stage failed: `sparkfit diagnose` on its log says why."
    return Finding("split-empty", "error", f"The {split} split of {folder} has no rows.", fix)
