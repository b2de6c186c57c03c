"""Columns under `keep`, from the input to `load_output`."""

import datetime
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sparkfit
from support import findings

ROWS, rng = range(300), random.Random(0)
START = datetime.datetime(2024, 1, 1)
KEPT = {
    "weight": [
        1.0 if n < 200 else rng.random() for n in ROWS
    ],  # CSV has only 1 in the first chunks
    "nanos": [2**62 + n for n in ROWS],
    "bought": [n % 7 == 0 for n in ROWS],
    "seen_at": [START + datetime.timedelta(seconds=n / 8) if n > 60 else None for n in ROWS],
    "rating": [n % 5 if n % 100 > 45 else None for n in ROWS],
}


def write(form):
    table = pa.table({"click": [n % 2 for n in ROWS], "row": list(ROWS)} | KEPT)
    (pq.write_table if form == "parquet" else pyarrow.csv.write_csv)(table, "logs")
    Path("p.toml").write_text(
        f'[columns]\nlabel = "click"\ncategorical = ["row"]\nkeep = {[*KEPT]}'
    )
    return {"dataset": "p.toml", "holdout": 0, "set": {"spark.sparkfit.chunkRows": 40}}


@pytest.mark.parametrize(
    ("form", "format"), [("csv", "binary"), ("parquet", "parquet"), ("csv", "torchrec")]
)
def test_kept_columns_follow_their_rows_unchanged(run, form, format):
    _, output = run("logs", **write(form), format=format)
    data = sparkfit.load_output(output)
    numbers, seen = [int(value) for value in data.dictionary("row")], []
    for _, _, ids, kept in data.batches("train", rows=64, seed=1, keep=[*KEPT][::-1]):
        seen += (rows := [numbers[n - 1] for n in ids[:, 0]])
        for name, values in kept.items():
            found = [None if value != value else value for value in values.tolist()]
            assert found == [KEPT[name][n] for n in rows]
    assert sorted(seen) == list(ROWS) != seen
    flag = np.bool_ if form == "parquet" else np.int64
    assert [kept[name].dtype for name in KEPT] == ["float64", "int64", flag, "M8[us]", "float64"]
    assert (len(data.batches("train")[0]), data.kept) == (3, tuple(KEPT))
    assert findings("verify", output)[0] == 0


def test_sparks_own_timestamps_and_bigquerys_text_keep_far_dates(run):
    Path("in").mkdir()
    never = datetime.datetime(9999, 12, 31)
    table = pa.table({"y": [1], "c": ["a"], "w": [never]})
    pq.write_table(table, "in/day_0.parquet", use_deprecated_int96_timestamps=True)
    Path("in/day_1.csv").write_text("y,c,w\n1,a,9999-12-31 00:00:00 UTC\n0,a,9999-12-31T01:00+01\n")
    Path("p.toml").write_text('[columns]\nlabel = "y"\ncategorical = ["c"]\nkeep = ["w"]')
    data = sparkfit.load_output(run("in", dataset="p.toml", holdout=0)[1])
    assert data.batches("train", keep=["w"])[0][3]["w"].tolist() == [never] * 3


def test_sql_refuses_them_and_a_gpu_machine_gets_arrow():
    options = write("parquet") | {"input": "logs", "cores": 16, "memory": "64G", "gpus": "1xT4"}
    with pytest.raises(sparkfit.SparkfitError, match=r"`keep`.*--backend arrow"):
        sparkfit.plan(**options, backend="sql")
    plan = sparkfit.plan(**options)
    assert plan.job.backend == "arrow"


@pytest.mark.parametrize(
    ("cells", "complaint"),
    [
        (["1", "many"], "w is 'many', not a number"),
        ([str(2**60), ""], r"'w' has integers past 2\^53"),
        ([str(2**60), "0.5"], r"'w' has integers past 2\^53"),
        (["9999-12-31", "2024-01-01 00:00:00.123456789"], "'w' has times in nanoseconds"),
        (["2024-01-01", "7"], "'w' has both times and numbers"),
        (["2024-01-01", "2024-02-30"], "'w' has a time that cannot be read"),
    ],
)
def test_what_cannot_stay_unchanged_is_refused(run, cells, complaint):
    Path("p.toml").write_text('[columns]\nlabel = "y"\ncategorical = ["c"]\nkeep = ["w"]')
    Path("in").mkdir()
    for day, cell in enumerate(cells):
        Path(f"in/day_{day}.csv").write_text(f"y,c,w\n1,a,{cell}\n")
    with pytest.raises(sparkfit.SparkfitError, match=complaint):
        run("in", dataset="p.toml", holdout=0)
