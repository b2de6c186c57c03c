"""Logs of any schema through both back ends, against the plain-Python oracle."""

import csv
import random
import shlex
import shutil
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

import sparkfit
from preprocess import oracle
from preprocess.own_oracle import Logs, stored_rows, xxh64
from support import assert_finding, by_id, call, cli, documented, findings, unpack

KUBERNETES = {"manager": "kubernetes", "cores": 8, "memory": "32G"}


def actual(result, folder):
    """What the files hold. `load_output` and `verify` must agree with that."""
    data = sparkfit.load_output(folder)
    found = {split: stored_rows(folder, split, len(data.dense)) for split in result.rows}
    for split, rows in found.items():
        batches = [np.column_stack(batch) for batch in data.batches(split, rows=37)]
        assert {len(batch) for batch in batches[:-1]} <= {37}
        assert np.vstack(batches).tolist() == rows
    values = [list(map(str, data.dictionary(name))) for name in data.categorical]
    assert data.cardinalities == result.cardinalities == tuple(len(each) + 1 for each in values)
    assert findings("verify", folder)[0] == 0
    return found | {"dictionaries": values, "unseen": result.unseen and list(result.unseen)}


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*(("arrow", n) for n in range(5)), ("sql", 0), pytest.param("sql", 1, marks=pytest.mark.slow)],
)
def test_random_schemas_caps_and_extensions_match_the_oracle(run, tmp_path, backend, seed, request):
    if seed in (2, 3):
        request.getfixturevalue("compile_small_jobs")
    logs = Logs.random(seed, dense=None if seed else 0)
    rng, profile = logs.rng, logs.profile(tmp_path / "logs.toml")
    earlier, carried, cap = None, None, rng.choice([None, 2, 20])
    for step in range(2):
        days = logs.days(*(rng.randint(8, 900) for _ in range(rng.randint(1, 4))))
        options = {
            "frequency_limit": rng.choice([1, 2, 5]),
            "format": ("binary", "torchrec", "parquet")[(seed + step) % 3],
            "seed": rng.getrandbits(63),
            "holdout": rng.randint(0, max(1, len(days) - 1)),
            "max_ids": cap and cap + step * rng.choice([0, 9]),
            "extend": bool(step and seed % 4 != 1),
        }
        before = oracle.contents(tmp_path / "out0", but=())
        result, output = run(
            logs.write(tmp_path / f"logs{step}", days, rng.choice(["csv", "parquet"]), 3 + step),
            f"out{step}",
            dataset=profile,
            backend=backend,
            dictionaries=tmp_path / "out0" if step else None,
            set={
                "spark.sparkfit.chunkRows": rng.choice([40, 500, 10_000]),
                "spark.sparkfit.broadcastBytes": ["64m", "1k"][(seed + step) % 2],
            },
            **options,
        )
        earlier = logs.expected(days, earlier, **options, carried=carried)
        carried = logs.carried(days, options["holdout"], options["frequency_limit"])
        assert actual(result, output) == earlier
    assert oracle.contents(tmp_path / "out0", but=()) == before


def test_the_readmes_nights_reach_a_training_loop(tmp_path):
    for folder, day in (("logs", 1), ("logs", 2), ("new-day", 3)):
        rows = (f"{n % 2},{n}.5,site{n % (5 * day)}\n" for n in range(200))
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"2026-03-0{day}.csv").write_text("click,price,site\n" + "".join(rows))
    for line in documented("../README.md", "--extend").splitlines():
        assert cli(*shlex.split(line, comments=True)[1:]).exit_code == 0
    exec(documented("../README.md", "load_output", "python"), seen := {"sparkfit": sparkfit})
    assert (seen["data"].cardinalities, seen["ids"].shape) == ((16,), (200, 1))


def test_tasks_on_spark_need_only_numpy_and_pyarrow_for_any_logs(spark, run, logs):
    expected, given = logs
    options = {"frequency_limit": 2, "format": "torchrec"}
    assert actual(*run(**given, **options, spark=spark)) == expected(**options)


