"""What the user should know about a plan beyond its settings."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding
from sparkfit.sizing.plan import Plan
from sparkfit.spark import gpu


def advise(plan: Plan) -> Iterator[Finding]:
    for node in plan.hardware.nodes:
        yield from gpu.left_out(node)
    yield from plan.job.advise(plan)
    stack = plan.stack
    if stack.rapids and not all(node.driver_version for node in plan.hardware.nodes):
        yield Finding.info(
            "driver-unknown",
            f"The NVIDIA driver is not known; this plan needs {stack.min_driver} or later.",
            "Pass --driver-version to get a plugin that an older driver can run.",
        )
    if len(kinds := {each.name for each in gpu.used(plan.site)}) > 1:
        yield Finding.warning(
            "mixed-gpus",
            f"Executors share one config, so it fits the smallest of {', '.join(sorted(kinds))}.",
            "Hide the small ones with CUDA_VISIBLE_DEVICES to use the others in full.",
        )
    gpus = sum(len(gpu.usable(node)) * node.count for node in plan.hardware.nodes)
    if (used := plan.stages[0].executors) < gpus:
        why = (
            "in local mode the driver can use only one"
            if plan.site.manager.in_driver
            else "more executors would not fit the cores and the RAM, or would be slower"
        )
        yield Finding.warning(
            "idle-gpus",
            f"{used} of {gpus} GPUs are used: {why}.",
            "Each GPU needs its own executor, with a core and some RAM, on a cluster manager.",
        )
