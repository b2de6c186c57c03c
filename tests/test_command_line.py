import json
import sys
from pathlib import Path

import pytest

from support import SPARKFIT, call, cli

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (["detect"], {"cores", "memory_bytes", "gpus"}),
        (["profiles"], {"machines", "gpus", "datasets"}),
        (["generate"], {"format", "stages", "findings"}),
        (["dry-run", "--static"], {"findings"}),
        (["sample", "days", "--rows=100"], {"rows", "files"}),
    ],
)
def test_json_is_one_document_and_text_is_not_empty(arguments, keys):
    assert json.loads(cli(*arguments, "--json").stdout).keys() >= keys
    result = cli(*arguments)
    assert (result.exit_code, bool(result.stdout)) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["generate", "--memory=16"], "unit"),
        (["generate", "--gpus=2xT5"], "T4"),
        (["generate", "--set=oops"], "KEY=VALUE"),
        (["dry-run", "nowhere.conf"], "nowhere.conf"),
        (["dry-run", "--master=host:7077"], "spark://HOST:PORT"),
        (["diagnose", "nowhere.log"], "nowhere.log"),
        (["inspect", "nowhere"], "nowhere"),
        (["verify", "nowhere"], "nowhere"),
        (["run"], "--input"),
    ],
)
def test_a_mistake_exits_with_2_and_says_what_to_do(arguments, words):
    result = cli(*arguments)
    assert result.exit_code == 2
    assert words in result.stderr + result.stdout


def test_generate_needs_no_java_and_loads_nothing_heavy():
    result = call(sys.executable, "-X", "importtime", *SPARKFIT[1:], "generate", PATH="")
    assert result.returncode == 0
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "jinja2" in loaded
    assert not loaded & {"pyspark", "pyarrow", "numpy"}


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    built = call(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT
    )
    assert built.returncode == 0, built.stderr
    call(sys.executable, "-m", "zipfile", "-e", *tmp_path.glob("*.whl"), "site")
    program = "import sparkfit; sparkfit.plan(profile='dgx-2').write('b'); print(sparkfit.__file__)"
    result = call(sys.executable, "-c", program, PYTHONPATH=tmp_path / "site")
    assert result.stdout.startswith(str(tmp_path / "site")), result.stderr
    assert (tmp_path / "b" / "run.sh").exists()


def test_profiles_lists_instance_types_only_by_a_pattern():
    plain, some = cli("profiles").output, cli("profiles", "M6ID.*").output
    assert "dgx-2" in plain and "m6id.large" not in plain
    assert "m6id.large" in some and "dgx-2" not in some
    assert "No name matches 'm6id'" in cli("profiles", "m6id").output


def test_generate_names_a_module_that_the_bundle_lacks(tmp_path):
    (tmp_path / "shop.py").write_text("")
    (tmp_path / "main.py").write_text("import shop\n")
    given = {"script": "main.py", "input_size": "1G", "job": "custom"}
    assert "warning [module-not-shipped]" in cli("generate", **given).output
    assert "[module-not-shipped]" not in cli("generate", **given, py_files="shop.py").output
