"""Whether disks hold what a job puts on them, be they described, found here or probed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from sparkfit.base.findings import Finding
from sparkfit.base.units import human, itemised


@dataclass(frozen=True)
class Volume:
    """One disk, and what the job puts there."""

    name: str  # for people
    device: object  # It tells one disk from another.
    free: int | None
    sizes: dict[str, int]  # by role, which is scratch or output
    freed: int = 0  # of scratch, before the output is whole
    is_local: bool = False  # It has only one machine's shuffle files.

    @property
    def at_peak(self) -> dict[str, int]:
        """What each role takes when the disk is at its fullest."""
        freed = {"scratch": self.freed} if "output" in self.sizes else {}
        return {role: size - freed.get(role, 0) for role, size in self.sizes.items()}

    @property
    def short(self) -> int:
        return 0 if self.free is None else max(0, sum(self.at_peak.values()) - self.free)


def joined(
    volumes: Iterable[Volume], freed: int, held: Callable[[], Mapping[str, int]]
) -> Iterator[Volume]:
    """Make one volume of those that are on one device.

    What an unfinished run holds counts as free. `held` is slow, so it is called only if needed.
    """
    by_device: dict[object, Volume] = {}
    for each in volumes:
        first = by_device.get(each.device, each)
        by_device[each.device] = replace(first, sizes=first.sizes | each.sizes, freed=freed)
    for each in by_device.values():
        more = sum(size for role, size in held().items() if role in each.sizes) if each.short else 0
        yield each if each.free is None else replace(each, free=each.free + more)


def judge(volumes: Iterable[Volume], *, is_certain: bool) -> Iterator[Finding]:
    """A lack of room is certain if the job's size is known, and its named folders were measured."""
    for each in (each for each in volumes if each.short):
        apart = f" Apart, they take {itemised(each.sizes)}." if each.at_peak != each.sizes else ""
        yield Finding(
            "disk-too-small" if is_certain else "disk-small",
            "error" if is_certain else "warning",
            f"The job needs {human(sum(each.at_peak.values()))} for {' and '.join(each.sizes)}, "
            f"and {each.name} has {human(each.free or 0)} free: {human(each.short)} short.",
            f"Free that much, or move --{' or --'.join(each.sizes)} to a larger disk.{apart}",
        )
