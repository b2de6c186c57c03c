import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_text
from sparkfit.base.units import GIB, MIB
from sparkfit.hardware.model import Gpu, Hardware, Node
from sparkfit.hardware.profiles import (
    gpu_names,
    load_hardware,
    machine_names,
    parse_gpus,
    save_profile,
)
from support import call

SMALL = 'cores = 4\nmemory = "16G"\n'
CLUSTER = """
driver_version = "550.120"

[[nodes]]
cores = 8
memory = "32G"

[[nodes]]
count = 3
cores = 48
memory = "192 GiB"
gpus = ["2xT4", { name = "Lab GPU", memory = "20G", compute_capability = 8.6 }]
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text, encoding="utf-8"):
        (tmp_path / "lab.toml").write_bytes(text.encode(encoding))
        return load_hardware(str(tmp_path / "lab.toml"))

    return loaded


@pytest.mark.parametrize(
    ("name", "cores", "gibibytes", "gpus", "vram"),
    [
        ("DGX-2", 96, 1536, 16, 32768),
        ("dgx-a100", 256, 2048, 8, 81920),
        ("dgx-a100-320gb", 256, 1024, 8, 40960),
        ("g4dn.12xlarge", 48, 192, 4, 15360),
        ("g2-standard-24", 24, 96, 2, 23034),
        ("standard_nc64as_t4_v3", 64, 440, 4, 15360),
    ],
)
def test_machines_that_ship(name, cores, gibibytes, gpus, vram):
    (node,) = load_hardware(name).nodes
    assert (node.cores, node.memory_bytes) == (cores, gibibytes * GIB)
    assert [gpu.memory_bytes for gpu in node.gpus] == [vram * MIB] * gpus


@pytest.mark.parametrize(
    ("name", "cores", "memory", "disk"),
    [
        ("m6id.8xlarge", 32, 128, 1769),
        ("c3-standard-44-lssd", 44, 176, 3000),
        ("Standard_L16s_v3", 16, 128, 3576),
    ],
)
def test_each_cloud_has_cpu_machines_with_a_disk(name, cores, memory, disk):
    (node,) = load_hardware(name).nodes
    assert (node.cores, node.gpus) == (cores, ())
    assert (node.memory_bytes, node.disk_bytes) == (memory * GIB, disk * GIB)


def test_every_name_finds_its_own_entry():
    assert tuple(load_hardware(name).name for name in machine_names()) == machine_names()
    assert tuple(parse_gpus(name)[0].name for name in gpu_names()) == gpu_names()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0", ""),
        ("t4", "T4"),
        ("2xT4", "T4 T4"),
        (" 2 X Tesla T4", "T4 T4"),
        ("1xT4, 1xl4", "T4 L4"),
        ("1xa100_80gb", "A100-80GB"),
    ],
)
def test_gpu_lists(text, names):
    assert [gpu.name for gpu in parse_gpus(text)] == names.split()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "2xT4"),
        ("2x", "2x"),
        ("-1xT4", "2xT4"),
        ("2xV100", "V100-32GB"),
        ("999999xT4", "to 128"),
        ("100xT4,100xL4", "to 128"),
    ],
)
def test_bad_gpu_lists(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse_gpus(text)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("dgx-a10", "dgx-a100"), ("nowhere.toml", "Cannot read"), ("x" * 999, "Unknown machine")],
)
def test_unknown_machines(name, complaint):
    with pytest.raises(UsageError, match=complaint):
        load_hardware(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_machine(load, encoding):
    text = (
        'cores = 88\r\nmemory = "251G"\r\ngpus = "2xT4"\r\ndriver_version = "515.43"\r\nnodes = 4'
    )
    expected = Node(88, 251 * GIB, parse_gpus("2xT4"), count=4, driver_version="515.43")
    assert load(text, encoding) == Hardware("lab", (expected,))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Zoé €", "utf-16"), ("Ã©", "utf-8"), ("cR1e\u0e71T1", "utf-8")],
)
def test_a_name_survives_its_encoding(load, name, encoding, end):
    assert load(f'# é\nname = "{name}"\n{SMALL}'.replace("\n", end), encoding).name == name


def test_a_byte_that_is_not_utf8_is_refused_outside_a_comment(load):
    assert load(f'# é\nname = "Zoe"\n{SMALL}', "cp1252").name == "Zoe"
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load(f'name = "Zoé"\n{SMALL}', "cp1252")


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, encoding, text):
    (path := tmp_path_factory.mktemp("text") / "lab.toml").write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_figures_in_their_other_forms(load):
    text = f"""format = "1"\ncores = " 016"\nmemory = {GIB}\nnodes = "2"\ndriver_version = 535
        gpus = {{ name = "T4", count = "2", compute_capability = "7.5" }}"""
    assert load(text).nodes == (Node(16, GIB, parse_gpus("2xT4"), 2, "535"),)
    assert load(SMALL + "gpus = 0").nodes[0].gpus == ()


def test_planning_from_shipped_files_imports_no_slow_reader():
    arguments = ["-m", "sparkfit", "generate", "--profile", "dgx-2"]
    result = call(sys.executable, "-X", "importtime", *arguments)
    assert result.returncode == 0
    assert "javaproperties" not in result.stderr


def test_unequal_nodes_and_an_unlisted_gpu(load):
    machines = load(CLUSTER).machines
    assert [(node.cores, len(node.gpus)) for node in machines] == [(8, 0), *[(48, 3)] * 3]
    assert machines[1].gpus[2] == Gpu("Lab GPU", 20 * GIB, compute_capability=8.6)
    assert {node.driver_version for node in machines} == {"550.120"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "cores is missing"),
        ("cores = 4\nmemory = 251", "with its unit"),
        ('cores = true\nmemory = "4G"', "whole number"),
        (SMALL + "format = 2\nnew_key = 1", "Upgrade sparkfit"),
        (SMALL + "new_key = 1\nformat = 2", "Upgrade sparkfit"),
        ("\0\1\2\3", "save it as UTF-8"),
        (SMALL + "node = 2", "Did you mean nodes"),
        (SMALL + "nodes = [{}, { cores = 0 }]", "lab.toml, node 2: cores is 0. Give a whole"),
        (SMALL + 'gpu = "T4"', "Did you mean gpus"),
        (SMALL + "gpus = 2", "a count and a model"),
        (SMALL + 'gpus = [{ name = "Mine" }]', "memory is missing"),
        (SMALL + 'gpus = [{ name = "T4", mig = 1 }]', "true or false"),
        (SMALL + "driver_version = 550.120", "in quotes"),
        (SMALL + "disk = 900", "not a size"),
        (SMALL + "nodes = []", "nodes is 0"),
        (SMALL + 'name = "a\\nb"', "one line"),
        (SMALL + "rates = { parse = nan }", "rates"),
    ],
)
def test_bad_profiles(load, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        load(text)


def test_a_saved_profile_reads_back(load, tmp_path):
    rates = {"ingest.rows": 1.25e6, "start up": 1e-7}
    odd = {"name": 'a "b" \\ $é', "rates": rates}
    for hardware in (replace(load(CLUSTER), **odd), replace(load_hardware("dgx-spark"), **odd)):
        save_profile(hardware, tmp_path / "saved.toml")
        assert load_hardware(tmp_path / "saved.toml") == hardware
    assert {path.name for path in tmp_path.iterdir()} == {"lab.toml", "saved.toml"}


def test_momentary_figures_are_not_saved(tmp_path):
    gpu = Gpu("Tesla T4", 15109 * MIB, compute_capability=7.5, mode="exclusive")
    lasting = Node(2, 8 * GIB + 1, (gpu,))
    now = replace(lasting, gpus=(replace(gpu, free_bytes=1),), available_bytes=2, disk_bytes=3)
    save_profile(Hardware("here", (now,), detected=True), tmp_path / "here.toml")
    assert load_hardware(tmp_path / "here.toml") == Hardware("here", (lasting,))


def test_other_files_are_not_replaced(tmp_path):
    (other := tmp_path / "pyproject.toml").write_text("[project]")
    for path in (other, tmp_path, tmp_path / "no" / "folder.toml"):
        with pytest.raises(UsageError, match="Choose another"):
            save_profile(load_hardware("dgx-2"), path)
    assert other.read_text() == "[project]"
