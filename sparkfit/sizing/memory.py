"""Whether settings fit a machine's RAM and an executor's container, and how to make them fit.

Heaps and the pinned pool are memory that a job takes. The rest of the footprint is ceilings, which
a job that the model does not know may never reach. So only a `known_job` fails for those.
"""

from collections.abc import Iterator
from dataclasses import replace

from sparkfit.base.findings import Changes, Finding, mended_by
from sparkfit.base.units import GIB, MIB, ceil_div, human, itemised, round_up, spark_size
from sparkfit.sizing.demand import Demand
from sparkfit.sizing.footprint import TRANSIENT, Machine, executor_ram
from sparkfit.spark import Conf, Site, keys
from sparkfit.spark.grants import MIN_OVERHEAD, Grant, asking_for, container
from sparkfit.spark.shortfalls import count_settings, heap_size

USUAL_PINNED = 4 * GIB  # assumed: half of the most that the RAPIDS AutoTuner gives
_LEAST_SIZE = 512 * MIB  # A fix lowers no setting below this.


def check_ram(conf: Conf, machine: Machine, granted: Grant, known_job: bool) -> Iterator[Finding]:
    site, ram, executors = machine.site, machine.node.memory_bytes, machine.executors
    driver = conf.size(keys.DRIVER_HEAP) if machine.has_driver and keys.DRIVER_HEAP in conf else 0
    heap = 0 if site.manager.in_driver else conf.size(keys.HEAP)
    pinned = conf.size(keys.PINNED) if conf.on_gpu else 0
    if driver > ram:  # No executor changes that, and their sizes may not have been read.
        heap = pinned = 0
    taken = driver + executors * (heap + pinned)
    if machine.excess(conf) <= 0 and taken <= ram:
        return

    def is_certain(count: int) -> bool:
        parts, theirs = replace(machine, executors=count).ram(conf), count * (heap + pinned)
        if known_job and sum(parts.values()) - parts.get(TRANSIENT, 0) > ram:
            return True
        # Among several machines, somebody's own driver may run on one without executors.
        together = known_job or len(site.hardware.machines) == 1
        return (driver + theirs if together else max(driver, theirs)) > ram

    sizes = {keys.DRIVER_HEAP: driver, keys.HEAP: executors * heap, keys.PINNED: executors * pinned}
    settings = [key for key, size in sizes.items() if size and key in conf]
    if driver <= ram and (heap * executors or machine.demand.python):
        settings.append(keys.MASTER)  # It decides how many executors or tasks there are.
    if not is_certain(min(1, executors)) and not site.manager.in_driver:
        settings += keys.HEAP, *count_settings(conf, site)  # Their number decides the verdict.
    certain = is_certain(executors)
    which = "The driver's" if machine.has_driver and len(site.hardware.machines) > 1 else "A"
    subject = f"{which} machine with {human(ram)} of RAM"
    if certain and taken > ram:
        each = itemised({keys.HEAP: heap, keys.PINNED: pinned})
        terms = [f"{executors} x ({each})"] if executors and each else []
        if driver:
            terms.append(f"{keys.DRIVER_HEAP} {human(driver)}")
        kinds = "heaps and pinned memory" if pinned else "heaps"
        message = f"{subject} is asked for {human(taken)} of {kinds}: {' + '.join(terms)}."
    else:
        asked = f"{human(sum(machine.ram(conf).values()))}: {itemised(machine.ram(conf))}"
        message = f"{subject}, {human(site.usable_ram(machine.node))} of it usable, "
        message += f"{'is' if certain else 'may be'} asked for {asked}."
    finding = Finding(
        "ram-overcommitted",
        "error" if certain else "warning",
        message,
        f"Free {human(machine.excess(conf))}: run fewer tasks at once, or shrink the largest part.",
        tuple(dict.fromkeys(settings)),
    )
    yield mended_by(finding, _smaller(conf, machine) or _fewer_tasks(conf, machine, granted))


