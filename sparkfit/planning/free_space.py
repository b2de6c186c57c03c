"""Whether the disks and the RAM that are free just now hold a plan."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware
from sparkfit.locations import is_url, local_path, nearest_existing
from sparkfit.model.plan import Paths, Plan
from sparkfit.units import human

_NAME_A_DISK = "Name a disk that has the room with --output and --scratch."


def while_planning(plan: Plan, hardware: Hardware) -> Iterator[Finding]:
    """The warnings do not say how much is free, so that plan.json does not change with that."""
    if not is_url(plan.paths.input):  # whose size is not known
        yield from check_disks(plan.paths, plan.scratch_bytes, plan.output_bytes, hardware.is_here)
    disks = [node.disk_bytes or 0 for node in hardware.machines]
    needed = plan.scratch_bytes + plan.output_bytes
    named = plan.paths.output or plan.paths.scratch or plan.site.manager.runs_image  # on a claim
    if not named and 0 < sum(disks) < needed:
        has = "is free here" if hardware.is_here else f"its local disks hold ({human(sum(disks))})"
        message = (
            f"The job needs {human(plan.scratch_bytes)} of scratch and {human(plan.output_bytes)} "
            f"for its output, more than {has}."
        )
        yield Finding("disk-small", "warning", message, _NAME_A_DISK)
    yield from check_free_ram(plan.peak_ram_bytes, hardware)


def check_free_ram(peak_bytes: int, hardware: Hardware) -> Iterator[Finding]:
    if (hardware.nodes[0].available_bytes or peak_bytes) < peak_bytes:
        message = f"Other processes leave less RAM free than the plan's peak, {human(peak_bytes)}."
        fix = "Stop them, or plan for what `sparkfit detect` shows as available, with --memory."
        yield Finding("ram-in-use", "warning", message, fix)


def check_disks(paths: Paths, scratch: int, output: int, here: bool) -> Iterator[Finding]:
    """Check the disks that the user named. Scratch is beside the output unless it is named too.

    If the plan is for another machine, only folders that also exist here are checked.
    """
    scratch += output if is_url(paths.output) else 0  # it is uploaded from there
    disks: dict[int, dict[str, tuple[Path, int]]] = defaultdict(dict)
    for role, location, size in (
        ("scratch", paths.scratch or paths.output, scratch),
        ("output", paths.output, output),
    ):
        path = local_path(location) if location else None
        if path and (here or nearest_existing(path) == path):
            disks[nearest_existing(path).stat().st_dev][role] = path, size
    for roles in disks.values():
        path = next(iter(roles.values()))[0]
        needed = sum(size for _, size in roles.values())
        free = shutil.disk_usage(nearest_existing(path)).free
        if needed > free and needed > free + (held := held_by_earlier_run(paths)):
            parts = " + ".join(f"{role} {human(size)}" for role, (_, size) in roles.items())
            yield Finding(
                "disk-too-small",
                "error",
                f"The disk of {path} has {human(free + held)} free, and the job needs "
                f"{human(needed)} there ({parts}): {human(needed - free - held)} short.",
                f"Free that much, or move --{' or --'.join(roles)} to a larger disk.",
            )


def held_by_earlier_run(paths: Paths) -> int:
    """The bytes that an unfinished run of this job holds, which resuming does not need again."""
    from sparkfit.job.workspace import Workspace

    if not paths.output or is_url(paths.scratch or paths.output):  # no folder holds its work
        return 0
    return Workspace.of(paths.output, paths.scratch).size()
