"""`sparkfit run`: inspect, plan, check, preprocess and verify."""

import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from sparkfit.base.errors import SparkfitError, UsageError, checked
from sparkfit.base.findings import Finding
from sparkfit.base.redaction import without
from sparkfit.base.traces import root_cause
from sparkfit.bundle.code import package_archive
from sparkfit.bundle.render import launcher_for, refuse_elsewhere
from sparkfit.check.dry_run import check_before_run
from sparkfit.diagnose.causes import find_causes
from sparkfit.jobs.builtin.job import BuiltinJob
from sparkfit.jobs.builtin.sizing import SPARK_PYTHON
from sparkfit.jobs.builtin.timing import POOL_RATES, Timing, rates_of_run
from sparkfit.launch.address import is_local
from sparkfit.launch.bundle import CODE
from sparkfit.launch.host import new_folder
from sparkfit.launch.layers import site_defaults
from sparkfit.launch.process import Deadline
from sparkfit.launch.runtime import find_runtime
from sparkfit.planning.alternatives import Preference
from sparkfit.planning.options import Options, RunOptions
from sparkfit.planning.planner import gather, plan_from
from sparkfit.planning.preflight import check_folders
from sparkfit.plans import Plan
from sparkfit.preprocess.application import Advance, Success, receive
from sparkfit.preprocess.knobs import BROADCAST_BYTES, PREFIX, STAGES, Knobs
from sparkfit.preprocess.output.manifest import Summary
from sparkfit.preprocess.pipeline import run_job
from sparkfit.preprocess.progress import OnProgress, Progress
from sparkfit.preprocess.runners.base import release_memory
from sparkfit.preprocess.runners.local import Pool
from sparkfit.preprocess.workspace import Workspace
from sparkfit.runs.meter import meter
from sparkfit.sizing.footprint import JVM_PARTS
from sparkfit.spark import Conf
from sparkfit.spark.keys import DRIVER_HEAP, HEAP
from sparkfit.spark.options import SparkOptions
from sparkfit.storage.access import as_spark_has_it
from sparkfit.storage.files import folder_bytes
from sparkfit.storage.locations import local_path, needs_hadoop
from sparkfit.storage.locks import Lock
from sparkfit.storage.log_files import open_log
from sparkfit.storage.places import place

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_PROBE_SECONDS = 600  # A first run may fetch the plugin, or wait in YARN's queue.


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
        output_bytes: The size of the data set, or None if only Hadoop opens its URL.
        log: Spark's log, or None if the job ran without Spark or in the caller's session.
        unseen: With `dictionaries`, the share of each column's present values that got id 0.
        stage_seconds: The time of each stage that this run did.
        rates: Each stage's core-seconds for a million rows, as `sparkfit calibrate` gives them.
            They are empty if the run resumed an earlier one, or waited for an object store.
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
    stage_seconds: dict[str, float] = field(default_factory=dict)
    rates: dict[str, float] = field(default_factory=dict)


