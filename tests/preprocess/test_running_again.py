"""A run into a folder that holds an earlier output."""

import json
import os
import shutil
from pathlib import Path

import pytest

import sparkfit
from preprocess import oracle
from sparkfit.preprocess.output import destination
from support import assert_finding, by_id, findings, unpack

DAYS = oracle.random_days(0, [300, 200, 41])


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    days = oracle.write_days(folder / "days", DAYS[:2])
    sparkfit.run(days, folder / "out", gpus=0)
    return folder


@pytest.fixture
def run(earlier):
    """Runs the earlier job again, into a copy of its output."""
    shutil.copytree(earlier / "out", "out")
    return lambda days=earlier / "days", **more: sparkfit.run(days, "out", gpus=0, **more)


@pytest.mark.parametrize("seed", [0, 1], ids=["same job", "another job"])
@pytest.mark.parametrize("name", ["feature_spec.yaml", "train/label.bin"])
def test_an_edited_file_is_refused_even_with_its_old_size_and_time(run, monkeypatch, name, seed):
    monkeypatch.setattr(destination, "MIB", 0)  # so that these count as large files
    path = Path("out", name)
    status = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    before = oracle.contents(Path())
    with pytest.raises(sparkfit.SparkfitError, match=f"{name} changed"):
        run(seed=seed)
    assert oracle.contents(Path()) == before


def test_a_file_that_is_edited_while_the_job_runs_is_not_overwritten(run):
    def edit(event):
        if event.stage == "write":
            Path("out/feature_spec.yaml").write_text("mine")

    with pytest.raises(sparkfit.SparkfitError, match=r"feature_spec\.yaml changed"):
        run(seed=1, progress=edit)
    assert Path("out/feature_spec.yaml").read_text() == "mine"


def test_an_edited_record_is_not_believed(run):
    record = Path("out/sparkfit.json")
    record.write_text(record.read_text().replace('"train": 300', '"train": 301'))
    assert_finding(findings("verify", "out")[1], "manifest", "error", "sparkfit.json")
    with pytest.raises(sparkfit.SparkfitError, match="damaged or edited"):
        run()


def test_a_folder_that_has_the_name_for_the_dictionaries_is_left_alone(run):
    taken = Path(f"out.replaced-{json.loads(Path('out/sparkfit.json').read_text())['fingerprint']}")
    taken.mkdir()
    before = oracle.contents(Path("out/dictionaries"))
    run(frequency_limit=1)
    assert not list(taken.iterdir())
    assert oracle.contents(Path(f"{taken}-2/dictionaries")) == before


def test_a_deleted_file_is_made_again(run, earlier):
    Path("out/feature_spec.yaml").unlink()
    run()
    assert oracle.contents(Path("out")) == oracle.contents(earlier / "out")
    assert list(Path().iterdir()) == [Path("out")]


@pytest.mark.parametrize("format", [1, 2])
def test_one_more_day_is_announced_and_keeps_the_dictionaries(run, tmp_path, format):
    if format == 1:
        shutil.rmtree("out")
        unpack("format-1/output.tar.gz")
    before, events = oracle.contents(Path("out"), but=()), []
    run(oracle.write_days(tmp_path / "days", DAYS), progress=events.append)
    (kept,) = Path().glob("out.replaced-*")
    assert_finding(by_id(events[0].findings), "output-replaced", "warning", kept)
    assert ("no checksums" in by_id(events[0].findings)["output-replaced"]["message"]) == (
        format == 1
    )
    assert (events[0].stage, events[0].fraction) == ("ingest", 0)
    splits = ("train", "test", "validation", "blocks.crc32")
    assert oracle.contents(kept, but=()) == {
        name: content for name, content in before.items() if not str(name).startswith(splits)
    }
    assert oracle.actual(Path("out")) == oracle.expected(DAYS, 15)


def test_an_output_inside_the_input_leaves_the_input_readable(tmp_path):
    parts = oracle.write_days(tmp_path / "parts", DAYS[:1])
    (parts / "day_0").rename(parts / "part-00000")
    sparkfit.run(parts, parts / "out", gpus=0)
    for log in ("out.sparkfit.log", "out.sparkfit.log.1"):
        (parts / log).write_text("INFO SparkContext: Running Spark\n")
    for seed in (1, 2):  # the second meets the first's replaced dictionaries
        result = sparkfit.run(parts, parts / "out", gpus=0, seed=seed)
    assert sum(result.rows.values()) == 300
    assert findings("inspect", parts)[0] == 0
