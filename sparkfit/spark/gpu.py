"""A GPU's memory pool: the plugin's rules for it, and settings that obey them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sparkfit.findings import Finding
from sparkfit.hardware.model import Gpu, Node
from sparkfit.model.plan import Stack
from sparkfit.spark.conf import BATCH_BYTES, GPU_TASKS, PINNED, SPILL, Conf, Draft
from sparkfit.spark.versions import version
from sparkfit.units import GIB, MIB, human, round_up

ALLOC = "spark.rapids.memory.gpu.allocFraction"
MIN_ALLOC = "spark.rapids.memory.gpu.minAllocFraction"
MAX_ALLOC = "spark.rapids.memory.gpu.maxAllocFraction"
RESERVE = "spark.rapids.memory.gpu.reserve"
DYNAMIC_TASKS = f"{GPU_TASKS}.dynamic"
IN_FLIGHT = "spark.rapids.shuffle.multiThreaded.maxBytesInFlight"

# Derived from published logs: CUDA's total is below NVML's by the driver's reserve.
DRIVER_FLOOR, DRIVER_SHARE = 450 * MIB, 0.011
CONTEXT = 400 * MIB  # assumed: "a few hundred MiB" for the executor's CUDA context
UNIFIED_SHARE = 0.6  # documented: integratedGpuMemoryFraction
VRAM_FOR_A_TASK = 7500 * MIB  # documented: the RAPIDS AutoTuner's rule
MIN_FREE = 3 * GIB  # assumed: context, reserve and a pool worth having
MIN_CAPABILITY = 6.0  # documented: the oldest that any plugin runs on
UNPACKED, JAR = 1472 * MIB, 962 * MIB  # measured: plugin 26.08.1's native libraries, and its jar


@dataclass(frozen=True)
class Pool:
    bytes: int
    problem: Finding | None = None  # the plugin throws at start


def cuda_memory(gpu: Gpu) -> tuple[int, int]:
    """Total and free, as an executor sees them once it has its context."""
    if gpu.unified:
        total = int(gpu.memory_bytes * UNIFIED_SHARE)
        return total, total
    total = gpu.memory_bytes - int(max(DRIVER_FLOOR, gpu.memory_bytes * DRIVER_SHARE))
    return total, min(total, gpu.free_bytes if gpu.free_bytes is not None else total) - CONTEXT


def in_use(gpu: Gpu) -> int:
    """VRAM that other processes hold; a desktop's few hundred MiB do not count."""
    total, free = cuda_memory(gpu)
    used = total - free - CONTEXT
    return used if used > GIB else 0


def smallest(gpus: Sequence[Gpu]) -> Gpu:
    return min(gpus, key=lambda gpu: cuda_memory(gpu)[1])


def _of_total(stack: Stack) -> bool:
    """Before 21.06 the pool was a fraction of all memory, and grew; since, of what is free."""
    return version(stack.rapids or "99") < (21, 6)


def pool(conf: Conf, gpu: Gpu, stack: Stack) -> Pool:
    """Documented: GpuDeviceManager, which tests its bounds before it clamps."""
    total, free = cuda_memory(gpu)
    old = _of_total(stack)
    alloc, most = conf.number(ALLOC, 0.9 if old else 1.0), conf.number(MAX_ALLOC, 1.0)
    reserve = conf.size(RESERVE, GIB if old else 640 * MIB)
    least = conf.number(MIN_ALLOC, 0.25)
    start = int(alloc * (total if old else free - reserve))
    ceiling = int(most * total) - reserve

    def throws(cause: str, fix: str) -> Pool:
        message = f"Executors will throw at start on the {gpu.name}: {cause}."
        return Pool(0, Finding("rmm-pool-init", "error", message, fix))

    sized = f"the pool, {ALLOC} {alloc:g} x {human(total if old else free - reserve)}, is "
    sized += human(start)
    if not old and reserve >= free > GIB:
        return throws(f"{RESERVE} {human(reserve)} is all of {human(free)}", f"Set {RESERVE}=1g.")
    if not old and start < least * total:
        return throws(
            f"{sized}, below {MIN_ALLOC} {least:g} x {human(total)} = {human(least * total)}",
            f"Set {MIN_ALLOC}={_down(max(0, start) / total * 0.9)}, or free the GPU.",
        )
    if start > most * total:
        return throws(
            f"{sized}, above {MAX_ALLOC} {most:g} x {human(total)} = {human(most * total)}",
            f"Set {ALLOC}={most:g}, or {MAX_ALLOC}=1.",
        )
    if ceiling <= 0:
        return throws(
            f"{RESERVE} {human(reserve)} is all of {MAX_ALLOC} {most:g} x {human(total)}",
            f"Set {RESERVE}=1g and {MAX_ALLOC}=1.",
        )
    if old and min(start, ceiling) > free:
        return throws(
            f"{sized}, but only {human(free)} is free",
            f"Set {ALLOC}={_down(max(0, free - reserve) / total)}, or free the GPU.",
        )
    return Pool(min(ceiling, free if old else start))


def concurrent_tasks(conf: Conf, stack: Stack, tasks: int) -> int:
    default = 1 if version(stack.rapids or "99") < (23, 6) else 2
    return min(tasks, conf.count(GPU_TASKS, default))


def host_spill(conf: Conf, stack: Stack) -> int:
    size = conf.size(SPILL, GIB if _of_total(stack) else -1)
    return size if size >= 0 else conf.size(PINNED) + GIB


