"""The library's functions. They check their arguments, and leave the work to the packages."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Never

from sparkfit.base.errors import checked
from sparkfit.base.findings import Report
from sparkfit.check.bundle import read_bundle
from sparkfit.check.dry_run import check
from sparkfit.check.setup import Setup
from sparkfit.launch.process import Deadline
from sparkfit.planning.from_options import plan_for
from sparkfit.planning.options import Options
from sparkfit.preprocess.progress import Progress
from sparkfit.sizing.plan import Plan

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sparkfit.preprocess.output.loading import Output
    from sparkfit.running import RunResult
    from sparkfit.tuning.advice import Advice

_Path = str | os.PathLike[str]


def plan(
    dataset: _Path | None = None,
    *,
    profile: _Path | None = None,
    cores: int | None = None,
    memory: str | int | None = None,
    gpus: str | int | None = None,
    nodes: int | None = None,
    driver_version: str | None = None,
    disk: str | int | None = None,
    scratch_disk: str | int | None = None,
    disk_speed: str | int | None = None,
    input: _Path | None = None,
    output: _Path | None = None,
    scratch: _Path | None = None,
    frequency_limit: int | None = None,
    job: str | None = None,
    input_size: str | int | None = None,
    script: _Path | None = None,
    backend: str | None = None,
    seed: int = 0,
    format: str = "binary",
    skip_bad_rows: bool = False,
    max_ids: int | None = None,
    holdout: int | None = None,
    dictionaries: _Path | None = None,
    extend: bool = False,
    dlrm_checkout: _Path | None = None,
    stack: str | None = None,
    spark_version: str | None = None,
    rapids_version: str | None = None,
    rapids_jar: _Path | None = None,
    master: str | None = None,
    manager: str | None = None,
    partition: str | None = None,
    yarn_site: _Path | None = None,
    set: Mapping[str, object] | Iterable[str] | None = None,
    **misspelt: Never,
) -> Plan:
    """Derive Spark settings that fit the hardware and the data. No Spark job is started.

    The keywords are the planning options of docs/commands.md. With none, the plan is for
    sparkfit's own job on Criteo's Terabyte set, and suits no other code: for yours, give
    `job="custom"`. `set` pins Spark settings, and the rest are planned around them.

        spark = sparkfit.plan(job="custom", input="/data/events").session()
        plan = sparkfit.plan("criteo", cores=88, memory="251G", gpus="2xT4")

    Raises:
        SparkfitError: An option is wrong, or nothing fits. The message then gives the shortfall,
            and the smallest change with which something would fit.
    """
    given = dict(locals())
    return plan_for(Options.of(**given.pop("misspelt"), **given))


def dry_run(
    plan: Plan | _Path, *, static: bool = False, master: str | None = None, timeout: float = 60
) -> Report:
    """Find out whether a job will work, without running it. The report's `ok` is the verdict.

    Args:
        plan: A plan, or the path of a bundle, which is then checked with any edits made to it.
        static: Start no JVM, and so skip the small probe job.
        master: A cluster to probe, in place of the plan's own.
        timeout: The most seconds to take.
    """
    checked(plan, "plan", Plan, str, os.PathLike)
    checked(static, "static", bool)
    checked(master, "master", str, type(None))
    deadline = Deadline.for_timeout(checked(timeout, "timeout", Real))
    setup = Setup.of(plan) if isinstance(plan, Plan) else read_bundle(Path(plan))
    return check(setup, deadline, static=static, master=master)


def tune(
    eventlog: _Path,
    *,
    profile: _Path | None = None,
    cores: int | None = None,
    memory: str | int | None = None,
    gpus: str | int | None = None,
    nodes: int | None = None,
    driver_version: str | None = None,
) -> "Advice":
    """Say what held a run back, and which settings to change, from its event log.

    `eventlog` is a file, plain, zstd or gzip, or the folder of a rolling log. The keywords describe
    the run's machines, as they do for `plan`.

    Raises:
        SparkfitError: An option is wrong, or the log cannot be read.
    """
    given = dict(locals())
    from sparkfit.runs.reader import read_run
    from sparkfit.storage.log_files import open_log
    from sparkfit.tuning.advice import advise

    path = os.fsdecode(checked(given.pop("eventlog"), "eventlog", str, os.PathLike))
    options = Options.of(**given)
    return advise(read_run(open_log(path)), options)


def run(
    input: _Path,
    output: _Path,
    *,
    spark: "SparkSession | None" = None,
    progress: Callable[[Progress], object] | None = None,
    dataset: _Path | None = None,
    profile: _Path | None = None,
    cores: int | None = None,
    memory: str | int | None = None,
    gpus: str | int | None = None,
    nodes: int | None = None,
    driver_version: str | None = None,
    disk: str | int | None = None,
    scratch_disk: str | int | None = None,
    disk_speed: str | int | None = None,
    scratch: _Path | None = None,
    frequency_limit: int | None = None,
    job: str | None = None,
    input_size: str | int | None = None,
    script: _Path | None = None,
    backend: str | None = None,
    seed: int = 0,
    format: str = "binary",
    skip_bad_rows: bool = False,
    max_ids: int | None = None,
    holdout: int | None = None,
    dictionaries: _Path | None = None,
    extend: bool = False,
    dlrm_checkout: _Path | None = None,
    stack: str | None = None,
    spark_version: str | None = None,
    rapids_version: str | None = None,
    rapids_jar: _Path | None = None,
    master: str | None = None,
    manager: str | None = None,
    partition: str | None = None,
    yarn_site: _Path | None = None,
    set: Mapping[str, object] | Iterable[str] | None = None,
    **misspelt: Never,
) -> "RunResult":
    """Turn click logs into a verified training set. After a failure, the same call resumes.

    Args:
        input: A file of click logs, or a folder of days.
        output: A new or empty folder, or one that holds sparkfit's own earlier output.
        spark: A session to run in, whose settings stay as they are. By default sparkfit starts
            Spark with the planned settings, and stops it again.
        progress: Called with a `Progress` as the job goes. `print` will do.

    The other keywords are those of `plan`.

    Raises:
        SparkfitError: An option or the input is wrong, nothing fits, or the job failed.
    """
    given = dict(locals())
    from sparkfit import running

    del given["spark"], given["progress"]
    checked(progress, "progress", Callable, type(None))
    if spark is not None:
        suited = running.backend_for(spark)
        given["backend"] = backend or suited
    options, began = Options.of(**given.pop("misspelt"), **given), time.monotonic()
    planned = running.plan_run(options)
    return running.execute(planned, began, spark, progress, running.takes_pool(options, planned))


def load_output(path: _Path) -> "Output":
    """Open a data set that `run` wrote, in any format. Its rows are read as they are asked for.

        data = sparkfit.load_output("out")
        for labels, dense, ids in data.batches("train", rows=4096): ...

    Raises:
        SparkfitError: The folder is not such a data set, or a file of rows is missing or cut.
    """
    from sparkfit.preprocess.output.loading import Output

    return Output(
        Path(os.fsdecode(checked(path, "path", str, os.PathLike))).expanduser().absolute()
    )
