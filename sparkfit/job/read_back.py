"""Reading the output back: the dictionaries once they are written, and everything at the end."""

from collections.abc import Sequence

import numpy as np

from sparkfit.checksums import Checksums, crc32
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.job.model import Job, Table
from sparkfit.job.storage import Damaged
from sparkfit.job.tasks import Tasks
from sparkfit.job.writer import entry_sum
from sparkfit.output import layout
from sparkfit.output.values import run_check
from sparkfit.output.verify import mismatches, plan_checks, report

_BLOCK_ENTRIES = 2**18
_VALUE_SECONDS = 1e-9  # roughly, to balance tasks


def read_dictionaries(job: Job, sizes: Sequence[int], written: int) -> Checksums:
    """Check the dictionaries against the `entry_sum` that was written, and return their CRCs.

    Tasks write their entries too scattered to give the CRCs themselves.
    """
    files, found = {}, 0
    for column, size in enumerate(sizes):
        path, crc = job.staging / layout.dictionary_file(column), 0
        if path.stat().st_size != 4 * size:
            raise Damaged(str(path))
        with path.open("rb") as file:
            for first in range(1, size + 1, _BLOCK_ENTRIES):
                hashes = np.frombuffer(block := file.read(4 * _BLOCK_ENTRIES), np.uint32)
                crc = crc32(block, crc)
                found += entry_sum(first + np.arange(len(hashes)), hashes)
        files[path] = crc
    if (found - written) % 2**64:
        raise Damaged(str(job.staging / layout.DICTIONARIES))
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
