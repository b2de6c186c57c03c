"""Judge settings, ours or anybody's, against the hardware and what the job needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sparkfit.findings import Finding
from sparkfit.hardware.model import Gpu, Node
from sparkfit.model.plan import Offer, Work
from sparkfit.sizing import footprint
from sparkfit.spark import conf as key
from sparkfit.spark import gpu
from sparkfit.spark import grants as scheduling
from sparkfit.spark.conf import Conf
from sparkfit.spark.site import Site
from sparkfit.units import GIB, MIB, human, round_up, spark_size
from sparkfit.workloads.builtin import sizing as builtin
from sparkfit.workloads.demand import Demand, JobModel, Load
from sparkfit.workloads.nvidia import sizing as nvidia

SPARK_MIN_HEAP = 450 * MIB  # documented: UnifiedMemoryManager
USUAL_PINNED = 4 * GIB  # assumed: half of the most that the RAPIDS AutoTuner gives


def job_model(work: Work) -> JobModel:
    if work.engine == "nvidia":
        return nvidia
    return builtin


def demand_of(conf: Conf, site: Site, work: Work, stage: str, load: Load) -> Demand:
    """What the job needs in one stage, and what the plugin adds to that."""
    demand = job_model(work).demand(conf, work, stage, load, site.hardware.rates)
    buffers = gpu.shuffle_buffers(conf, site.stack, load.tasks)
    return replace(demand, shuffle_buffers=buffers) if buffers else demand


def disk_of(conf: Conf, site: Site, work: Work, executors: int) -> tuple[int, int]:
    """Scratch at its peak, and output. A container keeps the plugin on its own node's disk."""
    scratch, output = job_model(work).disk(conf, work)
    jvms = 1 + (executors if site.manager == "standalone" else 0)
    return scratch + jvms * gpu.plugin_disk(conf), output


@dataclass(frozen=True)
class Outcome:
    """What will come of one stage's settings."""

    placed: list[int]  # executors on each machine
    load: Load
    demand: Demand
    findings: tuple[Finding, ...]


def assess(
    conf: Conf, site: Site, offers: Sequence[Offer], work: Work | None = None, stage: str = ""
) -> Outcome:
    """Without `work` the job is unknown, and only Spark's and the plugin's own rules apply."""
    machines = site.hardware.machines
    placed = scheduling.place(conf, site, offers)
    cores = scheduling.executor_cores(conf, site, max(offers, key=lambda offer: offer.cores))
    tasks = max(1, scheduling.task_slots(conf, cores))
    gpu_tasks = gpu.concurrent_tasks(conf, site.stack, tasks) if conf.on_gpu else 0
    load = Load(tasks, tasks * max(1, sum(placed)), gpu_tasks)
    demand = demand_of(conf, site, work, stage, load) if work else Demand(0, 0, 0)

    findings = [
        *scheduling.check_slots(conf, site, cores),
        *scheduling.check_placement(conf, site, offers),
        *_check_heaps(conf, site, demand),
        *_check_container(conf, site, demand, cores),
    ]
    # Machines of one shape with as many executors share a verdict.
    for node, offer, count, first in dict.fromkeys(
        (node, offer, count, index == 0)
        for index, (node, offer, count) in enumerate(zip(machines, offers, placed, strict=True))
    ):
        findings += _check_ram(conf, site, demand, node, count, first)
        if conf.on_gpu and count:
            gpus = [node.gpus[index] for index in offer.gpus if index < len(node.gpus)]
            findings += _check_gpus(conf, site, demand, gpus, count)
    return Outcome(placed, load, demand, tuple(dict.fromkeys(findings)))


