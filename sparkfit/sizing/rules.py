"""Judges settings, ours or anybody's, against the hardware and what the job needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sparkfit.findings import Finding
from sparkfit.hardware.model import Gpu, Node
from sparkfit.model.plan import Work
from sparkfit.sizing import footprint
from sparkfit.spark import Conf, Offer, Site, gpu, keys
from sparkfit.spark.conf import MAX_BROADCAST
from sparkfit.spark.grants import MIN_OVERHEAD, Grant, container, grant
from sparkfit.spark.shortfalls import check_grant, count_settings
from sparkfit.spark.slots import check_slots, task_slots
from sparkfit.units import GIB, MIB, human, itemised, round_up, spark_size
from sparkfit.workloads.demand import Concurrency, Demand

SPARK_MIN_HEAP = 450 * MIB  # documented: UnifiedMemoryManager
USUAL_PINNED = 4 * GIB  # assumed: half of the most that the RAPIDS AutoTuner gives


@dataclass(frozen=True)
class Outcome:
    """What will come of one stage's settings."""

    grant: Grant
    slots: int
    demand: Demand
    ram: dict[str, int]  # on the first machine, by part
    findings: tuple[Finding, ...]


def assess(
    conf: Conf, site: Site, offers: Sequence[Offer], work: Work | None = None, stage: str = ""
) -> Outcome:
    """Apply the footprint model. Without `work`, only Spark's and the plugin's own rules apply."""
    machines, granted = site.hardware.machines, grant(conf, site, offers)
    tasks = max(1, task_slots(conf, granted.executor_cores))
    gpu_tasks = gpu.concurrent_tasks(conf, site.stack, tasks) if conf.on_gpu else 0
    at_once = Concurrency(tasks, tasks * max(1, granted.executors), gpu_tasks)
    demand = footprint.demand_of(conf, site, work, stage, at_once) if work else Demand(0, 0, 0)

    findings = [
        *check_slots(conf, site, granted.executor_cores),
        *check_grant(conf, site, offers),
        *_check_heaps(conf, site, demand),
        *_check_broadcasts(conf, demand.largest_broadcast),
        *(_check_container(conf, site, demand) if site.manager.has_containers else ()),
    ]
    # Machines of one shape that have as many executors get the same verdict, so one is checked.
    is_first = [True] + [False] * (len(machines) - 1)
    for (node, offer, count, first), _ in groupby(
        zip(machines, offers, granted.placed, is_first, strict=True)
    ):
        findings += _check_ram(conf, site, demand, node, count, first)
        if conf.on_gpu and count:
            gpus = [node.gpus[index] for index in offer.gpus if index < len(node.gpus)]
            findings += _check_gpus(conf, site, demand, gpus, count)
    ram = footprint.node_ram(conf, site, demand, machines[0], granted.placed[0], first=True)
    return Outcome(granted, at_once.slots, demand, ram, tuple(dict.fromkeys(findings)))


def _check_ram(
    conf: Conf, site: Site, demand: Demand, node: Node, executors: int, first: bool
) -> Iterator[Finding]:
    parts = footprint.node_ram(conf, site, demand, node, executors, first=first)
    total, usable = sum(parts.values()), site.usable_ram(node)
    if total <= usable:
        return
    one = footprint.node_ram(conf, site, demand, node, min(1, executors), first=first)
    certain = total - parts.get(footprint.TRANSIENT, 0) > node.memory_bytes
    settings = [name for name in (keys.DRIVER_HEAP, keys.HEAP, keys.PINNED) if name in conf]
    # If one executor would fit, the verdict also rests on whatever decides their number.
    if sum(one.values()) - one.get(footprint.TRANSIENT, 0) <= node.memory_bytes:
        settings += (name for name in (keys.HEAP, *count_settings(site)) if name not in settings)
    reserved = ""
    if not site.manager.in_driver and executors:
        heap, pinned = conf.size(keys.HEAP), conf.size(keys.PINNED) if conf.on_gpu else 0
        driver = conf.size(keys.DRIVER_HEAP) if "driver" in parts else 0
        reserved = (
            f" {executors} x ({keys.HEAP} {human(heap)}"
            + (f" + {keys.PINNED} {human(pinned)}" if pinned else "")
            + f") + driver {human(driver)} alone is {human(executors * (heap + pinned) + driver)}."
        )
    yield Finding(
        "ram-overcommitted",
        "error" if certain else "warning",
        f"A machine with {human(node.memory_bytes)} of RAM, {human(usable)} of it usable, is asked "
        f"for {human(total)}: {itemised(parts)}.{reserved}",
        _ram_fix(conf, site, demand, node, executors, first),
        tuple(settings),
    )


