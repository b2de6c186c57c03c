"""The machines and the cluster manager that the options name."""

from dataclasses import dataclass, replace

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, plural
from sparkfit.hardware.model import Hardware, Node, Partition
from sparkfit.hardware.profiles import ASSUMED_GPU, parse_gpus
from sparkfit.hardware.rates import calibrated
from sparkfit.hardware.resolve import named_gpus
from sparkfit.launch.address import check_master
from sparkfit.planning.options import Options
from sparkfit.spark import Containers, Manager
from sparkfit.spark.managers import (
    LOCAL,
    MANAGERS,
    SLURM,
    STANDALONE,
    YARN,
    local_threads,
    manager_of,
)


@dataclass(frozen=True)
class Target:
    hardware: Hardware
    manager: Manager | None  # None leaves the choice to the planner
    master: str | None  # somebody else's cluster
    containers: Containers
    partition: Partition | None = None


def find_target(options: Options, timeout: float = 60) -> Target:
    master, cores, manager = options.master, options.cores, MANAGERS.get(options.manager or "")
    if manager is SLURM or options.partition:
        return _slurm(options, timeout)
    if master:
        check_master(master)
        manager = manager or manager_of(master)
        if not master.startswith(manager.master_prefix):
            raise UsageError(f"--master {master} is not a {manager.name} master. Drop --manager.")
        if manager.in_driver:
            cores, master = local_threads(master) or cores, None

    base, containers = None, Containers()
    described = _is_described(options)
    if manager is YARN:
        master = "yarn"
        base, containers = _yarn(options)
    elif options.yarn_site:
        raise UsageError("--yarn-site is for YARN. Add --manager yarn.")
    elif master and manager is STANDALONE and not described:
        return Target(_live(options, master, timeout), manager, master, containers)

    hardware = replace(options, cores=cores).hardware(None if described else base)
    if manager is LOCAL and len(hardware.machines) > 1:
        raise UsageError("Local mode runs on one machine. Drop --nodes, or choose another manager.")
    hardware = calibrated(hardware) if hardware.is_here else hardware
    return Target(hardware, manager, master, containers)


def _is_described(options: Options) -> bool:
    return bool(options.profile or (options.cores and options.memory))


def _slurm(options: Options, timeout: float) -> Target:
    """The nodes of the partition, unless the options describe them."""
    others = options.given(("master", "yarn_site"))
    if options.manager not in (None, SLURM.name):
        others.append(f"--manager {options.manager}")
    if others:
        raise UsageError(f"On Slurm, job.sbatch starts a cluster of its own. Drop {others[0]}.")
    if options.partition:
        return _partition(options, options.partition, timeout)
    hardware = options.hardware()
    if not _is_described(options):
        message = "The nodes are taken to be like this machine, which may be a login node."
        fix = "Give --partition NAME, or describe a node with --cores, --memory and --gpus."
        hardware = replace(
            hardware, notes=(*hardware.notes, Finding.warning("slurm-assumed", message, fix))
        )
    if len({(node.cores, node.memory_bytes, node.gpus) for node in hardware.nodes}) > 1:
        raise UsageError(
            f"Slurm gives each node of a job the same, and the nodes of {hardware.name} differ. "
            "Describe one kind of node, and give --nodes."
        )
    hardware = calibrated(hardware) if hardware.is_here else hardware
    # Slurm picks each job's GPUs, so no launcher may.
    nodes = (
        replace(node, gpus=tuple(replace(gpu, address=None) for gpu in node.gpus))
        for node in hardware.nodes
    )
    return Target(replace(hardware, nodes=tuple(nodes)), SLURM, None, Containers())


def _partition(options: Options, name: str, timeout: float) -> Target:
    """As much of the partition as the options take. By default that is the fewest whole nodes."""
    from sparkfit.platforms.slurm.partition import read_partition

    if options.profile:
        raise UsageError("--partition and --profile both say what the nodes are. Drop one.")
    whole, partition = read_partition(name, timeout)
    nodes = partition.min_nodes if options.nodes is None else options.nodes
    hardware = replace(options, nodes=nodes).hardware(whole)
    (most,), (node,) = whole.nodes, hardware.nodes
    ram = most.memory_bytes
    for flag, asked, allowed, words in (
        ("--nodes", node.count, most.count, f"{plural(most.count, 'node')} of its commonest kind"),
        ("--cores", node.cores, most.cores, f"{plural(most.cores, 'core')} of a node"),
        ("--memory", node.memory_bytes, ram, f"{ram // MIB}M of a node's RAM"),
        ("--gpus", len(node.gpus), len(most.gpus), f"{plural(len(most.gpus), 'GPU')} of a node"),
    ):
        if asked > allowed:
            raise UsageError(
                f"A job in partition {name} can have {words}. Lower {flag}, or describe other "
                "nodes with --manager slurm in place of --partition."
            )
    if options.nodes is None and most.count > nodes:
        message = f"A job in partition {name} can have {plural(most.count, 'node')} like this."
        note = Finding.info("slurm-nodes", message, "--nodes says how many to use.")
        hardware = replace(hardware, notes=(*hardware.notes, note))
    return Target(hardware, SLURM, None, Containers(), partition)


def _yarn(options: Options) -> tuple[Hardware | None, Containers]:
    """Read yarn-site.xml for what a NodeManager offers, if it says, and the scheduler's limits."""
    from sparkfit.platforms.yarn.site import find_yarn_site, yarn_hardware

    path = options.yarn_site or find_yarn_site()
    if path is None:
        return None, Containers()
    limits = yarn_hardware(path)
    containers = Containers(
        max(1, limits.min_memory_bytes),
        limits.max_memory_bytes,
        limits.max_vcores,
        limits.schedules_gpus,
    )
    if not (limits.node_vcores and limits.node_memory_bytes):
        return None, containers
    node = Node(limits.node_vcores, limits.node_memory_bytes)
    node = replace(node, cores_bound_by="YARN", memory_bound_by="YARN")
    return Hardware("YARN", (node,), offered=True), containers


def _live(options: Options, master: str, timeout: float) -> Hardware:
    """The master's workers. It knows how many GPUs each has, so --gpus gives only their model."""
    from sparkfit.platforms.standalone.master import cluster_hardware

    hardware = cluster_hardware(master, timeout)
    models = named_gpus(options.gpus)
    if models is None and any(node.gpus for node in hardware.nodes):
        models = parse_gpus(ASSUMED_GPU)
        message = f"The master does not say what GPUs its workers have; {ASSUMED_GPU}s are assumed."
        note = Finding.warning("gpu-assumed", message, "Name the model, as in --gpus A10G.")
        hardware = replace(hardware, notes=(note,))
    model = models[:1] if models else ()
    nodes = tuple(replace(node, gpus=model * len(node.gpus)) for node in hardware.nodes)
    resized = replace(options, gpus=None).hardware(replace(hardware, nodes=nodes))
    return replace(resized, offered=True)
