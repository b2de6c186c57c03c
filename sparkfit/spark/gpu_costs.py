"""What the RAPIDS plugin gains and takes, fitted to published runs of queries on Parquet.

docs/model.md names those runs.
"""

from sparkfit.base.units import GIB
from sparkfit.hardware.model import Gpu

GPU_CORES = 35  # A T4 runs Spark's operators as fast as this many cores.
HOST_SHARE = 0.125  # This share of their work, such as reading files, stays on the CPUs.
GPU_START = 35.0  # The seconds that an application takes to load the plugin and its kernels.
GPU_COPIES = 4  # documented: the plugin budgets 4 batches for each task
_TASK_FLOOR, _TASK_COPIES = 1.1 * GIB, 1.3  # A scan holds this much, and so many batches.
# By NVIDIA's scores for operators, an A10G is 1.25 times a T4, and an A100 1.55 times.
_T4_BYTES, _VRAM_EXPONENT, _MOST_OVER_T4 = 15 * GIB, 0.45, 1.55


def gpu_cores(card: Gpu) -> float:
    """How many cores this GPU is as fast as. Its VRAM stands for its class."""
    return float(GPU_CORES * min(_MOST_OVER_T4, (card.memory_bytes / _T4_BYTES) ** _VRAM_EXPONENT))


def slot_speed(tasks: int, cores_of_gpu: float) -> float:
    """How many cores' work each of an executor's slots does. Its GPU or its CPUs bound that."""
    return min(cores_of_gpu / tasks, 1 / HOST_SHARE)


def task_vram(batch: float) -> int:
    """A task's peak. Below about 400 MiB, a smaller batch frees less than the plugin budgets."""
    return int(max(GPU_COPIES * batch, _TASK_FLOOR + _TASK_COPIES * batch))
