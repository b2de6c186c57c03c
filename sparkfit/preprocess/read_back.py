"""Reading the output back: the dictionaries once they are written, and everything at the end."""

from functools import partial

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.entries import sum_entries
from sparkfit.preprocess.journal import OUTPUT
from sparkfit.preprocess.output import blocks, layout, raw
from sparkfit.preprocess.output.values import check_and_record
from sparkfit.preprocess.output.verify import CHECK_BYTES, mismatches, plan_checks, report
from sparkfit.preprocess.output.writing import flush
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.records import Job, Table, cut_entries
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage.checksums import Checksums

_TASK_ENTRIES = 2**22
_BYTE_SECONDS = 1e-9  # the rough time to check a byte, to balance tasks


def read_dictionaries(job: Job, runner: Runner, ranks: Ranks, written: int) -> Checksums:
    """Check the dictionaries against the `entry_sum` that was written, and return their CRCs.

    Tasks write their entries too scattered to give the CRCs themselves.
    """
    parts = cut_entries(ranks.sizes, ranks.pending, _TASK_ENTRIES)
    paths = {path for column in job.columns for path in job.dictionary(column).paths}
    paths |= {job.dictionary(part.column).pending_path for part in parts if part.is_pending}
    crcs = runner.checksums(paths)  # They come first, so that any later change is seen in the end.
    seconds = [len(part.places) * job.schema.keys.check_seconds for part in parts]
    sums = runner.map_or_run(partial(sum_entries, job), parts, seconds)
    if (sum(sums) - written) % 2**64 or len(crcs) < len(paths):
        raise Damaged(str(job.journal.staging / layout.DICTIONARIES))
    return crcs


def read_back(job: Job, runner: Runner, table: Table) -> tuple[list[Finding], Checksums]:
    """Run `sparkfit verify` on the executors, which also write the checksums of the rows' blocks.

    Returns the errors, and that file's own checksum. Raises Damaged if a file is not as it was
    written. Any other fault is the job's own.
    """
    staging, written = job.journal.staging, job.journal.files(OUTPUT)
    try:
        planned = plan_checks(staging, splits=table.split_rows)
        sizes = {str(path.relative_to(staging)): path.stat().st_size for path in written}
    except (UsageError, FileNotFoundError) as error:
        raise Damaged(str(staging)) from error
    firsts = {staging / name: first for name, first in blocks.first_blocks(sizes).items()}
    checks = [check for check in planned.checks if check.file.path in firsts]
    # The files that no format checks are those of kept columns.
    for path in sorted(firsts.keys() - {check.file.path for check in checks}):
        checks += raw.unjudged(path, CHECK_BYTES)
    (crcs := staging / layout.BLOCK_CRCS).write_bytes(b"")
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
