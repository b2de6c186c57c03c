"""`inspect --save`, and planning with what it wrote."""

import datetime
import json
import re
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sparkfit
from sparkfit.preprocess.input.criteo.sample import write_sample
from support import TWO_T4, assert_finding, by_id, cli, findings

N = range(40)
COLUMNS = {
    "id": list(N),
    "converted": [n % 8 == 0 for n in N],
    "isClick": [n % 4 == 0 for n in N],
    "price": [n / 4 for n in N],
    "view_count": list(N),
    "user": [f"u{n}" for n in N],
    "ad_id": [2**63 - 1 - n % 5 for n in N],
    'odd "name"\n= 1': ["a"] * 40,
    "seen_at": [datetime.datetime(2024, 1, 1, 0, n) for n in N],
}
ROLES = {
    "label": "isClick",
    "dense": ["price", "view_count"],
    "categorical": ["user", "ad_id", 'odd "name"\n= 1'],
    "dense_transform": "signed-log1p",
}


def drafted(path):
    status, found = findings("inspect", path, save="logs.toml")
    assert status == 0, found
    return tomllib.loads(Path("logs.toml").read_text())


@pytest.fixture
def logs():
    pq.write_table(pa.table(COLUMNS | {"tags": [[n] for n in N]}), "logs.parquet")
    drafted("logs.parquet")
    return {"input": "logs.parquet", "dataset": "logs.toml"}


def test_csv_and_parquet_get_the_same_roles(logs):
    assert drafted("logs.parquet")["columns"] == ROLES
    assert "'tags' is left out: it has type list" in Path("logs.toml").read_text()
    Path("logs.toml").unlink()
    pyarrow.csv.write_csv(pa.table(COLUMNS), "logs.csv")
    profile = drafted("logs.csv")
    assert (profile["columns"], profile["cardinalities"]["1"]) == (ROLES, [41, 6, 2])


@pytest.mark.parametrize(
    ("name", "dense", "categorical"), [("avazu", 0, 22), ("aliexpress", 63, 16)]
)
def test_real_files(real_data, name, dense, categorical):
    roles = drafted(real_data / "clicks" / f"{name}.csv")["columns"]
    found = (roles["label"], len(roles["dense"]), len(roles["categorical"]))
    assert found == ("click", dense, categorical)


def test_times_that_repeat_are_left_out_and_counts_are_dense():
    rows = (f"{n % 2},2026-03-01 00:0{n % 3}:00,{n % 7},s{n % 5}\n" for n in range(100))
    Path("logs.csv").write_text("clicked,seen,clicks_7d,site\n" + "".join(rows))
    roles = drafted("logs.csv")["columns"]
    assert (roles["dense"], roles["categorical"]) == (["clicks_7d"], ["site"])


def test_criteos_logs_get_a_profile_without_columns():
    write_sample("days", 100, 2)
    assert "columns" not in drafted("days")
    assert sparkfit.plan("logs.toml").job.dataset.day_rows == (50, 50)


def test_without_a_profile_the_error_says_how_to_get_one(logs):
    assert_finding(findings("inspect", "logs.parquet")[1], "usage", "error", "--save")
    assert_finding(findings("generate", input="logs.parquet")[1], "usage", "error", "--save")


def test_a_label_is_not_guessed_among_several():
    Path("logs.csv").write_text("a,b,c\n" + "0,1,x\n1,0,y\n" * 5)
    assert_finding(findings("inspect", "logs.csv", save="p.toml")[1], "usage", "error", "a, b")
    assert not Path("p.toml").exists()


