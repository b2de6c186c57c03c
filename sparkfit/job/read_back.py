"""Reading the output back: the dictionaries once they are written, and everything at the end."""

from collections.abc import Sequence
from functools import partial

from sparkfit.checksums import Checksums
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.job.model import Job, Table
from sparkfit.job.storage import Damaged
from sparkfit.job.tasks import Tasks
from sparkfit.job.writer import sum_entries
from sparkfit.output import layout
from sparkfit.output.values import run_check
from sparkfit.output.verify import mismatches, plan_checks, report

_TASK_ENTRIES = 2**22
_ENTRY_SECONDS = {True: 5e-9, False: 1e-7}  # roughly, for Criteo's hashes and for text
_VALUE_SECONDS = 1e-9  # roughly, to balance tasks


def read_dictionaries(job: Job, tasks: Tasks, sizes: Sequence[int], written: int) -> Checksums:
    """Check the dictionaries against the `entry_sum` that was written, and return their CRCs.

    Tasks write their entries too scattered to give the CRCs themselves.
    """
    paths = [path for column in job.columns for path in job.dictionary(column).paths]
    crcs = tasks.checksums(paths)  # first, so that what changes after the check is seen later
    items = [(c, w) for c, size in enumerate(sizes) for w in layout.windows(size, _TASK_ENTRIES)]
    seconds = [(w.stop - w.start) * _ENTRY_SECONDS[job.schema.is_criteo] for _, w in items]
    sums = tasks.map_or_run(partial(sum_entries, job), items, seconds)
    if (sum(sums) - written) % 2**64 or len(crcs) < len(paths):
        raise Damaged(str(job.staging / layout.DICTIONARIES))
    return crcs


def read_back(job: Job, tasks: Tasks, table: Table, written: Checksums) -> list[Finding]:
    """Run `sparkfit verify` on the executors, and return its errors.

    Raises Damaged if a file is not as it was written. Any other fault is the job's own.
    """
    try:
        planned = plan_checks(job.staging, splits=list(table.split_rows))
    except UsageError as error:  # the files that describe the data set cannot be read
        raise Damaged(str(job.staging)) from error
    seconds = [(c.stop - c.start) * len(c.file.features) * _VALUE_SECONDS for c in planned.checks]
    results = tasks.map(run_check, planned.checks, seconds)
    if damaged := mismatches(written, results):
        raise Damaged(str(damaged[0]))
    faults = [each for each in report(planned, results).findings if each.severity == "error"]
    if planned.rows != table.split_rows:
        message = f"The output has the rows {planned.rows}, and the input {table.split_rows}."
        faults.append(Finding.error("row-count", message))
    return faults
