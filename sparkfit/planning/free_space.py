"""Whether the disks and the RAM that are free just now hold a plan."""

import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware
from sparkfit.locations import is_url, local_path, nearest_existing
from sparkfit.model.plan import Paths, Plan
from sparkfit.units import human, itemised


class Folder(NamedTuple):
    """A folder in which the job writes `size` bytes, and the disk that it is on."""

    role: str
    path: str
    size: int
    device: object
    free: int


def while_planning(plan: Plan, hardware: Hardware) -> Iterator[Finding]:
    """The warnings do not say how much is free, so that plan.json does not change with that."""
    sizes = (plan.scratch_bytes, plan.output_bytes)
    if plan.work.own:  # Its sizes are assumed, so a lack of room is not certain.
        for each in check_disks(plan.paths, *sizes, hardware.is_here):
            yield Finding.warning("disk-small", each.message, each.fix)
    elif not is_url(plan.paths.input):  # whose size is not known
        yield from check_disks(plan.paths, *sizes, hardware.is_here)
    disks = [node.disk_bytes or 0 for node in hardware.machines]
    needed = plan.scratch_bytes + plan.output_bytes
    named = plan.paths.output or plan.paths.scratch or plan.site.manager.runs_image  # on a claim
    if not named and 0 < sum(disks) < needed:
        has = "is free here" if hardware.is_here else f"its local disks hold ({human(sum(disks))})"
        needs = f"needs {human(sizes[0])} of scratch and {human(sizes[1])} for its output"
        flags = "--output and --scratch"
        if plan.work.own:
            needs, flags = f"may need {human(needed)} for its shuffle files", "--scratch"
        fix = f"Name a disk that has the room with {flags}."
        yield Finding.warning("disk-small", f"The job {needs}, more than {has}.", fix)
    yield from check_free_ram(plan.peak_ram_bytes, hardware)


def check_free_ram(peak_bytes: int, hardware: Hardware) -> Iterator[Finding]:
    if (hardware.nodes[0].available_bytes or peak_bytes) < peak_bytes:
        message = f"Other processes leave less RAM free than the plan's peak, {human(peak_bytes)}."
        fix = "Stop them, or plan for what `sparkfit detect` shows as available, with --memory."
        yield Finding.warning("ram-in-use", message, fix)


def check_disks(paths: Paths, scratch: int, output: int, here: bool) -> list[Finding]:
    """Check the disks that the user named. Scratch is beside the output unless it is named too.

    If the plan is for another machine, only folders that also exist here are checked.
    """
    scratch += output if is_url(paths.output) else 0  # it is uploaded from there
    folders = []
    for role, location, size in (
        ("scratch", paths.scratch or paths.output, scratch),
        ("output", paths.output, output),
    ):
        path = local_path(location) if location else None
        if path and (here or nearest_existing(path) == path):
            disk = nearest_existing(path)
            folders.append(
                Folder(role, str(path), size, disk.stat().st_dev, shutil.disk_usage(disk).free)
            )
    # Measuring an earlier run's files is slow, so it is done only if the room is lacking.
    return check_room(folders) and check_room(folders, held_by_earlier_run(paths))


def check_room(folders: Sequence[Folder], held: int = 0) -> list[Finding]:
    """Check each disk against all the folders on it. `held` bytes count as free."""
    findings = []
    for device in dict.fromkeys(folder.device for folder in folders):
        shared = [folder for folder in folders if folder.device == device]
        sizes, free = {each.role: each.size for each in shared}, shared[0].free + held
        if (needed := sum(sizes.values())) > free:
            message = (
                f"The disk of {shared[0].path} has {human(free)} free, and the job needs "
                f"{human(needed)} there ({itemised(sizes)}): {human(needed - free)} short."
            )
            fix = f"Free that much, or move --{' or --'.join(sizes)} to a larger disk."
            findings.append(Finding.error("disk-too-small", message, fix))
    return findings


def held_by_earlier_run(paths: Paths) -> int:
    """The bytes that an unfinished run of this job holds, which resuming does not need again."""
    from sparkfit.job.workspace import Workspace

    if not paths.output or is_url(paths.scratch or paths.output):  # no folder holds its work
        return 0
    return Workspace.of(paths.output, paths.scratch).size()
