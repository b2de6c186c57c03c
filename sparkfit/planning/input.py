"""Whether a job can read the input that is there."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sparkfit.dataset.model import Dataset
from sparkfit.findings import Finding

if TYPE_CHECKING:
    from sparkfit.dataset.source import Source

GLANCE_ROWS = 20_000  # enough to see the layout and the size, within a second


def read_input(
    path: str, job: str | None, skip_bad_rows: bool = False, sample_rows: int | None = None
) -> tuple[Dataset, list[Finding]]:
    """What is at `path`, and what `job` would make of it. Unusable input raises UsageError."""
    from sparkfit.dataset.inspection import inspect

    inspection = inspect(path, sample_rows)
    findings = [
        replace(each, severity="warning") if skip_bad_rows and each.id == "input-bad-rows" else each
        for each in inspection.findings
    ]
    if job == "nvidia":
        findings += _for_nvidia(inspection.source)
    elif job is None and inspection.dataset.encoding == "gzip":
        message = f"{path} is gzip, which Spark cannot split: each file is read by one task."
        findings.append(Finding("input-compressed", "warning", message, "Unpack it with gunzip."))
    return inspection.dataset, findings


def _for_nvidia(source: "Source") -> list[Finding]:
    """It takes any text for Criteo's own layout, and turns what does not parse into zeros."""
    for file in source.files:
        layout = file.layout
        if file.encoding != "text":
            message = f"NVIDIA's job cannot read {file.path}, which is {file.encoding}."
            unpack = "Unpack the files with gunzip, or use" if file.encoding == "gzip" else "Use"
            return [Finding("input-compressed", "error", message, f"{unpack} --job builtin.")]
        plain = layout.separator == "\t" and not layout.names and layout.fields == 40
        if not plain or len(source.files) > source.days:
            message = (
                f"NVIDIA's job would misread {file.path}: it takes one file a day, of 40 "
                "tab-separated fields with no header."
            )
            return [Finding("input-layout", "error", message, "Use --job builtin.")]
    return []
