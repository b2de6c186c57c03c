"""The workloads, by name. `__init__` stays empty, because tasks import a module of this package."""

from sparkfit.errors import unknown
from sparkfit.model.plan import Work
from sparkfit.workloads.builtin.workload import BUILTIN
from sparkfit.workloads.custom.workload import CUSTOM
from sparkfit.workloads.nvidia.workload import NVIDIA
from sparkfit.workloads.workload import Workload

WORKLOADS = {each.name: each for each in (BUILTIN, NVIDIA, CUSTOM)}
_BY_ENGINE = {e: each for each in WORKLOADS.values() for e in (each.cpu_engine, each.gpu_engine)}


def workload_of(work: Work) -> Workload:
    if work.engine not in _BY_ENGINE:
        raise unknown("engine", work.engine, _BY_ENGINE)
    return _BY_ENGINE[work.engine]
