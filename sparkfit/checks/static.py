"""The checks that need no JVM."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparkfit.checks.setup import Application, Setup
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.locations import is_url
from sparkfit.model.plan import Work
from sparkfit.planning import free_space as room
from sparkfit.planning.input import GLANCE_ROWS, read_input
from sparkfit.sizing import footprint
from sparkfit.sizing.rules import Outcome, assess, disk_of
from sparkfit.spark import conf as key
from sparkfit.spark import grants as scheduling
from sparkfit.spark.catalogue import check_keys
from sparkfit.spark.start import check_start

_GROWTH = 1.5  # of the input since it was planned for, beyond the error of two estimates


def check_static(setup: Setup, *, with_input: bool = True) -> list[Finding]:
    """`with_input` is off for a caller that has just inspected it."""
    findings, peak = list(setup.findings), 0
    stages: dict[Finding, list[str]] = {}
    for application in setup.applications:
        conf, site = application.conf, application.site
        outcome = assess(conf, site, application.offers, application.work, application.stage)
        found = [*check_settings(application), *outcome.findings, *_check_worker(application)]
        if setup.plan is None or _edited(setup, application):
            found += _check_idle(application, outcome)
        for each in found:
            stages.setdefault(_allowing_for(each, application), []).append(application.stage)
        node, placed = site.hardware.nodes[0], outcome.placed[0]
        ram = footprint.node_ram(conf, site, outcome.demand, node, placed, first=True)
        peak = max(peak, sum(ram.values()))
    findings += _once_each(stages, len({each.stage for each in setup.applications}))

    main = setup.applications[min(1, len(setup.applications) - 1)]
    hardware = main.site.hardware
    if peak <= main.site.usable_ram(hardware.nodes[0]):
        findings += room.check_free_ram(peak, hardware)
    if with_input and setup.paths.input and not is_url(setup.paths.input):
        findings += _check_input(setup.paths.input, main.work, hardware.is_here)
    if main.work and not is_url(setup.paths.input):
        findings += room.check_disks(setup.paths, *disk_needs(main), hardware.is_here)
    return findings


def check_settings(application: Application) -> list[Finding]:
    """What is wrong on any hardware."""
    conf, site = application.conf, application.site
    cores = scheduling.executor_cores(conf, site, max(application.offers, key=lambda o: o.cores))
    return [
        *check_keys(application.spark_conf, site.stack.rapids),
        *scheduling.check_slots(conf, site, cores),
        *check_start(conf, site.manager),
    ]


def disk_needs(application: Application) -> tuple[int, int]:
    conf, site, work = application.conf, application.site, application.work
    executors = sum(scheduling.place(conf, site, application.offers))
    return disk_of(conf, site, work, executors) if work else (0, 0)


def _edited(setup: Setup, application: Application) -> bool:
    """The planner leaves hardware idle only where using it would not help."""
    assert setup.plan
    planned = setup.plan.spark_conf(application.stage)
    resources = (key.CORES, key.CORES_MAX, key.INSTANCES, key.TASK_CPUS)
    return any(application.conf.values.get(name) != planned.get(name) for name in resources)


def _check_worker(application: Application) -> Iterator[Finding]:
    expected = application.conf.count(key.WORKER_GPUS)
    real = min(len(node.gpus) for node in application.site.hardware.nodes)
    if expected > real and application.site.manager == "standalone":
        yield Finding(
            "gpu-count",
            "error",
            f"{key.WORKER_GPUS} is {expected}, and the machine has {real} GPU(s): the worker "
            "exits at its start, and the job waits for ever.",
            f"Set {key.WORKER_GPUS}={real}; in NVIDIA's image, build with NUMBER_OF_GPUS={real}.",
        )


def _check_idle(application: Application, outcome: Outcome) -> Iterator[Finding]:
    conf, site, executors = application.conf, application.site, sum(outcome.placed)
    if not executors:
        return
    machines = site.hardware.machines
    cores, gpus = sum(node.cores for node in machines), sum(len(node.gpus) for node in machines)
    used = executors * scheduling.executor_cores(conf, site, application.offers[0])
    if used * 2 <= cores:
        each = cores // executors
        fix = f"Set {key.CORES}={each} and {key.CORES_MAX}={each * executors}."
        yield Finding(
            "idle-cores",
            "warning",
            f"{executors} executor(s) use {used} of {cores} cores: {cores - used} sit idle.",
            f"Use the master local[{cores}]." if site.manager == "local" else fix,
        )
    if (busy := executors if conf.on_gpu else 0) < gpus:
        fix = (
            f"Run {gpus} executors with {key.EXECUTOR_GPUS}=1 and {key.CORES}={cores // gpus or 1}"
        )
        yield Finding(
            "idle-gpus",
            "warning",
            f"{busy} of {gpus} GPUs are used: {gpus - busy} sit idle.",
            f"{fix}." if busy else f"{fix}, and set spark.plugins={key.PLUGIN}.",
        )


def _allowing_for(finding: Finding, application: Application) -> Finding:
    """A setting that could not be read counts as its default, which proves nothing."""
    unset = set(re.findall(r"spark(?:\.\w+)+", finding.message)) - application.conf.values.keys()
    doubtful = unset if "*" in application.unknown else unset & application.unknown
    if finding.severity != "error" or not doubtful or finding.id == "unknown-key":
        return finding
    message = f"Unless {' or '.join(sorted(doubtful))} is set where it was not read: "
    return replace(finding, severity="warning", message=message + finding.message)


def _once_each(stages: dict[Finding, list[str]], all_stages: int) -> Iterator[Finding]:
    """A fault that several stages share is told once, with the first stage's figures."""
    kinds: dict[tuple[str, str, str], tuple[Finding, list[str]]] = {}
    for finding, names in stages.items():
        wording = (
            re.sub(r"[\d.,]+( [KMGT]?i?B)?", "", finding.message) if all(names) else finding.message
        )
        kinds.setdefault((finding.id, finding.severity, wording), (finding, []))[1].extend(names)
    for finding, names in kinds.values():
        some = list(dict.fromkeys(filter(None, names)))
        where = f"In {', '.join(some)}: " if 0 < len(some) < all_stages else ""
        yield replace(finding, message=where + finding.message)


def _check_input(path: str, work: Work | None, here: bool) -> Iterator[Finding]:
    if not (here or Path(path).exists()):
        message = f"There is no {path} here; it must be on the machine that runs the job."
        yield Finding("input-missing", "warning", message, "Run the dry run there too.")
        return
    job = work.job if work else None
    try:
        dataset, findings = read_input(path, job, bool(work and work.skip_bad_rows), GLANCE_ROWS)
    except UsageError as error:
        name = "input-unreadable" if Path(path).exists() else "input-missing"
        yield Finding(name, "error", str(error), "")
        return
    yield from findings
    if work and dataset.rows > work.dataset.rows * _GROWTH:
        message = f"{path} has about {dataset.rows:,} rows; the plan is for {work.dataset.rows:,}."
        yield Finding("input-changed", "warning", message, "Generate it again.")
