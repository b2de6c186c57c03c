"""What NVIDIA's run scripts add to its config files, at DeepLearningExamples 729963d."""

from sparkfit.spark import conf as key
from sparkfit.workloads.nvidia.sizing import STAGES

# One value for every stage, or one each for dictionary, train, test and validation.
_Script = dict[str, str | tuple[str, str, str, str]]
_CPU: _Script = {key.SPLIT: "1g", key.MAX_RESULT: "2g", key.PARTITIONS: ("600", "600", "30", "30")}
_DGX_2: _Script = _CPU | {
    "spark.plugins": key.PLUGIN,
    key.EXECUTOR_GPUS: "1",
    key.TASK_GPUS: "0.01",
    key.TASK_CPUS: ("1", "3", "1", "1"),
    key.GPU_TASKS: "2",
    key.BATCH_ROWS: "4000000",
    key.PINNED: "16g",
    key.BROADCAST: "1g",
}
_DGX_A100: _Script = _DGX_2 | {
    key.TASK_GPUS: ("0.01", "0.5", "1", "1"),
    key.TASK_CPUS: ("1", "16", "32", "32"),
    key.GPU_TASKS: ("2", "2", "1", "1"),
    key.PARTITIONS: "600",
}


def script(on_gpu: bool, config_name: str) -> dict[str, dict[str, str]]:
    """Each stage's settings, from the script that reads a config of this name."""
    chosen = (_DGX_A100 if "DGX-A100" in config_name else _DGX_2) if on_gpu else _CPU
    return {
        stage: {name: each if isinstance(each, str) else each[at] for name, each in chosen.items()}
        for at, stage in enumerate(STAGES)
    }
