"""The checks that need no JVM."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparkfit.checks.setup import Application, Setup
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.locations import is_url
from sparkfit.model.plan import Plan
from sparkfit.planning import free_space
from sparkfit.planning.input import GLANCE_ROWS, read_input
from sparkfit.sizing.footprint import disk_of
from sparkfit.sizing.rules import assess
from sparkfit.spark import keys
from sparkfit.spark.catalogue import check_keys
from sparkfit.spark.grants import Grant, grant
from sparkfit.spark.shortfalls import count_settings
from sparkfit.spark.slots import check_slots
from sparkfit.spark.start import check_start
from sparkfit.units import plural
from sparkfit.workloads.registry import workload_of

_GROWTH = 1.5  # of the input since it was planned for, beyond the error of two estimates


def check_static(setup: Setup) -> list[Finding]:
    """Hold every application's settings against the hardware, and the job against the disks."""
    by_stage, peak = [], 0
    for each in setup.applications:
        outcome = assess(each.conf, each.site, each.offers, each.work, each.stage)
        found = [*check_settings(each), *outcome.findings, *_check_worker(each)]
        if setup.plan is None or _resized(each, setup.plan):
            found += _check_idle(each, outcome.grant)
        by_stage.append(
            (each.stage, [_allowing_for_unknowns(f, each) for f in dict.fromkeys(found)])
        )
        peak = max(peak, sum(outcome.ram.values()))
    findings = list(_once_each(by_stage))

    site = setup.applications[0].site
    if peak <= site.usable_ram(site.hardware.nodes[0]):
        findings += free_space.check_free_ram(peak, site.hardware)
    if any(needs := disk_needs(setup)):
        findings += free_space.check_disks(setup.paths, *needs, site.hardware.is_here)
    return findings


def check_settings(application: Application) -> list[Finding]:
    """The faults that the settings have on any hardware."""
    conf, site = application.conf, application.site
    return [
        *check_keys(application.spark_conf, site.stack.rapids),
        *check_slots(conf, site, grant(conf, site, application.offers).executor_cores),
        *check_start(conf, site.manager),
    ]


def disk_needs(setup: Setup) -> tuple[int, int]:
    """The scratch and the output, or zeros if the job or the size of its input is not known."""
    needs = (
        disk_of(each.conf, each.site, each.work, grant(each.conf, each.site, each.offers).executors)
        for each in setup.applications
        if each.work and not is_url(setup.paths.input)
    )
    return max(needs, default=(0, 0))


def _resized(application: Application, plan: Plan) -> bool:
    """Whether the user changed the executors' size or number. Only then is idleness reported."""
    planned = plan.spark_conf(application.stage)
    resources = (keys.CORES, keys.CORES_MAX, keys.INSTANCES, keys.TASK_CPUS)
    return any(application.conf.values.get(name) != planned.get(name) for name in resources)


def _check_worker(application: Application) -> Iterator[Finding]:
    expected = application.conf.count(keys.WORKER_GPUS)
    real = min(len(node.gpus) for node in application.site.hardware.nodes)
    if expected > real and application.site.manager.has_workers:
        yield Finding.error(
            "gpu-count",
            f"{keys.WORKER_GPUS} is {expected}, and the machine has {plural(real, 'GPU')}: the "
            "worker exits at its start, and the job waits for ever.",
            f"Set {keys.WORKER_GPUS}={real}; in NVIDIA's image, build with NUMBER_OF_GPUS={real}.",
            (keys.WORKER_GPUS,),
        )


def _check_idle(application: Application, granted: Grant) -> Iterator[Finding]:
    conf, site, executors = application.conf, application.site, granted.executors
    if not executors:
        return
    machines = site.hardware.machines
    cores, gpus = sum(node.cores for node in machines), sum(len(node.gpus) for node in machines)
    if (used := granted.total_cores) * 2 <= cores:
        each = cores // executors
        fix = f"Set {keys.CORES}={each} and {keys.CORES_MAX}={each * executors}."
        yield Finding.warning(
            "idle-cores",
            f"The executors use {used} of {cores} cores: {cores - used} sit idle.",
            f"Use the master local[{cores}]." if site.manager.in_driver else fix,
            count_settings(site),
        )
    if (busy := executors if conf.on_gpu else 0) < gpus:
        each = cores // gpus or 1
        fix = f"Run {gpus} executors with {keys.EXECUTOR_GPUS}=1 and {keys.CORES}={each}"
        yield Finding.warning(
            "idle-gpus",
            f"{busy} of {gpus} GPUs are used: {gpus - busy} sit idle.",
            f"{fix}." if busy else f"{fix}, and set spark.plugins={keys.PLUGIN}.",
            ("spark.plugins", *count_settings(site)),
        )


def _allowing_for_unknowns(finding: Finding, application: Application) -> Finding:
    """Make an error a warning if it rests on the default of a setting that could not be read."""
    unset = set(finding.settings) - application.conf.values.keys()
    doubtful = unset if application.incomplete else unset & application.unknown
    if finding.severity != "error" or not doubtful:
        return finding
    message = f"This assumes the default for {' and '.join(sorted(doubtful))}, which was not read. "
    return replace(finding, severity="warning", message=message + finding.message)


def _once_each(by_stage: list[tuple[str, list[Finding]]]) -> Iterator[Finding]:
    """Report a fault that several stages of a job share once, with the first one's figures."""
    faults: dict[object, tuple[Finding, dict[str, None]]] = {}
    for stage, findings in by_stage:
        seen = Counter[object]()  # a stage may have one kind of fault twice, as on two machines
        for each in findings:
            seen[kind := (each.id, each.severity, each.settings)] += 1
            faults.setdefault((kind, seen[kind]) if stage else each, (each, {}))[1][stage] = None
    stages = {stage for stage, _ in by_stage}
    for finding, where in faults.values():
        prefix = f"In {', '.join(where)}: " if all(where) and where.keys() < stages else ""
        yield replace(finding, message=prefix + finding.message)


def check_input(setup: Setup) -> Iterator[Finding]:
    """Read a small sample of the input, if it is on a local file system."""
    path, first = setup.paths.input, setup.applications[0]
    here, work = first.site.hardware.is_here, first.work
    if not path or is_url(path):
        return
    if not (here or Path(path).exists()):
        message = f"There is no {path} here; it must be on the machine that runs the job."
        yield Finding.warning("input-missing", message, "Run the dry run there too.")
        return
    job = workload_of(work) if work else None
    try:
        dataset, findings = read_input(path, job, bool(work and work.skip_bad_rows), GLANCE_ROWS)
    except UsageError as error:
        yield Finding.error(
            "input-unreadable" if Path(path).exists() else "input-missing", str(error)
        )
        return
    yield from findings
    if work and dataset.rows > work.dataset.rows * _GROWTH:
        message = f"{path} has about {dataset.rows:,} rows; the plan is for {work.dataset.rows:,}."
        yield Finding.warning("input-changed", message, "Generate it again.")
