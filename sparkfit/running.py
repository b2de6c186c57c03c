"""`sparkfit run`: inspect, plan, check, preprocess and verify."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from sparkfit.base.errors import SparkfitError, UsageError, checked, failure
from sparkfit.base.files import TEMPLATES
from sparkfit.base.findings import Finding
from sparkfit.base.traces import root_cause
from sparkfit.bundle.code import code_archive
from sparkfit.bundle.submit_files import with_manager_files
from sparkfit.check.dry_run import check_before_run
from sparkfit.diagnose.causes import find_causes
from sparkfit.jobs.builtin.job import BUILTIN, job_json, settings_of
from sparkfit.launch.address import is_local
from sparkfit.launch.daemons import executor_logs, local_cluster
from sparkfit.launch.process import Deadline
from sparkfit.launch.runtime import find_runtime
from sparkfit.launch.settings import (
    gpu_environment,
    own_python,
    plugin_files_in,
    redact,
    spill_link,
    spilling_in,
)
from sparkfit.launch.submit import submit
from sparkfit.launch.watch import Deaths
from sparkfit.planning.alternatives import RECOMMENDED
from sparkfit.planning.from_options import plan_for
from sparkfit.planning.options import Options
from sparkfit.planning.preflight import check_folders
from sparkfit.platforms.slurm.platform import refuse_slurm
from sparkfit.preprocess.events import Failure, receive
from sparkfit.preprocess.knobs import BROADCAST_BYTES, PREFIX, Knobs
from sparkfit.preprocess.meter import meter
from sparkfit.preprocess.output.destination import LocalFolder
from sparkfit.preprocess.output.manifest import Summary
from sparkfit.preprocess.pipeline import run_job
from sparkfit.preprocess.progress import OnProgress
from sparkfit.preprocess.runners.base import release_memory
from sparkfit.preprocess.runners.local import Pool
from sparkfit.preprocess.workspace import Workspace
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf
from sparkfit.spark.keys import DRIVER_HEAP, HEAP
from sparkfit.storage.locations import is_url, local_path
from sparkfit.storage.log_files import open_log

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_POLL_SECONDS = 0.1
_PROBE_SECONDS = 600  # a first run may fetch the plugin, or wait in YARN's queue
_SPARK_OPTIONS = (
    *("master", "manager", "partition", "yarn_site"),
    *("stack", "spark_version", "rapids_version", "rapids_jar"),
)


@dataclass(frozen=True)
class RunResult:
    """A finished and verified data set, and what it took to make it.

    Attributes:
        plan: The plan that was run.
        rows: The rows of each split: `train`, `test` and `validation`.
        cardinalities: For each categorical column, the number of ids, 0 included.
        skipped_rows: The bad rows that `skip_bad_rows` set aside.
        findings: Warnings about the data, and about what the run replaced or had to make again.
        seconds: The time from planning to the end.
        peak_memory_bytes: The peak RAM of this process and all that it started.
        peak_scratch_bytes: The peak size of the temporary data.
        output_bytes: The size of the data set, or None if it is behind a URL.
        log: Spark's log, or None if the job ran without Spark or in the caller's session.
        unseen: With `dictionaries`, the share of each column's present values that got id 0.
    """

    plan: Plan = field(repr=False)
    rows: dict[str, int]
    cardinalities: tuple[int, ...]
    skipped_rows: int
    findings: tuple[Finding, ...]
    seconds: float
    peak_memory_bytes: int
    peak_scratch_bytes: int
    output_bytes: int | None
    log: Path | None
    unseen: tuple[float, ...] | None = None


def backend_for(spark: "SparkSession") -> str:
    """The back end that suits the caller's session."""
    from pyspark.sql import SparkSession

    conf = Conf(dict(checked(spark, "spark", SparkSession).sparkContext.getConf().getAll()))
    return BUILTIN.gpu_engine if conf.on_gpu else BUILTIN.cpu_engine


