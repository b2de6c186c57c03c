"""Whether the disks and the RAM that are free just now hold a plan."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparkfit.base.findings import Finding
from sparkfit.base.units import human, itemised
from sparkfit.hardware.model import Hardware, Node
from sparkfit.launch.layers import site_local_dirs
from sparkfit.sizing.demand import Disk
from sparkfit.sizing.footprint import disk_by_machine
from sparkfit.sizing.job import Job
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.sizing.timing import disk_speeds
from sparkfit.spark import Conf, Site
from sparkfit.spark.grants import grant
from sparkfit.storage.locations import is_url, local_path, named_scratch, nearest_existing


class Folder(NamedTuple):
    """A folder in which the job writes `size` bytes, and the disk that it is on."""

    role: str
    path: str
    size: int
    device: object
    free: int


@dataclass(frozen=True)
class Room:
    """One disk of a plan, and what the job puts there."""

    sizes: dict[str, int]  # by role
    free: int | None
    name: str  # for people
    freed: int  # of scratch, before the output is whole
    is_local: bool = False  # It has only one machine's shuffle files.

    @property
    def at_peak(self) -> dict[str, int]:
        """What each role takes when the disk is at its fullest."""
        freed = {"scratch": self.freed} if "output" in self.sizes else {}
        return {role: size - freed.get(role, 0) for role, size in self.sizes.items()}

    @property
    def short(self) -> int:
        return 0 if self.free is None else max(0, sum(self.at_peak.values()) - self.free)

    def resuming(self, held: Mapping[str, int]) -> "Room":
        """Count as free what an unfinished run holds on this disk."""
        more = sum(held.get(role, 0) for role in self.sizes)
        return (
            replace(self, free=self.free + more) if self.free is not None and self.short else self
        )

    @property
    def shortfall(self) -> str:
        return (
            f"The job needs {human(sum(self.at_peak.values()))} for {' and '.join(self.sizes)}, "
            f"and {self.name} has {human(self.free or 0)} free: {human(self.short)} short."
        )

    @property
    def fix(self) -> str:
        alone = f" Apart, they take {itemised(self.sizes)}." if self.at_peak != self.sizes else ""
        return f"Free that much, or move --{' or --'.join(self.sizes)} to a larger disk.{alone}"


def rooms(plan: Plan) -> list[Room]:
    """The disks of the job's folders, and a machine's own disk if that is the one to lack room.

    The user's own job needs no shared folder, so it has only the disk of its fullest machine.
    """
    disk, spills = _disks(plan)
    found = _folder_rooms(plan, disk, sum(spills))
    local = []
    for number, (node, size) in enumerate(zip(plan.hardware.machines[1:], spills, strict=False), 2):
        free, name = _described(node, "scratch")
        local.append(Room({"scratch": size}, free, f"{name} of machine {number}", 0, is_local=True))
    by_need = sorted(found + local, key=lambda room: (-room.short, -sum(room.sizes.values())))
    if not plan.job.shares_folders:
        return by_need[:1]
    return found + [room for room in by_need[:1] if room.is_local and room.short]


def _folder_rooms(plan: Plan, disk: Disk, spilled: int) -> list[Room]:
    """The first machine's disks as they are described, or else as they are found here."""
    disks: dict[object, Room] = {}
    for role, named, size in _needs(plan.paths, disk):
        if not size or (role == "output" and is_url(named)):
            continue
        free, name = _described(plan.hardware.nodes[0], role)
        device: object = name
        if len(plan.offers) > 1:
            name += " of machine 1"
        location = named or _unnamed_folder(plan)
        if plan.site.manager.runs_image:  # The files are on a volume claim.
            device, free = None, None
        elif free is None and (folder := _folder(role, location, size, plan.has_files_here)):
            device, free = folder.device, _rounded_down(folder.free)
            name = f"the disk of {'the current folder' if location == '.' else location}"
            if (
                not plan.job.shares_folders
            ):  # If this machine sees its folder, all of them may share that.
                size += spilled
        disks.setdefault(device, Room({}, free, name, disk.freed)).sizes[role] = size
    found = list(disks.values())
    held = plan.job.held_bytes(plan.paths) if any(room.short for room in found) else {}
    return [room.resuming(held) for room in found]


def _disks(plan: Plan) -> tuple[Disk, list[int]]:
    conf, site = Conf(plan.stages[0].conf | plan.stages[0].options), plan.site
    return disk_by_machine(conf, site, plan.job, plan.paths, grant(conf, site, plan.offers))


def _described(node: Node, role: str) -> tuple[int | None, str]:
    """The room that a machine is said to have for scratch or the output, and that disk's name."""
    if role == "scratch" and node.scratch_disk_bytes is not None:
        return node.scratch_disk_bytes, "the scratch disk"
    return node.disk_bytes, "the disk"


