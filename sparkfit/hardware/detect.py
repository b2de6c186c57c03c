"""Detects what this process may use of its machine, under its CPU affinity, cgroups and Slurm."""

import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB
from sparkfit.hardware.model import Hardware, Node


@dataclass(frozen=True)
class Limit:
    """An upper bound, in cores or bytes, and the name of what imposes it."""

    amount: int
    source: str
    available: int | None = None  # for a memory limit, the bytes that are not in use now


def detect(environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> Hardware:
    """Describe this machine by the tightest of its limits. /proc and /sys are read under `root`."""
    from sparkfit.hardware.nvml import visible_gpus  # NVML's bindings are slow to import.

    cores = min(core_limits(environ, root), key=lambda limit: limit.amount)
    limits = list(memory_limits(environ, root))
    memory = min(limits, key=lambda limit: limit.amount)
    available = min(each.amount if each.available is None else each.available for each in limits)
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    gpus, driver, notes = visible_gpus(visible, memory.amount, available)

    if 0 < (granted := _slurm_number(environ, "GPUS_ON_NODE")) < len(gpus):
        message = f"Slurm grants {granted} of {len(gpus)} GPUs; sparkfit assumes the first ones."
        fix = "Start sparkfit with srun, which sets CUDA_VISIBLE_DEVICES to the granted ones."
        notes.append(Finding.warning("gpu-slurm", message, fix))
        gpus = gpus[:granted]
    if (nodes := _slurm_number(environ, "JOB_NUM_NODES")) > 1:
        message = f"This Slurm job has {nodes} nodes; sparkfit detected only this one."
        notes.append(Finding.info("slurm-nodes", message, f"Add --nodes {nodes} to use all."))

    arch = platform.machine().lower()
    node = Node(
        cores=cores.amount,
        memory_bytes=memory.amount,
        gpus=gpus,
        driver_version=driver,
        arch={"amd64": "x86_64", "arm64": "aarch64"}.get(arch, arch),
        available_bytes=available,
        disk_bytes=_free_disk(),
        cores_bound_by=cores.source,
        memory_bound_by=memory.source,
    )
    return Hardware(platform.node() or "localhost", (node,), detected=True, notes=tuple(notes))


def _free_disk() -> int | None:
    try:
        return shutil.disk_usage(".").free
    except OSError:
        return None


def core_limits(environ: Mapping[str, str], root: Path) -> Iterator[Limit]:
    """Yield every limit on cores, the host's first. /proc and /sys are read under `root`."""
    yield Limit(os.cpu_count() or 1, "host")
    for folder in _cgroups("cpu", root):
        v1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        if quota := re.fullmatch(r"(\d+) ([1-9]\d*)", _read(folder / "cpu.max") or v1):
            # Rounded down: a task on the last fraction of a core would throttle all the others.
            yield Limit(max(1, int(quota[1]) // int(quota[2])), "cgroup")
    if cores := _slurm_cores(environ):
        yield Limit(cores, "Slurm")
    # Affinity comes last because the first of equal limits is the one reported, and Slurm is the
    # more useful answer when it set the mask. The mask also reflects a cgroup's CPU set.
    if hasattr(os, "sched_getaffinity"):
        yield Limit(len(os.sched_getaffinity(0)), "affinity")


def memory_limits(environ: Mapping[str, str], root: Path) -> Iterator[Limit]:
    """Yield every limit on RAM, the host's first."""
    host = psutil.virtual_memory()
    yield Limit(host.total, "host", host.available)
    for folder in _cgroups("memory", root):
        stat = dict(re.findall(r"(\w+) (\d+)", _read(folder / "memory.stat")))
        used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
        # Usage counts the page cache, which the kernel gives back on demand.
        kinds = ("active_file", "inactive_file")
        cache = sum(int(stat.get(f"total_{key}", stat.get(key, 0))) for key in kinds)
        held = max(0, int(used) - cache) if used.isdecimal() else 0
        files = ("memory.max", "memory.high", "memory.limit_in_bytes")
        limits = [_read(folder / name) for name in files]
        for limit in (*limits, stat.get("hierarchical_memory_limit", "")):
            if limit.isdecimal():
                yield Limit(int(limit), "cgroup", max(0, int(limit) - held))
    if mebibytes := (
        _slurm_number(environ, "MEM_PER_NODE")
        or _slurm_number(environ, "MEM_PER_CPU") * _slurm_cores(environ)
        or _slurm_number(environ, "MEM_PER_GPU") * _slurm_number(environ, "GPUS_ON_NODE")
    ):
        yield Limit(mebibytes * MIB, "Slurm")


def _slurm_number(environ: Mapping[str, str], name: str) -> int:
    """The number in SLURM_<name>, the first of a list such as `72(x2),36`, or 0 if unset."""
    match = re.match(r"([0-9]{1,12})(?:$|[(,])", environ.get(f"SLURM_{name}", "").strip())
    return int(match[1]) if match else 0


def _slurm_cores(environ: Mapping[str, str]) -> int:
    names = ("CPUS_ON_NODE", "JOB_CPUS_PER_NODE", "CPUS_PER_TASK")
    return next(filter(None, (_slurm_number(environ, name) for name in names)), 0)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """Yield this process's v1 and v2 cgroups and their ancestors. A limit on any one applies."""
    groups = {}
    for names, path in re.findall(r"(?m)^\d+:([^:\n]*):(.*)$", _read(root / "proc/self/cgroup")):
        if not names or controller in names.split(","):
            groups["cgroup" if names else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) /(\S*) .* - (cgroup2?) \S* (\S+)$",
        _read(root / "proc/self/mountinfo"),
    )
    for mounted_group, mount_point, kind, options in mounts:
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container has only its own part of the tree mounted.
        group, top = groups[kind], _unescape(mounted_group)
        inside = group.is_relative_to(top) and ".." not in group.parts
        below = group.relative_to(top) if inside else PurePosixPath()
        for level in (below, *below.parents):
            yield root / _unescape(mount_point) / level


def _unescape(path: str) -> str:
    """Decode the octal escapes that mountinfo uses for spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
