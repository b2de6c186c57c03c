"""TorchRec's day files, and reading any output back."""

import json
import math
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import sparkfit
from preprocess import oracle
from preprocess.own_oracle import stored_rows
from support import assert_finding, by_id, call, findings

DAYS = oracle.random_days(0, [300, 200, 41])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrec")
    options = {"format": "torchrec", "frequency_limit": 2, "set": {"spark.sparkfit.chunkRows": 50}}
    days = oracle.write_days(folder / "days", DAYS)
    return sparkfit.run(days, folder / "out", gpus=0, **options), folder / "out"


def test_the_rows_are_those_of_the_other_formats_but_for_missing_dense_values(written):
    result, output = written
    filled = [[(y, [x or 0 for x in dense], c) for y, dense, c in day] for day in DAYS]
    expected = oracle.expected(filled, 2, half=False)
    for split in oracle.SPLITS:
        np.testing.assert_allclose(stored_rows(output, split, 13), expected[split], rtol=3e-7)
    lengths = {len(np.load(output / f"day_{day}_labels.npy")) for day in range(23)}
    assert lengths == {500 // 23, math.ceil(500 / 23)}
    sizes = ",".join(str(size + 1) for size in expected["sizes"])
    assert_finding(by_id(result.findings), "torchrec-tables", "info", f"_per_feature {sizes}")


@pytest.mark.parametrize(
    ("damage", "id"),
    [
        ("rm day_7_sparse.npy", "file-missing"),
        ("truncate -s -4 day_7_dense.npy", "row-count"),
        ("printf '\\x7f' | dd of=day_23_sparse.npy bs=1 seek=131 conv=notrunc", "id-out-of-range"),
    ],
)
def test_verify_sees_damage(written, damage, id):
    call("bash", "-c", damage, cwd=shutil.copytree(written[1], "copy"))
    found = findings("verify", "copy")[1]
    assert_finding(found, id, "error")
    assert_finding(found, "manifest", "error")


def test_load_output_refuses_what_it_cannot_give(written):
    data = sparkfit.load_output(shutil.copytree(written[1], "copy"))
    values = oracle.expected(DAYS, 2)["dictionaries"][1]
    found = data.dictionary("C2")
    assert (found[-1], found[1:3], found[::-2]) == (values[-1], values[1:3], values[::-2])
    batches = data.batches("train")
    os.truncate("copy/day_3_sparse.npy", 200)
    for action, complaint in (
        (lambda: data.batches("valid"), "Did you mean validation"),
        (lambda: data.batches("test", rows=0), "1 or more"),
        (lambda: data.dictionary(26), "0 to 25"),
        (lambda: next(batches), "day_3_sparse.npy is cut short"),
        (lambda: sparkfit.load_output("copy"), "day_3_sparse.npy"),
        (lambda: sparkfit.load_output("."), "sparkfit.json does not exist"),
    ):
        with pytest.raises(sparkfit.SparkfitError, match=complaint):
            action()


@pytest.fixture
def torchrec_python():
    if not (python := os.environ.get("SPARKFIT_TORCHREC_PYTHON")):
        pytest.skip("SPARKFIT_TORCHREC_PYTHON is not set")
    return python


def test_torchrec_trains_on_real_rows_and_converts_day_23_alike(torchrec_python, real_data, run):
    days = real_data / "terabyte/days"
    result, output = run(days, format="torchrec", frequency_limit=3)
    sizes = by_id(result.findings)["torchrec-tables"]["message"].split()[-1]
    script = Path(__file__).with_name("train_torchrec.py")
    trained = call(torchrec_python, script, output, sizes, days / "day_23")
    assert trained.returncode == 0, trained.stderr
    losses = json.loads(trained.stdout.splitlines()[-1])
    print(losses)
    assert losses["after"] < losses["before"] / 2
    for kind in ("dense", "labels"):
        assert Path(f"{kind}.npy").read_bytes() == (output / f"day_23_{kind}.npy").read_bytes()


def test_the_training_loop_of_the_docs(torchrec_python, written):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    (loop,) = [each for each in re.findall(r"(?s)```python\n(.*?)```", page) if "DLRM" in each]
    Path("out").symlink_to(written[1])
    trained = call(torchrec_python, "-c", f"{loop}\nprint(loss.item())")
    assert trained.returncode == 0, trained.stderr
    assert math.isfinite(float(trained.stdout))
