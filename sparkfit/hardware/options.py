"""The options that describe machines, and the hardware that comes of them."""

from dataclasses import dataclass, replace
from functools import partial

from sparkfit.base.errors import UsageError
from sparkfit.base.options import OptionSet, PathName, flag, option
from sparkfit.hardware import values
from sparkfit.hardware.model import GPU_RATES, Gpu, Hardware, Node
from sparkfit.hardware.profiles import load_hardware, parse_gpus

MACHINES, DESCRIBED = "The machines", "described machine"
# The notes that detection leaves about GPUs. They no longer apply once --gpus is given.
_GPU_NOTES = ("gpu-driver", "gpu-hidden", "gpu-none", "gpu-slurm", "gpu-unusable")
_option = partial(option, MACHINES, places_job=True)


@dataclass(frozen=True, kw_only=True)
class MachineOptions(OptionSet):
    profile: PathName | None = _option(
        "NAME|FILE", "The hardware to plan for. Default: this machine, or for choose any."
    )
    cores: int | None = _option("N", "Cores of each node.", limits=(1, values.MAX_CORES))
    memory: str | int | None = _option("SIZE", "RAM of each node, as in 251G.")
    gpus: str | int | None = _option("NxMODEL", "GPUs of each node, as in 2xT4; 0 for none.")
    nodes: int | None = _option("N", "The number of nodes.", limits=(1, values.MAX_NODES))
    driver_version: str | None = _option(
        "VERSION", "The described machine's NVIDIA driver, as in 515.43."
    )

    @property
    def describes_hardware(self) -> bool:
        return not MachineOptions.declared().keys().isdisjoint(self.given())

    @property
    def describes_node(self) -> bool:
        """Whether the options leave nothing of a node's size to be looked up."""
        return bool(self.profile or (self.cores and self.memory))

    def hardware(self, base: Hardware | None = None) -> Hardware:
        """The profile, else `base`, else this machine, with the other options laid over it."""
        found, disks = resolve_hardware(self, base), values.io(vars(self), flag)
        if found.is_here:  # Its free room changes by the second, so a plan holds only a stated one.
            disks = {"disk_bytes": None} | disks
        return replace(found, nodes=tuple(replace(node, **disks) for node in found.nodes))


@dataclass(frozen=True, kw_only=True)
class DiskOptions(MachineOptions):
    disk: str | int | None = option(
        MACHINES, "SIZE", "Each node's free room for the output and scratch, as in 600G."
    )
    scratch_disk: str | int | None = option(
        MACHINES, "SIZE", "Its free room for scratch, if that has its own disk."
    )
    disk_speed: str | int | None = option(
        MACHINES, "SIZE", "What its disks read or write in a second, as in 500M."
    )


