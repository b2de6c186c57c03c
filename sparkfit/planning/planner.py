"""From the facts to a plan: size the job with each back end, and take one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.finding_kinds import has_trait
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, human
from sparkfit.hardware.model import Hardware
from sparkfit.jobs.builtin.job import BuiltinJob
from sparkfit.planning import free_space
from sparkfit.planning.alternatives import Attempt, Preference, choose
from sparkfit.planning.facts import Facts, gather
from sparkfit.planning.options import Options
from sparkfit.planning.preflight import check_combination, preflight
from sparkfit.planning.secrets import with_secrets_apart, with_wider_rule
from sparkfit.sizing.advice import advise
from sparkfit.sizing.executor import Inputs
from sparkfit.sizing.job import Job
from sparkfit.sizing.plan import Plan
from sparkfit.sizing.search import make_plan
from sparkfit.spark import Conf, Manager, Site, gpu, keys
from sparkfit.spark.managers import LOCAL, STANDALONE
from sparkfit.spark.start import check_start
from sparkfit.spark.versions import check_jar_cuda, check_release, choose_stack, plugin_in


def plan_for(options: Options, timeout: float = 60) -> Plan:
    """Make the plan, or raise. Without --backend it is RAPIDS' where that fits."""
    return plan_from(gather(options, timeout), Preference(options.backend))


def plan_from(facts: Facts, preference: Preference) -> Plan:
    on_gpus = any(node.gpus for node in gpu.usable_nodes(facts.target.hardware))
    backends = (preference.asked, *facts.options.kind.backends(on_gpus))
    if not preference.asked:
        backends += (preference.unfinished,)
    return choose([_attempt(facts, each) for each in dict.fromkeys(backends) if each], preference)


def _attempt(facts: Facts, backend: str) -> Attempt:
    kind, plan, error = facts.options.kind, None, None
    try:
        plan = _plan(facts, kind.of(facts.options, facts.data, backend))
        SparkfitError.raise_for(plan.findings)
    except SparkfitError as raised:
        error = raised
    return Attempt(backend, kind.backend_uses_gpus(backend), plan, error)


def _plan(facts: Facts, job: Job) -> Plan:
    """A lack of disk is left among its findings."""
    hardware, left_out = _steady(facts.target.hardware), []
    if not job.backend_uses_gpus(job.backend_name):
        left_out = [each for node in hardware.nodes for each in gpu.left_out(node)]
        hardware = replace(hardware, nodes=tuple(replace(n, gpus=()) for n in hardware.nodes))
    plan = with_wider_rule(with_secrets_apart(_size(facts, hardware, job), facts.site))
    if platform := facts.options.platform:
        plan = replace(plan, platform=platform.name, limits=facts.target.limits)
    UsageError.raise_for(obstacles := list(preflight(plan, Conf(plan.spark_conf()))))
    found = [*plan.findings, *facts.notes, *obstacles, *plan.hardware.notes, *left_out]
    found += advise(plan)
    for each in free_space.while_planning(plan):
        lighter = _lighter_job(facts, job) if has_trait(each, "lacks-disk") else ""
        found.append(replace(each, fix=each.fix + lighter))
    found += free_space.check_free_ram(plan.peak_ram_bytes, facts.target.hardware)
    return replace(plan, findings=tuple(found))


def _lighter_job(facts: Facts, job: Job) -> str:
    """A sentence that names the built-in job, if that gives the same and fits the disks."""
    if job.shares_folders and not isinstance(job, BuiltinJob):
        with suppress(SparkfitError):
            plan = _plan(facts, BuiltinJob.of(facts.options, facts.data, "arrow"))
            if not any(room.short for room in free_space.rooms(plan)):
                flags = f"--job {BuiltinJob.name} --backend arrow"
                return f" Or use {flags}, which fits: it needs {human(plan.disk_bytes)} in all."
    return ""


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


def _size(facts: Facts, hardware: Hardware, job: Job) -> Plan:
    options, target, platform = facts.options, facts.target, facts.options.platform
    nodes, jar, pins = gpu.usable_nodes(hardware), str(options.rapids_jar or ""), options.pins
    scala, in_jar = plugin_in(jar)
    wanted = (options.spark_version, options.rapids_version or in_jar, scala, facts.installed_spark)
    stack = choose_stack(options.stack or "current", job.spark_conflict, nodes, *wanted)
    SparkfitError.raise_for(check_jar_cuda(jar, nodes))
    manager = platform.manager if platform else None
    UsageError.raise_for(check_combination(job, stack, manager, hardware))

    notes = list(check_release(stack.spark)) if stack.spark != facts.installed_spark else []
    if pins:
        from sparkfit.spark.catalogue import check_keys  # Its tables are slow to load.

        notes += check_keys(pins, stack.rapids)
        UsageError.raise_for(notes)
    ways = [(hardware, manager)] if manager else _managers(hardware, job, pins)
    sites = [Site(machines, stack, each, target.containers) for machines, each in ways]

    def around(stock: Mapping[str, str]) -> Plan:
        given = (target.master, job, options.paths, pins)
        is_shared = bool(platform and platform.has_other_users)
        return make_plan(Inputs(site, *given, gpu.used(site), stock, is_shared) for site in sites)

    try:
        plan = around(facts.site)
    except SparkfitError:  # The site's sizes may be for larger machines.
        without_memory = {key: value for key, value in facts.site.items() if "memory" not in key}
        if without_memory == facts.site:
            raise
        plan = around(without_memory)
    UsageError.raise_for(check_start(Conf(plan.spark_conf()), plan.site.manager))
    return replace(plan, findings=(*plan.findings, *notes))


def _managers(
    hardware: Hardware, job: Job, pins: Mapping[str, str]
) -> Iterator[tuple[Hardware, Manager]]:
    """The managers to try if the user names none, each with its machines.

    Local mode needs the least RAM, but uses only the first machine and its GPU 0.
    """
    first, *others = hardware.machines
    usable, has_gpus = gpu.usable(first), any(n.gpus for n in gpu.usable_nodes(hardware))
    for_workers = pins.keys() & {keys.HEAP, keys.OVERHEAD, keys.INSTANCES, keys.CORES_MAX}
    if others or any(usable) or for_workers or job.prefers_workers:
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
