"""Every setting of one executor shape, for each stage of the job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from sparkfit.hardware.model import Gpu
from sparkfit.model.plan import Paths, Work
from sparkfit.sizing import footprint
from sparkfit.sizing.rules import demand_of, job_model
from sparkfit.spark import conf as key
from sparkfit.spark import gpu
from sparkfit.spark.conf import Draft
from sparkfit.spark.grants import task_gpu_amount
from sparkfit.spark.site import Site
from sparkfit.units import GIB, MIB, human, round_up
from sparkfit.workloads.demand import MIN_HEAP, Demand, Load, Room

DRIVER_BYTES_FOR_A_SLOT = 2 * MIB  # assumed: task metadata and shuffle map statuses
# Where the bundle's image has it; on YARN, run.sh ships it to each container's own folder.
DISCOVERY = {"kubernetes": "/opt/bundle/get_gpu_resources.sh", "yarn": "./get_gpu_resources.sh"}


@dataclass(frozen=True)
class Shape:
    cores: int
    executors: int  # in all
    per_node: int  # at most
    scale: float


@dataclass(frozen=True)
class Problem:
    """All that the planner is given."""

    site: Site
    work: Work
    paths: Paths
    pins: Mapping[str, str]
    gpus: Sequence[Gpu]  # one of each kind that will be used


def draft_stages(problem: Problem, shape: Shape) -> dict[str, tuple[Draft, Demand]]:
    """Stages share their executors, so memory is set for the hungriest."""
    site, work, model = problem.site, problem.work, job_model(problem.work)
    stages = {}
    for name in model.STAGES:
        draft = Draft(problem.pins)
        tasks = _cores(draft, problem, shape)
        pool = gpu_tasks = 0
        if problem.gpus:
            pool = _plugin(draft, problem, tasks, shape.scale)
            gpu_tasks = gpu.concurrent_tasks(draft, site.stack, tasks)
        load = Load(tasks, tasks * shape.executors, gpu_tasks)
        model.tune(draft, work, name, load, Room(shape.scale, _share(draft, site, shape), pool))
        stages[name] = draft, demand_of(draft, site, work, name, load)
    demands = [demand for _, demand in stages.values()]
    for draft, _ in stages.values():
        _memory(draft, site, demands, load)
        _patience(draft, site)
        if site.manager == "kubernetes":
            _pods(draft, site, shape)
        if site.manager == "yarn":
            _containers(draft)
    return stages


def _share(draft: Draft, site: Site, shape: Shape) -> int:
    """One executor's part of a node. A separate driver holds the broadcasts too."""
    local = site.manager == "local"
    ram = min(site.usable_ram(node) for node in site.hardware.nodes)
    share = min(ram // (shape.per_node + (not local)), site.containers.max_bytes or ram)
    heap = key.DRIVER_HEAP if local else key.HEAP
    return min(share, draft.size(heap)) if heap in draft else share


def _cores(draft: Draft, problem: Problem, shape: Shape) -> int:
    site = problem.site
    most = max(node.cores for node in site.hardware.nodes)
    why = f"{most} cores / {shape.per_node} executor(s) on a node"
    if problem.gpus:
        why += ", one for each GPU"
    if shape.cores < most // shape.per_node:
        why = f"{shape.cores} of {why}: no more fit in RAM, or have data to work on"
        why += "; YARN's application master takes a core too" if site.manager == "yarn" else ""
    draft.put(key.CORES, shape.cores, why)
    cpus = draft.put_count(
        key.TASK_CPUS,
        1,
        "a task uses one core"
        + (f"; {key.GPU_TASKS} limits how many are on the GPU" if problem.gpus else ""),
    )
    tasks = max(1, shape.cores // cpus)
    if site.manager != "local":
        why = "standalone Spark goes by spark.cores.max instead"
        draft.put(key.INSTANCES, shape.executors, "as many as fit" if site.contained else why)
        draft.put("spark.dynamicAllocation.enabled", False, "the plan is for a fixed number")
    if site.manager == "standalone":
        draft.put(
            key.CORES_MAX,
            shape.executors * shape.cores,
            f"{shape.executors} executor(s) x {shape.cores} cores",
        )
    draft.put(
        "spark.default.parallelism",
        tasks * shape.executors,
        f"{shape.executors} x {tasks} slots; unset, it depends on who has registered so far",
    )
    return tasks


def _pods(draft: Draft, site: Site, shape: Shape) -> None:
    why = "what docker-build.sh builds; pin the name under which you push it with --set"
    draft.put(key.IMAGE, "sparkfit", why)
    if "/" in draft.values[key.IMAGE]:
        why = "the image holds the plan, so a node must not use an older one of the same tag"
        draft.put(key.PULL_POLICY, "Always", why)
    cores = min(node.cores for node in site.hardware.nodes)
    spare = max(0.25, 1 - (1.5 + cores * 0.01) / cores)
    draft.put(
        "spark.kubernetes.executor.request.cores",
        f"{int(shape.cores * spare * 1000)}m",
        f"{spare:.2f} of its cores: the kubelet, daemon sets and the driver need the rest",
    )


def _containers(draft: Draft) -> None:
    if pinned := [draft.values[name] for name in key.YARN_JAVA_HOMES if name in draft]:
        why = "the application master and the executors need the same Java"
        for name in key.YARN_JAVA_HOMES:
            draft.put(name, pinned[0], why)


def _plugin(draft: Draft, problem: Problem, tasks: int, scale: float) -> int:
    site, stack = problem.site, problem.site.stack
    draft.put("spark.plugins", key.PLUGIN, stack.reason)
    if not any(key.PLUGIN_JAR in each for each in draft.jars):
        _plugin_jar(draft, site, problem.paths.rapids_jar)
    draft.put("spark.rapids.sql.incompatibleOps.enabled", True, "off by default before 22.06")
    if site.manager != "local":
        draft.put(key.EXECUTOR_GPUS, 1, "the plugin drives one GPU from each executor")
        draft.put(
            key.TASK_GPUS,
            task_gpu_amount(tasks),
            f"1 / {tasks} slots, rounded down: rounding up loses a slot",
        )
    if site.contained:
        script = "spark.executor.resource.gpu.discoveryScript"
        draft.put(script, DISCOVERY[site.manager], "lists the GPU that the container was given")
    if site.manager == "kubernetes":
        draft.put("spark.executor.resource.gpu.vendor", "nvidia.com", "requests nvidia.com/gpu")
    return gpu.tune(draft, problem.gpus, stack, tasks, scale, problem.work.dataset.text_bytes)


def _plugin_jar(draft: Draft, site: Site, jar: str | None) -> None:
    stack = site.stack
    in_image = stack.name != "current" or site.manager == "kubernetes"
    # Spark cannot resolve Maven coordinates that have a classifier.
    resolvable = all(each.count(":") == 2 for each in stack.jars)
    if jar:
        # Spark reads a list of URIs here, so a comma or a '#' in a path must be escaped.
        draft.put_in_list("spark.jars", quote(jar) if jar.startswith("/") else jar, "--rapids-jar")
    elif resolvable and not in_image:
        why = "Spark fetches the plugin on first use"
        draft.put_in_list("spark.jars.packages", stack.jars[0], why)


def _heap(size: int) -> int:
    return round_up(max(size, MIN_HEAP), GIB if size > 2 * GIB else 256 * MIB)


def _memory(draft: Draft, site: Site, demands: Sequence[Demand], load: Load) -> None:
    needed = max(each.heap for each in demands)
    wanted = max(needed, *(each.heap_wanted for each in demands))
    largest = max(each.largest_broadcast for each in demands)
    driver = max(each.driver_heap for each in demands)
    why = f"{load.tasks} task(s) and their tables need {human(needed)}"
    if wanted > needed:
        why += f", and {human(wanted)} not to spill"
    if site.manager == "local":
        why = f"in local mode the driver is the executor too: {why}"
        draft.put_size(key.DRIVER_HEAP, _heap(max(wanted, driver)), why)
    else:
        tracking = load.slots // 32 * 32 * DRIVER_BYTES_FOR_A_SLOT
        draft.put_size(
            key.DRIVER_HEAP,
            _heap(driver + tracking),
            f"{human(driver)} for query plans and broadcast tables + {human(tracking)} to track "
            f"{load.slots} slots",
        )
        heap = draft.put_size(key.HEAP, _heap(wanted), why)
        parts = {"JVM": footprint.jvm_overhead(heap), "Python": max(d.python for d in demands)}
        if site.contained and draft.on_gpu:
            parts["pinned"], parts["spill"] = draft.size(key.PINNED), draft.size(key.SPILL)
            parts["read buffers"] = max(each.buffers for each in demands)
            parts["shuffle buffers"] = max(each.shuffle_buffers for each in demands)
        draft.put_size(
            key.OVERHEAD,
            round_up(sum(parts.values()), 64 * MIB),
            " + ".join(f"{name} {human(size)}" for name, size in parts.items() if size)
            + ("" if site.contained else "; standalone Spark does not reserve it, the plan does"),
        )
    draft.put_size(
        key.MAX_RESULT,
        max(GIB, round_up(largest, GIB)),
        f"the largest broadcast table, {human(largest)}, passes through the driver; at least 1 GiB",
    )


def _patience(draft: Draft, site: Site) -> None:
    draft.put("spark.sql.broadcastTimeout", 3600, "it includes reading a large dictionary")
    draft.put("spark.ui.enabled", False, "the web UI has no login, and its history takes heap")
    if site.manager != "local":
        draft.put("spark.locality.wait", "0s", "every executor is as near to the data")
        draft.put("spark.network.timeout", "600s", "a long collection must not lose an executor")
