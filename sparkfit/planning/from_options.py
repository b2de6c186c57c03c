"""From options to a plan: read the hardware and the data, then size the job."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sparkfit.cluster.runtime import installed_spark
from sparkfit.dataset.model import Dataset, too_few_rows
from sparkfit.dataset.profiles import load_dataset
from sparkfit.errors import SparkfitError, UsageError
from sparkfit.findings import Finding, Report
from sparkfit.hardware.model import Hardware
from sparkfit.locations import is_url
from sparkfit.model.plan import OwnJob, Plan
from sparkfit.model.plan_file import format_for
from sparkfit.planning import free_space
from sparkfit.planning.input import own_job, read_input
from sparkfit.planning.options import Options
from sparkfit.planning.preflight import check_combination, preflight
from sparkfit.planning.target import Target, find_target
from sparkfit.sizing.advice import advise
from sparkfit.sizing.executor import Inputs
from sparkfit.sizing.planner import make_plan
from sparkfit.spark import Conf, Manager, Site, gpu, keys
from sparkfit.spark.managers import LOCAL, STANDALONE
from sparkfit.spark.start import check_start
from sparkfit.spark.versions import check_jar_cuda, check_release, choose_stack, plugin_in
from sparkfit.units import MIB
from sparkfit.workloads.builtin.workload import BUILTIN
from sparkfit.workloads.custom.workload import CUSTOM, read_script
from sparkfit.workloads.workload import Workload


def plan_for(options: Options, timeout: float = 60) -> Plan:
    """Make the plan, or raise. `timeout` bounds the wait for a master's list of workers."""
    _check_job_options(options, options.workload)
    target = find_target(options, timeout)
    hardware = _steady(target.hardware)
    if options.backend not in (None, options.workload.gpu_engine):
        if any(node.gpus for node in hardware.nodes):
            message = f"The {options.backend} back end runs on CPUs, so the GPUs sit idle."
            idle = Finding.warning("idle-gpus", message, "Drop --backend to use them.")
            hardware = replace(hardware, notes=(*hardware.notes, idle))
        hardware = replace(hardware, nodes=tuple(replace(n, gpus=()) for n in hardware.nodes))
    data, notes = own_job(options) if options.workload.is_users else _data(options, hardware)
    plan = _size(options, replace(target, hardware=hardware), data)
    plan = replace(plan, format=format_for(plan.work))
    UsageError.raise_for(obstacles := list(preflight(plan, Conf(plan.spark_conf()))))
    notes += [*obstacles, *hardware.notes, *advise(plan)]
    notes += free_space.while_planning(plan, target.hardware)
    SparkfitError.raise_for(notes)
    return replace(plan, findings=Report.of([*plan.findings, *notes]).findings)


def _check_job_options(options: Options, workload: Workload) -> None:
    refused = options.given(workload.unused_options)
    if options.backend not in (None, workload.cpu_engine, workload.gpu_engine):
        refused.append("--backend")
    if options.format not in workload.formats:
        refused.append(f"--format {options.format}")
    if not workload.takes_urls and any(map(is_url, (options.input, options.output))):
        refused.append("URL, only plain paths")
    if not (refused or workload is BUILTIN or options.schema.is_criteo):
        refused.append("profile with [columns]")
    if refused:
        other = CUSTOM if refused[0] in ("--script", "--input-size") else BUILTIN
        raise UsageError(
            f"--job {workload.name} takes no {refused[0]}. Drop it, or use --job {other.name}."
        )
    if options.paths.script:
        read_script(options.paths.script)


def _steady(hardware: Hardware) -> Hardware:
    """Drop the figures that change by the second, so that the same inputs give the same plan."""
    step = 256 * MIB
    nodes = tuple(
        replace(
            node,
            available_bytes=None,
            disk_bytes=None if hardware.is_here else node.disk_bytes,
            gpus=tuple(
                replace(each, free_bytes=(each.free_bytes or 0) // step * step)
                if gpu.in_use(each)
                else replace(each, free_bytes=None)
                for each in node.gpus
            ),
        )
        for node in hardware.nodes
    )
    return replace(hardware, nodes=nodes)


def _data(options: Options, hardware: Hardware) -> tuple[Dataset, list[Finding]]:
    path, schema, holdout = options.paths.input, options.schema, options.held_out_days
    _ = options.earlier  # It is opened first, as a wrong schema also makes the input look wrong.
    if path and not is_url(path) and (hardware.is_here or os.access(path, os.F_OK)):
        skips = options.skip_bad_rows
        dataset, findings = read_input(path, options.workload, schema, holdout, skips)
        UsageError.raise_for(findings)
        return dataset, findings
    profile = load_dataset(options.dataset or "criteo")
    if path is None:
        UsageError.raise_for(too_few_rows(profile.day_rows, holdout) if holdout > 1 else ())
        return profile, []
    message = f"{path} cannot be inspected from here, so the plan is sized for {profile.name}."
    return profile, [Finding.info("input-unseen", message, "--dataset names another size.")]


def _size(options: Options, target: Target, data: Dataset | OwnJob) -> Plan:
    workload, nodes, jar = options.workload, gpu.usable_nodes(target.hardware), options.rapids_jar
    gpus = list(dict.fromkeys(each for node in nodes for each in node.gpus))
    (scala, in_jar), installed = plugin_in(jar or ""), installed_spark()
    wanted = (options.spark_version, options.rapids_version or in_jar, scala)
    stack = choose_stack(
        options.stack or "current", workload.spark_conflict, nodes, *wanted, installed
    )
    SparkfitError.raise_for(check_jar_cuda(jar or "", nodes))
    UsageError.raise_for(check_combination(workload, stack, target.manager, target.hardware))

    notes = list(check_release(stack.spark)) if stack.spark != installed else []
    if options.set:
        from sparkfit.spark.catalogue import check_keys

        notes += check_keys(options.set, stack.rapids)
        UsageError.raise_for(notes)
    work, managers = options.work(data, bool(gpus)), _managers(target, workload, options.set)
    sites = (Site(target.hardware, stack, manager, target.containers) for manager in managers)
    plan = make_plan(
        Inputs(s, target.master, work, options.paths, options.set, gpus) for s in sites
    )
    UsageError.raise_for(check_start(Conf(plan.spark_conf()), plan.site.manager))
    return replace(plan, findings=(*plan.findings, *notes))


def _managers(target: Target, workload: Workload, pins: Mapping[str, str]) -> Iterator[Manager]:
    """The managers to try, in order. Local mode needs the least RAM, but uses only GPU 0."""
    first, *others = target.hardware.machines
    for_workers = pins.keys() & {keys.HEAP, keys.OVERHEAD, keys.INSTANCES, keys.CORES_MAX}
    if target.manager:
        yield target.manager
    elif others or any(gpu.usable(first)) or for_workers:
        yield STANDALONE
    else:
        yield from (STANDALONE, LOCAL) if workload.prefers_workers else (LOCAL,)
