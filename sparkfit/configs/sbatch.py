"""Reads the #SBATCH lines of a script as its machines, and as the variables that Slurm sets."""

import re

from sparkfit.base.units import MIB, ceil_div, parse_spark_size
from sparkfit.configs.machines import Machines, number
from sparkfit.hardware.profiles import ASSUMED_GPU, gpus_named
from sparkfit.hardware.values import MAX_CORES, MAX_MEMORY, MAX_NODES

_SHORT = {"N": "nodes", "n": "ntasks", "c": "cpus-per-task", "G": "gpus", "t": "time"}
_OPTION = re.compile(r"""(?<!\S)(?:--([a-z-]+)|-([A-Za-z]))[= \t]*["']?(?!-)([^\s"']*)""")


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
