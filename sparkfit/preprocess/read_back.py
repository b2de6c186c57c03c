"""Reading the output back: the dictionaries once they are written, and everything at the end."""

from collections.abc import Callable, Sequence
from functools import partial

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.model import Job, Table
from sparkfit.preprocess.output import blocks, layout, raw
from sparkfit.preprocess.output.values import check_and_record
from sparkfit.preprocess.output.verify import CHECK_BYTES, mismatches, plan_checks, report
from sparkfit.preprocess.output.writing import flush
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.writer import sum_entries, sum_pending
from sparkfit.storage.checksums import Checksums

_TASK_ENTRIES = 2**22
_KEY_SECONDS, _TEXT_SECONDS = 5e-9, 1e-7  # roughly, to check an entry without text, and with
_BYTE_SECONDS = 1e-9  # roughly, to balance tasks


def read_dictionaries(job: Job, runner: Runner, ranks: Ranks, written: int) -> Checksums:
    """Check the dictionaries against the `entry_sum` that was written, and return their CRCs.

    Tasks write their entries too scattered to give the CRCs themselves.
    """

    def sums_of(read: Callable[..., int], lengths: Sequence[int], each: float) -> list[int]:
        items = [(c, w) for c, n in enumerate(lengths) for w in layout.windows(n, _TASK_ENTRIES)]
        seconds = [(window.stop - window.start) * each for _, window in items]
        return runner.map_or_run(partial(read, job), items, seconds)

    pending = list(map(layout.values_in, ranks.pending))
    paths = [path for column in job.columns for path in job.dictionary(column).paths]
    paths += [job.dictionary(column).pending_path for column in job.columns if pending[column]]
    crcs = runner.checksums(paths)  # first, so that what changes after the check is seen later
    sums = sums_of(
        sum_entries, ranks.sizes, _KEY_SECONDS if job.schema.is_criteo else _TEXT_SECONDS
    )
    sums += sums_of(sum_pending, pending, _KEY_SECONDS)
    if (sum(sums) - written) % 2**64 or len(crcs) < len(paths):
        raise Damaged(str(job.staging / layout.DICTIONARIES))
    return crcs


def read_back(
    job: Job, runner: Runner, table: Table, written: Checksums
) -> tuple[list[Finding], Checksums]:
    """Run `sparkfit verify` on the executors, which also write the checksums of the rows' blocks.

    Returns the errors, and that file's own checksum. Raises Damaged if a file is not as it was
    written. Any other fault is the job's own.
    """
    try:
        planned = plan_checks(job.staging, splits=table.split_rows)
        sizes = {str(path.relative_to(job.staging)): path.stat().st_size for path in written}
    except (UsageError, FileNotFoundError) as error:
        raise Damaged(str(job.staging)) from error
    firsts = {job.staging / name: first for name, first in blocks.first_blocks(sizes).items()}
    checks = [check for check in planned.checks if check.file.path in firsts]
    for path in sorted(firsts.keys() - {check.file.path for check in checks}):  # kept columns
        checks += raw.unjudged(path, CHECK_BYTES)
    (crcs := job.staging / layout.BLOCK_CRCS).write_bytes(b"")
    items = [(check, firsts[check.file.path]) for check in checks]
    seconds = [len(check.offsets) * _BYTE_SECONDS for check in checks]
    results = runner.map(partial(check_and_record, crcs), items, seconds)
    if damaged := mismatches(written, results):
        raise Damaged(str(damaged[0]))
    faults = [each for each in report(planned, results).findings if each.severity == "error"]
    if planned.rows != table.split_rows:
        message = f"The output has the rows {planned.rows}, and the input {table.split_rows}."
        faults.append(Finding.error("row-count", message))
    flush([crcs])
    return faults, runner.checksums([crcs])