def shuffle_buffers(conf: Conf, stack: Stack, tasks: int) -> int:
    """The RAM of the plugin's own shuffle manager, which it turns on from 26.08 on Spark 4."""
    if not conf.on_gpu:
        return 0
    by_default = version(stack.rapids or "0") >= (26, 8) and version(stack.spark) >= (4,)
    named = conf.values.get("spark.shuffle.manager")
    used = named.endswith("RapidsShuffleManager") if named else by_default
    return tasks * conf.size(IN_FLIGHT, 128 * MIB) if used else 0


def plugin_disk(conf: Conf) -> int:
    """What the plugin takes of each JVM's disk: its unpacked libraries, and a jar sent to it."""
    return UNPACKED + JAR * bool(conf.jars) if conf.on_gpu else 0


def _down(fraction: float) -> float:
    return math.floor(fraction * 100) / 100


def tune(
    draft: Draft, gpus: Sequence[Gpu], stack: Stack, tasks: int, scale: float, data_bytes: int
) -> int:
    """Add the plugin's memory settings, safe on each of `gpus`. Returns the smallest pool."""
    gpu = smallest(gpus)
    total, free = cuda_memory(gpu)
    reserve = draft.put_size(RESERVE, GIB, "kept out of the pool, for CUDA's kernels and streams")
    spare = min((cuda_memory(each)[1] - reserve) / cuda_memory(each)[0] for each in gpus)
    seen = f"CUDA sees {human(total)} of the {gpu.name}'s {human(gpu.memory_bytes)}"
    draft.put(MAX_ALLOC, 1.0, "a maximum below the pool's size makes the plugin throw")
    most = draft.number(MAX_ALLOC, 1.0)
    if _of_total(stack):
        why = f"{seen}; (free - reserve) / total = {spare:.3f}, capped at 0.9"
        draft.put(ALLOC, _down(min(0.9, spare, most)), f"of total memory in this plugin. {why}")
    else:
        alloc = min(most, 0.5 * scale**0.5 if gpu.unified else 0.95)
        why = f"{alloc:.2f} x ({human(free)} free - {human(reserve)})"
        draft.put(ALLOC, _down(alloc), f"of free memory in this plugin. {seen}; pool = {why}")
        share = draft.number(ALLOC) * spare
        draft.put(
            MIN_ALLOC,
            max(0, _down(min(0.25, share * 0.9))),
            f"the plugin throws below this share of total memory; the pool is {share:.2f} of it",
        )
    size = pool(draft, gpu, stack).bytes

    concurrent = draft.put_count(
        GPU_TASKS,
        max(1, min(4, tasks, (free + GIB) // VRAM_FOR_A_TASK)),
        f"one for each {human(VRAM_FOR_A_TASK)} of VRAM, at most 4 or the {tasks} task slots",
    )
    if version(stack.rapids or "0") >= (25, 6):
        why = f"otherwise the plugin starts at {concurrent} tasks on a GPU and then admits more"
        draft.put(DYNAMIC_TASKS, False, f"{why}, and the VRAM estimate is for {concurrent}")
    batch = max(16 * MIB, int(min(GIB * scale**0.5, size / 8 / concurrent)) // MIB * MIB)
    draft.put_size(
        BATCH_BYTES,
        batch,
        f"{concurrent} tasks x 4 batches in half of the {human(size)} pool, at most 1 GiB each; "
        "the other half is for broadcast tables",
    )
    host = round_up(min(8 * GIB * scale, size / 2 + 1, data_bytes), 128 * MIB)
    why = f"the least of {human(8 * GIB * scale)} that RAM allows, half the pool, and the data"
    draft.put_size(PINNED, host, f"page-locked RAM for transfers, outside the heap: {why}")
    draft.put_size(SPILL, host, "RAM that takes GPU spills before disk does: as much as is pinned")
    return size


def usable(node: Node) -> tuple[int, ...]:
    """The ordinals of the GPUs worth an executor."""
    return tuple(index for index in range(len(node.gpus)) if not _unusable(node, index))


def left_out(node: Node) -> Iterator[Finding]:
    for index, gpu in enumerate(node.gpus):
        if why := _unusable(node, index):
            yield Finding("gpu-unused", "warning", f"GPU {index} ({gpu.name}) {why[0]}.", why[1])


def _unusable(node: Node, index: int) -> tuple[str, str] | None:
    gpu = node.gpus[index]
    free = cuda_memory(gpu)[1]
    if gpu.mode == "prohibited":
        return "is left out: its compute mode is prohibited", "Run nvidia-smi -c DEFAULT."
    if (gpu.compute_capability or MIN_CAPABILITY) < MIN_CAPABILITY:
        return f"is left out: RAPIDS needs compute capability {MIN_CAPABILITY}", ""
    if gpu.mig and index > 0:
        return (
            "is left out: CUDA shows a process only the first MIG instance",
            "Turn MIG off, or choose the instance with CUDA_VISIBLE_DEVICES.",
        )
    if in_use(gpu) and (gpu.mode == "exclusive" or free < max(MIN_FREE, gpu.memory_bytes // 4)):
        return (
            f"is left out: other processes hold {human(in_use(gpu))} of it",
            "Stop them (see nvidia-smi), and generate again.",
        )
    if free < MIN_FREE:
        return f"is left out: {human(max(0, free))} is too little VRAM", ""
    return None
