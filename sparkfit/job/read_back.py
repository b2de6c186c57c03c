"""The job's last stage: `sparkfit verify`, spread over the executors."""

from collections.abc import Sequence

from sparkfit.findings import Finding
from sparkfit.job import output
from sparkfit.job.model import Job, Table
from sparkfit.job.tasks import Tasks
from sparkfit.job.verify import plan_checks, report, run_check

_VALUE_SECONDS = 1e-9  # roughly, to balance tasks


def read_back(job: Job, tasks: Tasks, table: Table, sizes: Sequence[int]) -> list[Finding]:
    """What is wrong with the output, as it is on disk."""
    planned = plan_checks(job.staging)
    seconds = [(c.stop - c.start) * len(c.file.features) * _VALUE_SECONDS for c in planned.checks]
    verdict = report(planned, tasks.map(run_check, planned.checks, seconds))
    faults = [each for each in verdict.findings if each.severity == "error"]
    if planned.rows != table.split_rows:
        message = f"The output has the rows {planned.rows}, and the input {table.split_rows}."
        faults.append(Finding("row-count", "error", message))
    for column, size in enumerate(sizes):
        path = job.staging / output.dictionary_file(column)
        if path.stat().st_size != 4 * size:
            faults.append(Finding("dictionary-size", "error", f"{path} is not of {size:,} values."))
    return faults