def plan_run(options: Options) -> Plan:
    """Make the plan for `run`, and refuse options with which the job cannot run from here."""
    paths = options.paths
    if not (paths.input and paths.output):
        raise UsageError("Give --input and --output. `sparkfit sample DIR` writes data to try.")
    if options.workload is not BUILTIN:
        raise UsageError(f"That job runs from a bundle: sparkfit generate --job {options.job}.")
    if (source := local_path(paths.input)) and not source.exists():
        raise UsageError(f"Cannot read {paths.input}: No such file or directory. Check the path.")
    # This part of the pre-flight comes first, as it also holds in the caller's own session.
    UsageError.raise_for(check_folders(paths, BUILTIN, here=True, starting=True))
    # The recommendation may have changed since, and the other back end would have to start over.
    unfinished = Workspace.of(paths.output, paths.scratch).unfinished_backend()
    plan = plan_for(options, choice=unfinished or RECOMMENDED)
    refuse_slurm(plan)
    if plan.needs_a_cluster:
        raise UsageError("sparkfit starts Spark only on this machine. Name the cluster: --master.")
    return plan


def takes_pool(options: Options, plan: Plan) -> bool:
    """Whether the job runs in a pool of processes, as it needs no Spark and none was named."""
    names_spark = options.given(_SPARK_OPTIONS) or any(
        not key.startswith(PREFIX) for key in options.set
    )
    needs_spark = plan.work.engine != BUILTIN.cpu_engine or not plan.site.manager.in_driver
    return not (names_spark or needs_spark or is_url(options.input) or is_url(options.output))


def execute(
    plan: Plan,
    began: float,
    spark: "SparkSession | None",
    progress: OnProgress | None,
    on_pool: bool = False,
) -> RunResult:
    """Run in the caller's session if there is one, else in the pool or a Spark of our own."""
    workspace = Workspace.of(str(plan.paths.output), plan.paths.scratch)
    target, log = local_path(str(plan.paths.output)), None
    release_memory()  # which the sample of the input took
    with workspace.claim() as lock, meter(psutil.Process(), workspace.scratch) as peaks:
        if spark is not None:
            summary = _in_session(plan, workspace, spark, progress)
        elif on_pool:
            summary = _in_pool(plan, workspace, lock, progress)
        else:
            log = workspace.log
            summary = _in_own_application(plan, workspace, lock, progress)
    return RunResult(
        plan,
        summary.rows,
        summary.cardinalities,
        summary.skipped_rows,
        summary.findings,
        time.monotonic() - began,
        peaks.memory_bytes,
        peaks.folder_bytes[0],
        sum(entry.size for entry in LocalFolder(target).files()) if target else None,
        log,
        summary.unseen,
    )


def _in_pool(plan: Plan, workspace: Workspace, lock: int, progress: OnProgress | None) -> Summary:
    SparkfitError.raise_for(check_before_run(plan, None).findings)
    settings = settings_of(plan)
    with closing(Pool(settings.slots, settings.conf, lock)) as pool:
        return run_job(settings, pool, workspace, progress)


