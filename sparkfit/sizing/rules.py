"""Judges settings, ours or anybody's, against the hardware and what the job needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sparkfit.base.findings import Finding, Severity, mended_by
from sparkfit.base.units import GIB, MIB, human, itemised, round_up, spark_size
from sparkfit.sizing.demand import Concurrency, Demand
from sparkfit.sizing.footprint import Machine, demand_of
from sparkfit.sizing.job import Job
from sparkfit.sizing.memory import check_container, check_ram
from sparkfit.spark import Conf, Offer, Site, gpu, keys
from sparkfit.spark.conf import MAX_BROADCAST
from sparkfit.spark.grants import Grant, grant
from sparkfit.spark.shortfalls import check_grant, count_settings
from sparkfit.spark.slots import check_slots, task_slots

SPARK_MIN_HEAP = 450 * MIB  # documented: UnifiedMemoryManager


@dataclass(frozen=True)
class Outcome:
    """What will come of one stage's settings."""

    grant: Grant
    slots: int
    demand: Demand
    ram: dict[str, int]  # on the first machine, by part
    findings: tuple[Finding, ...]


def assess(
    conf: Conf, site: Site, offers: Sequence[Offer], job: Job | None = None, stage: str = ""
) -> Outcome:
    """Apply the footprint model. Without `job`, only Spark's and the plugin's own rules apply.

    A job that the model knows is held to its whole budget. For any other, an error is only what
    is sure to fail.
    """
    machines, granted = site.hardware.machines, grant(conf, site, offers)
    tasks = max(1, task_slots(conf, granted.executor_cores))
    gpu_tasks = gpu.concurrent_tasks(conf, site.stack, tasks) if conf.on_gpu else 0
    at_once = Concurrency(tasks, tasks * max(1, granted.executors), gpu_tasks)
    demand = demand_of(conf, site, job, stage, at_once) if job else Demand(0, 0, 0)

    is_known = job is not None and job.is_modelled
    findings = [
        *check_slots(conf, site, granted.executor_cores),
        *check_grant(conf, site, offers, "error" if job else "warning"),
        *_check_heaps(conf, site, demand),
        *_check_broadcasts(conf, demand.largest_broadcast),
        *_check_gpu_tasks(conf, site, at_once, "warning" if job else "info"),
        *(check_container(conf, site, demand, is_known) if site.manager.has_containers else ()),
    ]
    # Machines of one shape that have as many executors get the same verdict, so one is checked.
    is_first = [True] + [False] * (len(machines) - 1)
    for (node, offer, count, first), _ in groupby(
        zip(machines, offers, granted.placed, is_first, strict=True)
    ):
        machine = Machine(site, demand, node, count, first)
        findings += check_ram(conf, machine, granted, is_known)
        if conf.on_gpu and count:
            findings += _check_gpus(conf, machine, offer)
    ram = Machine(site, demand, machines[0], granted.placed[0], first=True).ram(conf)
    return Outcome(granted, at_once.slots, demand, ram, tuple(dict.fromkeys(findings)))


def _check_heaps(conf: Conf, site: Site, demand: Demand) -> Iterator[Finding]:
    needs = {keys.DRIVER_HEAP: demand.driver_heap, keys.HEAP: demand.heap}
    if site.manager.in_driver:
        # Spark holds the executors' heap to its minimum even where there are none.
        needs = {keys.DRIVER_HEAP: max(needs.values()), keys.HEAP: 0}
    largest = demand.largest_broadcast
    for setting, need in needs.items():
        if conf.size(setting) < (need := max(need, SPARK_MIN_HEAP)):
            tables = f" for tasks and broadcast tables of up to {human(largest)}" if largest else ""
            has = f"{setting} is {human(conf.size(setting))}, and {human(need)} is needed{tables}"
            message = f"{has}: Spark will fail, or spend its time in GC."
            settings = (setting, keys.BROADCAST) if largest else (setting,)
            finding = Finding.error("heap-too-small", message, settings=settings)
            note = f"Or else lower {keys.BROADCAST}." if largest else ""
            yield mended_by(finding, {setting: spark_size(round_up(need, 256 * MIB))}, note)