def test_an_edited_profile_is_used_and_not_overwritten(logs):
    edited = Path("logs.toml").read_text().replace('    "user",\n', "")
    Path("logs.toml").write_text(edited)
    assert cli("inspect", "logs.parquet", save="logs.toml").exit_code == 2
    assert Path("logs.toml").read_text() == edited
    assert sparkfit.plan(**logs).job.cardinalities(1) == (6, 2)
    with pytest.raises(sparkfit.SparkfitError, match=r"must list 2 whole numbers.*--save"):
        sparkfit.plan("logs.toml")
    assert cli("inspect", "logs.parquet", dataset="logs.toml", save="new.toml").exit_code == 0
    assert sparkfit.plan("new.toml", **TWO_T4).job.cardinalities(1) == (6, 2)


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ('label = "y"', "categorical is missing"),
        ('label = "y"\ncategorical = ["y"]', "names 'y' twice"),
        ('label = "y"\ncategoricals = ["c"]', "Did you mean categorical"),
        ('label = "y"\ncategorical = ["c"]\ndense_transform = "log"', "signed-log1p"),
        (f'label = "y"\ncategorical = {json.dumps(list(map(str, range(257))))}', "1 to 256"),
        ('label = "y"\ncategorical = ["c"]', "day_rows is missing.*--input"),
    ],
    ids=lambda value: value[-20:],
)
def test_wrong_columns_are_refused(columns, complaint):
    Path("p.toml").write_text(f"[columns]\n{columns}\n")
    with pytest.raises(sparkfit.SparkfitError, match=f"p.toml.*{complaint}"):
        sparkfit.plan("p.toml")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"holdout": 2}, "--holdout 2 leaves none of 1 day"),
        ({"holdout": -1}, "--holdout is -1"),
        ({"max_ids": 0}, "--max-ids is 0"),
        ({"extend": True}, "--dictionaries"),
        ({"dictionaries": "."}, "sparkfit.json does not exist"),
        ({"job": "nvidia"}, r"takes no profile with \[columns\]"),
        ({"job": "nvidia", "holdout": 0}, "takes no --holdout"),
        ({"job": "nvidia", "format": "torchrec"}, "takes no --format torchrec"),
    ],
)
def test_wrong_options_are_refused(logs, options, complaint):
    with pytest.raises(sparkfit.SparkfitError, match=complaint):
        sparkfit.plan(**logs, **options)


def test_a_plan_for_such_logs_is_stored_whole(logs):
    plan = sparkfit.plan(**logs)
    assert sparkfit.load_plan(plan.write("bundle")).job == plan.job
    assert sparkfit.dry_run("bundle", static=True).ok


