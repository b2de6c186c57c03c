"""From options to a plan: read the hardware and the data, then size the job."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from sparkfit.cluster.runtime import installed_spark
from sparkfit.dataset.model import Dataset
from sparkfit.dataset.profiles import load_dataset
from sparkfit.errors import SparkfitError, UsageError
from sparkfit.findings import Finding, Report
from sparkfit.hardware.model import Hardware
from sparkfit.locations import is_url
from sparkfit.model.plan import Engine, Manager, Plan, Work
from sparkfit.planning import free_space as room
from sparkfit.planning.input import read_input
from sparkfit.planning.options import DEFAULT_FREQUENCY_LIMIT, Options
from sparkfit.planning.preflight import check_combination, check_plan
from sparkfit.planning.target import Target, find_target
from sparkfit.planning.versions import check_jar_cuda, plugin_in, usable_nodes, versions
from sparkfit.sizing.advice import advise
from sparkfit.sizing.executor import Problem
from sparkfit.sizing.planner import make_plan
from sparkfit.spark import gpu
from sparkfit.spark.conf import CORES_MAX, HEAP, INSTANCES, OVERHEAD, Conf
from sparkfit.spark.site import Site
from sparkfit.spark.start import check_start
from sparkfit.spark.versions import choose_stack
from sparkfit.units import MIB


def plan(dataset: str | os.PathLike[str] | None = None, **options: Any) -> Plan:
    """Settings that fit. The keywords are the planning options: see docs/commands.md.

    Raises SparkfitError when nothing fits, with the shortfall and the smallest change that would.
    """
    return plan_for(Options.of(dataset=dataset, **options))


def plan_for(options: Options, timeout: float = 60) -> Plan:
    """`timeout` bounds the wait for a master's list of workers."""
    _check_job_options(options)
    target = find_target(options, timeout)
    hardware = _steady(target.hardware)
    if options.backend == "arrow":
        if any(node.gpus for node in hardware.nodes):
            message = "The arrow back end runs on CPUs, so the GPUs sit idle."
            idle = Finding("idle-gpus", "warning", message, "Drop --backend to use them.")
            hardware = replace(hardware, notes=(*hardware.notes, idle))
        hardware = replace(hardware, nodes=tuple(replace(n, gpus=()) for n in hardware.nodes))
    dataset, notes = _data(options, hardware)
    sized = _size(options, replace(target, hardware=hardware), dataset)
    UsageError.raise_for(obstacles := list(check_plan(sized, Conf(sized.spark_conf()))))
    notes += [
        *obstacles,
        *hardware.notes,
        *advise(sized),
        *room.while_planning(sized, target.hardware),
    ]
    SparkfitError.raise_for(notes)
    return replace(sized, findings=Report.of([*sized.findings, *notes]).findings)


def work_of(options: Options, dataset: Dataset, on_gpu: bool) -> Work:
    backend = options.backend or ("sql" if on_gpu else "arrow")
    return Work(
        cast(Engine, "nvidia" if options.job == "nvidia" else backend),
        dataset,
        options.frequency_limit or DEFAULT_FREQUENCY_LIMIT,
        options.seed,
        "parquet" if options.format == "parquet" else "binary",
        options.skip_bad_rows,
    )


def _check_job_options(options: Options) -> None:
    if options.job == "nvidia":
        for name in ("backend", "seed", "skip_bad_rows"):
            if getattr(options, name):
                flag = name.replace("_", "-")
                raise UsageError(f"NVIDIA's job has no --{flag}. Drop it, or use --job builtin.")
        if any(map(is_url, (options.input, options.output))):
            raise UsageError("NVIDIA's job reads and writes plain paths. Use --job builtin.")


def _steady(hardware: Hardware) -> Hardware:
    """Without the figures that move from second to second: the same inputs give the same plan."""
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
    profile, path = load_dataset(options.dataset or "criteo"), options.paths.input
    if path is None:
        return profile, []
    if is_url(path) or not (hardware.is_here or os.access(Path(path), os.F_OK)):
        message = f"{path} cannot be inspected from here, so the plan is sized for {profile.name}."
        return profile, [Finding("input-unseen", "info", message, "--dataset names another size.")]
    dataset, findings = read_input(path, options.job or "builtin", options.skip_bad_rows)
    UsageError.raise_for(findings)
    return dataset, findings


def _size(options: Options, target: Target, dataset: Dataset) -> Plan:
    nodes = usable_nodes(target.hardware)
    gpus = [each for node in nodes for each in node.gpus]
    in_jar = plugin_in(options.rapids_jar or "")
    stack = choose_stack(
        versions(),
        options.stack or "current",
        options.job or "builtin",
        nodes,
        spark=options.spark_version,
        rapids=options.rapids_version or (in_jar and in_jar[1]),
        scala=in_jar and in_jar[0],
        installed=installed_spark(),
    )
    SparkfitError.raise_for(check_jar_cuda(options.rapids_jar or "", nodes))
    work = work_of(options, dataset, bool(gpus))
    UsageError.raise_for(check_combination(work.job, stack, target.manager, target.hardware))

    notes = []
    if options.set:
        from sparkfit.spark.catalogue import check_keys

        UsageError.raise_for(notes := check_keys(options.set, stack.rapids))
    managers, kinds = _managers(target, work, options.set), list(dict.fromkeys(gpus))
    sites = (Site(target.hardware, stack, manager, target.containers) for manager in managers)
    problems = (Problem(site, work, options.paths, options.set, kinds) for site in sites)
    found = make_plan(problems, target.master)
    UsageError.raise_for(check_start(Conf(found.spark_conf()), found.manager))
    return replace(found, findings=(*found.findings, *notes))


def _managers(target: Target, work: Work, pins: Mapping[str, str]) -> Iterator[Manager]:
    """In order of preference. Local mode needs the least RAM, but drives only the first GPU."""
    machines = target.hardware.machines
    if target.manager:
        yield target.manager
    elif (
        len(machines) > 1
        or any(ordinal > 0 for ordinal in gpu.usable(machines[0]))
        or pins.keys() & {HEAP, OVERHEAD, INSTANCES, CORES_MAX}
    ):
        yield "standalone"
    else:
        if work.engine == "nvidia":  # as its own scripts do
            yield "standalone"
        yield "local"
