"""What the user should know about a plan beyond its settings: its time, and warnings."""

from collections.abc import Iterator, Sequence

from sparkfit.findings import Finding
from sparkfit.model.plan import Plan, Work
from sparkfit.spark import Site, gpu
from sparkfit.workloads.demand import Demand
from sparkfit.workloads.registry import workload_of

SLOW_DISK, FAST_DISK = 500e6, 10e9  # assumed: bytes a second, of a SATA SSD and an NVMe array


def time_range(
    demands: Sequence[Demand], site: Site, work: Work, written: int
) -> tuple[float, float] | None:
    """The least and the most seconds that the stages should take together.

    The default rates come from one CPU machine, so without calibration only the order of size
    holds. All rates were measured in the page cache. Larger data is also bound by the disks, which
    read the input, and write and read back `written` bytes of scratch and output.
    """
    if any(each.seconds is None for each in demands):
        return None
    total, dataset = sum(round(each.seconds or 0, 1) for each in demands), work.clicks
    low, high = (total / 3 if site.stack.rapids else total * 0.7), total * 3
    if all(each.calibrated for each in demands):
        low, high = total, total if dataset.encoding == "text" else total * 2
    machines = site.hardware.machines
    if dataset.text_bytes > sum(node.memory_bytes for node in machines):
        moved = (dataset.text_bytes + 2 * written) / len(machines)
        low, high = max(low, moved / FAST_DISK), max(high, moved / SLOW_DISK)
    return round(low), round(high)


def advise(plan: Plan) -> Iterator[Finding]:
    for node in plan.hardware.nodes:
        yield from gpu.left_out(node)
    yield from workload_of(plan.work).advise(plan)
    stack = plan.stack
    if stack.rapids and not all(node.driver_version for node in plan.hardware.nodes):
        yield Finding.info(
            "driver-unknown",
            f"The NVIDIA driver is not known; this plan needs {stack.min_driver} or later.",
            "Pass --driver-version to get a plugin that an older driver can run.",
        )
    if len(kinds := {each.name for node in plan.hardware.nodes for each in node.gpus}) > 1:
        yield Finding.warning(
            "mixed-gpus",
            f"Executors share one config, so it fits the smallest of {', '.join(sorted(kinds))}.",
            "Hide the small ones with CUDA_VISIBLE_DEVICES to use the others in full.",
        )
    gpus = sum(len(gpu.usable(node)) * node.count for node in plan.hardware.nodes)
    if (used := plan.stages[0].executors) < gpus:
        why = (
            "the driver can use only one"
            if plan.site.manager.in_driver
            else "no more executors fit"
        )
        yield Finding.warning(
            "idle-gpus",
            f"{used} of {gpus} GPUs are used: {why}.",
            "Each GPU needs its own executor, with a core and some RAM, on a cluster manager.",
        )
