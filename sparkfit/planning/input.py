"""Whether a job can read the input that is there."""

from dataclasses import replace

from sparkfit.dataset.model import Dataset
from sparkfit.findings import Finding
from sparkfit.workloads.workload import Workload

GLANCE_ROWS = 20_000  # enough to see the layout and the size, within a second


def read_input(
    path: str, job: Workload | None, skip_bad_rows: bool = False, sample_rows: int | None = None
) -> tuple[Dataset, list[Finding]]:
    """Sample the input, and check it for `job`, or for any Spark job if that is None.

    Input that no job could use raises UsageError.
    """
    from sparkfit.dataset.inspection import inspect

    inspection = inspect(path, sample_rows)
    findings = [
        replace(each, severity="warning") if skip_bad_rows and each.id == "input-bad-rows" else each
        for each in inspection.findings
    ]
    if job:
        findings += job.check_input(inspection.source)
    elif inspection.dataset.encoding == "gzip":
        message = f"{path} is gzip, which Spark cannot split: each file is read by one task."
        findings.append(Finding.warning("input-compressed", message, "Unpack it with gunzip."))
    return inspection.dataset, findings
