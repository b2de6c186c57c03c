"""The real pynvml binding, against a stand-in for the driver's library."""

import ctypes
import itertools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pynvml
import pytest

import sparkfit
from sparkfit.base.files import TEMPLATES
from sparkfit.base.units import MIB
from sparkfit.hardware.detect import Limit, detect
from sparkfit.hardware.model import Gpu
from sparkfit.hardware.profiles import save_profile
from sparkfit.spark.gpu import visible_devices
from support import by_id, script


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
    assert [gpu.address for gpu in node.gpus] == ["0", "1", "2"]
    assert tuple(replace(gpu, address=None) for gpu in node.gpus) == (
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


def test_mig_instances_replace_their_parent_and_the_largest_come_first(machine):
    node, _ = machine(MIG)
    assert [(gpu.uuid, gpu.memory_bytes // MIB, gpu.mig) for gpu in node.gpus] == [
        ("MIG-1111", 19968, True),
        ("GPU-aa11", 15360, False),
        ("MIG-2222", 4864, True),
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


def slices(count, parent=0, free=9700):
    names = (f"MIG-{parent}{n}" for n in range(count))
    return "".join(device("A100 MIG 1g.10gb", name, 9728, free, parent=parent) for name in names)


def a100(name, mig=0):
    return device("A100", f"GPU-{name}", 81920, 81000, cc="8,0", mig=mig)


WHOLE, DIVIDED = a100("b") + a100("c"), a100("a", mig=1)
BUSY_SLICE = device("A100 MIG 1g.10gb", "MIG-busy", 9728, 300, parent=0)
TWIN = device("A100 MIG 1c.2g.20gb", "MIG-twin", 9728, 9700, mode=1, parent=0)
OLD, NEW = "550.54.15", "570.86.15"


@pytest.fixture
def planned(machine, monkeypatch):
    def planned(devices, driver=OLD, visible=None, **options):
        machine(devices)
        monkeypatch.setenv("STAND_IN_DRIVER", driver)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr("sparkfit.hardware.detect.core_limits", lambda *_: [Limit(32, "host")])
        ram = [Limit(512 * 1024 * MIB, "host")]
        monkeypatch.setattr("sparkfit.hardware.detect.memory_limits", lambda *_: ram)
        plan = sparkfit.plan(job="custom", input_size="100G", **options)
        return plan, visible_devices(plan.hardware.nodes[0], plan.site.manager.in_driver)

    return planned


def offered(tmp_path, devices, driver, visible, ordinals=None):
    """What the discovery script offers, by a stand-in for nvidia-smi on the same machine."""
    rows = [each.split(",") for each in devices.split(";")[:-1]]
    cards, listed = [row for row in rows if row[8] == "-1"], ""
    for index, (name, uuid, *_) in enumerate(cards):
        listed += f"GPU {index}: {name} (UUID: {uuid})\n"
        listed += "".join(f"  MIG Device 0: (UUID: {r[1]})\n" for r in rows if r[8] == str(index))
    answers = f"-L) echo '{listed}' ;; *index) seq 0 {len(cards) - 1} ;; *) echo {driver} ;;"
    script(tmp_path / "bin/nvidia-smi", f"case $1 in {answers} esac")
    given = {"CUDA_VISIBLE_DEVICES": visible, "PLANNED_GPUS": ordinals}
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"} | {k: v for k, v in given.items() if v}
    said = subprocess.check_output(["bash", TEMPLATES / "get_gpu_resources.sh"], env=env)
    return tuple(map(int, json.loads(said)["addresses"]))


@pytest.mark.parametrize(
    ("devices", "driver", "visible", "exported", "ordinals"),
    [
        (DIVIDED + WHOLE + slices(3), OLD, None, "GPU-b,GPU-c", (0, 1)),
        (WHOLE + DIVIDED + slices(3, 2), OLD, None, "GPU-b,GPU-c", (0, 1)),
        (DIVIDED + WHOLE + slices(2), NEW, None, "GPU-b,GPU-c,MIG-00,MIG-01", (0, 1, 2, 3)),
        (DIVIDED + WHOLE + slices(3), OLD, "2,0", "GPU-c", (0,)),
        (MIG, OLD, None, "MIG-1111", (0,)),  # which is larger than the whole T4
        (DIVIDED + BUSY_SLICE + slices(2), OLD, None, "MIG-00", (0,)),
        (DIVIDED + slices(3), OLD, None, None, (0,)),
        (DIVIDED + slices(3), NEW, None, None, (0, 1, 2)),
        (DIVIDED + slices(3), NEW, "MIG-02,MIG-01", None, (0, 1)),
        (DIVIDED + slices(1) + TWIN, NEW, None, None, (0,)),
        (BUSY_T4 + T4, OLD, None, None, (1,)),
    ],
    ids=itertools.count(),
)
def test_a_worker_offers_the_gpus_that_its_executors_can_open(
    planned, tmp_path, devices, driver, visible, exported, ordinals
):
    plan, value = planned(devices, driver, visible, manager="standalone")
    assert (value, plan.offers[0].gpus) == (exported, ordinals)
    assert plan.stages[0].executors == len(ordinals)
    listed = " ".join(map(str, ordinals))
    assert offered(tmp_path, devices, driver, value or visible, listed) == ordinals


@pytest.mark.parametrize(("driver", "count"), [(OLD, 1), (NEW, 5)])
def test_the_discovery_script_counts_mig_instances_as_cuda_does(tmp_path, driver, count):
    assert len(offered(tmp_path, DIVIDED + WHOLE + slices(3), driver, None)) == count


@pytest.mark.parametrize(
    ("devices", "visible", "exported"),
    [
        (T4 + BUSY_T4, None, None),
        (BUSY_T4 + T4, None, "1"),
        (L4 + BUSY_T4 + T4, "1,2", "2"),
        (L4 + BUSY_T4 + T4, "GPU-aa22,GPU-aa11", "2"),
        (DIVIDED + WHOLE + slices(3), None, "GPU-b"),
    ],
    ids=itertools.count(),
)
def test_local_mode_is_shown_the_gpu_that_the_plan_chose(planned, devices, visible, exported):
    assert planned(devices, NEW, visible, manager="local")[1] == exported


def test_a_mixed_machine_keeps_its_choice_in_a_profile_and_in_part(planned):
    devices = DIVIDED + WHOLE + slices(3)
    assert planned(devices, gpus=1, manager="standalone")[1] == "GPU-b"
    save_profile(detect({}), "mixed.toml")
    assert planned("", profile="mixed.toml")[1] == "GPU-b,GPU-c"


@pytest.mark.parametrize("options", [{"nodes": 2}, {"manager": "slurm"}], ids=str)
def test_the_uuids_of_this_machine_are_not_given_to_others(planned, options):
    plan, value = planned(DIVIDED + WHOLE + slices(3), **options)
    assert (value, plan.stack.rapids) == (None, None)
    assert "UUID" in by_id(plan.findings)["gpu-unused"]["message"]