def resolve_hardware(options: MachineOptions, base: Hardware | None = None) -> Hardware:
    """Apply the options, but for those of the disks, to every node.

    Nothing is detected if the options give the cores, the memory and the GPU models (or no GPU).
    Options that ask for no more than this machine has select a part of it. Options that ask for
    more describe another machine, for which `is_here` is false.
    """
    cores, nodes = options.cores, options.nodes
    driver = values.driver_version(options.driver_version, "--driver-version")
    ram = None if options.memory is None else values.size(options.memory, "--memory")
    wanted, names_gpus = _count_or_models(options.gpus), named_gpus(options.gpus) is not None

    if options.profile is not None:
        hardware = load_hardware(str(options.profile))
    elif base is not None:
        hardware = base
    elif cores and ram and names_gpus:
        hardware = Hardware(DESCRIBED, (Node(cores, ram),))
    else:
        from sparkfit.hardware.detect import detect  # Described machines need no psutil.

        hardware = detect()
    if all(option is None for option in (cores, ram, wanted, nodes, driver)):
        return hardware

    if hardware.is_here:
        here = hardware.nodes[0]
        if (cores or 0) > here.cores or (ram or 0) > here.memory_bytes or isinstance(wanted, tuple):
            unknown = replace(here, driver_version=None, arch=Node.arch)
            hardware = _as_other_machine(hardware, unknown)
        elif (nodes or 1) > 1 or driver not in (None, here.driver_version):
            hardware = _as_other_machine(hardware, here)

    def overridden(node: Node) -> Node:
        if cores:
            node = replace(node, cores=cores, cores_bound_by="option")
        if ram:
            free = node.available_bytes and min(node.available_bytes, ram)
            node = replace(node, memory_bytes=ram, memory_bound_by="option", available_bytes=free)
        return _with_gpus(replace(node, driver_version=driver or node.driver_version), wanted)

    shapes = tuple(map(overridden, hardware.nodes))
    if nodes is not None:
        shapes = _resize(shapes, nodes, hardware.name)
    answered = dict.fromkeys(_GPU_NOTES, wanted is not None)
    answered |= {"gpu-assumed": names_gpus, "slurm-nodes": nodes is not None}
    rates = hardware.rates
    if isinstance(wanted, tuple):  # The rates were measured on other GPUs.
        rates = {name: rate for name, rate in rates.items() if not name.startswith(GPU_RATES)}
    return replace(
        hardware,
        nodes=shapes,
        rates=rates,
        detected=False,
        part_of_detected=hardware.is_here,
        offered=hardware.offered and ram is None,  # --memory is a whole machine's RAM.
        notes=tuple(note for note in hardware.notes if not answered.get(note.id)),
    )


def _count_or_models(gpus: str | int | None) -> int | tuple[Gpu, ...] | None:
    """Parse --gpus, which is either a number of the machine's own GPUs or models such as 2xT4."""
    if isinstance(gpus, str) and not gpus.strip().isdecimal():
        return parse_gpus(gpus) or 0
    return None if gpus is None else values.count(gpus, "--gpus", values.MAX_GPUS, least=0)


def named_gpus(gpus: str | int | None) -> tuple[Gpu, ...] | None:
    """The GPUs that --gpus names, or None if it is not given or only counts them."""
    wanted = _count_or_models(gpus)
    if wanted == 0:
        return ()
    return None if isinstance(wanted, int) else wanted


def _as_other_machine(hardware: Hardware, node: Node) -> Hardware:
    """Describe another machine like `node`, without this one's free memory, disk and GPU UUIDs."""
    gpus = tuple(replace(gpu, free_bytes=None, uuid=None, address=None) for gpu in node.gpus)
    node = replace(node, gpus=gpus, available_bytes=None, disk_bytes=None)
    return Hardware(DESCRIBED, (node,), notes=hardware.notes, rates=hardware.rates)


def _with_gpus(node: Node, gpus: int | tuple[Gpu, ...] | None) -> Node:
    """Apply --gpus. A GPU with unified memory has the node's RAM, which may have changed too."""
    if isinstance(gpus, tuple):
        arch = "aarch64" if any(gpu.has_arm_host for gpu in gpus) else node.arch
        node, gpus = replace(node, gpus=gpus, arch=arch), len(gpus)
    if gpus and gpus > len(node.gpus):
        raise UsageError(
            f"--gpus {gpus} picks from the machine's own GPUs, and it has {len(node.gpus)}. "
            f"To describe others, name the model, as in --gpus {gpus}xT4."
        )
    ram = node.memory_bytes
    fitted = (
        replace(gpu, memory_bytes=ram, free_bytes=gpu.free_bytes and min(gpu.free_bytes, ram))
        if gpu.unified
        else gpu
        for gpu in node.gpus[:gpus]
    )
    return replace(node, gpus=tuple(fitted))


def _resize(shapes: tuple[Node, ...], count: int, name: str) -> tuple[Node, ...]:
    if count == sum(node.count for node in shapes):
        return shapes
    if len({replace(node, count=1) for node in shapes}) > 1:
        raise UsageError(
            f"--nodes {count} cannot resize {name}, whose nodes are unequal. "
            "Leave it out, or set each kind's count in a profile."
        )
    return (replace(shapes[0], count=count),)
