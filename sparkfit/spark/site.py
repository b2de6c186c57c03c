"""Where a job runs, and how much of each machine Spark may have."""

from dataclasses import dataclass

from sparkfit.hardware.model import Hardware, Node
from sparkfit.model.plan import Containers, Manager, Plan, Stack
from sparkfit.units import GIB, MIB, round_up

# `Node.memory_bound_by` for figures that a cluster manager offers, its own needs already out.
OFFERED = "cluster manager"

# Assumed: the kernel, some page cache, and the few percent by which real RAM is below nominal.
SYSTEM_SHARE, SYSTEM_FLOOR = 0.10, 256 * MIB
# Documented (GKE's node sizing, the most demanding): kubelet's share of each band of RAM.
_KUBELET_BANDS = ((4 * GIB, 0.25), (4 * GIB, 0.20), (8 * GIB, 0.10), (112 * GIB, 0.06))
_KUBELET_REST, _EVICTION = 0.02, 100 * MIB


@dataclass(frozen=True)
class Site:
    hardware: Hardware
    stack: Stack
    manager: Manager
    containers: Containers

    @classmethod
    def of(cls, plan: Plan) -> "Site":
        return cls(plan.hardware, plan.stack, plan.manager, plan.containers)

    @property
    def contained(self) -> bool:
        """Whether the manager reserves, and enforces, an executor's whole memory."""
        return self.manager in ("yarn", "kubernetes")

    @property
    def offered(self) -> bool:
        """Whether the nodes are a manager's offers, with the driver and the daemons elsewhere."""
        return self.hardware.nodes[0].memory_bound_by == OFFERED

    def granted(self, request: int) -> int:
        return round_up(request, self.containers.step_bytes) if self.manager == "yarn" else request

    def usable_ram(self, node: Node) -> int:
        if self.offered:
            return node.memory_bytes
        reserve = max(SYSTEM_FLOOR, node.memory_bytes * SYSTEM_SHARE)
        if self.manager == "kubernetes":
            reserve = max(reserve, _kubelet_reserve(node.memory_bytes))
        return node.memory_bytes - int(reserve)


def _kubelet_reserve(ram: int) -> float:
    reserve = float(_EVICTION)
    for band, share in _KUBELET_BANDS:
        reserve += min(ram, band) * share
        ram = max(0, ram - band)
    return reserve + ram * _KUBELET_REST
