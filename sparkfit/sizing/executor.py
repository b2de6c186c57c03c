"""Every setting for executors of one shape, for each application of the job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sparkfit.base.units import GIB, MIB, human, itemised, plural, round_up
from sparkfit.hardware.model import Gpu
from sparkfit.sizing import footprint, plugin
from sparkfit.sizing.containers import put_containers
from sparkfit.sizing.demand import MIN_HEAP, Concurrency, Demand, MemoryBudget, rounded
from sparkfit.sizing.job import Job
from sparkfit.sizing.plan import Paths
from sparkfit.spark import Conf, Draft, Manager, Site, gpu, keys
from sparkfit.spark.gpu_costs import gpu_cores
from sparkfit.spark.grants import MIN_OVERHEAD

DRIVER_BYTES_FOR_A_SLOT = 2 * MIB  # assumed: task metadata and shuffle map statuses
_WHY_NO_UI = "The web UI has no login, and the task history that it keeps takes the driver's heap."
WITHOUT_UI = ("spark.ui.enabled", False, _WHY_NO_UI)

Drafts = Mapping[str, tuple[Draft, Demand]]


@dataclass(frozen=True)
class ExecutorShape:
    """One way to divide the machines among executors."""

    cores: int  # of each executor
    executors: int  # in all
    per_node: int  # at most
    scale: float  # see MemoryBudget


@dataclass(frozen=True)
class Inputs:
    """All that the planner is given."""

    site: Site
    master: str | None  # the user's own cluster, if there is one
    job: Job
    paths: Paths
    pins: Mapping[str, str]
    gpus: Sequence[Gpu]  # one of each kind that will be used
    stock: Mapping[str, str] = field(default_factory=dict)  # the site's spark-defaults.conf
    has_other_users: bool = False  # They can reach a port even on a machine's loopback.
    is_tight: bool = False  # see MemoryBudget
    has_plugin: bool = False  # The platform puts it on the class path.
    put_for_platform: Callable[[Draft, "Inputs"], None] = lambda draft, inputs: None

    @property
    def widens_tasks(self) -> bool:
        """Whether an executor has its whole machine, and a shape's cores stand for its tasks."""
        is_pinned = keys.CORES in self.pins or keys.TASK_CPUS in self.pins
        return self.site.containers.takes_all_cores and not is_pinned


def draft_applications(inputs: Inputs, shape: ExecutorShape) -> Drafts:
    """Each one's settings and needs. They share executors, so all get the largest heap."""
    site, job, drafts = inputs.site, inputs.job, {}
    for name in job.applications:
        draft = Draft(inputs.pins, inputs.stock)
        tasks = _put_cores(draft, inputs, shape)
        if off_heap := _stock_size(draft.stock.off_heap, draft.stock, site.manager, tasks):
            why = "The site gives tasks this much memory off the heap, which its plugins may need."
            draft.put(keys.USE_OFF_HEAP, True, why)
            draft.put_size(keys.OFF_HEAP, off_heap, why)
        pool, at_once = 0, Concurrency(tasks, tasks * shape.executors)
        if inputs.gpus:
            plugin.load_plugin(draft, site, inputs.paths.rapids_jar, tasks, inputs.has_plugin)
            pool = plugin.size_pool(draft, inputs.gpus, site.stack, shape.scale)
            card, data = gpu.smallest(inputs.gpus), job.data_bytes
            gpu_tasks = plugin.size_batches(draft, card, site.stack, tasks, pool, shape.scale, data)
            at_once = Concurrency(tasks, at_once.slots, min(tasks, gpu_tasks), gpu_cores(card))
        job.put_settings(draft, name, at_once, _budget(draft, inputs, shape, pool))
        drafts[name] = draft
    needs = {n: (c, footprint.demand_of(c, site, job, n, at_once)) for n, c in drafts.items()}
    demands = [demand for _, demand in needs.values()]
    node_cores = min(node.cores for node in site.hardware.nodes)
    for draft in drafts.values():
        _put_memory(draft, inputs, shape, demands, at_once)
        _put_constants(draft, inputs)
        job.put_last_settings(draft, site.manager, demands)
        site.manager.put_settings(draft, shape.executors, node_cores)
        inputs.put_for_platform(draft, inputs)
        put_containers(draft, site, demands, job.is_modelled)
    return needs


