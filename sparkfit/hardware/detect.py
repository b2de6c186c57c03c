"""What this machine offers."""

import os
import platform
import shutil
from collections.abc import Mapping
from pathlib import Path

from sparkfit.findings import Finding
from sparkfit.hardware.limits import core_limits, memory_limits, slurm_number
from sparkfit.hardware.model import Hardware, Node


def detect(environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> Hardware:
    """This machine, as far as this process may use it. /proc and /sys are read under `root`."""
    from sparkfit.hardware.nvml import survey_gpus

    cores = min(core_limits(environ, root), key=lambda limit: limit.amount)
    limits = list(memory_limits(environ, root))
    memory = min(limits, key=lambda limit: limit.amount)
    available = min(each.amount if each.available is None else each.available for each in limits)
    survey = survey_gpus(environ.get("CUDA_VISIBLE_DEVICES"), memory.amount, available)
    gpus, notes = survey.gpus, list(survey.notes)

    if 0 < (granted := slurm_number(environ, "GPUS_ON_NODE")) < len(gpus):
        message = f"Slurm grants {granted} of the {len(gpus)} GPUs in sight; the first are assumed."
        fix = "Start sparkfit with srun, which sets CUDA_VISIBLE_DEVICES to the granted ones."
        notes.append(Finding("gpu-slurm", "warning", message, fix))
        gpus = gpus[:granted]
    if (nodes := slurm_number(environ, "JOB_NUM_NODES")) > 1:
        message = f"This Slurm job has {nodes} nodes; only this one was read."
        notes.append(Finding("slurm-nodes", "info", message, f"Add --nodes {nodes} to use all."))

    arch = platform.machine().lower()
    node = Node(
        cores=cores.amount,
        memory_bytes=memory.amount,
        gpus=gpus,
        driver_version=survey.driver_version,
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
