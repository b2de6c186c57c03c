"""`sparkfit run`: inspect, plan, check, preprocess and verify."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from sparkfit.bundle.manager_files import with_manager_files
from sparkfit.cluster.address import is_local
from sparkfit.cluster.code import code_archive
from sparkfit.cluster.process import Deadline
from sparkfit.cluster.runtime import find_runtime
from sparkfit.cluster.settings import java_options
from sparkfit.cluster.submit import submit
from sparkfit.errors import SparkfitError, UsageError
from sparkfit.files import TEMPLATES
from sparkfit.findings import Finding
from sparkfit.job.events import Failure, receive
from sparkfit.job.meter import meter
from sparkfit.job.progress import OnProgress
from sparkfit.job.workspace import Workspace
from sparkfit.locations import check_places, local_path
from sparkfit.model.plan import Plan
from sparkfit.model.plan_file import plan_json
from sparkfit.output.destination import LocalFolder, Summary, examine
from sparkfit.planning import plan_for
from sparkfit.planning.options import Options
from sparkfit.planning.preflight import check_plan
from sparkfit.spark.conf import DRIVER_HEAP, HEAP, Conf
from sparkfit.spark.failure import root_cause
from sparkfit.workloads.builtin.knobs import BROADCAST_BYTES, Knobs

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_POLL_SECONDS = 0.1
_PROBE_SECONDS = 600  # a first run may fetch the plugin, or wait in YARN's queue


@dataclass(frozen=True)
class RunResult:
    """A finished, verified data set, and what making it took."""

    plan: Plan = field(repr=False)
    rows: dict[str, int]  # by split
    cardinalities: tuple[int, ...]
    skipped_rows: int
    findings: tuple[Finding, ...]
    seconds: float
    peak_memory_bytes: int  # of this process and all that it started
    peak_scratch_bytes: int
    output_bytes: int | None  # None behind a URL
    log: Path | None  # None in the caller's own session


def run(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    spark: "SparkSession | None" = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> RunResult:
    """Turn click logs into a verified training set. After a failure, the same call resumes.

    The other keywords are the planning options. With `spark`, the job runs in that session, whose
    settings stay as they are.
    """
    if spark is not None and "backend" not in options:
        on_gpu = Conf(dict(spark.sparkContext.getConf().getAll())).on_gpu
        options["backend"] = "sql" if on_gpu else "arrow"
    given = Options.of(input=input, output=output, **options)
    began = time.monotonic()
    return execute(plan_run(given), began, spark, progress)


def plan_run(options: Options) -> Plan:
    """The plan, once nothing that can be seen without Spark stands in its way."""
    paths = options.paths
    if not (paths.input and paths.output):
        raise UsageError("Give --input and --output. `sparkfit sample DIR` writes data to try.")
    if options.job == "nvidia":
        raise UsageError("NVIDIA's job runs from a bundle: sparkfit generate --job nvidia.")
    source, target = local_path(paths.input), local_path(paths.output)
    if source and not source.exists():
        raise UsageError(f"Cannot read {paths.input}: No such file or directory. Check the path.")
    UsageError.raise_for(
        check_places(paths.input, paths.output, paths.scratch, renamed=True, here=True)
    )
    if target:
        examine(LocalFolder(target))
    plan = plan_for(options)
    if plan.master is None and (len(plan.offers) > 1 or plan.manager == "kubernetes"):
        raise UsageError("sparkfit starts Spark only on this machine. Name the cluster: --master.")
    return plan


def execute(
    plan: Plan, began: float, spark: "SparkSession | None", progress: OnProgress | None
) -> RunResult:
    workspace = Workspace.of(str(plan.paths.output), plan.paths.scratch)
    target, log = local_path(str(plan.paths.output)), None
    with workspace.claim(), meter(workspace.scratch, psutil.Process()) as peaks:
        if spark is None:
            log = workspace.log
            summary = _in_own_application(plan, workspace, progress)
        else:
            summary = _in_session(plan, workspace, spark, progress)
    return RunResult(
        plan,
        summary.rows,
        summary.cardinalities,
        summary.skipped_rows,
        summary.findings,
        time.monotonic() - began,
        peaks.memory_bytes,
        peaks.scratch_bytes,
        sum(entry.size for entry in LocalFolder(target).files()) if target else None,
        log,
    )


def _in_session(
    plan: Plan, workspace: Workspace, spark: "SparkSession", progress: OnProgress | None
) -> Summary:
    from sparkfit.job.pipeline import run_job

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
    stages = tuple(replace(s, slots=context.defaultParallelism, conf=conf) for s in plan.stages)
    return run_job(replace(plan, stages=stages), spark, workspace, progress)


def _in_own_application(plan: Plan, workspace: Workspace, progress: OnProgress | None) -> Summary:
    _check(plan)
    paths, outcome = plan.paths, None
    with ExitStack() as stack:
        # Not in scratch: the news of a full disk must still get through.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sparkfit-")))
        (folder / "plan.json").write_text(plan_json(plan))
        (folder / "sparkfit.zip").write_bytes(code_archive())
        events = stack.enter_context((folder / "events").open("w+b"))
        spill = stack.enter_context(_spill(workspace, folder))
        if workspace.log.exists():
            workspace.log.replace(f"{workspace.log}.1")
        # The plugin unpacks more than /tmp may hold. Our own worker's executors inherit this.
        env = java_options(f'"-Djava.io.tmpdir={spill}"') if plan.stack.rapids else {}
        master = plan.master or stack.enter_context(_cluster(plan, spill, env))
        conf = with_manager_files(plan.spark_conf(), plan, folder)
        arguments = [str(folder / "plan.json"), str(paths.input), str(paths.output)]
        driver = stack.enter_context(
            submit(
                TEMPLATES / "job.py",
                [*arguments, "--events", str(folder / "events")],
                conf=conf,
                master=master,
                log=workspace.log,
                py_files=[folder / "sparkfit.zip"],
                env=env | {"SPARK_LOCAL_DIRS": str(spill)},
                grace=0 if is_local(master) else 3,
            )
        )
        ended = False
        while not (ended or outcome):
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
    raise _diagnosed(cause, plan, workspace.log)


def _check(plan: Plan) -> None:
    """The plan fits its own hardware. Does it fit what will really run it?"""
    from sparkfit.checks.sources.versions import check_installed

    find_runtime()
    SparkfitError.raise_for(check_installed(plan, "error"))
    SparkfitError.raise_for(check_plan(plan, Conf(plan.spark_conf()), starting=True))
    if plan.master and not is_local(plan.master):
        from sparkfit.checks.dry_run import probe
        from sparkfit.checks.setup import Setup

        SparkfitError.raise_for(probe(Setup.of(plan), plan.master, Deadline.after(_PROBE_SECONDS)))
    elif not plan.hardware.is_here:
        from sparkfit.checks.drift import moved_to
        from sparkfit.checks.setup import Setup
        from sparkfit.checks.static import check_static
        from sparkfit.hardware.detect import detect

        here = moved_to(Setup.of(plan), plan, detect())
        SparkfitError.raise_for(check_static(here, with_input=False))


@contextmanager
def _spill(workspace: Workspace, folder: Path) -> Iterator[Path]:
    """Spark's own files, on the scratch disk but by a name that it will not split at a comma."""
    real = workspace.scratch / "spark"
    shutil.rmtree(real, ignore_errors=True)  # a killed run's
    real.mkdir()
    (folder / "spill").symlink_to(real)
    try:
        yield folder / "spill"
    finally:
        shutil.rmtree(real, ignore_errors=True)


@contextmanager
def _cluster(plan: Plan, folder: Path, env: dict[str, str]) -> Iterator[str]:
    from sparkfit.cluster.standalone import local_cluster

    with local_cluster(plan.offers[0], folder, env=env) as url:
        yield url


def _ending(status: int | None, log: str) -> str:
    if status in (137, 143):
        return "Spark was killed, perhaps for want of memory. The same command resumes."
    return f"Spark ended with status {status}: {root_cause(log)}"


def _diagnosed(cause: str, plan: Plan, log: Path) -> SparkfitError:
    from sparkfit.diagnose.causes import diagnose

    found = [each for each in diagnose([log], plan).findings if each.severity == "error"]
    first = Finding("job-failed", "error", cause, f"Spark's log is {log}.")
    return SparkfitError(f"{cause} {first.fix}", [first, *(f for f in found if f.id != first.id)])
