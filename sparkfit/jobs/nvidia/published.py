"""What NVIDIA's run scripts add to its config files, at DeepLearningExamples 729963d."""

from sparkfit.jobs.nvidia.sizing import STAGES
from sparkfit.spark import keys

# The variables of its config files that stand for a Spark setting, and the unit of their numbers.
VARIABLES = {
    "TOTAL_CORES": (keys.CORES_MAX, ""),
    "NUM_EXECUTORS": (keys.INSTANCES, ""),
    "NUM_EXECUTOR_CORES": (keys.CORES, ""),
    "DRIVER_MEMORY": (keys.DRIVER_HEAP, "g"),
    "EXECUTOR_MEMORY": (keys.HEAP, "g"),
}

# One value for every stage, or one each for dictionary, train, test and validation.
_Script = dict[str, str | tuple[str, str, str, str]]
_CPU: _Script = {
    keys.SPLIT: "1g",
    keys.MAX_RESULT: "2g",
    keys.PARTITIONS: ("600", "600", "30", "30"),
}
_DGX_2: _Script = _CPU | {
    "spark.plugins": keys.PLUGIN,
    keys.EXECUTOR_GPUS: "1",
    keys.TASK_GPUS: "0.01",
    keys.TASK_CPUS: ("1", "3", "1", "1"),
    keys.GPU_TASKS: "2",
    keys.BATCH_ROWS: "4000000",
    keys.PINNED: "16g",
    keys.BROADCAST: "1g",
}
_DGX_A100: _Script = _DGX_2 | {
    keys.TASK_GPUS: ("0.01", "0.5", "1", "1"),
    keys.TASK_CPUS: ("1", "16", "32", "32"),
    keys.GPU_TASKS: ("2", "2", "1", "1"),
    keys.PARTITIONS: "600",
}


def script(on_gpu: bool, config_name: str) -> dict[str, dict[str, str]]:
    """Each stage's settings, from the script that reads a config of this name."""
    chosen = (_DGX_A100 if "DGX-A100" in config_name else _DGX_2) if on_gpu else _CPU
    return {
        stage: {name: each if isinstance(each, str) else each[at] for name, each in chosen.items()}
        for at, stage in enumerate(STAGES)
    }
