"""Reads a Slurm partition: its nodes from sinfo, and its limits from scontrol."""

import math
import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparkfit.base.errors import UsageError, unknown
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, printable
from sparkfit.hardware.model import Hardware, Node
from sparkfit.hardware.profiles import ASSUMED_GPU, gpus_named, parse_gpus
from sparkfit.sizing.plan import Plan

# Documented: sinfo(1). A node's features come last, as only they may hold any character.
_FORMAT = "%R|%N|%c|%m|%G|%f"
_LINE = re.compile(r"([^|]+)\|([^|]+)\|(\d+)\|(\d+)\|([^|]*)\|(.*)")
# As in gpu:4, gpu:a100:4(S:0-1) or gpu:a100:no_consume:4. Slurm names a MIG slice like 1g.5gb+me.
_GPUS = re.compile(r"(?:^|,)gpu:(?:([\w.+-]+):)?(?:no_consume:)?(\d+)")
_SAME_RAM = 1.05  # assumed: nodes of one kind report slightly different sizes
_NODES_ASKED = 50  # Slurm knows the architecture only of nodes that have been up.


@dataclass(frozen=True)
class Partition:
    """What a partition allows one job. None is no limit."""

    name: str | None = None
    max_minutes: int | None = None
    min_nodes: int = 1
    max_nodes: int | None = None
    max_cores: int | None = None  # of each node, as is the next
    max_bytes: int | None = None
    max_core_bytes: int | None = None
    is_up: bool = True
    gpu_type: str | None = None  # of the planned nodes, as --gres names it

    @classmethod
    def of(cls, plan: Plan) -> "Partition":
        return cls(**plan.limits)

    def max_memory(self, cores: int) -> int | None:
        """The RAM that a job may have of a node, with so many of its cores."""
        return self.max_core_bytes * cores if self.max_core_bytes else self.max_bytes


class _Shape(NamedTuple):
    cores: int
    mebibytes: int
    gpus: int
    gpu_type: str | None
    models: str | None  # as --gpus takes them


def read_partition(name: str, timeout: float) -> tuple[Hardware, Partition]:
    """All that a job may have of the partition's commonest kind of node, and its limits."""
    lines = _ask(timeout, "sinfo", "--all", "--noheader", "--Node", f"--format={_FORMAT}")
    listed = [found.groups() for found in map(_LINE.fullmatch, lines.splitlines()) if found]
    hosts = {row[1]: _shape(*row[2:]) for row in listed if row[0] == name}
    if not (shapes := Counter(hosts.values())):
        raise unknown("--partition", name, dict.fromkeys(row[0] for row in listed))

    def alike(shape: _Shape, most_ram: float = math.inf) -> int:
        """The nodes that can stand in for this shape, with up to so many times its RAM."""
        return sum(
            count
            for other, count in shapes.items()
            if other._replace(mebibytes=shape.mebibytes) == shape
            and shape.mebibytes <= other.mebibytes <= shape.mebibytes * most_ram
        )

    shape = min(shapes, key=lambda each: (-alike(each, _SAME_RAM), each[:3]))
    notes = []
    if shape.gpus and not shape.models:
        message = f"sinfo names no GPU model that sparkfit knows, so {ASSUMED_GPU}s are assumed."
        fix = f"Name the model, as in --gpus {shape.gpus}xA100-40GB."
        notes.append(Finding.warning("gpu-assumed", message, fix))
    limits = read_limits(name, timeout)
    cores = min(shape.cores, limits.max_cores or shape.cores)
    gpus = parse_gpus(shape.models or f"{shape.gpus}x{ASSUMED_GPU}") if shape.gpus else ()
    names = ",".join([host for host, each in hosts.items() if each == shape][:_NODES_ASKED])
    said = _ask(timeout, "scontrol", "--all", "--oneliner", "show", "node", names)
    arches = re.findall(r"(?m)^NodeName=\S+ Arch=(\w+)", said)
    node = Node(
        cores,
        min(shape.mebibytes * MIB, limits.max_memory(cores) or shape.mebibytes * MIB),
        gpus,
        count=min(alike(shape), limits.max_nodes or alike(shape)),
        arch=next(iter(arches), "aarch64" if any(gpu.has_arm_host for gpu in gpus) else Node.arch),
        cores_bound_by="Slurm",
        memory_bound_by="Slurm",
    )
    hardware = Hardware(f"partition {name}", (node,), notes=tuple(notes))
    return hardware, replace(limits, gpu_type=shape.gpu_type)


def read_limits(name: str, timeout: float) -> Partition:
    said = _ask(timeout, "scontrol", "--all", "--oneliner", "show", "partition", name)
    fields = dict(re.findall(r"(\w+)=(\S*)", said))

    def number(key: str, unit: int = 1) -> int | None:  # UNLIMITED and 0 are no limit
        return int(fields[key]) * unit or None if fields.get(key, "").isdecimal() else None

    return Partition(
        name,
        max_minutes=minutes(fields.get("MaxTime", "")),
        min_nodes=number("MinNodes") or 1,
        max_nodes=number("MaxNodes"),
        max_cores=number("MaxCPUsPerNode"),
        max_bytes=number("MaxMemPerNode", MIB),
        max_core_bytes=number("MaxMemPerCPU", MIB),
        is_up=fields.get("State", "UP") == "UP",
    )


def minutes(time: str) -> int | None:
    """A time in any of the forms of sbatch(1), rounded up as Slurm does. None is unlimited."""
    if not (found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", time)):
        return None
    parts = [int(each) for each in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86_400 + sum(map(int.__mul__, parts, units))
    return math.ceil(seconds / 60) or None


def _ask(timeout: float, program: str, *arguments: str) -> str:
    describe = "Run this on a login node, or describe a node with --cores, --memory and --gpus."
    env = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        result = subprocess.run(
            [program, *arguments], env=env, capture_output=True, errors="replace", timeout=timeout
        )
    except FileNotFoundError:
        raise UsageError(f"Slurm's {program} is not on the PATH. {describe}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{program} did not answer in {timeout:.0f} s. {describe}") from None
    if result.returncode or not result.stdout:
        cause = printable(result.stderr.strip().rpartition("\n")[2]) or "it lists nothing"
        raise UsageError(f"{program} failed: {cause}. {describe}")
    return result.stdout


def _shape(cores: str, mebibytes: str, gres: str, features: str) -> _Shape:
    """Of several types of GPU in one node, the job gets the most numerous."""
    kind, count = max(_GPUS.findall(gres), key=lambda each: int(each[1]), default=("", "0"))
    models = gpus_named(f"{kind} {features}", int(count)) if int(count) else None
    return _Shape(int(cores), int(mebibytes), int(count), kind or None, models)
