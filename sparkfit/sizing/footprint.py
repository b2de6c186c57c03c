"""The host RAM that settings take. The planner and the dry run both count with this."""

from sparkfit.hardware.model import Node
from sparkfit.spark import conf as key
from sparkfit.spark import gpu
from sparkfit.spark.conf import Conf
from sparkfit.spark.site import Site
from sparkfit.units import GIB, MIB
from sparkfit.workloads.demand import Demand

# Measured at small heaps: classes, code, threads and the collector's tables. The cap is assumed.
JVM_FLOOR, JVM_SHARE, JVM_CAP = 320 * MIB, 0.05, 4 * GIB
IDLE_JVM = 160 * MIB  # measured: the same, in a JVM that runs no SQL
DAEMON = 208 * MIB  # measured: a master or a worker with a 256 MiB heap
MIN_OVERHEAD = 384 * MIB  # documented: Spark's default on YARN and Kubernetes
TRANSIENT = "GPU spill and buffers"  # taken only while tasks need it


def jvm_overhead(heap: int) -> int:
    return min(JVM_CAP, JVM_FLOOR + int(heap * JVM_SHARE))


def _driver_jvm(conf: Conf, site: Site, demand: Demand) -> tuple[int, int]:
    """The heap that it touches, and its overhead. A pod reserves the whole heap."""
    heap = conf.size(key.DRIVER_HEAP)
    if demand.idle_heap and site.manager != "kubernetes":
        return min(heap, demand.idle_heap), IDLE_JVM
    return heap, jvm_overhead(heap)


def _off_heap(conf: Conf) -> int:
    enabled = conf.flag("spark.memory.offHeap.enabled")
    return conf.size("spark.memory.offHeap.size") if enabled else 0


def container(conf: Conf, site: Site) -> int:
    """What YARN or Kubernetes reserves for an executor of a Python application."""
    heap = conf.size(key.HEAP)
    factor = conf.number(f"{key.OVERHEAD}Factor", 0.4 if site.manager == "kubernetes" else 0.1)
    overhead = conf.size(key.OVERHEAD, max(MIN_OVERHEAD, int(heap * factor)))
    python = conf.size("spark.executor.pyspark.memory")
    return site.granted(heap + overhead + python + _off_heap(conf))


def application_master(conf: Conf, site: Site) -> int:
    if site.manager != "yarn":
        return 0
    return site.granted(conf.size("spark.yarn.am.memory", 512 * MIB) + MIN_OVERHEAD)


def executor_ram(conf: Conf, site: Site, demand: Demand) -> dict[str, int]:
    """What one executor really uses. In local mode it is the driver's JVM."""
    heap, overhead = conf.size(key.HEAP), jvm_overhead(conf.size(key.HEAP))
    if site.manager == "local":
        heap, overhead = _driver_jvm(conf, site, demand)
    parts = {
        "heap": heap,
        "overhead": overhead + _off_heap(conf),
        "Python": max(demand.python, conf.size("spark.executor.pyspark.memory")),
    }
    if site.manager == "standalone":
        # Nothing enforces it here, but whoever set it expects that much to be used.
        parts["overhead"] += max(0, conf.size(key.OVERHEAD) - overhead - demand.python)
    if conf.on_gpu:
        parts["pinned"] = conf.size(key.PINNED)
        parts[TRANSIENT] = (
            gpu.host_spill(conf, site.stack) + demand.buffers + demand.shuffle_buffers
        )
    return parts


def node_ram(
    conf: Conf, site: Site, demand: Demand, node: Node, executors: int, *, first: bool
) -> dict[str, int]:
    """Everything on one machine at the stage's peak. The first also has the driver."""
    parts = {"driver": 0, "daemons": 0}
    if first and not site.offered:
        jvm = 0 if site.manager == "local" else sum(_driver_jvm(conf, site, demand))
        parts["driver"] = jvm + demand.driver_python
    if site.manager == "standalone" and not site.offered:
        parts["daemons"] = DAEMON * (1 + first)
    if first:
        parts["daemons"] += application_master(conf, site)
    each = executor_ram(conf, site, demand)
    if site.contained:
        each["overhead"] += max(0, container(conf, site) - sum(each.values()))
    if conf.on_gpu and node.gpus and node.gpus[0].unified:
        each["GPU pool"] = gpu.pool(conf, node.gpus[0], site.stack).bytes
    parts |= {name: size * executors for name, size in each.items()}
    return {name: size for name, size in parts.items() if size}