def test_the_cap_that_a_warning_names_ends_that_warning():
    warned = by_id(sparkfit.plan(frequency_limit=1, **TWO_T4).findings)
    for id in ("cannot-train", "table-over-int32"):
        cap = int(warned[id]["fix"].partition("--max-ids ")[2].split()[0].rstrip("."))
        for most, is_warned in ((cap, False), (cap * 9 // 8, True)):
            plan = sparkfit.plan(frequency_limit=1, max_ids=most, **TWO_T4)
            assert (id in by_id(plan.findings)) == is_warned


def test_ids_that_have_lost_digits_are_left_out():
    pq.write_table(pa.table(COLUMNS | {"ad_id": [2.0**60] * 40}), "logs.parquet")
    assert "ad_id" not in drafted("logs.parquet")["columns"]["categorical"]
    assert "# 'ad_id' is left out: its ids are stored as floats" in Path("logs.toml").read_text()


def test_sql_refuses_more_columns_than_it_can_join():
    pq.write_table(pa.table({"click": [0, 1] * 20} | {f"c{n}": N for n in range(65)}), "in.parquet")
    assert len(drafted("in.parquet")["columns"]["categorical"]) == 65
    with pytest.raises(sparkfit.SparkfitError, match=r"up to 64 .* --backend arrow"):
        sparkfit.plan("logs.toml", backend="sql")
    assert sparkfit.plan("logs.toml", backend="arrow").job.backend_name == "arrow"


def test_the_label_can_be_named():
    Path("logs.csv").write_text("a,b,c\n" + "0,1,x\n1,0,y\n" * 5)
    assert cli("inspect", "logs.csv", label="b", save="p.toml").exit_code == 0
    assert tomllib.loads(Path("p.toml").read_text())["columns"]["label"] == "b"
    for options, fact in (({"label": "c"}, "0 and 1"), ({"label": "B"}, "Did you mean b")):
        assert_finding(findings("inspect", "logs.csv", **options)[1], "usage", "error", fact)


@pytest.mark.parametrize(
    ("name", "cell", "why"),
    [
        ("sample_weight", lambda n: 1 + 9 * (n % 2), "weight"),
        ("w", lambda n: n / 8 if n else "#DIV/0!", "weight"),
        ("new", lambda n: "", "no value"),
        ("event_time_ms", lambda n: 1_700_000_000_000 + n, "time"),
        ("shown", lambda n: 1_700_000_000 + n % 2, "time"),
        ("t", lambda n: 1_700_000_000.25 + n, "time"),
        ("day", lambda n: "2024-01-01", "time"),
        ("day", lambda n: 20240101, "time"),
        ("seen", lambda n: f"1/31/2024 1:0{n % 2} PM", "time"),
        ("ctr", lambda n: n / 64 if n % 5 else "-", "fractions beside"),
        ("features", lambda n: "3:0.5 21:1.0", "list"),
        ("cost", lambda n: n or "2,5", "comma"),
        ("price", lambda n: f"{n},50" if n % 3 else n, "comma"),
        ("revenue", lambda n: f"1.{n:03},5", "comma"),
        ("cost", lambda n: f"${n}.50", "unit"),
        ("seen", lambda n: "^".join(map(str, range(n % 3 + 1))), "list"),
        ("genres", lambda n: "Sci Fi|Drama" if n % 2 else "Drama", "list"),
        ("tags", lambda n: ",".join(["red", "blue", "new"][: n % 4]), "list"),
        ("history", lambda n: " ".join(map(str, range(n % 5))), "list"),
        ("items", lambda n: list(range(n % 3)), "list"),
    ],
)
def test_a_column_in_doubt_is_left_out_with_the_reason(name, cell, why):
    rows = (f"{n % 2}\tNew York, NY\t{cell(n)}\n" for n in N)
    Path("logs.tsv").write_text(f"click\tcity\t{name}\n" + "".join(rows))
    roles = drafted("logs.tsv")["columns"]
    assert (roles["dense"], roles["categorical"]) == ([], ["city"])
    assert re.search(f"# '{name}' is left out: .*{why}", Path("logs.toml").read_text())


@pytest.mark.parametrize("header", ["click,101,102", "0,1,2"])
def test_names_may_be_numbers_and_ids_may_be_floats(header):
    Path("logs.csv").write_text(f"{header}\n" + "".join(f"{n % 2},{n},{n % 9}.0\n" for n in N))
    assert drafted("logs.csv")["columns"]["categorical"] == header.split(",")[1:]


@pytest.mark.parametrize(
    ("names", "day_rows", "splits"),
    [
        (["train.csv", "test.csv", "valid.csv"], [10, 20, 30], [10, 20, 30]),
        (["train-0-of-2.csv", "train-1-of-2.csv", "test-0-of-1.csv"], [30, 30], [30, 15, 15]),
        (["ads_train.csv", "ads_val.csv"], [10, 20], [10, 10, 10]),
        (
            ["train/part-0", "train/part-1", "test/part-0", "validation/part-0"],
            [30, 30, 40],
            [30, 30, 40],
        ),
        (
            ["split=train/dt=2024-01-01/a", "split=train/dt=2024-01-02/a", "split=test/a"],
            [10, 20, 30],
            [30, 15, 15],
        ),
    ],
)
def test_a_folder_that_is_already_split_is_read_whole(names, day_rows, splits):
    for number, name in enumerate(names, 1):
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("click,site\n" + "0,a\n1,b\n" * 5 * number)
    assert drafted("in")["day_rows"] == day_rows
    assert [*sparkfit.plan("logs.toml", input="in").job.split_rows.values()] == splits


def test_a_test_set_without_labels_is_named_and_not_read():
    Path("in").mkdir()
    Path("in/train.csv").write_text("click,site\n" + "0,a\n1,b\n" * 5)
    Path("in/test.csv").write_text("id,site\n1,a\n2,b\n")
    assert_finding(findings("inspect", "in", save="p.toml")[1], "input-ignored", "info", "test.csv")


@pytest.mark.parametrize(
    ("name", "label", "categorical", "note"),
    [
        ("numbered-header.csv", "click", ["101", "102", "103", "204", "205", "301"], "'buy'"),
        ("short-label.csv", "clk", ["user", "ad", "is_student"], ""),
        ("epoch-column.csv", "click", ["userId", "itemId"], "'showTime'.* time"),
        ("level-code.csv", "click", ["ad", "age_level", "shopping_level"], ""),
        ("list-column.csv", "click", ["ad"], "'recent_items'.* list"),
        ("presplit", "click", ["site", "slot"], r"day_rows = \[30, 30, 30\]"),
    ],
)
def test_cases_from_public_data_sets(real_data, name, label, categorical, note):
    roles = drafted(real_data / "reports/clicks" / name)["columns"]
    assert (roles["label"], roles["categorical"]) == (label, categorical)
    assert re.search(note, Path("logs.toml").read_text())