def _check_broadcasts(conf: Conf, largest: int) -> Iterator[Finding]:
    """`largest` is the size in memory of the job's largest broadcast, or 0 if it is not known."""
    threshold, results = conf.size(keys.BROADCAST), conf.size(keys.MAX_RESULT)
    limit = f"Spark fails on a broadcast table of {human(MAX_BROADCAST)}"
    if not largest and threshold > MAX_BROADCAST:
        message = f"{keys.BROADCAST} is {human(threshold)}, and {limit}."
        finding = Finding.warning("broadcast-limit", message, settings=(keys.BROADCAST,))
        yield mended_by(finding, {keys.BROADCAST: "1g"})
    elif largest >= MAX_BROADCAST:
        message = f"{keys.BROADCAST} admits a table of {human(largest)} in memory, and {limit}."
        finding = Finding.error("broadcast-limit", message, settings=(keys.BROADCAST,))
        yield mended_by(finding, _lower_threshold(conf))
    elif 0 < results < largest // (1 if conf.on_gpu else 4):  # CPU rows travel compressed
        message = f"{keys.MAX_RESULT} is {human(results)}, and a broadcast table {human(largest)}."
        finding = Finding.error("broadcast-limit", message, settings=(keys.MAX_RESULT,))
        yield mended_by(finding, {keys.MAX_RESULT: spark_size(round_up(largest, GIB))})


def _lower_threshold(conf: Conf) -> dict[str, str]:
    lower = max(10 * MIB, conf.size(keys.BROADCAST) // 4 // MIB * MIB)
    return {keys.BROADCAST: spark_size(lower)} if lower < conf.size(keys.BROADCAST) else {}


def _check_gpu_tasks(
    conf: Conf, site: Site, at_once: Concurrency, severity: Severity
) -> Iterator[Finding]:
    at_first, most = at_once.gpu_tasks, gpu.most_tasks(conf, site.stack, at_once.tasks)
    if conf.on_gpu and keys.GPU_TASKS in conf and most > at_first:
        message = (
            f"On plugin {site.stack.rapids}, {keys.GPU_TASKS}={at_first} is only where each stage "
            f"starts. Up to {most} tasks may then share a GPU, so their VRAM is not bounded."
        )
        settings = (keys.GPU_TASKS, gpu.DYNAMIC_TASKS)
        finding = Finding("gpu-tasks-unbounded", severity, message, settings=settings)
        yield mended_by(finding, {gpu.DYNAMIC_TASKS: "false"})


def _check_gpus(conf: Conf, machine: Machine, offer: Offer) -> Iterator[Finding]:
    site, demand, executors = machine.site, machine.demand, machine.executors
    gpus = [machine.node.gpus[index] for index in offer.gpus if index < len(machine.node.gpus)]
    if not gpus:
        what = "spark.plugins loads RAPIDS on a machine with 0 usable GPUs: executors die at start."
        finding = Finding.error("gpu-count", what, settings=("spark.plugins",))
        others = [p for p in conf.values["spark.plugins"].split(",") if keys.PLUGIN not in p]
        note = "Or else name the machine's GPUs with --gpus."
        yield mended_by(finding, {"spark.plugins": ",".join(others) or None}, note)
        return
    if executors > 1 and not conf.count(keys.EXECUTOR_GPUS):
        what = f"{executors} executors on one machine load the plugin without {keys.EXECUTOR_GPUS}"
        message = f"{what}: they take the same GPU, and each wants all of its memory."
        settings = (keys.EXECUTOR_GPUS, keys.MASTER, *count_settings(conf, site))
        finding = Finding.error("gpu-shared", message, settings=settings)
        yield mended_by(finding, {keys.EXECUTOR_GPUS: "1"})
    for each in dict.fromkeys(gpus[:1] if site.manager.in_driver else gpus):
        if gpu.in_use(each) or each.mode == "prohibited":
            yield Finding(
                "gpu-busy",
                "warning" if each.mode == "default" else "error",
                f"Other processes hold {human(gpu.in_use(each))} of a {each.name}'s "
                f"{human(each.memory_bytes)}; its compute mode is {each.mode}.",
                "Stop them (see nvidia-smi), or hide that GPU with CUDA_VISIBLE_DEVICES.",
            )
        pool, need = gpu.pool(conf, each, site.stack), sum(demand.vram.values())
        if pool.problem:
            yield pool.problem
        elif need > pool.bytes:
            finding = Finding.error(
                "rmm-pool-exceeded",
                f"The {each.name}'s pool is {human(pool.bytes)}, and the job is estimated to need "
                f"{human(need)}: {itemised(demand.vram)}.",
                "Let `sparkfit generate` derive the batch sizes and the broadcast threshold.",
                (keys.BROADCAST, keys.BATCH_ROWS, keys.GPU_TASKS),
            )
            note = f"Smaller batches ({keys.BATCH_ROWS}) and {keys.GPU_TASKS} shrink the rest."
            yield mended_by(finding, _lower_threshold(conf), note)