def _in_session(
    plan: Plan, workspace: Workspace, spark: "SparkSession", progress: OnProgress | None
) -> Summary:
    from sparkfit.preprocess.runners.spark import SparkRunner

    context = spark.sparkContext
    if not hasattr(context, "_sparkfit_code"):
        # Executors fetch it whenever they start, so it must last as long as the session.
        folder = Path(tempfile.mkdtemp(dir=context._temp_dir))
        (folder / "sparkfit.zip").write_bytes(code_archive())
        context.addPyFile((folder / "sparkfit.zip").as_uri())
        setattr(context, "_sparkfit_code", folder)  # noqa: B010
    # The session's heaps are not the planned ones, and must hold the broadcasts.
    theirs, conf = Conf(dict(context.getConf().getAll())), plan.spark_conf()
    heaps = (DRIVER_HEAP,) if is_local(str(context.master)) else (DRIVER_HEAP, HEAP)
    budget = min(Knobs.read(conf).broadcast_bytes, *(theirs.size(heap) // 5 for heap in heaps))
    conf |= {BROADCAST_BYTES: str(budget)} | theirs.values
    settings = replace(settings_of(plan), slots=context.defaultParallelism, conf=conf)
    return run_job(settings, SparkRunner(spark, settings.slots), workspace, progress)


def _in_own_application(
    plan: Plan, workspace: Workspace, lock: int, progress: OnProgress | None
) -> Summary:
    find_runtime()
    SparkfitError.raise_for(check_before_run(plan, Deadline.after(_PROBE_SECONDS)).findings)
    paths, outcome = plan.paths, None
    with ExitStack() as stack:
        # This is not in scratch, so that the job can still report that the scratch disk is full.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sparkfit-")))
        (folder / "job.json").write_bytes(job_json(plan))
        (folder / "sparkfit.zip").write_bytes(code_archive())
        events = stack.enter_context((folder / "events").open("w+b"))
        spill = stack.enter_context(_spill(workspace, folder))
        if workspace.log.exists():
            workspace.log.replace(f"{workspace.log}.1")
        workspace.log.touch(0o600 if plan.secrets else 0o666)  # An exception may quote a secret.
        # Our executors inherit this.
        env = plugin_files_in(spill) | gpu_environment(plan) if plan.stack.rapids else {}
        master = plan.master
        conf = own_python(master) | with_manager_files(plan.spark_conf(), plan, folder)
        if master is None:
            started, secret = stack.enter_context(local_cluster(plan.offers, spill, env=env))
            master, conf = started.url, conf | secret
        arguments = [str(folder / "job.json"), str(paths.input), str(paths.output)]
        arguments += filter(None, [paths.scratch])
        driver = stack.enter_context(
            submit(
                TEMPLATES / "job.py",
                [*arguments, "--events", str(folder / "events")],
                conf=conf,
                fallbacks=plan.fallbacks,
                master=master,
                log=workspace.log,
                py_files=[folder / "sparkfit.zip"],
                env=env | spilling_in(spill),
                grace=0 if is_local(master) else 3,
                pass_fds=[lock],  # so that a JVM that outlives us still keeps a second run out
            )
        )
        ended, deaths = False, Deaths(plan.stages[0].executors)
        lines = stack.enter_context(workspace.log.open(errors="replace"))
        while not (ended or outcome):
            if deaths.are_too_many(lines):
                raise _executors_died(deaths.count, spill, workspace.log)
            ended = driver.wait(_POLL_SECONDS) is not None
            for event in receive(events):
                if isinstance(event, Summary | Failure):
                    outcome = event
                elif progress:
                    progress(event)
        if isinstance(outcome, Summary):
            return outcome
        if outcome and (outcome.usage or outcome.findings):
            raise outcome.error()
        cause = outcome.message if outcome else _ending(driver.poll(), driver.output())
    raise _diagnosed(redact(cause, conf), plan, workspace.log)


@contextmanager
def _spill(workspace: Workspace, folder: Path) -> Iterator[Path]:
    """A folder in scratch for Spark's spills, linked from `folder`."""
    real = workspace.scratch / "spark"
    shutil.rmtree(real, ignore_errors=True)  # a killed run's
    real.mkdir()
    try:
        yield spill_link(folder, real)
    finally:
        shutil.rmtree(real, ignore_errors=True)


def _executors_died(count: int, cluster: Path, log: Path) -> SparkfitError:
    """The cause is in an executor's own log, which goes with our cluster's folder."""
    message = f"{count} executors died, and no task finished."
    if not (logs := executor_logs(cluster)):
        return failure("executors-die", message, "Their logs, on the workers, have the cause.")
    text = logs[0].read_text(errors="replace")
    with log.open("a") as file:
        file.write(f"==> {logs[0]} <==\n{text}")
    message += f" The first one's log says: {root_cause(text)}"
    return failure("executors-die", message, f"That log is at the end of {log}.")


def _ending(status: int | None, log: str) -> str:
    if status in (-9, 137, 143):
        return "Spark was killed, perhaps for want of memory. The same command resumes."
    return f"Spark ended with status {status}: {root_cause(log)}"


def _diagnosed(cause: str, plan: Plan, log: Path) -> SparkfitError:
    found = [f for f in find_causes([open_log(log)], lambda: plan) if f.severity == "error"]
    first = Finding.error("job-failed", cause, f"Spark's log is {log}.")
    return SparkfitError(f"{cause} {first.fix}", [first, *(f for f in found if f.id != first.id)])
