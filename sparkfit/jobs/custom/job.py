"""The record of the user's own job."""

from collections.abc import Iterator
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.base.units import human
from sparkfit.jobs.custom import sizing
from sparkfit.sizing.job import BUILTIN_OPTIONS, Files, Template, Workload
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, version

SCRIPT = "job.py"  # in the bundle, whatever the user called it


def _spark_conflict(spark: str) -> str | None:
    too_old = version(spark) < (3, 2)
    return f"the settings for your job need Spark 3.2 or later, not {spark}" if too_old else None


def read_script(path: str) -> bytes:
    if not path.endswith(".py"):
        raise UsageError(
            f"--script takes a Python file, and {path} does not end in .py. For any other "
            "program, leave --script out and give it to run.sh, with its --class if it has one."
        )
    return read_bytes(Path(path))


def _bundle_files(plan: Plan, files: Files, template: Template) -> Files:
    return {SCRIPT: read_script(plan.paths.script)} if plan.paths.script else {}


def _assumptions(plan: Plan) -> Iterator[Finding]:
    job = plan.work.own_job
    logging = " with --set spark.eventLog.enabled=true --set spark.eventLog.dir=FOLDER"
    logging *= not Conf(plan.spark_conf()).flag("spark.eventLog.enabled")
    yield Finding.info(
        "job-assumed",
        "The job's code was not analysed, so the plan assumes that its largest shuffle carries "
        f"every row and column of the input ({human(job.shuffle_bytes)} of shuffle files), that "
        f"it has {sizing.SHUFFLES_AT_ONCE} times that on disk at once, and that each task has a "
        f"Python worker of {human(sizing.PYTHON_WORKER)}. Joins and splits stay as Spark has them.",
        f"To measure instead, run it{logging}, and give the event log to `sparkfit tune`.",
    )


CUSTOM = Workload(
    name="custom",
    title="your own",
    cpu_engine="custom",
    gpu_engine="custom",
    stages=("job",),
    formats=("binary",),  # the option's default
    headline=(),
    packages=("numpy>=1.22", "pandas>=2", "pyarrow>=17"),  # for pandas UDFs and toPandas()
    tune=sizing.tune,
    demand=sizing.demand,
    disk=sizing.disk,
    spark_conflict=_spark_conflict,
    bundle_files=_bundle_files,
    advise=_assumptions,
    unused_options=(
        *("dataset", "output", "frequency_limit", "seed", "skip_bad_rows", "dlrm_checkout"),
        *BUILTIN_OPTIONS,
    ),
    renames_output=False,
    is_users=True,
    scales=(1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 3 / 16, 1 / 8, 1 / 16, 1 / 32),
)
