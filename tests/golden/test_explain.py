"""All that `generate --explain` prints. SPARKFIT_UPDATE_GOLDEN=1 writes the files again."""

import os
from pathlib import Path

import pytest

from support import TWO_T4, cli

MACHINES = {
    "cpu": {"cores": 16, "memory": "64G", "gpus": 0, "spark_version": "4.0.1"},
    "gpu": {**TWO_T4, "spark_version": "3.5.6", "frequency_limit": 3},
    "gpu-nvidia": {**TWO_T4, "spark_version": "3.5.6", "frequency_limit": 2, "job": "nvidia"},
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_whole_output(name):
    golden, result = (
        Path(__file__).with_name(f"{name}.txt"),
        cli("generate", "--explain", **MACHINES[name]),
    )
    if os.environ.get("SPARKFIT_UPDATE_GOLDEN"):
        golden.write_text(result.stdout)
    assert (result.exit_code, result.stdout) == (0, golden.read_text())