class Preprocessing:
    """Making one plans the job, and refuses options with which it cannot run from here."""

    def __init__(self, given: RunOptions, session: "SparkSession | None" = None) -> None:
        options = Options(**{name: getattr(given, name) for name in given.declared()})
        self._began, self._session = time.monotonic(), session
        self._conf = site_defaults() | (_conf_of(session) if session is not None else {})
        self._conf |= options.pins
        with as_spark_has_it(self._conf):
            self._plan(options)

    def _plan(self, options: Options) -> None:
        session, paths = self._session, options.paths
        if session is not None:
            suited = "sql" if Conf(_conf_of(session)).on_gpu else "arrow"
            options = replace(options, backend=options.backend or suited)
        if not (paths.input and paths.output):
            raise UsageError("Give --input and --output. `sparkfit sample DIR` writes data to try.")
        if (source := local_path(paths.input)) and not source.exists():
            raise UsageError(f"Cannot read {paths.input}: it does not exist. Check the path.")
        # This part of the pre-flight comes first, as it also holds in the caller's own session.
        UsageError.raise_for(check_folders(paths, BuiltinJob, here=True, starting=True))
        self._workspace = Workspace.of(paths.output, paths.scratch)

        facts, may_pool = gather(options), session is None and not _names_spark(options)
        if may_pool:
            hardware = facts.target.hardware
            hardware = replace(hardware, rates=hardware.rates | POOL_RATES)
            facts = replace(facts, target=replace(facts.target, hardware=hardware))
        # The faster back end may have changed since, and the other would have to start over.
        unfinished = self._workspace.unfinished_backend()
        plan = Plan(**vars(plan_from(facts, Preference(options.backend, unfinished, fastest=True))))
        refuse_elsewhere(plan)
        assert isinstance(plan.job, BuiltinJob)
        self.job = plan.job
        self.on_pool = may_pool and self.job.backend == "arrow" and plan.site.manager.in_driver
        self.plan = _without_jvm(plan) if self.on_pool else plan

    def execute(self, listen: OnProgress | None) -> RunResult:
        with as_spark_has_it(self._conf):
            return self._execute(listen)

    def _execute(self, listen: OnProgress | None) -> RunResult:
        workspace, log, stages = self._workspace, None, dict[str, float]()
        is_resumed = workspace.unfinished_backend() is not None

        def progress(event: Progress) -> None:
            if event.state == "done":
                stages[event.stage] = event.seconds
            if listen:
                listen(event)

        release_memory()  # The sample of the input took some.
        with workspace.claim(progress) as lock, meter(psutil.Process(), workspace.scratch) as peaks:
            if self._session is not None:
                summary = self._in_session(self._session, lock, progress)
            elif self.on_pool:
                summary = self._in_pool(lock, progress)
            else:
                summary, log = self._in_application(lock, progress), workspace.log
        output = str(self.plan.paths.output)
        timing = Timing(sum(summary.rows.values()), time.monotonic() - self._began, stages)
        is_whole = stages.keys() == set(STAGES) and not is_resumed
        return RunResult(
            plan=self.plan,
            rows=summary.rows,
            cardinalities=summary.cardinalities,
            skipped_rows=summary.skipped_rows,
            findings=summary.findings,
            seconds=timing.seconds,
            peak_memory_bytes=peaks[0],
            peak_scratch_bytes=peaks[1],
            output_bytes=None if needs_hadoop(output) else folder_bytes(place(output)),
            log=log,
            unseen=summary.unseen,
            stage_seconds=stages,
            rates=rates_of_run(self.plan, self.job, timing)
            if is_whole and not self.job.in_stores
            else {},
        )

    def _in_pool(self, lock: Lock, progress: OnProgress) -> Summary:
        SparkfitError.raise_for(check_before_run(self.plan, None).findings)
        settings = replace(self.job.settings(self.plan), conf=self.plan.spark_conf())
        with closing(Pool(settings.slots, settings.conf, lock.descriptors)) as pool:
            return run_job(settings, pool, self._workspace, progress, lock)

    def _in_session(self, spark: "SparkSession", lock: Lock, progress: OnProgress) -> Summary:
        from sparkfit.preprocess.runners.spark import SparkRunner  # PySpark is slow to load.

        context = spark.sparkContext
        if not hasattr(context, "_sparkfit_code"):
            # Executors fetch it whenever they start, so it must last as long as the session.
            archive = Path(tempfile.mkdtemp(dir=context._temp_dir), CODE)
            archive.write_bytes(package_archive())  # It hides an installed one, so it is whole.
            context.addPyFile(archive.as_uri())
            vars(context)["_sparkfit_code"] = archive
        # The session's heaps are not the planned ones, and must hold the broadcasts.
        theirs, conf = Conf(_conf_of(spark)), self.plan.spark_conf()
        heaps = (DRIVER_HEAP,) if is_local(str(context.master)) else (DRIVER_HEAP, HEAP)
        budget = min(Knobs.read(conf).broadcast_bytes, *(theirs.size(heap) // 5 for heap in heaps))
        conf |= {BROADCAST_BYTES: str(budget)} | theirs.values
        slots = context.defaultParallelism
        settings = replace(self.job.settings(self.plan), slots=slots, conf=conf)
        return run_job(settings, SparkRunner(spark, slots), self._workspace, progress, lock)

    def _in_application(self, lock: Lock, progress: OnProgress) -> Summary:
        plan, log, runtime = self.plan, self._workspace.log, find_runtime()
        SparkfitError.raise_for(check_before_run(plan, Deadline.after(_PROBE_SECONDS)).findings)
        if log.exists():
            log.replace(f"{log}.1")
        log.touch(0o600 if plan.secrets else 0o666)  # An exception may quote a secret.
        with ExitStack() as stack:
            spark = launcher_for(stack, runtime, plan)
            if isinstance(scratch := self._workspace.scratch, Path):
                spark.work_in(new_folder(scratch / "spark"))
            else:
                spark.spill_as_planned()
            spark.keep_python()
            spark.start()
            # This is not in scratch, so that the job can still report that that disk is full.
            events = stack.enter_context((spark.private / "events").open("w+b"))
            arguments = ["--py-files", *(str(spark.ship(n)) for n in (CODE, "job.py", "job.json"))]
            arguments += filter(None, (plan.paths.input, plan.paths.output, plan.paths.scratch))
            settings = spark.settings([plan.spark_conf()])
            command = spark.command(settings, [*arguments, "--events", events.name])
            # With a disk's lock, a JVM that outlives us still keeps a second run out.
            grace = 0 if is_local(spark.master) else 3
            submitted = spark.submit(command, log, grace=grace, fds=lock.descriptors)
            driver = stack.enter_context(submitted)
            status, outcome = None, None
            while status is None and outcome is None:
                status = driver.poll()
                lock.check()
                for event in receive(events):
                    if not isinstance(event, Advance):
                        outcome = event
                    else:
                        progress(event.progress)
        if isinstance(outcome, Success):
            return outcome.summary
        if outcome and (outcome.usage or outcome.findings):
            raise outcome.error()
        cause = outcome.message if outcome else _ending(status, driver.child.output())
        raise _diagnosed(without(spark.secrets_in(settings), cause), plan, log)


def _conf_of(session: "SparkSession") -> dict[str, str]:
    from pyspark.sql import SparkSession  # It is slow to load.

    return dict(checked(session, "spark", SparkSession).sparkContext.getConf().getAll())


def _names_spark(options: Options) -> bool:
    """The job's own settings do not. A URL does, if only Hadoop's client opens it."""
    versions = (SparkOptions.declared().keys() - {"set"}) & set(options.given())
    pins = [key for key in options.pins if not key.startswith(PREFIX)]
    urls = needs_hadoop(options.paths.input) or needs_hadoop(options.paths.output)
    return bool(options.platform or versions or pins or urls)


def _without_jvm(plan: Plan) -> Plan:
    stages = []
    for stage in plan.stages:
        ram = {part: size for part, size in stage.ram.items() if part not in JVM_PARTS}
        ram["driver"] -= SPARK_PYTHON
        stages.append(replace(stage, ram=ram))
    return replace(plan, stages=tuple(stages))


def _ending(status: int | None, log: str) -> str:
    if status in (-9, 137, 143):
        return "Spark was killed, perhaps for want of memory. The same command resumes."
    return f"Spark ended with status {status}: {root_cause(log)}"


def _diagnosed(cause: str, plan: Plan, log: Path) -> SparkfitError:
    found = [f for f in find_causes([open_log(log)], lambda: plan) if f.severity == "error"]
    first = Finding.error("job-failed", cause, f"Spark's log is {log}.")
    return SparkfitError(f"{cause} {first.fix}", [first, *(f for f in found if f.id != first.id)])