def test_keys_are_sparks_xxhash64(spark):
    values = ["é" * (n // 2) + "x" * (n % 2) for n in range(1, 80)]
    query = "SELECT transform(?, value -> xxhash64(value))"
    assert spark.sql(query, [values]).first()[0] == [xxh64(each.encode()) for each in values]


@pytest.mark.parametrize("name", ["avazu", "aliexpress"])
def test_real_files_run_from_a_drafted_profile_and_map_back(run, real_data, name):
    source = real_data / "clicks" / f"{name}.csv"
    assert cli("inspect", source, save="logs.toml").exit_code == 0
    data = sparkfit.load_output(run(source, dataset="logs.toml")[1])
    ((labels, _, ids),) = data.batches("validation")
    with source.open() as file:
        every = list(csv.DictReader(file))
    trained, last = every[: len(every) * 6 // 7], every[-8:]
    assert labels.tolist() == [int(row["click"]) for row in last]
    for column, key in enumerate(data.categorical):
        values = [None, *data.dictionary(column)]
        assert {*values[1:]} == {row[key] for row in trained}
        assert [values[n] for n in ids[:, column]] == [
            r[key] if r[key] in values else None for r in last
        ]


@pytest.fixture
def logs(tmp_path):
    """Some options, and a function that gives the oracle's result for them."""
    made = Logs.random(3, dense=2, categorical=3)
    days = made.days(300, 200)
    source, profile = (
        made.write(tmp_path / "logs", days, "parquet"),
        made.profile(tmp_path / "p.toml"),
    )
    return partial(made.expected, days), {"source": source, "dataset": profile}


def test_damaged_text_is_made_again_and_an_extension_resumes(run, logs, tmp_path):
    expected, given = logs
    first, damaged = {"frequency_limit": 5}, []

    def damage(event):
        if (event.stage, event.state) == ("rank", "done") and not damaged:
            damaged.extend(tmp_path.glob(".out.sparkfit/*/output/dictionaries/cat_0.text"))
            damaged[0].write_bytes(damaged[0].read_bytes()[::-1])

    def interrupt(event):
        if event.stage == "rank":
            raise KeyboardInterrupt

    result, earlier = run(**given, **first, progress=damage)
    assert_finding(by_id(result.findings), "scratch-damaged", "warning", "cat_0.text")
    assert actual(result, earlier) == expected(**first)
    later = {"frequency_limit": 1, "extend": True, "format": "torchrec"}
    with pytest.raises(KeyboardInterrupt):
        run(name="new", **given, **later, dictionaries=earlier, progress=interrupt)
    events = []
    found = actual(*run(name="new", **given, **later, dictionaries=earlier, progress=events.append))
    assert next(event.stage for event in events if event.state != "resumed") == "rank"
    assert found == expected(expected(**first), **later)

    result, _ = run(name="new", **given, **later, dictionaries=earlier)  # which is done already
    assert list(result.unseen) == found["unseen"]
    run(name="new", **given)
    (replaced,) = tmp_path.glob("new.replaced-*")
    assert {each.name for each in replaced.iterdir()} == {
        *("dictionaries", "model_size.json", "sparkfit.json")
    }


@pytest.mark.slow
@pytest.mark.spark
def test_a_bundle_extends_under_the_earlier_cap(run, logs, tmp_path):
    expected, given = logs
    first = {"frequency_limit": 5, "max_ids": 9}
    _, earlier = run(**given, **first)
    options = {"input": given["source"], "dataset": given["dataset"], "output": "next", "gpus": 0}
    options |= {"frequency_limit": 1, "dictionaries": earlier, "extend": True, "format": "torchrec"}
    plan = sparkfit.plan(**options)
    assert_finding(by_id(plan.findings), "torchrec-columns", "warning", "not 3")
    done = call(plan.write("bundle") / "run.sh", PYSPARK_PYTHON=sys.executable)
    assert done.returncode == 0, done.stderr
    wanted = expected(expected(**first), **first | {"frequency_limit": 1}, extend=True)
    data = sparkfit.load_output("next")
    assert [list(map(str, data.dictionary(n))) for n in range(3)] == wanted["dictionaries"]
    assert max(data.cardinalities) == 9

    with pytest.raises(sparkfit.SparkfitError) as refusal:
        sparkfit.plan(**options, **KUBERNETES)
    assert any(f"dictionaries {earlier} is not in" in f.message for f in refusal.value.findings)
    earlier.rename("moved")
    assert_finding(findings("dry-run", "bundle", "--static")[1], "input-unreadable", "error")


def test_load_output_refuses_a_stray_part_and_a_damaged_dictionary(run, logs):
    _, output = run(**logs[1], format="parquet", frequency_limit=1)
    ends = output / "dictionaries/cat_0.ends"
    ends.write_bytes(bytes(ends.stat().st_size))
    with pytest.raises(sparkfit.SparkfitError, match=r"cat_0\.ends does not match its checksum"):
        list(sparkfit.load_output(output).dictionary(0))
    shutil.copy(next(output.glob("test/*.parquet")), output / "train/extra.parquet")
    with pytest.raises(sparkfit.SparkfitError, match=r"extra\.parquet was not written"):
        sparkfit.load_output(output)


def test_earlier_ids_that_cannot_serve_are_refused(run, logs, tmp_path):
    given = logs[1]
    _, earlier = run(**given, frequency_limit=1)
    before, profile = oracle.contents(earlier, but=()), given["dataset"].read_text()
    (tmp_path / "other.toml").write_text(profile.replace('"x 0", ', ""))
    for options, complaint in (
        ({"dataset": "other.toml"}, "another schema: dense column 0 is 'x 0' there"),
        ({"dataset": "criteo"}, "another schema"),
        ({"max_ids": 2}, "no id may move"),
        ({"name": "out"}, "would change"),
        ({"name": "out/next"}, "would change"),
        ({"scratch": "out/tmp"}, "would change"),
    ):
        with pytest.raises(sparkfit.SparkfitError, match=complaint):
            run(**{"name": "new", **given, **options}, dictionaries=earlier)
    assert oracle.contents(earlier, but=()) == before
    keys = earlier / "dictionaries/cat_0.keys"
    for content, complaint in ((keys.read_bytes()[::-1], "has changed"), (b"", "not as it was")):
        keys.write_bytes(content)
        with pytest.raises(sparkfit.SparkfitError, match=f"cat_0.keys.*{complaint}"):
            run(name="new", **given, dictionaries=earlier)


@pytest.mark.parametrize("backend", ["arrow", pytest.param("sql", marks=pytest.mark.slow)])
def test_criteos_days_extend_an_output_of_format_1(run, tmp_path, backend):
    unpack("format-1/output.tar.gz")
    old = oracle.actual(tmp_path / "out")["dictionaries"]
    rng = random.Random(0)
    rows = [(1, [0] * 13, [rng.choice([None, *range(9), *v]) for v in old]) for _ in range(60)]
    options = {"frequency_limit": 3, "holdout": 0, "extend": True, "backend": backend}
    result, output = run(
        oracle.write_days(tmp_path / "days", [rows]), "new", dictionaries="out", **options
    )
    data, order = (
        sparkfit.load_output(output),
        sorted(range(60), key=partial(oracle.shuffle_key, seed=0)),
    )
    ((_, _, ids),) = data.batches("train")
    for column, known in enumerate(old):
        values = [rows[n][2][column] for n in order]
        counts = Counter(value for value in values if value is not None)
        new = [value for value in counts if value not in known and counts[value] >= 3]
        wanted = known + sorted(new, key=lambda value: (-counts[value], value))
        assert list(data.dictionary(column)) == wanted
        assert ids[:, column].tolist() == [
            wanted.index(v) + 1 if v in wanted else 0 for v in values
        ]
        unseen = sum(counts[value] for value in counts if value not in wanted)
        assert result.unseen[column] == unseen / counts.total()


def test_what_does_not_fit_float16_is_set_aside_or_counted(run, tmp_path):
    lines = ["y,x,c", *["1,1.5,7"] * 8, "0,1e5,7", "0,1e-9,7"]
    (tmp_path / "logs.csv").write_text("\n".join(lines))
    roles = 'label = "y"\ndense = ["x"]\ncategorical = ["c"]\ndense_transform = "none"'
    (tmp_path / "p.toml").write_text(f"[columns]\n{roles}")
    with pytest.raises(sparkfit.SparkfitError, match="line 10: x is '1e5'"):
        run("logs.csv", dataset="p.toml")
    result, _ = run("logs.csv", dataset="p.toml", skip_bad_rows=True, frequency_limit=1)
    assert result.skipped_rows == 1
    assert_finding(by_id(result.findings), "dense-vanished", "warning", 1)
    (tmp_path / "next.csv").write_text("y,x,c\n1,2,eight\n")
    result, _ = run("next.csv", "next", dataset="p.toml", dictionaries="out", holdout=0)
    assert_finding(by_id(result.findings), "values-unseen", "warning", "c 100.0%")
