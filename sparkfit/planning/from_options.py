"""From options to a plan: read the hardware and the data, then size the job."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, human
from sparkfit.bundle.plan_file import format_for
from sparkfit.hardware.model import Hardware
from sparkfit.jobs.builtin.job import BUILTIN
from sparkfit.jobs.custom.job import CUSTOM, read_script
from sparkfit.launch.runtime import installed_spark
from sparkfit.launch.settings import site_defaults
from sparkfit.planning import free_space
from sparkfit.planning.alternatives import RECOMMENDED, Attempt, choose
from sparkfit.planning.input import own_job, read_input
from sparkfit.planning.options import Options
from sparkfit.planning.preflight import check_combination, preflight
from sparkfit.planning.secrets import with_secrets_apart, with_wider_rule
from sparkfit.planning.target import Target, find_target
from sparkfit.preprocess.input.dataset import Dataset, too_few_rows
from sparkfit.preprocess.input.profiles import load_dataset
from sparkfit.sizing.advice import advise
from sparkfit.sizing.executor import Inputs
from sparkfit.sizing.job import Workload
from sparkfit.sizing.plan import Plan, Work
from sparkfit.sizing.planner import make_plan
from sparkfit.spark import Conf, Manager, Site, gpu, keys
from sparkfit.spark.managers import LOCAL, STANDALONE
from sparkfit.spark.start import check_start
from sparkfit.spark.versions import check_jar_cuda, check_release, choose_stack, plugin_in
from sparkfit.storage.locations import is_url


def plan_for(options: Options, timeout: float = 60, *, choice: str | None = None) -> Plan:
    """Make the plan, or raise. `timeout` bounds the wait for a master's list of workers.

    Without --backend, `choice` is the one that `run` wants. Else it is RAPIDS' where that fits.
    """
    workload = options.workload
    _check_job_options(options, workload)
    target = find_target(options, timeout)
    data, notes = own_job(options) if workload.is_users else _data(options, target.hardware)
    on_gpus = any(node.gpus for node in gpu.usable_nodes(target.hardware))
    engines = [options.backend, workload.gpu_engine * on_gpus, workload.cpu_engine]
    engines.append(None if options.backend or choice == RECOMMENDED else choice)
    attempts: dict[str, Attempt] = {}
    for engine in dict.fromkeys(filter(None, engines)):
        try:
            attempts[engine] = _attempt(options, target, options.work(data, engine), notes)
        except SparkfitError as error:
            attempts[engine] = error
    return choose(attempts, options.backend, choice)


def _attempt(options: Options, target: Target, work: Work, notes: Sequence[Finding]) -> Plan:
    """The plan for one back end. A lack of disk is left among its findings."""
    hardware, left_out = _steady(target.hardware), []
    if work.engine != options.workload.gpu_engine:
        left_out = [each for node in hardware.nodes for each in gpu.left_out(node)]
        hardware = replace(hardware, nodes=tuple(replace(n, gpus=()) for n in hardware.nodes))
    stock = site_defaults()
    plan = _size(options, replace(target, hardware=hardware), work, stock)
    plan = with_wider_rule(with_secrets_apart(plan, stock))
    plan = replace(plan, format=format_for(plan), partition=target.partition)
    UsageError.raise_for(obstacles := list(preflight(plan, Conf(plan.spark_conf()))))
    found = [*plan.findings, *notes, *obstacles, *plan.hardware.notes, *left_out, *advise(plan)]
    found += (
        replace(each, fix=each.fix + _lighter_job(options, target, work))
        if each.id in ("disk-small", "disk-too-small")
        else each
        for each in free_space.while_planning(plan)
    )
    found += free_space.check_free_ram(plan.peak_ram_bytes, target.hardware)
    return replace(plan, findings=tuple(found))


def _lighter_job(options: Options, target: Target, work: Work) -> str:
    """A sentence that names the built-in job, if that fits the disks in place of NVIDIA's."""
    if options.workload is BUILTIN or work.own:
        return ""
    lighter = replace(work, engine=BUILTIN.cpu_engine)
    try:
        plan = _attempt(replace(options, job=BUILTIN.name), target, lighter, ())
    except SparkfitError:
        return ""
    if any(room.short for room in free_space.rooms(plan)):
        return ""
    flags = f"--job {BUILTIN.name} --backend {lighter.engine}"
    return f" Or use {flags}, which fits: it needs {human(plan.disk_bytes)} in all."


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
        skips, earlier = options.skip_bad_rows, options.paths.dictionaries
        dataset, findings = read_input(
            path, options.workload, schema, holdout, skips, None, earlier
        )
        UsageError.raise_for(findings)
        return dataset, findings
    profile = load_dataset(options.dataset or "criteo")
    if path is None:
        UsageError.raise_for(too_few_rows(profile.day_rows, holdout) if holdout > 1 else ())
        return profile, []
    message = f"{path} cannot be inspected from here, so the plan is sized for {profile.name}."
    profile = replace(profile, plain=not is_url(path))  # which is copied, and read by Python
    return profile, [Finding.info("input-unseen", message, "--dataset names another size.")]


def _size(options: Options, target: Target, work: Work, stock: Mapping[str, str]) -> Plan:
    workload, nodes, jar = options.workload, gpu.usable_nodes(target.hardware), options.rapids_jar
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
    sites = [Site(h, stack, m, target.containers) for h, m in _managers(target, options)]

    def around(defaults: Mapping[str, str]) -> Plan:
        given = (target.master, work, options.paths, options.set)
        ways = (Inputs(site, *given, gpu.used(site), defaults) for site in sites)
        return make_plan(ways, compare=not workload.prefers_workers)

    try:
        plan = around(stock)
    except SparkfitError:  # The site's sizes may be for larger machines.
        if (without_memory := {k: v for k, v in stock.items() if "memory" not in k}) == stock:
            raise
        plan = around(without_memory)
    UsageError.raise_for(check_start(Conf(plan.spark_conf()), plan.site.manager))
    return replace(plan, findings=(*plan.findings, *notes))


def _managers(target: Target, options: Options) -> Iterator[tuple[Hardware, Manager]]:
    """The managers to try, each with its machines.

    Local mode needs the least RAM, but uses only the first machine and its GPU 0.
    """
    hardware = target.hardware
    if target.manager:
        yield hardware, target.manager
        return
    first, *others = hardware.machines
    usable, has_gpus = gpu.usable(first), any(n.gpus for n in gpu.usable_nodes(hardware))
    for_workers = options.set.keys() & {keys.HEAP, keys.OVERHEAD, keys.INSTANCES, keys.CORES_MAX}
    if others or any(usable) or for_workers or options.workload.prefers_workers:
        yield hardware, STANDALONE
    if others:
        message = (
            f"Only the first of {len(others) + 1} machines is used, in local mode. With the RAM"
            " that a master and workers take, a cluster would be slower, or would not fit."
        )
        note = Finding.warning("idle-machines", message, "--manager standalone insists on one.")
        alone = (replace(first, count=1),)
        hardware = replace(hardware, nodes=alone, notes=(*hardware.notes, note))
    if not for_workers and (0 in usable or not has_gpus):
        yield hardware, LOCAL
