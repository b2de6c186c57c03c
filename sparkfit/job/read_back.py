"""The job's last stage: `sparkfit verify`, spread over the executors."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sparkfit.findings import Finding
from sparkfit.job.model import Job, Table
from sparkfit.job.tasks import Tasks
from sparkfit.output import layout
from sparkfit.output.values import run_check
from sparkfit.output.verify import plan_checks, report
from sparkfit.units import MIB

_VALUE_SECONDS = 1e-9  # roughly, to balance tasks


def read_back(
    job: Job, tasks: Tasks, table: Table, sizes: Sequence[int], nonzero_bytes: int
) -> list[Finding]:
    """What is wrong with the output, as it is on disk. `nonzero_bytes` is the writer's count."""
    planned = plan_checks(job.staging)
    seconds = [(c.stop - c.start) * len(c.file.features) * _VALUE_SECONDS for c in planned.checks]
    results = tasks.map(run_check, planned.checks, seconds)
    faults = [each for each in report(planned, results).findings if each.severity == "error"]
    if planned.rows != table.split_rows:
        message = f"The output has the rows {planned.rows}, and the input {table.split_rows}."
        faults.append(Finding.error("row-count", message))
    if lost := nonzero_bytes - sum(each.nonzero_bytes for each in results):
        message = f"At least {abs(lost):,} bytes of the output are not as they were written."
        faults.append(Finding.error("output-damaged", message))
    for column, size in enumerate(sizes):
        path = job.staging / layout.dictionary_file(column)
        if path.stat().st_size != 4 * size or _zero_hashes(path) > 1:
            message = f"{path} does not hold {size:,} distinct values."
            faults.append(Finding.error("output-damaged", message))
    return faults


def _zero_hashes(path: Path) -> int:
    with path.open("rb") as file:
        blocks = (np.frombuffer(b, np.uint32) for b in iter(partial(file.read, MIB), b""))
        return sum(len(block) - int(np.count_nonzero(block)) for block in blocks)