def _unnamed_folder(plan: Plan) -> str | None:
    """Where on this machine the job is taken to write, if the options name no folder."""
    if not plan.job.shares_folders:  # A login node's temporary folder is not the other nodes'.
        named = named_scratch(None) or site_local_dirs() or os.environ.get("TMPDIR")
        return (named or "/tmp").partition(",")[0] if plan.hardware.is_here else None
    return "." if plan.has_files_here else None


def _rounded_down(free: int) -> int:
    """Round down by up to 2%, so that plan.json does not change with every file that is written."""
    spare_bits = max(0, free.bit_length() - 7)
    return free >> spare_bits << spare_bits


def while_planning(plan: Plan) -> Iterator[Finding]:
    """It is an error only if the job's size is known, and a folder that was named lacks room."""
    yield from check_sharing(plan.site, plan.job)
    is_sized = plan.job.is_modelled and not is_url(plan.paths.input)
    if is_sized and (
        errors := check_disks(plan.job, plan.paths, _disks(plan)[0], plan.has_files_here)
    ):
        yield from errors
        return
    for room in rooms(plan):
        if room.short:
            yield Finding.warning("disk-small", room.shortfall, room.fix)
        elif room.free is None and not plan.site.manager.runs_image:  # Pods get their own finding.
            message = f"The job writes {itemised(room.sizes)}, and the room for that is not known."
            fix = "Give --disk, and --scratch-disk if scratch has a disk of its own."
            yield Finding.info("disk-unknown", message, fix)


def check_sharing(site: Site, job: Job) -> Iterator[Finding]:
    """Say that several machines must share a folder, and what is assumed of that."""
    first, *others = site.hardware.machines
    if not (job.shares_folders and others):
        return
    stated = () if site.manager.runs_image else (first.scratch_disk_bytes, first.disk_bytes)
    room = " + ".join(human(size) for size in stated if size is not None)
    has = f"have {room} free and to " if room else ""
    yield Finding.info(
        "shared-folder",
        f"Input, scratch and output must be in folders that all {1 + len(others):,} machines share,"
        " as on NFS or Lustre. The machines' own disks take only shuffle files, and are not added"
        f" up: the shared storage is taken to {has}move "
        f"{speed_span(first)}.",
        "If it differs, describe it with --disk and --disk-speed.",
    )


def speed_span(node: Node) -> str:
    """The speed that is stated or assumed for its disks, for people."""
    return " to ".join(f"{human(speed)}/s" for speed in dict.fromkeys(disk_speeds(node)))


def check_free_ram(peak_bytes: int, hardware: Hardware) -> Iterator[Finding]:
    if (hardware.nodes[0].available_bytes or peak_bytes) < peak_bytes:
        message = f"Other processes leave less RAM free than the plan's peak, {human(peak_bytes)}."
        fix = "Stop them, or plan for what `sparkfit detect` shows as available, with --memory."
        yield Finding.warning("ram-in-use", message, fix)


def check_disks(job: Job, paths: Paths, disk: Disk, here: bool) -> list[Finding]:
    """Check the disks that the user named. Scratch is beside the output unless it is named too.

    If the plan is for another machine, only folders that also exist here are checked.
    """
    found = (_folder(*need, here) for need in _needs(paths, disk))
    folders = list(filter(None, found))
    # Measuring an earlier run's files is slow, so it is done only if the room is lacking.
    if not check_room(folders, disk.freed, {}):
        return []
    return check_room(folders, disk.freed, job.held_bytes(paths))


def _needs(paths: Paths, disk: Disk) -> list[tuple[str, str | None, int]]:
    return [
        ("scratch", paths.scratch or paths.output, disk.scratch),
        ("output", paths.output, disk.output),
    ]


def _folder(role: str, location: str | None, size: int, here: bool) -> Folder | None:
    path = local_path(location) if location else None
    if not (path and (here or nearest_existing(path) == path)):
        return None
    disk = nearest_existing(path)
    return Folder(role, str(path), size, disk.stat().st_dev, shutil.disk_usage(disk).free)


def check_room(folders: Sequence[Folder], freed: int, held: Mapping[str, int]) -> list[Finding]:
    """Check each disk against all the folders on it."""
    disks: dict[object, Room] = {}
    for role, path, size, device, free in folders:
        room = disks.setdefault(device, Room({}, free, f"the disk of {path}", freed))
        room.sizes[role] = size
    found = (room.resuming(held) for room in disks.values())
    return [Finding.error("disk-too-small", r.shortfall, r.fix) for r in found if r.short]
