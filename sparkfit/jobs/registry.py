"""The workloads, by name. `__init__` stays empty, because tasks import a module of this package."""

from sparkfit.base.errors import unknown
from sparkfit.jobs.builtin.job import BUILTIN
from sparkfit.jobs.custom.job import CUSTOM
from sparkfit.jobs.nvidia.job import NVIDIA
from sparkfit.sizing.job import Workload
from sparkfit.sizing.plan import Work

WORKLOADS = {each.name: each for each in (BUILTIN, NVIDIA, CUSTOM)}
_BY_ENGINE = {e: each for each in WORKLOADS.values() for e in (each.cpu_engine, each.gpu_engine)}


def workload_of(work: Work) -> Workload:
    if work.engine not in _BY_ENGINE:
        raise unknown("engine", work.engine, _BY_ENGINE)
    return _BY_ENGINE[work.engine]