def _check_ram(
    conf: Conf, site: Site, demand: Demand, node: Node, executors: int, first: bool
) -> Iterator[Finding]:
    parts = footprint.node_ram(conf, site, demand, node, executors, first=first)
    total, usable = sum(parts.values()), site.usable_ram(node)
    if total <= usable:
        return
    certain = total - parts.get(footprint.TRANSIENT, 0) > node.memory_bytes
    reserved = ""
    if site.manager != "local" and executors:
        heap, pinned = conf.size(key.HEAP), conf.size(key.PINNED) if conf.on_gpu else 0
        driver = conf.size(key.DRIVER_HEAP) if "driver" in parts else 0
        reserved = (
            f" {executors} x ({key.HEAP} {human(heap)}"
            + (f" + {key.PINNED} {human(pinned)}" if pinned else "")
            + f") + driver {human(driver)} alone is {human(executors * (heap + pinned) + driver)}."
        )
    yield Finding(
        "ram-overcommitted",
        "error" if certain else "warning",
        f"A machine with {human(node.memory_bytes)} of RAM, {human(usable)} of it usable, is asked "
        f"for {human(total)}: {_listed(parts)}.{reserved}",
        _ram_fix(conf, site, demand, node, executors, first),
    )


def _ram_fix(
    conf: Conf, site: Site, demand: Demand, node: Node, executors: int, first: bool
) -> str:
    """A smaller heap and, where it is over the usual size, a smaller pinned pool."""
    changes = {key.PINNED: spark_size(USUAL_PINNED)} if conf.size(key.PINNED) > USUAL_PINNED else {}
    parts = footprint.node_ram(
        Conf(conf.values | changes), site, demand, node, executors, first=first
    )
    excess = sum(parts.values()) - site.usable_ram(node)
    setting = key.DRIVER_HEAP if site.manager == "local" or not executors else key.HEAP
    heap = conf.size(setting) - excess // max(1, executors)
    if heap < max(GIB, demand.heap):
        return f"Free {human(excess)}: run fewer tasks at once, or shrink the largest part."
    if excess > 0:
        changes[setting] = spark_size(heap // GIB * GIB)
    return f"Set {' and '.join(f'{name}={value}' for name, value in changes.items())}."


def _listed(parts: dict[str, int]) -> str:
    return " + ".join(f"{name} {human(size)}" for name, size in parts.items() if size)


def _check_heaps(conf: Conf, site: Site, demand: Demand) -> Iterator[Finding]:
    needs = {key.DRIVER_HEAP: demand.driver_heap, key.HEAP: demand.heap}
    if site.manager == "local":
        needs = {key.DRIVER_HEAP: max(needs.values())}
    for setting, need in needs.items():
        if conf.size(setting) < max(need, SPARK_MIN_HEAP):
            need = max(need, SPARK_MIN_HEAP)
            yield Finding(
                "heap-too-small",
                "error",
                f"{setting} is {human(conf.size(setting))}, and {human(need)} is needed"
                + (
                    f" for tasks and broadcast tables of up to {human(demand.largest_broadcast)}"
                    if demand.largest_broadcast
                    else ""
                )
                + ": Spark will fail or thrash.",
                f"Set {setting}={spark_size(round_up(need, 256 * MIB))}"
                + (f", or lower {key.BROADCAST}." if demand.largest_broadcast else "."),
            )
    largest, results = demand.largest_broadcast, conf.size(key.MAX_RESULT)
    if not largest and conf.size(key.BROADCAST) > nvidia.MAX_BROADCAST:  # an unknown job
        yield Finding(
            "broadcast-limit",
            "warning",
            f"{key.BROADCAST} is {human(conf.size(key.BROADCAST))}, and Spark fails on a "
            f"broadcast table of {human(nvidia.MAX_BROADCAST)}.",
            f"Set {key.BROADCAST}=1g or less.",
        )
    elif largest >= nvidia.MAX_BROADCAST:
        yield Finding(
            "broadcast-limit",
            "error",
            f"{key.BROADCAST} admits a table of {human(largest)} in memory; Spark's limit is "
            f"{human(nvidia.MAX_BROADCAST)}.",
            _lower_threshold(conf),
        )
    elif 0 < results < largest // (1 if conf.on_gpu else 4):  # CPU rows travel compressed
        yield Finding(
            "broadcast-limit",
            "error",
            f"{key.MAX_RESULT} is {human(results)}, and a broadcast table {human(largest)}.",
            f"Set {key.MAX_RESULT}={spark_size(round_up(largest, GIB))}.",
        )


def _lower_threshold(conf: Conf) -> str:
    lower = max(10, conf.size(key.BROADCAST) // 4 // MIB)
    return f"Set {key.BROADCAST}={lower}m, or let `sparkfit generate` derive it."


def _check_container(conf: Conf, site: Site, demand: Demand, cores: int) -> Iterator[Finding]:
    if not site.contained:
        return
    size, limits = footprint.container(conf, site), site.containers
    parts = footprint.executor_ram(conf, site, demand)
    # Spark's default overhead is known to hold a bare JVM, so only what comes on top is an error.
    need = sum(parts.values())
    if (excess := need - parts["overhead"] + footprint.MIN_OVERHEAD - size) > 0:
        certain = excess > demand.shuffle_buffers
        yield Finding(
            "container-too-small",
            "error" if certain else "warning",
            f"An executor uses {human(need)} ({_listed(parts)}) in a container of {human(size)}, "
            f"and {'will' if certain else 'may'} be killed.",
            f"Set {key.OVERHEAD}={spark_size(round_up(need - parts['heap'], 128 * MIB))}.",
        )
    if limits.schedules_gpus is False and conf.count(key.EXECUTOR_GPUS):
        yield Finding(
            "yarn-no-gpus",
            "warning",
            "yarn.resource-types lacks yarn.io/gpu, so YARN cannot grant the executors' GPUs.",
            "Give the cluster the settings in the bundle's yarn-gpu.xml, or use --gpus 0.",
        )
    if limits.max_bytes and size > limits.max_bytes:
        heap = max(512 * MIB, (parts["heap"] - (size - limits.max_bytes)) // MIB * MIB)
        yield Finding(
            "container-too-large",
            "error",
            f"An executor's container is {human(size)} with its overhead, above "
            f"yarn.scheduler.maximum-allocation-mb, {human(limits.max_bytes)}.",
            f"Set {key.HEAP}={spark_size(heap)}, or raise that maximum.",
        )
    if limits.max_cores and cores > limits.max_cores:
        yield Finding(
            "container-too-large",
            "error",
            f"{key.CORES}={cores} is above yarn.scheduler.maximum-allocation-vcores, "
            f"{limits.max_cores}.",
            f"Set {key.CORES}={limits.max_cores}.",
        )


def _check_gpus(
    conf: Conf, site: Site, demand: Demand, gpus: Sequence[Gpu], executors: int
) -> Iterator[Finding]:
    if not gpus:
        yield Finding(
            "gpu-count",
            "error",
            "spark.plugins loads RAPIDS on a machine with 0 usable GPUs: executors die at start.",
            "Remove spark.plugins, or name the machine's GPUs with --gpus.",
        )
        return
    if executors > 1 and not conf.count(key.EXECUTOR_GPUS):
        yield Finding(
            "gpu-shared",
            "error",
            f"{executors} executors on one machine load the plugin without {key.EXECUTOR_GPUS}: "
            "they take the same GPU, and each wants all of its memory.",
            f"Set {key.EXECUTOR_GPUS}=1.",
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
            yield Finding(
                "rmm-pool-exceeded",
                "error",
                f"The {each.name}'s pool is {human(pool.bytes)}, and the job is estimated to need "
                f"{human(need)}: {_listed(demand.vram)}.",
                f"{_lower_threshold(conf)} Smaller batches ({key.BATCH_ROWS}) and "
                f"{key.GPU_TASKS}=1 shrink the rest.",
            )
