"""List the GPUs that CUDA would offer this process, by asking NVML.

NVML lists every physical GPU, whereas CUDA offers only those in CUDA_VISIBLE_DEVICES, and offers
MIG instances in place of their GPU. This module applies those rules itself. A missing or broken
driver is not an error: it gives no GPUs and a note that says why.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import pynvml

from sparkfit.base.findings import Finding
from sparkfit.hardware.model import Gpu, GpuMode, free_gib, in_launch_order

_MODES: dict[int, GpuMode] = {
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_THREAD: "exclusive",
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive",
    pynvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited",
}
_DRIVER_FAULTS = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "the NVIDIA kernel module is not loaded",
        "Run `sudo modprobe nvidia`, or reinstall the driver.",
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA driver's library and kernel module differ in version",
        "Reboot to finish the driver's upgrade.",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "this user may not open the NVIDIA devices",
        "Grant access to /dev/nvidia*.",
    ),
}


@dataclass(frozen=True)
class _Card:
    """A physical GPU, with what CUDA can use of it: itself, its MIG instances or nothing."""

    uuid: str = ""
    devices: tuple[Gpu, ...] = ()
    fault: Finding | None = None
    old_mig_names: tuple[str, ...] = ()  # MIG-<GPU's UUID>/<GPU instance>/<compute instance>


def visible_gpus(
    visible: str | None, ram: int, available_ram: int
) -> tuple[tuple[Gpu, ...], str | None, list[Finding]]:
    """The GPUs under CUDA_VISIBLE_DEVICES=`visible`, the driver's version, and notes on the rest.

    A GPU with unified memory is given `ram` and `available_ram` as its total and free memory.
    The id of each note must be among the `_GPU_NOTES` of options.py.
    """
    try:
        pynvml.nvmlInit()
        try:
            driver = _optional(pynvml.nvmlSystemGetDriverVersion)
            count = pynvml.nvmlDeviceGetCount()
            cards = [_read_card(index, ram, available_ram) for index in range(count)]
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return (), None, [_driver_fault(error)]

    shown = cards if visible is None else _select(cards, visible)
    gpus = _devices(shown)
    if any(card.old_mig_names for card in cards):
        gpus = _beside_mig(gpus, visible)
    notes = [card.fault for card in shown if card.fault]
    if not cards:
        notes.append(Finding.info("gpu-none", "No GPU: the NVIDIA driver finds none."))
    elif visible is not None and len(shown) < len(cards):
        message = f"CUDA_VISIBLE_DEVICES={visible!r} shows {len(shown)} of {len(cards)} GPUs."
        notes.append(Finding.info("gpu-hidden", message, "Unset it to use them all."))
    return gpus, driver, notes


def _devices(cards: list[_Card]) -> tuple[Gpu, ...]:
    """CUDA takes only one compute instance of each GPU instance, whose memory they share."""
    found: dict[object, Gpu] = {}
    for card in cards:
        for gpu, old_name in zip_longest(card.devices, card.old_mig_names):
            found.setdefault(old_name.rpartition("/")[0] if old_name else gpu, gpu)
    return tuple(found.values())


def _beside_mig(gpus: tuple[Gpu, ...], visible: str | None) -> tuple[Gpu, ...]:
    """Pick the GPUs by UUID, as the order in which CUDA numbers MIG instances is not documented.

    Among instances that are all alike any will do, and so a bundle suits a like machine too.
    """
    is_alike = len({(gpu.memory_bytes, free_gib(gpu)) for gpu in gpus}) == 1
    if is_alike and all(gpu.mig for gpu in gpus) and (visible or "MIG-").startswith("MIG-"):
        return tuple(replace(gpu, address=None) for gpu in gpus)
    return in_launch_order([replace(gpu, address=gpu.uuid) for gpu in gpus])


def _driver_fault(error: Any) -> Finding:
    if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        message = "No GPU: the NVIDIA driver's library (libnvidia-ml.so.1) was not found."
        fix = "If there is a GPU, install its driver; in Docker, add `--gpus all`."
        return Finding.info("gpu-none", message, fix)
    unknown = (f"the NVIDIA driver failed ({error})", "See what nvidia-smi says.")
    cause, fix = _DRIVER_FAULTS.get(error.value, unknown)
    return Finding.warning("gpu-driver", f"No GPU can be used: {cause}.", fix)


def _read_card(index: int, ram: int, available_ram: int) -> _Card:
    uuid = ""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
        gpu = Gpu(
            name=pynvml.nvmlDeviceGetName(handle),
            memory_bytes=ram,
            free_bytes=available_ram,
            compute_capability=float("{}.{}".format(*capability)) if capability else None,
            mode=_MODES.get(_optional(pynvml.nvmlDeviceGetComputeMode, handle), "default"),
            uuid=uuid,
            address=str(index),
        )
        mig_mode = _optional(pynvml.nvmlDeviceGetMigMode, handle)
        if mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return _read_mig_card(index, handle, gpu)
        # Every driver has version 1 of this call, and version 2 gives the same total and free.
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    except pynvml.NVMLError as error:
        message = f"GPU {index} cannot be used ({error}), and is left out."
        fix = "See what nvidia-smi says, and name the working GPUs by UUID in CUDA_VISIBLE_DEVICES."
        return _Card(uuid, fault=Finding.warning("gpu-unusable", message, fix))
    # A GB10 has no memory of its own. Some drivers refuse the query, others report the host's.
    if memory is None or memory.total == 0 or "GB10" in gpu.name.split():
        return _Card(uuid, (replace(gpu, unified=True),))
    return _Card(uuid, (replace(gpu, memory_bytes=memory.total, free_bytes=memory.free),))


def _read_mig_card(index: int, handle: Any, parent: Gpu) -> _Card:
    instances, old_names, uuid = [], [], parent.uuid or ""
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        if instance := _optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot):
            memory = pynvml.nvmlDeviceGetMemoryInfo(instance)
            name = _optional(pynvml.nvmlDeviceGetName, instance) or parent.name
            gpu = replace(parent, name=name, uuid=pynvml.nvmlDeviceGetUUID(instance), mig=True)
            instances.append(replace(gpu, memory_bytes=memory.total, free_bytes=memory.free))
            gpu_instance = _optional(pynvml.nvmlDeviceGetGpuInstanceId, instance)
            compute_instance = _optional(pynvml.nvmlDeviceGetComputeInstanceId, instance)
            old_names.append(f"MIG-{uuid}/{gpu_instance}/{compute_instance}")
    if instances:
        return _Card(uuid, tuple(instances), old_mig_names=tuple(old_names))
    message = f"GPU {index} is in MIG mode and has no instance, so it is left out."
    fix = f"Turn MIG off: sudo nvidia-smi -i {index} -mig 0"
    return _Card(uuid, fault=Finding.warning("gpu-unusable", message, fix))


def _optional(query: Callable[..., Any], *arguments: Any) -> Any:
    """Call an NVML query, and return None if the driver or the device does not support it."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        missing = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NOT_FOUND)
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, *missing):
            return None
        raise


def _select(cards: list[_Card], visible: str) -> list[_Card]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does, which stops at the first invalid entry."""
    shown: list[_Card] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.isdecimal() and len(entry) < 10:
            matches = cards[int(entry) : int(entry) + 1]
        elif entry.startswith("GPU-"):
            matches = [card for card in cards if card.uuid.startswith(entry)]
        elif entry.startswith("MIG-"):
            matches = [
                _Card(card.uuid, (gpu,), old_mig_names=(old_name,))
                for card in cards
                for gpu, old_name in zip(card.devices, card.old_mig_names, strict=False)
                if entry == old_name or (gpu.uuid or "").startswith(entry)
            ]
        else:
            break
        if len(matches) != 1 or matches[0] in shown:
            break
        shown += matches
    return shown
