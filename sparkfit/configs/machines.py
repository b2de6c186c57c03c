"""The machines that a config names: cloud instance types, or what its #SBATCH lines ask for."""

import re
from dataclasses import dataclass, replace

from sparkfit.base.units import GIB, MIB, ceil_div, parse_spark_size
from sparkfit.configs.text import Text
from sparkfit.hardware.profiles import ASSUMED_GPU, gpus_named, load_hardware, machine_names
from sparkfit.hardware.values import MAX_CORES, MAX_MEMORY, MAX_NODES

# Documented: the EC2 API's instance types, and Compute Engine's tables. Each is GiB for a vCPU.
_EC2_RAM = {"c": 2, "m": 4, "r": 8}
_GCE_RAM = {"n1-standard": 3.75, "n1-highmem": 6.5, "standard": 4, "highmem": 8}
_SHORT = {"N": "nodes", "n": "ntasks", "c": "cpus-per-task", "G": "gpus", "t": "time"}
_OPTION = re.compile(r"""(?<!\S)(?:--([a-z-]+)|-([A-Za-z]))[= \t]*["']?(?!-)([^\s"']*)""")


@dataclass(frozen=True)
class Machines:
    """What a file says of the machines that run its executors. None is what it does not say."""

    name: str  # for messages, as in "the instance type m5.xlarge"
    cores: int | None = None
    memory: int | None = None
    gpus: str | None = None  # in the form that --gpus takes
    nodes: int | None = None
    driver_memory: int | None = None  # the RAM of the driver's machine
    for_executors: bool = True  # whether they are a platform's workers, without the driver


def instances(name: Text | None, count: Text | None = None, driver: Text | None = None) -> Machines:
    """The workers of an instance type, which may be one that sparkfit does not know."""
    driver_memory = instances(driver).memory if driver else None
    nodes = number(count, MAX_NODES)
    if not isinstance(name, str):
        return Machines("an instance type that could not be read", nodes=nodes)
    machines = Machines(f"the instance type {name[:60]}", nodes=nodes, driver_memory=driver_memory)
    if name in machine_names():
        node = load_hardware(name).nodes[0]
        gpus = f"{len(node.gpus)}x{node.gpus[0].name}" if node.gpus else "0"
        return replace(machines, cores=node.cores, memory=node.memory_bytes, gpus=gpus)
    if ec2 := re.fullmatch(r"(?!c5n)([cmr])[5-8][a-z]*\.(?:([1-9]\d?)?(x))?large", name):
        cores, each = 4 * int(ec2[2] or 1) if ec2[3] else 2, float(_EC2_RAM[ec2[1]])
    elif gce := re.fullmatch(r"((?:n1|n2d?|e2)-(standard|highmem))-([1-9]\d{0,2})", name):
        cores, each = int(gce[3]), _GCE_RAM.get(gce[1], _GCE_RAM[gce[2]])
    else:
        return machines
    return replace(machines, cores=cores, memory=int(cores * each * GIB), gpus="0")


def on_yarn(name: Text | None, count: Text | None, primary: Text | None) -> Machines:
    """The workers of a YARN cluster. In cluster mode, its driver may run on one of them."""
    machines = instances(name, count, primary)
    ram, driver = machines.memory, machines.driver_memory
    return replace(machines, driver_memory=ram and driver and max(ram, driver))


def number(text: Text | None, most: int = MAX_CORES) -> int | None:
    """A positive count, or None if `text` is not one."""
    if isinstance(text, str) and re.fullmatch("[0-9]{1,9}", text):
        return min(int(text), most) or None
    return None


def sbatch_options(text: str) -> dict[str, str]:
    """The options of the #SBATCH lines. sbatch(1) reads none after the script's first command."""
    head = re.split(r"(?m)^[ \t]*[^#\s]", text, maxsplit=1)[0]
    lines = re.findall(r"(?m)^#SBATCH[ \t]([^#\n]*)", head)
    return {
        long or _SHORT.get(short, short): value
        for line in lines
        for long, short, value in _OPTION.findall(f"{line} ".replace(" -", "  -"))
    }


def read_sbatch(text: str) -> tuple[Machines, dict[str, int]] | None:
    """The machines that a script's #SBATCH lines ask for, and the variables that Slurm sets."""
    if not (given := sbatch_options(text)):
        return None

    def count(name: str) -> int | None:
        return number(given.get(name, "").split("-")[0], MAX_NODES)  # A range gives its least.

    def mebibytes(name: str) -> int:
        return max(0, parse_spark_size(given.get(name, ""), MIB) or 0) // MIB

    per_node = count("ntasks-per-node") or count("tasks-per-node")
    tasks, cpus = count("ntasks"), count("cpus-per-task")
    nodes = count("nodes") or (ceil_div(tasks, per_node) if tasks and per_node else 1)
    per_node = per_node or ceil_div(tasks or nodes, nodes)

    gres = next((each for each in given.get("gres", "").split(",") if each.startswith("gpu")), "")
    asked = gres or given.get("gpus-per-node") or given.get("gpus-per-task") or given.get("gpus")
    amount = asked.rpartition(":")[2] if asked else "0"
    gpus = 0 if amount == "0" else number(amount) or 1
    if not (gres or "gpus-per-node" in given):
        gpus = gpus * per_node if "gpus-per-task" in given else ceil_div(gpus, nodes)
    model = gpus_named(f"{asked} {given.get('constraint', '')}", gpus)

    cores: int | None = gpus * (count("cpus-per-gpu") or 0) or per_node * (cpus or 1)
    ram = mebibytes("mem") or mebibytes("mem-per-gpu") * gpus
    ram = ram or mebibytes("mem-per-cpu") * (cores or 0)
    if "exclusive" in given and not (cpus or per_node > 1):
        cores = None  # The job gets all that the node has.
        ram = 0 if "mem-per-cpu" in given else ram
    size = cores and min(cores, MAX_CORES), min(ram * MIB, MAX_MEMORY) or None
    cards = (model or gpus_named(ASSUMED_GPU, gpus)) if gpus else "0"
    machines = Machines("#SBATCH lines", *size, cards, nodes, for_executors=False)
    variables = {
        "SLURM_JOB_NUM_NODES": nodes,
        "SLURM_NNODES": nodes,
        "SLURM_NTASKS": tasks or per_node * nodes,
        "SLURM_NTASKS_PER_NODE": count("ntasks-per-node"),
        "SLURM_CPUS_PER_TASK": cpus,
        "SLURM_CPUS_ON_NODE": None if "exclusive" in given else cores,
        "SLURM_MEM_PER_NODE": mebibytes("mem"),
        "SLURM_MEM_PER_CPU": mebibytes("mem-per-cpu"),
        "SLURM_GPUS": count("gpus"),
        "SLURM_GPUS_ON_NODE": gpus,
    }
    return machines, {name: value for name, value in variables.items() if value}
