"""Each start is a process of its own, as a worker is."""

import os
import sys
from pathlib import Path

import pytest

from sparkfit.bundle.code import code_archive
from support import call

SCRIPT = """import sys
sys.path[:0] = sys.argv[1:]
import numpy as np
from sparkfit.preprocess.compiled import twins
twins.gather(np.array([7, 8]), np.array([1, 0]), out := np.zeros(2, int))
assert out.tolist() == [8, 7] and twins.__file__.startswith(sys.argv[1])
print(bool(twins.gather.stats.cache_hits))"""


@pytest.fixture
def was_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    code = code_archive(["sparkfit.preprocess.compiled.twins"])

    def start(name="code.zip"):
        (tmp_path / name).write_bytes(code)
        return call(sys.executable, "-c", SCRIPT, tmp_path / name).stdout.strip() == "True"

    return start


def test_a_loop_is_kept_for_an_archive_at_any_path_unless_its_file_is_unsound(was_cached):
    assert (was_cached(), was_cached("moved.zip")) == (False, True)
    [kept] = Path("cache/sparkfit").iterdir()
    kept.write_bytes(kept.read_bytes()[:-99] + bytes(99))
    assert (was_cached(), was_cached()) == (False, True)
    if not os.getuid():
        os.chown(kept, 1, 1)
        assert not was_cached()


def test_a_loop_runs_where_it_cannot_be_kept(was_cached):
    Path("cache").touch()
    assert not was_cached()
