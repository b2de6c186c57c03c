"""Whether a job can read the input that is there."""

from dataclasses import replace

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.jobs.custom.sizing import assumed
from sparkfit.planning.options import Options
from sparkfit.preprocess.input.dataset import Dataset
from sparkfit.preprocess.input.tables import read_tables, stated_tables
from sparkfit.preprocess.output.earlier import earlier_values, open_earlier
from sparkfit.preprocess.schema import CRITEO, Schema
from sparkfit.sizing.job import Workload
from sparkfit.sizing.plan import OwnJob
from sparkfit.storage.locations import is_url

GLANCE_ROWS = 20_000  # enough to see the layout and the size, within a second


def own_job(options: Options) -> tuple[OwnJob, list[Finding]]:
    """The user's job, as assumed from the size that is stated or else from the files."""
    path = options.paths.input
    if options.input_size:
        return assumed(stated_tables(int(options.input_size))), []
    if path is None or is_url(path):
        unseen = f", and {path} cannot be read from here" if path else ""
        raise UsageError(
            f"--job custom is sized from its input{unseen}. Give --input with a local file or "
            "folder, or --input-size with the size of the files, as in 300G."
        )
    tables, findings = read_tables(path)
    return assumed(tables), findings


def read_input(
    path: str,
    job: Workload | None,
    schema: Schema = CRITEO,
    holdout: int = 1,
    skip_bad_rows: bool = False,
    sample_rows: int | None = None,
    dictionaries: str | None = None,
) -> tuple[Dataset, list[Finding]]:
    """Sample the input, and check it for `job`, or for any Spark job if that is None.

    Input that no job could use raises UsageError.
    """
    from sparkfit.preprocess.input.inspection import inspect

    known = (
        earlier_values(dictionaries, open_earlier(dictionaries, schema)) if dictionaries else None
    )
    inspection = inspect(path, sample_rows, schema, holdout, known)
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
