"""NVIDIA's config files, and commands that submit its job."""

from pathlib import Path

import pytest

from sparkfit.configs import nvidia
from sparkfit.configs.forms import read_configs
from support import assert_finding, findings

CONFIG = """export TOTAL_CORES=80
export NUM_EXECUTOR_CORES=$((TOTAL_CORES / 16))
export DRIVER_MEMORY=32
export EXECUTOR_MEMORY=64
"""


def read(text):
    Path("config.sh").write_text(text)
    [submission], _ = read_configs([Path("config.sh")])
    return submission


def test_a_config_runs_every_stage_with_the_run_scripts_settings():
    job = read(CONFIG)
    assert (job.conf["spark.executor.cores"], job.conf["spark.executor.memory"]) == ("5", "64g")
    stages = nvidia.stages(job.spec, on_gpu=True)
    assert [each["spark.task.cpus"] for each in stages.values()] == ["1", "3", "1", "1"]


def test_some_of_its_variables_do_not_make_a_config():
    assert not nvidia.runs_job(read(CONFIG.replace("DRIVER_", "OTHER_")).spec)


@pytest.mark.parametrize(
    ("arguments", "stage"),
    [
        ("--mode=generate_models", "dictionary"),
        ("--mode transform --output_folder $OUT/test", "test"),
        ("--mode transform", "train"),
    ],
)
def test_the_jobs_arguments_tell_its_stage(arguments, stage):
    job = read(f"spark-submit --driver-memory 2g $DIR/spark_data_utils.py {arguments}")
    assert list(nvidia.stages(job.spec, on_gpu=False)) == [stage]


def test_a_config_for_a_larger_machine_fails_on_its_line():
    Path("config.sh").write_text(CONFIG)
    _, found = findings("dry-run", "--static", "config.sh", cores=16, memory="2T", gpus="2xT4")
    assert_finding(found, "too-few-cores", "error", "config.sh:1")
