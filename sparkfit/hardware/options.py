"""The options that describe machines."""

from dataclasses import dataclass, replace

from sparkfit.base.options import OptionSet, PathName, flag, option
from sparkfit.hardware import values
from sparkfit.hardware.model import Hardware
from sparkfit.hardware.resolve import resolve_hardware

MACHINES = "The machines"


@dataclass(frozen=True, kw_only=True)
class MachineOptions(OptionSet):
    profile: PathName | None = option(
        MACHINES, "NAME|FILE", "The hardware to plan for. Default: this machine.", places_job=True
    )
    cores: int | None = option(MACHINES, "N", "Cores of each node.", places_job=True)
    memory: str | int | None = option(
        MACHINES, "SIZE", "RAM of each node, as in 251G.", places_job=True
    )
    gpus: str | int | None = option(
        MACHINES, "NxMODEL", "GPUs of each node, as in 2xT4; 0 for none.", places_job=True
    )
    nodes: int | None = option(MACHINES, "N", "The number of nodes.", places_job=True)
    driver_version: str | None = option(
        MACHINES, "VERSION", "The described machine's NVIDIA driver, as in 515.43.", places_job=True
    )

    @property
    def describes_hardware(self) -> bool:
        return not MachineOptions.declared().keys().isdisjoint(self.given())

    @property
    def describes_node(self) -> bool:
        """Whether the options leave nothing of a node's size to be looked up."""
        return bool(self.profile or (self.cores and self.memory))

    def hardware(self, base: Hardware | None = None) -> Hardware:
        """The profile, else `base`, else this machine, with the other options laid over it."""
        given = {name: getattr(self, name) for name in MachineOptions.declared()}
        found = resolve_hardware(base=base, **given)
        disks = values.disks(vars(self), flag)
        if found.is_here:  # Its free room changes by the second, so a plan holds only a stated one.
            disks = {"disk_bytes": None} | disks
        return replace(found, nodes=tuple(replace(node, **disks) for node in found.nodes))


@dataclass(frozen=True, kw_only=True)
class DiskOptions(MachineOptions):
    disk: str | int | None = option(
        MACHINES, "SIZE", "Each node's free room for the output and scratch, as in 600G."
    )
    scratch_disk: str | int | None = option(
        MACHINES, "SIZE", "Its free room for scratch, if that has its own disk."
    )
    disk_speed: str | int | None = option(
        MACHINES, "SIZE", "What its disks read or write in a second, as in 500M."
    )
