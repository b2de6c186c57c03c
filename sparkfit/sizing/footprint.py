"""The RAM and the disk that settings take. The planner and the dry run both count with this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkfit.base.units import GIB, MIB, round_up
from sparkfit.hardware.model import Node
from sparkfit.sizing.demand import Concurrency, Demand, Disk
from sparkfit.sizing.job import Job
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.spark import Conf, Offer, Site, gpu, keys
from sparkfit.spark.grants import Grant, application_master, container, grant, is_driver_in_yarn

# Measured, by the footprints in benchmarks/model.py.
JVM_FLOOR, JVM_SHARE = 320 * MIB, 0.05  # off the heap: classes, code, threads and the GC's tables
IDLE_JVM = 160 * MIB  # the same, in a JVM that runs no SQL
DAEMON = 208 * MIB  # a master or a worker with a 256 MiB heap

JVM_CAP = 4 * GIB  # assumed: only small heaps were measured
UNEVENNESS = 1.5  # assumed: an executor's shuffle files and sort spills, over an even share
TRANSIENT = "GPU spill and buffers"  # the part that is taken only while tasks need it
JVM_PARTS = ("heap", "overhead")


def demand_of(conf: Conf, site: Site, job: Job, stage: str, at_once: Concurrency) -> Demand:
    """What the job needs in one stage, and what the plugin adds to that."""
    demand = job.demand(conf, stage, at_once, site.hardware.rates)
    if job.is_untried and not site.manager.has_containers:
        # Stock Spark uses every core, so Python that is only assumed costs heap, and never a slot.
        for_a_core = min(site.usable_ram(node) // node.cores for node in site.hardware.nodes)
        if demand.python > (room := for_a_core * at_once.tasks // 3):
            demand = replace(demand, python=room, heap_wanted=demand.heap)
    buffers = gpu.shuffle_buffers(conf, site.stack, at_once.tasks)
    return replace(demand, shuffle_buffers=buffers) if buffers else demand


def disk_of(conf: Conf, site: Site, job: Job, granted: Grant) -> Disk:
    """The job's disk, and the plugin's. A container unpacks the plugin on its own node."""
    disk = job.disk(conf, granted.total_cores)
    jvms = 1 + granted.executors if site.manager.has_workers else 1
    plugin = jvms * gpu.plugin_disk(conf)
    return replace(disk, scratch=disk.scratch + plugin, ingested=disk.ingested + plugin)


def disk_by_machine(
    conf: Conf, site: Site, job: Job, paths: Paths, offers: Sequence[Offer]
) -> tuple[Disk, list[int]]:
    """What the first machine's disks hold, and the scratch on each of the others'.

    The others hold only their executors' shuffle files and plugin. All the rest must be in one
    folder, which is counted with the first machine. Pods' files may all be on their volume claim.
    """
    granted = grant(conf, site, offers)
    disk = disk_of(conf, site, job, granted)
    each = disk.shuffle // max(1, granted.executors)
    if site.manager.has_workers:
        each += gpu.plugin_disk(conf)
    others = [] if site.manager.runs_image else [each * placed for placed in granted.placed[1:]]
    first = replace(disk, scratch=max(disk.scratch - sum(others), disk.after_shuffle))
    return job.with_copies(first, paths), others


def spill_bytes(plan: Plan, conf: Conf) -> int:
    """What one executor writes to its local directory."""
    stage = plan.stages[0]
    shuffle = plan.job.disk(conf, stage.slots).shuffle / stage.executors
    return round_up(shuffle * UNEVENNESS + gpu.plugin_disk(conf), GIB)


def jvm_overhead(heap: int) -> int:
    return min(JVM_CAP, JVM_FLOOR + int(heap * JVM_SHARE))


def _driver_jvm(conf: Conf, site: Site, demand: Demand) -> tuple[int, int]:
    """The heap that the driver takes, and its overhead. In a container all its heap is reserved."""
    heap = conf.size(keys.DRIVER_HEAP)
    if demand.idle_heap and not site.manager.runs_image:
        return min(heap, demand.idle_heap), IDLE_JVM
    return heap, jvm_overhead(heap)


def executor_ram(conf: Conf, site: Site, demand: Demand) -> dict[str, int]:
    """The RAM that one executor really uses, by part."""
    heap, overhead = conf.size(keys.HEAP), jvm_overhead(conf.size(keys.HEAP))
    if site.manager.in_driver:
        heap, overhead = _driver_jvm(conf, site, demand)
    overhead += demand.off_heap
    python = max(demand.python, conf.size(keys.PYTHON_MEMORY))
    parts = {"heap": heap, "overhead": overhead + conf.off_heap, "Python": python}
    if site.manager.has_workers:
        # A worker does not enforce the overhead, but whoever set it expects that much to be used.
        parts["overhead"] += max(0, conf.size(keys.OVERHEAD) - overhead - demand.python)
    if conf.on_gpu:
        parts["pinned"], spill = conf.size(keys.PINNED), gpu.host_spill(conf, site.stack)
        parts[TRANSIENT] = spill + demand.buffers + demand.shuffle_buffers
    return parts


@dataclass(frozen=True)
class Machine:
    """One machine, and the executors that it is given."""

    site: Site
    demand: Demand
    node: Node
    executors: int
    first: bool

    @property
    def has_driver(self) -> bool:
        return self.site.manager.in_driver or (self.first and not self.site.hardware.offered)

    def ram(self, conf: Conf) -> dict[str, int]:
        """The RAM in use at the stage's peak, by part."""
        site, demand, gpus = self.site, self.demand, self.node.gpus
        parts = {"driver": 0, "daemons": 0}
        if self.first and not site.hardware.offered:
            jvm = 0 if site.manager.in_driver else sum(_driver_jvm(conf, site, demand))
            parts["driver"] = jvm + demand.driver_python
        if site.manager.has_workers and not site.hardware.offered:
            parts["daemons"] = 2 * DAEMON if self.first else DAEMON
        if self.first:
            part = "driver" if is_driver_in_yarn(conf, site) else "daemons"
            parts[part] += application_master(conf, site)
        each = executor_ram(conf, site, demand)
        if site.manager.has_containers:
            each["overhead"] += max(0, container(conf, site) - sum(each.values()))
        if conf.on_gpu and gpus and gpus[0].unified:
            each["GPU pool"] = gpu.pool(conf, gpus[0], site.stack).bytes
        parts |= {name: size * self.executors for name, size in each.items()}
        return {name: size for name, size in parts.items() if size}

    def excess(self, conf: Conf) -> int:
        """How much more than the usable RAM is in use. It is negative if there is room to spare."""
        return sum(self.ram(conf).values()) - self.site.usable_ram(self.node)