def _budget(draft: Draft, inputs: Inputs, shape: ExecutorShape, pool: int) -> MemoryBudget:
    """One executor's part of a node. A separate driver gets a part too, as it holds broadcasts."""
    site = inputs.site
    ram = min(site.usable_ram(node) for node in site.hardware.nodes)
    parts = shape.per_node if site.manager.in_driver else shape.per_node + 1
    share = min(ram // parts, site.containers.max_bytes or ram)
    heap = draft.size(site.manager.heap) if site.manager.heap in draft else None
    return MemoryBudget(shape.scale, min(share, heap or share), pool, heap, inputs.is_tight)


def _put_cores(draft: Draft, inputs: Inputs, shape: ExecutorShape) -> int:
    """Set the cores and the number of executors, and return one executor's task slots."""
    manager, most = inputs.site.manager, max(node.cores for node in inputs.site.hardware.nodes)
    executors = plural(shape.per_node, "executor")
    if inputs.gpus:
        executors += ", one for each GPU"
    why = f"A node has {plural(most, 'core')} for {executors}."
    cores = most if inputs.widens_tasks else shape.cores
    if cores < most // shape.per_node:
        why += f" Each gets only {cores}, because {_why_narrow(inputs, shape)}."
    draft.put(keys.CORES, cores, why)
    why = "Each task is single-threaded."
    if cores > shape.cores:
        why += f" It is given several cores, as only {shape.cores} tasks fit the executor's RAM."
    if inputs.gpus:
        why += f" {keys.GPU_TASKS} limits how many use the GPU at once."
    tasks = max(1, cores // draft.put_count(keys.TASK_CPUS, cores // shape.cores, why))
    if not manager.in_driver:
        why = "This many executors fit the machines' cores, RAM and GPUs, and have data to work on."
        if manager.has_workers:
            why += f" A standalone master goes by {keys.CORES_MAX} instead."
        draft.put(keys.INSTANCES, shape.executors, why)
        draft.put(keys.DYNAMIC, False, "Memory is planned for a fixed number of executors.")
    if not inputs.job.may_shuffle_rdds:  # This would leave such a shuffle few partitions.
        why = f"There is one partition for each task slot: {plural(shape.executors, 'executor')} x "
        why += f"{tasks}. Spark's default counts only the executors that have registered so far."
        draft.put(keys.PARALLELISM, tasks * shape.executors, why)
    return tasks


def _why_narrow(inputs: Inputs, shape: ExecutorShape) -> str:
    """Why executors get less than an even share of a node's cores."""
    site, most = inputs.site, max(node.cores for node in inputs.site.hardware.nodes)
    if site.containers.sizes:
        return "a worker has only certain sizes, and a larger one would lack RAM or data"
    if shape.cores == site.containers.max_cores:
        return "that is the most that a container may have"
    if site.manager.has_application_master and shape.cores == (most - 1) // shape.per_node:
        return "the application master takes a core too"
    pinned = ", or would not suit the pinned settings" if inputs.pins else ""
    return f"larger executors would lack RAM or data on some node, or have long GC pauses{pinned}"


def _stock_size(size: int, stock: Conf, manager: Manager, tasks: int) -> int:
    """An executor's `size` without a plan, enlarged where the plan gives it more tasks."""
    # By default a container has one core, and any other executor all of its machine's.
    cores = 1 if manager.has_containers else tasks
    cores = cores if manager.in_driver else stock.count(keys.CORES, cores)
    stock_tasks = max(1, cores // stock.count(keys.TASK_CPUS, 1))
    return round_up(size * max(tasks, stock_tasks) // stock_tasks, MIB)


def _untried_heap(site: Site, shape: ExecutorShape, least: int, wanted: int) -> tuple[int, str]:
    """The heap for a job of which nothing is known, and the sentence that says why."""
    half = min(map(site.usable_ram, site.hardware.nodes)) // 2 // shape.per_node // GIB * GIB
    heap = min(int(wanted * shape.scale), half)
    if heap < least:
        return least, f" It gets {human(least)}, as those tasks would have here without a plan."
    why = " It gets less, to leave at least half of the RAM to the job's Python."
    return heap, why if heap < wanted else ""


def _put_memory(
    draft: Draft,
    inputs: Inputs,
    shape: ExecutorShape,
    demands: Sequence[Demand],
    at_once: Concurrency,
) -> None:
    site, stock, needed = inputs.site, draft.stock, max(each.heap for each in demands)
    wanted = max(needed, *(each.heap_wanted for each in demands))
    largest = max(each.largest_broadcast for each in demands)
    driver = max(max(each.driver_heap, each.driver_wanted) for each in demands)
    why = f"An executor needs {human(needed)} of heap to run {plural(at_once.tasks, 'task')}"
    if largest:
        why += " beside its broadcast tables"
    why += f", and {human(wanted)} to do so without spilling." if wanted > needed else "."
    if inputs.job.is_untried:
        least = _stock_size(stock.size(site.manager.heap), stock, site.manager, at_once.tasks)
        wanted, bound = _untried_heap(site, shape, least, wanted)
        wanted, why = max(needed, wanted), why + bound
    share = shape.scale if inputs.is_tight else 1
    seen = int(max(each.heap_seen for each in demands) * share)
    driver = max(driver, int(max(each.driver_seen for each in demands) * share))
    if seen > wanted:
        wanted, why = seen, f"{why} It gets {human(seen)}, by what the job's run used."
    if not inputs.job.is_modelled:
        driver = max(driver, stock.size(keys.DRIVER_HEAP))
    if site.manager.in_driver:
        why = f"In local mode the driver is the executor too. {why}"
        if driver > wanted:
            why += f" As the driver it needs {human(driver)}."
        draft.put_size(keys.DRIVER_HEAP, rounded(max(wanted, driver, MIN_HEAP)), why)
    else:
        tracking = at_once.slots // 32 * 32 * DRIVER_BYTES_FOR_A_SLOT
        needs = f"The driver needs {human(driver)} to plan and schedule the job"
        needs += " and to build its broadcast tables" if largest else ""
        needs += f", and {human(tracking)} to track {at_once.slots} slots." if tracking else "."
        _put_heap(draft, site, keys.DRIVER_HEAP, driver + tracking, needs)
        heap = _put_heap(draft, site, keys.HEAP, wanted, why)
        least = MIN_OVERHEAD if site.manager.has_containers else 0
        parts = {
            "JVM overhead": max(least, footprint.jvm_overhead(heap) + demands[0].off_heap),
            "Python": 0 if keys.PYTHON_MEMORY in draft else max(d.python for d in demands),
        }
        if site.manager.has_containers and draft.on_gpu:
            parts["pinned pool"], parts["spill store"] = map(draft.size, (keys.PINNED, keys.SPILL))
            parts["read buffers"] = max(each.buffers for each in demands)
            parts["shuffle buffers"] = max(each.shuffle_buffers for each in demands)
        if site.manager.has_containers and not inputs.job.is_modelled:
            # Only the site's own counts, as Spark's default is mostly for a JVM, which tasks share.
            by_factor = int(stock.number(f"{keys.OVERHEAD}Factor") * stock.size(keys.HEAP))
            theirs = stock.size(keys.OVERHEAD, by_factor) + stock.size(keys.PYTHON_MEMORY)
            theirs = _stock_size(theirs, stock, site.manager, at_once.tasks)
            parts["the rest of what the site gives"] = max(0, theirs - sum(parts.values()))
        why = f"This covers memory outside an executor's heap: {itemised(parts)}."
        if site.manager.has_workers:
            why += " Standalone Spark does not reserve it, but the plan does"
            why += ", and counts the plugin's host memory beside it." if draft.on_gpu else "."
        draft.put_size(keys.OVERHEAD, round_up(sum(parts.values()), 64 * MIB), why)


def _put_heap(draft: Draft, site: Site, key: str, size: int, why: str) -> int:
    if size < (least := site.containers.least_heap):
        why += f" It gets {human(least)}, as the platform's own Spark carries more than Apache's."
    return draft.put_size(key, rounded(max(size, least, MIN_HEAP)), why)


def _put_constants(draft: Draft, inputs: Inputs) -> None:
    """Add the settings that do not depend on the hardware or the data."""
    manager = inputs.site.manager
    why = "If the job broadcasts a large table, that can take longer than the default 300 s."
    draft.put_fallback("spark.sql.broadcastTimeout", 3600, why)
    if manager.has_workers and not inputs.master:
        why = "The workers that sparkfit starts run no shuffle service, whatever the site's do."
        draft.put("spark.shuffle.service.enabled", False, why)
        # A job may read its own REST API, so it keeps a UI that our cluster does not expose.
        if inputs.has_other_users or len(inputs.site.hardware.machines) > 1:
            draft.put_fallback(*WITHOUT_UI)
    if not manager.in_driver:
        why = "The driver must not give an executor up for lost during a long GC pause."
        draft.put_fallback(keys.NETWORK_TIMEOUT, "600s", why)
