"""Files that released versions wrote. They are never regenerated: a new format adds a folder."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

import sparkfit
from support import findings

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))


def known_then(now, stored):
    """`now` without the fields that were added since `stored` was written, at any depth."""
    if isinstance(stored, dict):
        return {key: known_then(now[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [known_then(*pair) for pair in zip(now, stored, strict=True)]
    return now


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_plan_opens_whole_and_still_makes_a_bundle(folder):
    stored, plan = json.loads((folder / "plan.json").read_text()), sparkfit.load_plan(folder)
    assert known_then(json.loads(json.dumps(asdict(plan))), stored) == stored
    assert sparkfit.dry_run(plan.write("bundle"), static=True).ok


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_outputs_record_is_understood(folder, tmp_path):
    (tmp_path / "sparkfit.json").write_bytes((folder / "sparkfit.json").read_bytes())
    (tmp_path / "model_size.json").write_text('{"_c14": 1}')
    assert "not as sparkfit.json records" in findings("verify", tmp_path)[1]["manifest"]["message"]
