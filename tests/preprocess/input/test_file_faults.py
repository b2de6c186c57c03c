"""What the commands say of input and output files that are not as they should be."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import sparkfit
from sparkfit.preprocess.input.source import discover
from sparkfit.preprocess.input.stats import InputStats
from support import assert_finding, cli, findings

ROW = "\t".join(["1", *["7"] * 13, *["0a1b2c3d"] * 26]) + "\n"


def write(files):
    Path("days").mkdir()
    for name, content in files.items():
        Path("days", name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(
    ("files", "id", "severity", "facts"),
    [
        ({"day_0": ROW * 20 + "1\t2\t3\n" + ROW * 9}, "input-bad-rows", "error", ["day_0", 21, 30]),
        ({"day_0": (ROW * 20)[:-9]}, "input-cut", "warning", ["day_0", "C26"]),
        ({"day_0": ROW * 20, "day_1": ROW}, "input-too-small", "error", [21]),
        ({"day_0": ROW * 20, "notes.txt": ROW}, "input-ignored", "info", ["notes.txt"]),
        ({"part-0": ROW * 20, "part-1": ""}, "input-ignored", "warning", ["part-1"]),
        ({"day_0": (ROW + ROW[:-10] + "\n") * 10}, "input-stripped", "warning", ["day_0"]),
        ({"day_0": ROW * 30 + "1\t2\n" * 10}, "input-bad-rows", "error", ["25.0%"]),
        ({"day_0": ROW * 20, "day_2": ROW * 20}, "input-partial", "warning", [22, 24, "3-23"]),
    ],
)
def test_inspect_names_what_is_wrong(files, id, severity, facts):
    write(files)
    status, found = findings("inspect", "days")
    assert status == (severity == "error")
    assert_finding(found, id, severity, *facts)


def test_inspect_gives_up_early_on_parquet_without_a_good_row():
    rows = 150_000
    columns = [np.full(rows, 2)] * 14 + [np.full(rows, 2**31)] * 26
    pq.write_table(pa.table(columns, [f"_c{n}" for n in range(40)]), "day_0.parquet")
    status, found = findings("inspect", "day_0.parquet")
    (message,) = (each["message"] for each in found.values())
    assert status and "row 1: label is '2'" in message
    assert InputStats(discover("day_0.parquet"), None).bad_rows < rows / 10


@pytest.mark.parametrize("encoding", ["text", "parquet"])
def test_a_file_that_only_starts_badly_can_be_planned(encoding):
    good = ROW.rstrip("\n").split("\t")
    rows = [["2", *good[1:]]] * 12_000 + [good] * 4000
    if encoding == "text":
        Path("day_0").write_text("".join("\t".join(row) + "\n" for row in rows))
    else:
        table = pa.table(list(zip(*rows, strict=True)), [f"_c{n}" for n in range(40)])
        pq.write_table(table, "day_0", row_group_size=4000)
    assert sparkfit.plan(input="day_0", gpus=0, skip_bad_rows=True).job.dataset.rows >= 4000


def test_an_unfinished_download_that_is_too_large_to_read_whole():
    cli("sample", "whole", rows=40_000, days=1)
    write({"day_0.gz": gzip.compress(Path("whole/day_0").read_bytes(), 1)[:-1000]})
    os.truncate("days/day_0.gz", 2**29)  # the downloader had set the room aside
    Path("job.conf").write_text("spark.master local[1]\n")
    _, found = findings("dry-run", "--static", "job.conf", input="days")
    assert_finding(found, "input-gzip-size", "warning", "day_0.gz")


@pytest.mark.parametrize(
    ("text", "job", "id"),
    [
        (ROW.replace("\t", ",") * 20, "nvidia", "input-layout"),
        ("Criteo, day 0\n" + ROW * 20, "nvidia", "input-layout"),
        ((ROW + ROW[:-10] + "\n") * 10, "nvidia", "input-layout"),
        ("<html>403 Forbidden</html>\n", "builtin", "input-unreadable"),
    ],
    ids=["commas", "title", "stripped", "web page"],
)
def test_input_that_the_job_would_misread(text, job, id):
    write({"day_0": text})
    Path("job.conf").write_text("spark.master local[1]\nspark.driver.memory 2g\n")
    status, found = findings("dry-run", "--static", "job.conf", input="days", job=job)
    assert status == 1
    assert_finding(found, id, "error", "day_0")


def test_a_path_that_is_not_there_is_bad_usage():
    status, found = findings("inspect", "nowhere")
    assert status == 2
    assert_finding(found, "usage", "error", "nowhere")


@pytest.fixture
def data_set(tmp_path):
    """Two rows of one feature of each kind."""
    features = {"ad": "int8", "x": "float16", "click": "bool"}
    spec = {
        "channel_spec": {"categorical": ["ad"], "numerical": ["x"], "label": ["click"]},
        "feature_spec": {name: {"dtype": dtype} for name, dtype in features.items()},
        "source_spec": {},
    }
    spec["feature_spec"]["ad"]["cardinality"] = 2
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        for name, dtype in features.items():
            np.array([0, 1], dtype).tofile(tmp_path / split / f"{name}.bin")
        spec["source_spec"][split] = [
            {"type": "split_binary", "features": [name], "files": [f"{split}/{name}.bin"]}
            for name in features
        ]
    (tmp_path / "feature_spec.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "model_size.json").write_text(json.dumps({"_c14": 1}))
    assert list(findings("verify", tmp_path)[1]) == ["no-checksums", "verified"]
    return tmp_path


def test_a_set_without_checksums_is_not_called_safe(data_set):
    result = cli("verify", data_set)
    assert result.exit_code == 0
    assert "not checked" in result.stdout and "Safe" not in result.stdout


@pytest.mark.parametrize(
    ("name", "id", "fact"),
    [("click", "no-clicks", "train"), ("ad", "split-blank", "ad"), ("x", "split-blank", "x")],
)
def test_a_train_file_of_zeros(data_set, name, id, fact):
    path = data_set / f"train/{name}.bin"
    path.write_bytes(bytes(path.stat().st_size))
    assert_finding(findings("verify", data_set)[1], id, "warning", fact)


def test_sizes_from_another_run(data_set):
    (data_set / "model_size.json").write_text(json.dumps({"_c14": 5}))
    status, found = findings("verify", data_set)
    assert status == 0
    assert_finding(found, "model-size", "warning", "feature_spec.yaml", "model_size.json")


def test_a_split_that_was_allocated_and_never_copied(data_set):
    for path in data_set.glob("test/*"):
        path.write_bytes(bytes(path.stat().st_size))
    assert_finding(findings("verify", data_set)[1], "split-blank", "warning", "test")
