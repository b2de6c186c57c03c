"""Whether a finished data set is safe to train on.

The work is cut into checks, each of which streams a piece of one file. `sparkfit verify` runs them
one after another, and the job's last stage spreads them over its executors.
"""

from collections.abc import Iterable
from pathlib import Path

from sparkfit.errors import UsageError
from sparkfit.findings import Finding, Report
from sparkfit.output import FORMATS
from sparkfit.output.binary import SPEC
from sparkfit.output.destination import LocalFolder, against_manifest
from sparkfit.output.layout import AGAIN, Checks
from sparkfit.output.values import Checked, Fault, merge, run_check
from sparkfit.units import MIB


def verify(directory: str | Path) -> Report:
    planned = plan_checks(directory)
    planned.findings.extend(against_manifest(LocalFolder(Path(directory).expanduser())))
    results = [run_check(check) for check in planned.checks]
    written = {
        c.file.split for c, r in zip(planned.checks, results, strict=True) if r.nonzero_bytes
    }
    for split, rows in planned.rows.items():
        if planned.raw and rows and split not in written:
            message = f"Every byte of the {split} split is 0, as in a copy that was not finished."
            planned.findings.append(Finding.warning("split-blank", message, AGAIN))
    return report(planned, results)


def plan_checks(directory: str | Path, check_bytes: int = 256 * MIB) -> Checks:
    """The checks for the data set in `directory`, whatever its format."""
    folder = Path(directory).expanduser().absolute()
    try:
        for each in FORMATS.values():
            if planned := each.plan_checks(folder, check_bytes):
                return planned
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
        findings.append(Finding.info("verified", f"Every value is in range. Rows: {rows}."))
    return Report(tuple(findings))


def _explain(fault: Fault) -> Finding:
    feature = fault.feature
    place = f"{fault.split}, {feature.name}, row {fault.row} (from 0)"
    total = f" {fault.count:,} rows of this column are wrong." if fault.count > 1 else ""
    if feature.channel == "categorical":
        return Finding.error(
            "id-out-of-range",
            f"{place}: id {fault.value} is outside 0 to {feature.cardinality - 1}, for cardinality "
            f"{feature.cardinality}. In training this is a CUDA device-side assert.{total}",
            "A cardinality is the largest id plus 1. Use the spec that was written with these "
            "files, or preprocess again.",
        )
    if feature.channel == "numerical":
        message = f"{place}: {fault.value} is not finite, and would make the loss NaN.{total}"
        fix = "Preprocess again with `sparkfit run`, which writes 0 where ln(x+3) is undefined."
        return Finding.error("dense-not-finite", message, fix)
    message = f"{place}: the label is {fault.value}, not 0 or 1.{total}"
    return Finding.error("label-invalid", message, AGAIN)
