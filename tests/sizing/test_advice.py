"""What a plan says of the hardware and the data that it was made for."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import psutil
import pynvml
import pytest

import sparkfit
from sparkfit.preprocess.workspace import Workspace
from support import HUGE_DATASET, assert_finding, findings

ROOMY = {"cores": 32, "memory": "256G"}
# In the form that stand_in_nvml.c reads.
IDLE_T4 = "Tesla T4,GPU-aa11,15360,14900,7,5,0,0,-1,0;"
BUSY_T4 = "Tesla T4,GPU-aa22,15360,1024,7,5,0,0,-1,0;"


@pytest.mark.parametrize(
    ("options", "id", "severity", "facts"),
    [
        ({"gpus": "1xT4,1xL4"}, "mixed-gpus", "warning", ["T4", "L4"]),
        ({"gpus": "T4"}, "driver-unknown", "info", ["--driver-version"]),
        ({"frequency_limit": 7}, "cardinalities-estimated", "info", [7]),
        ({"input": "hdfs://head/days"}, "input-unseen", "info", ["hdfs://head/days", "criteo"]),
        ({"gpus": "T4", "manager": "kubernetes"}, "image-local", "warning", ["container.image"]),
        ({"memory": "1G"}, "does-not-fit", "error", ["1 GiB", "--memory"]),
    ],
)
def test_a_plan_says_what_it_rests_on(options, id, severity, facts):
    status, found = findings("generate", **ROOMY | {"gpus": 0} | options)
    assert status == (severity == "error")
    assert_finding(found, id, severity, *facts)


def test_a_disk_that_cannot_hold_the_job(tmp_path):
    Path("disk").mkdir()
    Path("huge.toml").write_text(HUGE_DATASET)
    status, found = findings("generate", **ROOMY, gpus=0, dataset="huge.toml", output="disk")
    assert status == 1
    assert_finding(found, "disk-too-small", "error", tmp_path / "disk", "--output")


@pytest.mark.parametrize(("holder", "short"), [("scratch", "output"), ("home", "scratch")])
def test_an_unfinished_run_frees_room_only_on_the_disk_that_holds_it(holder, short):
    (folder := getattr(Workspace.of("out", "tmp"), holder)).mkdir(parents=True)
    with (folder / "sparse").open("wb") as file:
        file.truncate(2**40)
    disks = {"disk": "100G", "scratch_disk": "100G", "output": "out", "scratch": "tmp"}
    plan = sparkfit.plan(**ROOMY, gpus=0, **disks)
    (small,) = (each for each in plan.findings if each.id == "disk-small")
    assert f"for {short}," in small.message


def test_ram_that_other_processes_hold(monkeypatch):
    crowded = psutil.virtual_memory()._replace(available=100 * 2**20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: crowded)
    status, found = findings("generate", gpus=0, dataset="criteo-kaggle")
    assert status == 0
    assert_finding(found, "ram-in-use", "warning", "--memory")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    path = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    source = Path(__file__).parents[1] / "hardware" / "stand_in_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    return ctypes.CDLL(path)


@pytest.fixture
def driver(library, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def driver(devices="", start=pynvml.NVML_SUCCESS):
        monkeypatch.setenv("STAND_IN_GPUS", devices)
        monkeypatch.setenv("STAND_IN_INIT", str(start))

    return driver


@pytest.mark.parametrize(
    ("start", "id", "severity"),
    [
        (pynvml.NVML_SUCCESS, "gpu-none", "info"),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "gpu-none", "info"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "gpu-driver", "warning"),
    ],
)
def test_a_plan_for_cpus_says_why_it_has_no_gpu(driver, start, id, severity):
    driver(start=start)
    status, found = findings("generate", dataset="criteo-kaggle")
    assert status == 0
    assert_finding(found, id, severity)


def test_a_busy_gpu_is_left_out_of_a_plan(driver):
    driver(IDLE_T4 + BUSY_T4)
    status, found = findings("generate", dataset="criteo-kaggle")
    assert status == 0
    assert_finding(found, "gpu-unused", "warning", "GPU 1")


def test_a_busy_gpu_is_held_against_a_config(driver):
    driver(BUSY_T4)
    Path("job.conf").write_text("spark.master local[1]\nspark.plugins com.nvidia.spark.SQLPlugin\n")
    assert_finding(findings("dry-run", "--static", "job.conf")[1], "gpu-busy", "warning", "15 GiB")
