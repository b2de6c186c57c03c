"""Detect the cores, RAM, GPUs and disk that this process may use on this machine."""

import os
import platform
import shutil
from collections.abc import Mapping
from pathlib import Path

from sparkfit.base.findings import Finding
from sparkfit.hardware.limits import core_limits, memory_limits, slurm_number
from sparkfit.hardware.model import Hardware, Node


def detect(environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> Hardware:
    """Describe this machine by the tightest of its limits. /proc and /sys are read under `root`."""
    from sparkfit.hardware.nvml import visible_gpus

    cores = min(core_limits(environ, root), key=lambda limit: limit.amount)
    limits = list(memory_limits(environ, root))
    memory = min(limits, key=lambda limit: limit.amount)
    available = min(each.amount if each.available is None else each.available for each in limits)
    found = visible_gpus(environ.get("CUDA_VISIBLE_DEVICES"), memory.amount, available)
    gpus, notes = found.gpus, list(found.notes)

    if 0 < (granted := slurm_number(environ, "GPUS_ON_NODE")) < len(gpus):
        message = f"Slurm grants {granted} of {len(gpus)} GPUs; sparkfit assumes the first ones."
        fix = "Start sparkfit with srun, which sets CUDA_VISIBLE_DEVICES to the granted ones."
        notes.append(Finding.warning("gpu-slurm", message, fix))
        gpus = gpus[:granted]
    if (nodes := slurm_number(environ, "JOB_NUM_NODES")) > 1:
        message = f"This Slurm job has {nodes} nodes; sparkfit detected only this one."
        notes.append(Finding.info("slurm-nodes", message, f"Add --nodes {nodes} to use all."))

    arch = platform.machine().lower()
    node = Node(
        cores=cores.amount,
        memory_bytes=memory.amount,
        gpus=gpus,
        driver_version=found.driver_version,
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