def _smaller(conf: Conf, machine: Machine) -> Changes:
    """Lower the settings that take the most until the machine holds them. Empty if it cannot."""
    site, demand, executors = machine.site, machine.demand, machine.executors
    # For each setting, how many times the machine holds it, and the least that it may be.
    sizes = {key: (executors, _LEAST_SIZE) for key in (keys.PINNED, keys.SPILL) if conf.on_gpu}
    sizes[keys.OFF_HEAP] = executors if conf.off_heap else 0, _LEAST_SIZE
    sizes[keys.PYTHON_MEMORY] = executors, max(_LEAST_SIZE, demand.python)
    driver = max(GIB, demand.driver_heap, demand.heap if site.manager.in_driver else 0)
    sizes[keys.DRIVER_HEAP] = 1 if machine.has_driver else 0, round_up(driver, GIB)
    if not site.manager.in_driver:
        sizes[keys.HEAP] = executors, round_up(max(GIB, demand.heap), GIB)
        sizes[keys.OVERHEAD] = executors, round_up(_overhead(conf, site, demand), GIB)

    changes = {}
    if conf.on_gpu and conf.size(keys.PINNED) > USUAL_PINNED and executors:
        changes[keys.PINNED] = spark_size(USUAL_PINNED)
    if machine.has_driver and conf.size(keys.DRIVER_HEAP) > machine.node.memory_bytes:
        changes[keys.DRIVER_HEAP] = heap_size(max(driver, site.usable_ram(machine.node) * 3 // 4))
    while (excess := machine.excess(now := conf | changes)) > 0:
        spare = {key: copies * (now.size(key) - least) for key, (copies, least) in sizes.items()}
        key = max(spare, key=spare.__getitem__)
        if spare[key] <= 0:
            return {}
        (copies, least), size = sizes[key], now.size(key)
        lower = size - min(ceil_div(excess, copies), size // 2)
        changes[key] = heap_size(lower) if lower > round_up(least, GIB) else spark_size(least)
    return changes


def _fewer_tasks(conf: Conf, machine: Machine, granted: Grant) -> Changes:
    site, cores = machine.site, granted.executor_cores
    if machine.executors > 1:
        return asking_for(conf, site, granted.executors * 3 // 4, cores)
    fewer = min(cores * 3 // 4, machine.node.cores)
    return asking_for(conf, site, granted.executors, fewer) if cores > 1 else {}


def _overhead(conf: Conf, site: Site, demand: Demand) -> int:
    """What spark.executor.memoryOverhead has to cover."""
    parts = executor_ram(conf | {keys.OVERHEAD: None}, site, demand)
    if not site.manager.has_containers:
        return parts["overhead"] - conf.off_heap + demand.python
    return sum(parts.values()) - parts["heap"] - conf.off_heap - conf.size(keys.PYTHON_MEMORY)


def check_container(conf: Conf, site: Site, demand: Demand, known_job: bool) -> Iterator[Finding]:
    size, parts = container(conf, site), executor_ram(conf, site, demand)
    need = sum(parts.values())
    # Spark's default overhead is known to hold a bare JVM, so only what comes on top counts.
    excess = need - parts["overhead"] + conf.off_heap + MIN_OVERHEAD - size
    if excess <= 0:
        return
    certain = parts["heap"] + parts.get("pinned", 0) > size
    certain |= known_job and excess > demand.shuffle_buffers
    finding = Finding(
        "container-too-small",
        "error" if certain else "warning",
        f"An executor {'uses' if certain else 'may use'} {human(need)} ({itemised(parts)}) in a "
        f"container of {human(size)}, and {'will' if certain else 'would then'} be killed.",
        settings=(keys.OVERHEAD, keys.HEAP, *([keys.PINNED] if parts.get("pinned") else [])),
    )
    changes = {}
    usual = min(USUAL_PINNED, max(node.memory_bytes for node in site.hardware.nodes) // 8)
    if parts.get("pinned", 0) > max(usual, parts["heap"]):
        changes[keys.PINNED] = heap_size(usual)
    overhead = round_up(max(MIN_OVERHEAD, _overhead(conf | changes, site, demand)), 128 * MIB)
    yield mended_by(finding, changes | {keys.OVERHEAD: spark_size(overhead)})
