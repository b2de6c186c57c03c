"""The real pynvml binding, against a stand-in for the driver's library."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from sparkfit.hardware.detect import detect
from sparkfit.hardware.model import Gpu
from sparkfit.units import MIB


def device(name, uuid, total, free, cc="7,5", mode=0, mig=0, parent=-1, fault=0):
    return f"{name},{uuid},{total},{free},{cc},{mode},{mig},{parent},{fault};"


T4 = device("Tesla T4", "GPU-aa11", 15360, 14900)
BUSY_T4 = device("Tesla T4", "GPU-aa22", 15360, 300, mode=3)
L4 = device("NVIDIA L4", "GPU-bb33", 23034, 22500, cc="8,9", mode=2)
LOST = device("Tesla T4", "GPU-dead", 0, 0, fault=15)
MIG_PARENT = device("A100", "GPU-cc44", 40960, 0, cc="8,0", mig=1)
MIG = (
    MIG_PARENT
    + T4
    + device("A100 MIG 3g.20gb", "MIG-1111", 19968, 19900, parent=0)
    + device("A100 MIG 1g.5gb", "MIG-2222", 4864, 4800, parent=0)
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not (compiler := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")):
        pytest.skip("no C compiler")
    path = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("stand_in_nvml.c")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", path, source], check=True)
    return path


@pytest.fixture
def machine(library, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def detected(devices, init=0, **environ):
        monkeypatch.setenv("STAND_IN_GPUS", devices)
        monkeypatch.setenv("STAND_IN_INIT", str(init))
        hardware = detect(environ)
        return hardware.nodes[0], {note.id: note for note in hardware.notes}

    return detected


def test_the_library_is_found_as_a_driver_installs_it(library):
    code = "from sparkfit.hardware.detect import detect; print(detect({}).nodes[0].gpus[0].name)"
    environ = os.environ | {"LD_LIBRARY_PATH": str(library.parent), "STAND_IN_GPUS": T4}
    assert subprocess.check_output([sys.executable, "-c", code], env=environ) == b"Tesla T4\n"


def test_mixed_busy_and_prohibited_gpus_are_all_reported(machine):
    node, notes = machine(T4 + BUSY_T4 + L4)
    assert node.gpus == (
        Gpu("Tesla T4", 15360 * MIB, 14900 * MIB, 7.5, uuid="GPU-aa11"),
        Gpu("Tesla T4", 15360 * MIB, 300 * MIB, 7.5, "exclusive", uuid="GPU-aa22"),
        Gpu("NVIDIA L4", 23034 * MIB, 22500 * MIB, 8.9, "prohibited", uuid="GPU-bb33"),
    )
    assert (node.driver_version, notes) == ("515.43.04", {})


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("3", ""),
        ("2,1", "bb33 aa22"),
        ("0, 2,", "aa11 bb33"),
        ("0,2,-1,1", "aa11 bb33"),
        ("1,7,0", "aa22"),
        ("1,1", "aa22"),
        ("GPU-b,GPU-aa11", "bb33 aa11"),
        ("GPU-aa", ""),
        ("2,GPU-aa2", "bb33 aa22"),
    ],
)
def test_cuda_visible_devices(machine, visible, expected):
    node, notes = machine(T4 + BUSY_T4 + L4, CUDA_VISIBLE_DEVICES=visible)
    assert [gpu.uuid[4:] for gpu in node.gpus] == expected.split()
    assert f"{len(node.gpus)} of 3" in notes["gpu-hidden"].message


def test_mig_instances_replace_their_parent(machine):
    node, _ = machine(MIG)
    assert [(gpu.uuid, gpu.memory_bytes // MIB, gpu.mig) for gpu in node.gpus] == [
        ("MIG-1111", 19968, True),
        ("MIG-2222", 4864, True),
        ("GPU-aa11", 15360, False),
    ]
    assert node.gpus[0].compute_capability == 8.0


@pytest.mark.parametrize("visible", ["MIG-2222", "MIG-2", "MIG-GPU-cc44/3/0"])
def test_one_mig_instance(machine, visible):
    node, _ = machine(MIG, CUDA_VISIBLE_DEVICES=visible)
    assert [gpu.name for gpu in node.gpus] == ["A100 MIG 1g.5gb"]


def test_mig_mode_without_an_instance(machine):
    node, notes = machine(MIG_PARENT)
    assert node.gpus == ()
    assert "-mig 0" in notes["gpu-unusable"].fix


@pytest.mark.parametrize("fault", [0, 3])
def test_unified_memory_is_the_hosts(machine, fault):
    node, _ = machine(device("NVIDIA GB10", "GPU-ee55", 122570, 1000, cc="12,1", fault=fault))
    (gpu,) = node.gpus
    assert (gpu.unified, gpu.memory_bytes, gpu.compute_capability) == (
        True,
        node.memory_bytes,
        12.1,
    )


def test_a_lost_gpu_does_not_hide_the_others(machine):
    node, notes = machine(LOST + T4)
    assert [gpu.uuid for gpu in node.gpus] == ["GPU-aa11"]
    assert "GPU 0" in notes["gpu-unusable"].message


@pytest.mark.parametrize(
    ("code", "cause"),
    [(12, "not found"), (9, "not loaded"), (18, "differ"), (4, "may not open"), (999, "failed")],
)
def test_a_broken_driver_is_explained(machine, code, cause):
    node, notes = machine(T4, init=code)
    (note,) = notes.values()
    assert node.gpus == ()
    assert cause in note.message


def test_slurm_grants_fewer_gpus_than_are_in_sight(machine):
    node, notes = machine(T4 + BUSY_T4, SLURM_GPUS_ON_NODE="1", SLURM_JOB_NUM_NODES="3")
    assert (len(node.gpus), node.count) == (1, 1)
    assert set(notes) == {"gpu-slurm", "slurm-nodes"}
