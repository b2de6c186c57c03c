"""NVIDIA's unmodified job, driven by a bundle."""

import json
import shutil
import sys

import pyspark
import pytest

import sparkfit
from job import oracle
from support import call, cli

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


def test_as_the_drop_in(real_data, dlrm_checkout, tmp_path):
    days, checkout = real_data / "terabyte/days", tmp_path / "DLRM"
    plan = sparkfit.plan(job="nvidia", input=days, frequency_limit=3, gpus=0, manager="local")
    shutil.copytree(dlrm_checkout, checkout)
    shutil.copytree(plan.write("bundle") / "preproc", checkout / "preproc", dirs_exist_ok=True)
    script = checkout / "preproc" / "prepare_dataset.sh"
    assert "sparkfit's drop-in" in script.read_text()  # NVIDIA's own deletes folders
    result = call(
        *(script, 3, "CPU", "Spark"),
        cwd=script.parent,
        download_dir=days,
        output_path=tmp_path / "parquet",
        conversion_intermediate_dir=tmp_path / "intermediate",
        final_output_dir=tmp_path / "binary",
    )
    check(result, tmp_path / "binary", real_data)
