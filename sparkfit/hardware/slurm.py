"""Reads the nodes and the limits of a Slurm partition from sinfo."""

import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sparkfit.errors import UsageError, unknown
from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware, Node, Partition
from sparkfit.hardware.profiles import ASSUMED_GPU, gpus_named, parse_gpus
from sparkfit.units import MIB, plural, printable

# Documented: sinfo(1). A node's features come last, as only they may hold any character.
_FORMAT = "%R|%l|%s|%B|%c|%m|%G|%f"
_LINE = re.compile(r"([^|]+)\|([^|]+)\|([^|]+)\|(\w+)\|(\d+)\|(\d+)\|([^|]*)\|(.*)")
# As in gpu:4, gpu:a100:4(S:0-1) or gpu:a100:no_consume:4. Slurm names a MIG slice like 1g.5gb.
_GPUS = re.compile(r"(?:^|,)gpu:(?:([\w.-]+):)?(?:no_consume:)?(\d+)")


class _Shape(NamedTuple):
    cores: int
    mebibytes: int
    gpus: int
    gpu_type: str | None
    models: str | None  # as --gpus takes them


def read_partition(name: str, nodes: int, timeout: float) -> tuple[Hardware, Partition]:
    """One of the partition's commonest nodes, and its limits. A job must be able to get `nodes`."""
    listed = [found.groups() for found in map(_LINE.fullmatch, _sinfo(timeout)) if found]
    if not (rows := [row for row in listed if row[0] == name]):
        raise unknown("--partition", name, dict.fromkeys(row[0] for row in listed))
    shapes = Counter(_shape(*row[3:]) for row in rows)
    shape = min(shapes, key=lambda each: (-shapes[each], each[:3]))
    _, time_limit, job_size, *_ = rows[0]
    most = job_size.rpartition("-")[2]
    most_nodes = min(shapes[shape], int(most) if most.isdecimal() else len(rows))
    has = f"A job in partition {name} can have {plural(most_nodes, 'node')} of this kind"
    has += f", the commonest of {len(shapes)}." if len(shapes) > 1 else "."
    if nodes > most_nodes:
        raise UsageError(f"--nodes is {nodes}. {has} Ask for fewer, or name another partition.")
    notes = []
    if most_nodes > 1 or len(shapes) > 1:
        notes.append(Finding.info("slurm-nodes", has, "--nodes says how many to use."))
    if shape.gpus and not shape.models:
        message = f"sinfo names no GPU model that sparkfit knows, so {ASSUMED_GPU}s are assumed."
        fix = f"Name the model, as in --gpus {shape.gpus}xA100-40GB."
        notes.append(Finding.warning("gpu-assumed", message, fix))
    gpus = parse_gpus(shape.models or f"{shape.gpus}x{ASSUMED_GPU}") if shape.gpus else ()
    node = Node(shape.cores, shape.mebibytes * MIB, gpus)
    node = replace(node, cores_bound_by="Slurm", memory_bound_by="Slurm")
    hardware = Hardware(f"partition {name}", (node,), notes=tuple(notes))
    return hardware, Partition(name, _minutes(time_limit), shape.gpu_type)


def _sinfo(timeout: float) -> list[str]:
    describe = "Run this on a login node, or describe a node with --cores, --memory and --gpus."
    if not shutil.which("sinfo"):
        raise UsageError(f"--partition needs Slurm's sinfo, which is not on the PATH. {describe}")
    command = ["sinfo", "--all", "--noheader", "--Node", f"--format={_FORMAT}"]
    try:
        result = subprocess.run(command, capture_output=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        raise UsageError(f"sinfo did not answer in {timeout:.0f} s. {describe}") from None
    if result.returncode or not result.stdout:
        cause = printable(result.stderr.strip().rpartition("\n")[2]) or "it lists no node"
        raise UsageError(f"sinfo failed: {cause}. {describe}")
    return result.stdout.splitlines()


def _shape(allowed: str, cores: str, mebibytes: str, gres: str, features: str) -> _Shape:
    """Of several types of GPU in one node, the job gets the most numerous."""
    kind, count = max(_GPUS.findall(gres), key=lambda each: int(each[1]), default=("", "0"))
    is_slice = re.search(r"\dg\.\d+gb", kind)  # which has only a part of that model's memory
    models = gpus_named(f"{kind} {features}", int(count)) if int(count) and not is_slice else None
    usable = min(int(cores), int(allowed if allowed.isdecimal() else cores))
    return _Shape(usable, int(mebibytes), int(count), kind or None, models)


def _minutes(limit: str) -> int | None:
    """Of a time as sinfo prints it, [[days-]hours:]minutes:seconds, or None for `infinite`."""
    if found := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+", limit):
        days, hours, minutes = map(int, found.groups("0"))
        return (days * 24 + hours) * 60 + minutes
    return None