def _ram_fix(
    conf: Conf, site: Site, demand: Demand, node: Node, executors: int, first: bool
) -> str:
    """Advise a smaller heap and, if it is over the usual size, a smaller pinned pool."""
    large_pool = conf.size(keys.PINNED) > USUAL_PINNED
    changes = {keys.PINNED: spark_size(USUAL_PINNED)} if large_pool else {}
    parts = footprint.node_ram(conf | changes, site, demand, node, executors, first=first)
    excess = sum(parts.values()) - site.usable_ram(node)
    setting = keys.DRIVER_HEAP if site.manager.in_driver or not executors else keys.HEAP
    heap = conf.size(setting) - excess // max(1, executors)
    if heap < max(GIB, demand.heap):
        return f"Free {human(excess)}: run fewer tasks at once, or shrink the largest part."
    if excess > 0:
        changes[setting] = spark_size(heap // GIB * GIB)
    return f"Set {' and '.join(f'{name}={value}' for name, value in changes.items())}."


def _check_heaps(conf: Conf, site: Site, demand: Demand) -> Iterator[Finding]:
    needs = {keys.DRIVER_HEAP: demand.driver_heap, keys.HEAP: demand.heap}
    if site.manager.in_driver:
        needs = {keys.DRIVER_HEAP: max(needs.values())}
    largest = demand.largest_broadcast
    for setting, need in needs.items():
        if conf.size(setting) < (need := max(need, SPARK_MIN_HEAP)):
            tables = f" for tasks and broadcast tables of up to {human(largest)}" * bool(largest)
            yield Finding.error(
                "heap-too-small",
                f"{setting} is {human(conf.size(setting))}, and {human(need)} is needed{tables}: "
                "Spark will fail, or spend its time in GC.",
                f"Set {setting}={spark_size(round_up(need, 256 * MIB))}"
                + (f", or lower {keys.BROADCAST}." if largest else "."),
                (setting, keys.BROADCAST) if largest else (setting,),
            )


def _check_broadcasts(conf: Conf, largest: int) -> Iterator[Finding]:
    """`largest` is the size in memory of the job's largest broadcast, or 0 if it is not known."""
    threshold, results = conf.size(keys.BROADCAST), conf.size(keys.MAX_RESULT)
    limit = f"Spark fails on a broadcast table of {human(MAX_BROADCAST)}"
    if not largest and threshold > MAX_BROADCAST:
        message = f"{keys.BROADCAST} is {human(threshold)}, and {limit}."
        fix = f"Set {keys.BROADCAST}=1g or less."
        yield Finding.warning("broadcast-limit", message, fix, (keys.BROADCAST,))
    elif largest >= MAX_BROADCAST:
        message = f"{keys.BROADCAST} admits a table of {human(largest)} in memory, and {limit}."
        fix = _lower_threshold(conf)
        yield Finding.error("broadcast-limit", message, fix, (keys.BROADCAST,))
    elif 0 < results < largest // (1 if conf.on_gpu else 4):  # CPU rows travel compressed
        message = f"{keys.MAX_RESULT} is {human(results)}, and a broadcast table {human(largest)}."
        fix = f"Set {keys.MAX_RESULT}={spark_size(round_up(largest, GIB))}."
        yield Finding.error("broadcast-limit", message, fix, (keys.MAX_RESULT,))


def _lower_threshold(conf: Conf) -> str:
    lower = max(10, conf.size(keys.BROADCAST) // 4 // MIB)
    return f"Set {keys.BROADCAST}={lower}m, or let `sparkfit generate` derive it."


def _check_container(conf: Conf, site: Site, demand: Demand) -> Iterator[Finding]:
    size, parts = container(conf, site), footprint.executor_ram(conf, site, demand)
    # Spark's default overhead is known to hold a bare JVM, so only what comes on top is an error.
    need = sum(parts.values())
    if (excess := need - parts["overhead"] + MIN_OVERHEAD - size) > 0:
        certain = excess > demand.shuffle_buffers
        yield Finding(
            "container-too-small",
            "error" if certain else "warning",
            f"An executor uses {human(need)} ({itemised(parts)}) in a container of {human(size)}, "
            f"and {'will' if certain else 'may'} be killed.",
            f"Set {keys.OVERHEAD}={spark_size(round_up(need - parts['heap'], 128 * MIB))}.",
            (keys.OVERHEAD, keys.HEAP),
        )


def _check_gpus(
    conf: Conf, site: Site, demand: Demand, gpus: Sequence[Gpu], executors: int
) -> Iterator[Finding]:
    if not gpus:
        yield Finding.error(
            "gpu-count",
            "spark.plugins loads RAPIDS on a machine with 0 usable GPUs: executors die at start.",
            "Remove spark.plugins, or name the machine's GPUs with --gpus.",
            ("spark.plugins",),
        )
        return
    if executors > 1 and not conf.count(keys.EXECUTOR_GPUS):
        yield Finding.error(
            "gpu-shared",
            f"{executors} executors on one machine load the plugin without {keys.EXECUTOR_GPUS}: "
            "they take the same GPU, and each wants all of its memory.",
            f"Set {keys.EXECUTOR_GPUS}=1.",
            (keys.EXECUTOR_GPUS, *count_settings(site)),
        )
    for each in dict.fromkeys(gpus):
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
            yield Finding.error(
                "rmm-pool-exceeded",
                f"The {each.name}'s pool is {human(pool.bytes)}, and the job is estimated to need "
                f"{human(need)}: {itemised(demand.vram)}.",
                f"{_lower_threshold(conf)} Smaller batches ({keys.BATCH_ROWS}) and "
                f"{keys.GPU_TASKS}=1 shrink the rest.",
                (keys.BROADCAST, keys.BATCH_ROWS, keys.GPU_TASKS),
            )
