import pytest

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB
from sparkfit.hardware import options as machine
from sparkfit.hardware.model import Gpu, Hardware, Node

T4 = Gpu("Tesla T4", 15 * GIB, free_bytes=14 * GIB)
NODE = Node(16, 64 * GIB, (T4, T4), 1, "515.43", available_bytes=50 * GIB, disk_bytes=GIB)
HERE = Hardware("here", (NODE,), detected=True, notes=(Finding("gpu-hidden", "info", ""),))


def resolve_hardware(profile=None, base=None, **options):
    return machine.resolve_hardware(machine.MachineOptions.of(profile=profile, **options), base)


@pytest.fixture(autouse=True)
def detection(monkeypatch):
    monkeypatch.setattr("sparkfit.hardware.detect.detect", lambda: HERE)


def test_no_option_gives_this_machine():
    assert resolve_hardware() == HERE
    assert HERE.is_here


def test_a_part_of_this_machine():
    hardware = resolve_hardware(memory="4G", gpus="1")
    (node,) = hardware.nodes
    assert (hardware.is_here, hardware.detected) == (True, False)
    assert (node.cores, node.memory_bytes, node.available_bytes) == (16, 4 * GIB, 4 * GIB)
    assert (node.gpus, node.driver_version, node.memory_bound_by) == ((T4,), "515.43", "option")


@pytest.mark.parametrize("options", [{"cores": 17}, {"memory": 65 * GIB}, {"gpus": "1xL4"}])
def test_another_machine_inherits_nothing_momentary(options):
    hardware = resolve_hardware(**options)
    (node,) = hardware.nodes
    assert not hardware.is_here
    assert {node.available_bytes, node.disk_bytes, node.driver_version} == {None}
    assert {gpu.free_bytes for gpu in node.gpus} == {None}


def test_several_machines_like_this_one():
    hardware = resolve_hardware(nodes=3)
    assert not hardware.is_here
    assert [node.driver_version for node in hardware.machines] == ["515.43"] * 3


@pytest.mark.parametrize("gpus", ["2xT4", "0", 0])
def test_a_full_description_detects_nothing(monkeypatch, gpus):
    monkeypatch.setattr("sparkfit.hardware.detect.detect", None)
    (node,) = resolve_hardware(cores=88, memory="251G", gpus=gpus, driver_version="535.10").nodes
    assert (node.cores, node.memory_bytes, node.driver_version) == (88, 251 * GIB, "535.10")


def test_asking_for_no_gpu_drops_the_notes_on_gpus():
    assert resolve_hardware(gpus=0).notes == ()
    assert resolve_hardware(cores=1).notes == HERE.notes


def test_a_profile_outranks_the_base():
    (node,) = resolve_hardware("dgx-2", gpus=4, base=HERE).nodes
    assert (node.cores, [gpu.name for gpu in node.gpus]) == (96, ["V100-32GB"] * 4)


def test_unequal_nodes():
    base = Hardware("lab", (Node(8, GIB), Node(16, GIB, count=2)))
    assert [node.cores for node in resolve_hardware(cores=4, base=base).machines] == [4] * 3
    with pytest.raises(UsageError, match="unequal"):
        resolve_hardware(nodes=5, base=base)


def test_unified_memory_follows_the_ram():
    assert resolve_hardware("dgx-spark", memory="32G").nodes[0].gpus[0].memory_bytes == 32 * GIB


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cores": 0}, "--cores is 0.*1 to 8192"),
        ({"nodes": 10**9}, "1 to 10000"),
        ({"memory": "251"}, "unit"),
        ({"memory": 251}, "unit"),
        ({"memory": "0G"}, "from 1 MiB"),
        ({"gpus": -1}, "0 to 128"),
        ({"gpus": "3"}, "3xT4"),
        ({"driver_version": "12.2"}, "nvidia-smi"),
        ({"driver_version": "515.43; ls"}, "nvidia-smi"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        resolve_hardware(**options)
