"""Runs that extend one another, against plain Python's count of the same rows in one run."""

import json
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkfit
from preprocess import oracle
from preprocess.own_oracle import xxh64
from sparkfit.preprocess import ranks, stages
from sparkfit.preprocess.output.layout import SKIPPED_ROWS
from support import assert_finding, by_id, call, cli, findings, unpack

NAMES = ("user", "item", "mobile")
FORMS = ("csv", "pandas", "spaced", "parquet")


@pytest.fixture(autouse=True)
def profile(tmp_path):
    roles = f'label = "click"\ndense = ["price"]\ncategorical = {json.dumps(NAMES)}'
    (tmp_path / "p.toml").write_text(f"[columns]\n{roles}")


def save(path, rows, form="csv"):
    """Rows are (click, price, user, item, mobile), with None for a missing value."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "parquet":
        types = ("int8", "float64", "int64", "string", "bool")
        columns = map(pa.array, zip(*rows, strict=True), types)
        pq.write_table(pa.table(list(columns), ["click", "price", *NAMES]), f"{path}.parquet")
        return path.parent

    def cell(value):
        if value is None:
            return ""
        if form == "pandas":
            return f"{value}.0" if type(value) is int else str(value)
        return str(value).lower()

    separator = ", " if form == "spaced" else ","
    lines = [["click", "price", *NAMES], *(map(cell, row) for row in rows)]
    Path(f"{path}.csv").write_text("".join(separator.join(line) + "\n" for line in lines))
    return path.parent


def rows_of(users, item="a"):
    return [(n % 2, 1.5, user, item, True) for n, user in enumerate(users)]


def texts(row):
    return [None if value is None else str(value).lower() for value in row[2:]]


def dictionaries(folder):
    data = sparkfit.load_output(folder)
    return [list(map(str, data.dictionary(name))) for name in data.categorical]


@pytest.fixture
def night(run):
    """Each call extends the output of the one before."""
    outputs = []

    def night(source, **options):
        earlier = {"dictionaries": outputs[-1], "extend": True} if outputs else {}
        options = {"dataset": "p.toml", "holdout": 0} | earlier | options
        result, output = run(source, f"out{len(outputs)}", **options)
        outputs.append(output)
        return by_id(result.findings), dictionaries(output)

    return night


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*(("arrow", n) for n in range(4)), pytest.param("sql", 4, marks=pytest.mark.slow)],
)
def test_random_nights_give_the_ids_of_one_run(night, backend, seed):
    rng = random.Random(seed)
    limit, cap = [3, 2, 5, 1, 4][seed], [None, 25, None, 40, 30][seed]

    def row():
        user, item = int(90 * rng.random() ** 2), f"i{int(40 * rng.random() ** 3)}"
        values = [None if rng.random() < 0.1 else v for v in (user, item, rng.random() < 0.9)]
        return rng.randint(0, 1), rng.randrange(99) / 4, *values

    days = [[[row() for _ in range(rng.randint(8, 30))] for _ in range(3)] for _ in range(6)]
    trained, known = {}, [[] for _ in NAMES]
    for number in range(4):
        # A day may come again, with fewer or more of its hours, or all of them in one file.
        dates = sorted(rng.sample(range(number + 3), rng.randint(1, 3)))
        given, layout = [], rng.choice(["dt=2024-05-0{}", "date=2024050{}", "y=2024/m=5/d={}"])
        for date in dates:
            hours, form = days[date][: rng.randint(1, 3)], rng.choice(FORMS)
            given.append(
                [((date, h, n), r) for h, rows in enumerate(hours) for n, r in enumerate(rows)]
            )
            folder = f"in{number}/" + layout.format(date + 1)
            if rng.random() < 0.25:
                save(f"{folder}/all", [row for _, row in given[-1]], form)
            else:
                for hour, rows in enumerate(hours):
                    save(f"{folder}/hour={hour:0{number % 2 + 1}}/{rng.random()}", rows, form)
        holdout = rng.randint(0, 1)
        rows = [pair for day in given for pair in day]
        held = len(given[-1]) if len(given) > 1 else len(rows) - len(rows) * 6 // 7
        trained |= dict(rows[: len(rows) - held * holdout])
        for column, old in enumerate(known):
            counts = Counter(filter(None, (texts(row)[column] for row in trained.values())))
            new = [value for value in counts if counts[value] >= limit and value not in old]
            old += sorted(new, key=lambda value: (-counts[value], xxh64(value.encode())))
            del old[(cap or 10**9) - 1 :]

        options = {"frequency_limit": limit, "max_ids": cap} if not number else {}
        chunk = {"spark.sparkfit.chunkRows": rng.choice([7, 1000])}
        found = night(f"in{number}", backend=backend, holdout=holdout, set=chunk, **options)[1]
        assert found == known
        data, ids = sparkfit.load_output(f"out{number}"), [[None, *each] for each in known]
        written = [row for split in data.rows for b in data.batches(split) for row in b[2].tolist()]
        assert sorted(written) == sorted(
            [each.index(v) if v in each else 0 for each, v in zip(ids, texts(row), strict=True)]
            for _, row in rows
        )


@pytest.mark.parametrize("backend", ["arrow", pytest.param("sql", marks=pytest.mark.slow)])
def test_criteos_nights_add_up_and_a_day_counts_once_in_any_form(run, tmp_path, backend):
    days = oracle.random_days(5, [40, 30, 50])
    first = oracle.write_days(tmp_path / "a", days[:2])
    (first / "day_1").write_bytes((first / "day_1").read_bytes().replace(b"\n", b"\r\n"))
    run(first, "first", frequency_limit=4, holdout=0)
    again = oracle.write_days(tmp_path / "b", days)
    (again / "day_0").unlink()
    result, output = run(again, dictionaries="first", extend=True, backend=backend, holdout=0)
    assert_finding(by_id(result.findings), "days-repeated", "info", 30)
    data, wanted = sparkfit.load_output(output), oracle.expected(days, 4)["dictionaries"]
    assert [sorted(data.dictionary(n)) for n in range(26)] == list(map(sorted, wanted))


def test_files_without_a_date_are_known_by_their_rows(night):
    night(save("mon/clicks", rows_of([1, 2])), frequency_limit=2)
    found, known = night(save("dt=2024-01-01/other", rows_of([1, 2]), "parquet"))
    assert_finding(found, "days-repeated", "info", 2)
    assert known[0] == []
    found, known = night(save("mon/clicks", rows_of([1, 3])))
    assert ("days-repeated" in found, known[0]) == (False, ["1"])


def test_late_rows_of_a_day_count_and_a_rewritten_day_is_named(night):
    day = save("logs/dt=2024-01-01/m", rows_of([1, 2, 3]))
    night(day, frequency_limit=2)
    assert night(save(day / "a", rows_of([1, 4])))[1][0] == ["1"]
    save(day / "z", rows_of([2]))
    assert night(day / "z.csv")[1][0] == ["1", "2"]
    shutil.rmtree(day)
    found, known = night(save(day / "compacted", rows_of([1, 4, 1, 2, 3, 2, 3])))
    assert_finding(found, "days-repeated", "warning", "2024-01-01")
    assert known[0] == ["1", "2", "3"]


def test_a_dated_file_may_grow_and_lie_under_other_dates(night):
    save("logs/day_2024-01-02", rows_of([9]))
    night(save("logs/day_2024-01-01", rows_of([1, 2])) / "day_2024-01-01.csv", frequency_limit=2)
    save("logs/day_2024-01-01", rows_of([1, 2, 1]))
    assert night("logs/day_2024-01-01.csv")[1][0] == ["1"]
    save("snapshot=2024-06-01/dt=2024-01-01/p", rows_of([1, 2, 1]))
    assert night("snapshot=2024-06-01")[1][0] == ["1"]


def test_a_file_that_is_named_by_its_date_is_that_whole_day(night):
    night(save("dt=2024-01-01/p", rows_of([1, 2])), frequency_limit=2)
    found, known = night(save("csv/2024-01-01", rows_of([1, 2], "b")) / "2024-01-01.csv")
    assert_finding(found, "days-repeated", "warning", "2024-01-01")
    assert known[0] == []


def test_the_files_that_were_given_longest_ago_are_forgotten(night, monkeypatch):
    monkeypatch.setattr("sparkfit.preprocess.ingested.MOST_FILES", 1)
    for day in (1, 2):
        save(f"logs/dt=2024-01-0{day}/p", rows_of([day]))
    assert_finding(night("logs", frequency_limit=2)[0], "counts-dropped", "info", 1)
    assert night("logs")[1][0] == ["1"]


def test_counts_outlast_a_run_that_adds_no_ids_and_a_full_table(night):
    night(save("dt=2024-01-01/p", rows_of([1, 1, 1, 2, 2, 3])), frequency_limit=2, max_ids=2)
    found, known = night(save("dt=2024-01-02/p", rows_of([3, 4])), extend=False)
    assert_finding(found, "ids-collapsed", "warning", "user 100%", "--extend")
    assert known[0] == ["1"]
    known = night(save("dt=2024-01-03/p", rows_of([2, 3, 4])), max_ids=9)[1]
    assert sorted(known[0]) == ["1", "2", "3"]


@pytest.mark.parametrize("backend", ["arrow", pytest.param("sql", marks=pytest.mark.slow)])
def test_the_rarest_counts_are_dropped_at_the_bound(night, monkeypatch, backend):
    monkeypatch.setattr(ranks, "MOST_PENDING", 3)
    first = save("dt=2024-01-01/p", rows_of([1, 1, 2, 2, *range(3, 9)]))
    found = night(first, frequency_limit=3, backend=backend)[0]
    assert_finding(found, "counts-dropped", "warning", "user 5")
    assert Path("out0/dictionaries/cat_0.pending").stat().st_size == 3 * 8
    known = night(save("dt=2024-01-02/p", rows_of([*range(1, 9), *range(3, 9)])), backend=backend)[
        1
    ]
    assert sorted(known[0]) == ["1", "2", min("345678", key=lambda value: xxh64(value.encode()))]


def test_held_out_days_take_no_ids_and_every_trained_value_has_one(night):
    save("in/dt=2024-01-01/p", rows_of(range(20)))
    save("in/dt=2024-01-02/p", rows_of([*range(100, 120)] * 3))
    found, known = night("in", holdout=1, max_ids=21)
    assert (found, sorted(map(int, known[0]))) == ({}, list(range(20)))
    assert "Safe to train on" in cli("verify", "out0").stdout


@pytest.mark.parametrize(
    ("options", "fix"),
    [({"frequency_limit": 15}, "--frequency-limit"), ({"max_ids": 4}, "--max-ids")],
)
def test_run_and_verify_name_a_collapsed_column_and_a_day_just_begun(night, options, fix):
    save("in/dt=2024-01-01/p", rows_of([*range(30), *[None] * 70]))
    save("in/dt=2024-01-02/p", rows_of(range(4)))
    ran = night("in", holdout=1, **options)[0]
    for found in (ran, findings("verify", "out0")[1]):
        assert_finding(found, "ids-collapsed", "warning", "user", fix)
        assert "item" not in found["ids-collapsed"]["message"]
        assert_finding(found, "last-day-short", "warning", 4, 100)
    assert "Safe to train on" not in cli("verify", "out0").stdout
    assert "last-day-short" in findings("inspect", "in", dataset="p.toml")[1]


def test_a_column_stays_respelt_once_it_has_words(night):
    first = night(save("dt=2024-01-01/p", rows_of([7, 8]), "pandas"))[1]
    later = night(save("dt=2024-01-02/p", rows_of([7, "unknown"]), "pandas"))[1]
    assert later == [[*first[0], "unknown"], ["a"], ["true"]]


def test_an_output_of_format_3_keeps_its_spelling_and_its_limit(run):
    unpack("format-3/pandas-output.tar.gz")
    old = dictionaries("out")
    assert (sorted(old[0]), old[2]) == (["7.0", "8.0"], ["True"])
    source = save("dt=2024-01-02/p", rows_of([7, 8, 9, 9, 10]))
    result, output = run(
        source, "next", dataset="p.toml", dictionaries="out", extend=True, holdout=0
    )
    assert dictionaries(output) == [[*old[0], "9.0"], *old[1:]]
    assert_finding(by_id(result.findings), "counts-dropped", "info", "format 3")


@pytest.mark.parametrize("stage", ["ingest", "count"])
def test_earlier_dictionaries_that_change_in_mid_run_are_blamed(night, stage):
    night(save("dt=2024-01-01/p", rows_of([1, 1, 2, 2, 3])), frequency_limit=2)
    keys = Path("out0/dictionaries/cat_0.keys")

    def change(event):
        if (event.stage, event.state, event.seconds) == (stage, "running", 0):
            keys.write_bytes(keys.read_bytes()[::-1])

    with pytest.raises(sparkfit.SparkfitError, match=r"out0/dictionaries/cat_0\.keys has changed"):
        night(save("dt=2024-01-02/p", rows_of([3])), progress=change)
    keys.write_bytes(keys.read_bytes()[::-1])
    assert sorted(night("dt=2024-01-02")[1][0]) == ["1", "2", "3"]


def test_a_resumed_run_takes_no_spelling_from_dictionaries_that_have_changed(night, monkeypatch):
    night(save("dt=2024-01-01/p", rows_of([1, 2, 3])))
    day, text = (
        save("dt=2024-01-02/p", rows_of([4]), "pandas"),
        Path("out0/dictionaries/cat_0.text"),
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "take_in", Mock(side_effect=KeyboardInterrupt))
        night(day)
    text.write_bytes(b" " + (whole := text.read_bytes())[1:])
    with pytest.raises(sparkfit.SparkfitError, match="has changed"):
        night(day)
    text.write_bytes(whole)
    assert sorted(night(day)[1][0]) == ["1", "2", "3", "4"]


def test_the_command_quotes_a_bad_row_that_has_nanoseconds():
    """It does without pandas, which pyarrow would need to list them."""
    Path("p.toml").write_text(
        '[columns]\nlabel = "y"\ndense = []\ncategorical = ["c"]\nkeep = ["t"]'
    )
    times = pa.array([1, 2, None], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"y": [1, 7, 8], "c": [*"abc"], "t": times}), "a.parquet")
    options = "--input a.parquet --dataset p.toml --output out --holdout 0 --skip-bad-rows"
    assert not call(sys.executable, "-m", "sparkfit", "run", *options.split()).returncode
    skipped = map(json.loads, Path("out", SKIPPED_ROWS).read_text().splitlines())
    assert [row["text"] for row in skipped] == ["7\tb\t1970-01-01T00:00:00.000000002", "8\tc\t"]


@pytest.mark.parametrize("name", ["cat_0.keys", "cat_0.ends", "cat_0.text"])
def test_a_copy_of_earlier_dictionaries_that_is_damaged_is_made_again(night, name):
    night(save("dt=2024-01-01/p", rows_of([1, 1, 2, 3])))
    copies = []

    def damage(event):
        if (event.stage, event.state) == ("count", "done"):
            copies.extend(Path().glob(f".out1.sparkfit/*/output/dictionaries/{name}"))
            copies[0].write_bytes(b"9" + copies[0].read_bytes()[1:])

    told, found = night(save("dt=2024-01-02/p", rows_of([4])), progress=damage)
    assert_finding(told, "scratch-damaged", "warning")
    assert (len(copies), found[0]) == (1, [*dictionaries("out0")[0], "4"])


@pytest.mark.parametrize("format", ["binary", "torchrec"])
def test_a_folder_that_is_split_keeps_its_splits(night, format):
    for name, users in (("train", range(9)), ("test", [1, 2]), ("valid", [3, 4, 5, 77, 6])):
        save(f"in/{name}", rows_of(users))
    values = [None, *night("in", holdout=1, format=format)[1][0]]
    data = sparkfit.load_output("out0")
    found = {split: [values[n] for n in data.batches(split)[0][2][:, 0]] for split in data.rows}
    assert (found["test"], found["validation"]) == (["1", "2"], ["3", "4", "5", None, "6"])
    assert findings("verify", "out0")[0] == 0


def test_rare_ids_get_ids_by_default_and_are_named_at_a_limit(run, real_data):
    source = real_data / "reports/clicks/rare-ids.csv"
    cli("inspect", source, save="draft.toml")
    result, output = run(source, dataset="draft.toml")
    assert not result.findings
    assert sparkfit.load_output(output).batches("train")[0][2].all()
    result, _ = run(source, "limited", dataset="draft.toml", frequency_limit=15)
    assert_finding(by_id(result.findings), "ids-collapsed", "warning", "user 100%")
