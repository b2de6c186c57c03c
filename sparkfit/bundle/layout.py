"""The names in a bundle that both its writer and its readers need."""

from pathlib import Path

DEFAULT_BUNDLE = Path("sparkfit-bundle")
DEFAULTS = "spark-defaults.conf"
GPU_SCRIPT = "get_gpu_resources.sh"
LAYERS = "layers.py"
SBATCH = "job.sbatch"
DRIVER_JOB = "kubernetes/driver.yaml"
EXECUTOR_POD = "kubernetes/executor-pod.yaml"


def stage_file(stage: str) -> str:
    return f"stages/{stage}.conf"
