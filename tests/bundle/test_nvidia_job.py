"""NVIDIA's unmodified job, driven by a bundle."""

import json
import os
import shutil
import sys
from pathlib import Path

import pyspark
import pytest

import sparkfit
from preprocess import oracle
from support import call, cli, documented

pytestmark = [
    pytest.mark.spark,
    pytest.mark.skipif(pyspark.__version__ >= "4", reason="needs the [nvidia] extra"),
]


@pytest.fixture(autouse=True)
def _this_python(monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)


def check(result, output, real_data):
    assert result.returncode == 0, result.stderr
    assert oracle.digest(output) == json.loads((real_data / "terabyte/expected.json").read_text())
    assert cli("verify", output).exit_code == 0


def test_through_run_sh_which_stops_at_a_failed_stage_and_resumes(
    real_data, dlrm_checkout, tmp_path
):
    days, output = real_data / "terabyte/days", tmp_path / "it's $out"
    plan = sparkfit.plan(
        job="nvidia", input=days, frequency_limit=3, gpus=0, dlrm_checkout=dlrm_checkout
    )
    bundle = plan.write(tmp_path / "bundle")
    train = bundle / "stages" / "train.conf"
    planned = train.read_text()
    train.write_text("spark.executor.memory 1m\n")
    failed = call(bundle / "run.sh", days, output)
    assert failed.returncode == 1
    assert "The train stage failed" in failed.stderr
    assert not (output / "train").exists()

    train.write_text(planned)
    resumed = call(bundle / "run.sh", days, output)
    check(resumed, output, real_data)
    assert "dictionary: done earlier" in resumed.stderr


def test_the_drop_in_commands_as_documented_read_the_planned_days(
    real_data, dlrm_checkout, tmp_path
):
    (folder := tmp_path / "days").mkdir()
    for number, name in enumerate(("day_0", "day_1.csv", "day_2", "train.txt")):
        shutil.copy(real_data / f"terabyte/days/day_{number}", folder / name)
    shutil.copytree(dlrm_checkout, "DLRM")
    commands = documented("nvidia.md", "./prepare_dataset.sh")
    # NVIDIA's own script deletes folders, so it must not run if the copy has failed.
    result = call(
        *("bash", "-e", "-c", commands),
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        download_dir=folder,
        output_path=tmp_path / "parquet",
        conversion_intermediate_dir=tmp_path / "intermediate",
        final_output_dir=tmp_path / "binary",
    )
    assert result.returncode == 0, result.stderr
    assert "train.txt" in result.stderr
    sparkfit.run(folder, "ours", gpus=0)
    assert oracle.digest(tmp_path / "binary") == oracle.digest(tmp_path / "ours")
