"""Reading the output back: the dictionaries once they are written, and everything at the end."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sparkfit.checksums import Checksums, crc32
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.job.model import Job, Table
from sparkfit.job.storage import Damaged
from sparkfit.job.tasks import Tasks
from sparkfit.output import layout
from sparkfit.output.values import run_check
from sparkfit.output.verify import mismatches, plan_checks, report
from sparkfit.units import MIB

_VALUE_SECONDS = 1e-9  # roughly, to balance tasks


def read_dictionaries(job: Job, sizes: Sequence[int]) -> Checksums:
    """Return the dictionaries' checksums. Tasks write their entries too scattered to give them."""
    files = {}
    for column, size in enumerate(sizes):
        path, crc, zeros = job.staging / layout.dictionary_file(column), 0, 0
        with path.open("rb") as file:
            for block in iter(partial(file.read, MIB), b""):
                crc = crc32(block, crc)
                zeros += int((np.frombuffer(block, np.uint32, len(block) // 4) == 0).sum())
            # A lost write leaves zeros, and only one value can have the hash 0.
            if zeros > 1 or file.tell() != 4 * size:
                raise Damaged(str(path))
        files[path] = crc
    return files


def read_back(job: Job, tasks: Tasks, table: Table, written: Checksums) -> list[Finding]:
    """Run `sparkfit verify` on the executors, and return its errors.

    Raises Damaged if a file is not as it was written. Any other fault is the job's own.
    """
    try:
        planned = plan_checks(job.staging)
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
