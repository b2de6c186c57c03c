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
