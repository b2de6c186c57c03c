"""The names in a bundle that both its writer and its readers need."""

from pathlib import Path

DEFAULT_BUNDLE = Path("sparkfit-bundle")
PLAN_FILE = "plan.json"
DEFAULTS = "spark-defaults.conf"
GPU_SCRIPT = "get_gpu_resources.sh"
DRIVER_JOB = "kubernetes/driver.yaml"
EXECUTOR_POD = "kubernetes/executor-pod.yaml"
# NVIDIA's preproc/ is copied on its own, so it carries a copy of the scripts.
DROP_IN = "preproc/sparkfit"
DROP_IN_CONFIG = "preproc/DGX-2_config.sh"


def stage_file(stage: str) -> str:
    return f"stages/{stage}.conf"
