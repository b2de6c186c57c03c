"""Both back ends and both runners, against the plain-Python oracle and NVIDIA's results."""

import gzip
import json
import os
import random
import re
import shutil
import sys

import pytest

import sparkfit
from preprocess import oracle
from preprocess.own_oracle import Logs
from sparkfit.base.traces import root_cause
from sparkfit.preprocess.input.criteo.sample import write_sample
from sparkfit.preprocess.sql import backend as sql
from support import assert_finding, by_id, call, cli, findings

pytestmark = pytest.mark.plugin

DAYS = oracle.random_days(0, [300, 200, 41])


@pytest.fixture
def days(tmp_path):
    return oracle.write_days(tmp_path / "days", DAYS)


@pytest.mark.parametrize("seed", range(8))
def test_random_input_and_options_match_the_oracle(run, tmp_path, seed):
    rng = random.Random(seed)
    day_rows = [rng.randint(8, 900) for _ in range(1 + seed % 4)]
    days = oracle.random_days(seed, day_rows, rng.choice([3, 200, 5000]))
    limit, shuffle, binary = rng.choice([1, 2, 3, 15]), rng.getrandbits(63), seed % 3 != 1
    _, output = run(
        oracle.write_days(tmp_path / "days", days),
        frequency_limit=limit,
        seed=shuffle,
        format="binary" if binary else "parquet",
        set={"spark.sparkfit.chunkRows": rng.choice([97, 500, 10_000])},
    )
    assert oracle.actual(output) == oracle.expected(days, limit, shuffle, binary)


@pytest.mark.parametrize(
    ("backend", "source"),
    [
        ("arrow", "days"),
        ("arrow", "signed_hashes.parquet"),
        pytest.param("sql", "signed_hashes.parquet", marks=pytest.mark.slow),
    ],
)
def test_real_rows_give_nvidias_result(run, real_data, backend, source):
    _, output = run(real_data / "terabyte" / source, backend=backend, frequency_limit=3)
    found = oracle.digest(output)
    expected = json.loads((real_data / "terabyte/expected.json").read_text())
    if source == "days":
        assert found == expected
    else:  # the same rows as one file, which is split elsewhere
        assert found["model_size"] == expected["model_size"]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("train.txt", 250),
        ("gzip_days", 250),
        ("header_floats.txt", 200),
        ("id_column_crlf.csv", 1999),
    ],
)
def test_real_kaggle_files(run, real_data, name, rows):
    result, output = run(real_data / "kaggle" / name, frequency_limit=2)
    assert sum(result.rows.values()) == rows
    assert cli("verify", output).exit_code == 0


def test_these_tasks_run_without_the_drivers_other_libraries(spark):
    def installed(name):
        from importlib.util import find_spec

        return [name] if find_spec(name) else []

    names = ["numpy", "pyarrow", "msgspec", "psutil", "yaml", "pandas", "isal", "numba"]
    assert spark.sparkContext.parallelize(names, 1).flatMap(installed).collect() == names[:2]


@pytest.mark.slow
def test_compiled_kernels_on_the_pool_give_the_bytes_of_these_tasks(
    spark, run, tmp_path, compile_small_jobs
):
    write_sample(days := tmp_path / "days", 150_000, days=2)
    _, general = run(days, frequency_limit=2, spark=spark)
    assert oracle.contents(run(days, "compiled", frequency_limit=2)[1]) == oracle.contents(general)


@pytest.fixture
def verdicts(spark, monkeypatch):
    """What the plugin has said so far. Adaptive execution would keep it from judging the joins."""
    monkeypatch.setitem(sql._SETTINGS, "spark.sql.adaptive.enabled", "false")
    before = spark.log.stat().st_size
    return lambda: spark.log.read_bytes()[before:].decode()


def assert_all_on_gpu(verdicts):
    on_gpu = set(re.findall(r"\*Exec <(\w+)> will run on GPU", verdicts))
    assert on_gpu >= {
        *("FileSourceScanExec", "GenerateExec", "HashAggregateExec", "WindowExec", "SortExec"),
        *("BroadcastHashJoinExec", "SortMergeJoinExec", "ShuffleExchangeExec"),
    }
    assert "bridge" not in verdicts  # which runs an expression on the CPU, inside a GPU operator
    assert not set(re.findall(r"cannot run on GPU because (.*)", verdicts))


@pytest.mark.parametrize("form", ["text", pytest.param("parquet", marks=pytest.mark.slow)])
def test_sql_matches_the_oracle_in_operators_that_a_gpu_runs(run, tmp_path, verdicts, form):
    """Files have several splits, some values miss the broadcasts, and Python reads some text."""
    days, is_text = oracle.random_days(1, [300, 60, 200, 30, 41], 200), form == "text"
    folder = (oracle.write_days if is_text else oracle.write_parquet_days)(tmp_path / "in", days)
    if is_text:
        (folder / "day_1").write_bytes((folder / "day_1").read_bytes().replace(b"\n", b"\r\n"))
        (folder / "day_3").write_bytes(gzip.compress((folder / "day_3").read_bytes()))
    pins = {"spark.sparkfit.chunkRows": 200, "spark.sql.files.maxPartitionBytes": "30k"}
    pins["spark.sparkfit.broadcastBytes"] = "20k" if is_text else "0"
    options = {"frequency_limit": 2, "seed": 2**62 + 1, "format": "binary" if is_text else form}

    def interrupt(event):
        if event.stage == "count":
            raise KeyboardInterrupt

    if not is_text:  # A resumed run has no tallies, and must cut the files as the first did.
        with pytest.raises(KeyboardInterrupt):
            run(folder, backend="sql", set=pins, progress=interrupt, **options)
        pins["spark.sql.files.maxPartitionBytes"] = "1m"
    result, output = run(folder, backend="sql", set=pins, **options)
    assert oracle.actual(output) == oracle.expected(days, 2, options["seed"], is_text)
    if is_text:
        assert_finding(by_id(result.findings), "input-doubted", "info", "day_1, day_3 on")
    else:
        assert "input-doubted" not in by_id(result.findings)
        events = []
        run(folder, backend="arrow", progress=events.append, **options)
        assert {event.stage for event in events if event.state == "done"} == {"verify"}
    if os.environ.get("SPARKFIT_RAPIDS_JAR"):
        assert_all_on_gpu(verdicts())


def test_no_sql_operator_for_other_logs_would_fall_back(rapids_jar, run, tmp_path, verdicts):
    logs = Logs.random(0, dense=2, categorical=4)
    days = logs.write(tmp_path / "logs", logs.days(900, 99), "parquet")
    options = {"frequency_limit": 1, "set": {"spark.sparkfit.broadcastBytes": "30k"}}
    options["dataset"] = logs.profile(tmp_path / "logs.toml")
    earlier = run(days, "old", max_ids=9, **options)[1]
    run(days, backend="sql", dictionaries=earlier, extend=True, **options)
    assert_all_on_gpu(verdicts())


def test_nvidias_loader_reads_the_output(dlrm_checkout, run, days):
    if not (python := os.environ.get("SPARKFIT_TORCH_PYTHON")):
        pytest.importorskip("torch")
    program = """if True:
        import json, sys
        from dlrm.data.datasets import ParametricDataset
        from dlrm.data.feature_spec import FeatureSpec
        spec = FeatureSpec.from_yaml(sys.argv[1])
        spec.check_feature_spec()
        names = spec.get_categorical_feature_names()
        data = ParametricDataset(spec, "train", 100, True, names)
        batches = [data[n] for n in range(len(data))]
        rows = [r for d, c, y in batches for r in zip(y.tolist(), d.tolist(), c.tolist())]
        print(json.dumps([[y, *d, *c] for y, d, c in rows]))
    """
    _, output = run(days, frequency_limit=2)
    command = [python or sys.executable, "-B", "-c", program, output / "feature_spec.yaml"]
    loaded = call(*command, PYTHONPATH=dlrm_checkout)
    assert loaded.returncode == 0, loaded.stderr
    assert json.loads(loaded.stdout) == oracle.expected(DAYS, 2)["train"]


def test_spark_repairs_damage_and_resumes_what_the_pool_began(spark, run, days, tmp_path):
    def damage(event):
        if event.stage == "encode":
            next(tmp_path.glob(".out.sparkfit/scratch/*/ingest/0-0.chunk")).write_bytes(b"")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(days, progress=damage)
    events = []
    result, output = run(days, spark=spark, progress=events.append)
    assert [event.stage for event in events if event.state == "resumed"][-2:] == ["count", "rank"]
    assert_finding(by_id(result.findings), "scratch-damaged", "warning", "0-0.chunk")
    assert oracle.actual(output) == oracle.expected(DAYS, 15)


def test_the_bytes_depend_on_the_seed_and_not_on_the_plan(run, days):
    _, first = run(days, "a")
    _, cut_finer = run(days, "b", set={"spark.sparkfit.chunkRows": 50})
    _, reseeded = run(days, "c", seed=1)
    assert oracle.contents(first) == oracle.contents(cut_finer) != oracle.contents(reseeded)


def test_a_bad_row_stops_the_job_unless_it_is_set_aside(run, days):
    lines = (days / "day_1").read_text().splitlines(keepends=True)
    (days / "day_1").write_text("".join([*lines[:7], "1\t2\t3\n", *lines[7:]]))
    with pytest.raises(sparkfit.SparkfitError, match="day_1, line 8"):
        run(days)
    result, output = run(days, skip_bad_rows=True)
    assert result.skipped_rows == 1
    assert json.loads((output / "skipped_rows.jsonl").read_text())["text"] == "1\t2\t3"
    assert oracle.actual(output) == oracle.expected(DAYS, 15)


def test_changed_input_or_options_reuse_nothing(run, days):
    def interrupt(event):
        if event.stage == "write":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(days, progress=interrupt)
    other = oracle.random_days(1, [300, 200, 41])
    oracle.write_days(days, other)
    assert oracle.actual(run(days)[1]) == oracle.expected(other, 15)
    assert oracle.actual(run(days, frequency_limit=2)[1]) == oracle.expected(other, 2)


@pytest.mark.parametrize("stage", ["count", "rank", "encode", "write", "verify"])
def test_it_resumes_at_the_first_unfinished_stage(run, days, tmp_path, stage):
    def interrupt(event):
        if event.stage == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(days, progress=interrupt)
    assert not (tmp_path / "out").exists()
    events = []
    _, output = run(days, progress=events.append)
    assert next(event.stage for event in events if event.state != "resumed") == stage
    assert oracle.actual(output) == oracle.expected(DAYS, 15)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["days", "out"]


@pytest.mark.parametrize("file", ["train/numerical.bin", "dictionaries/cat_1.hashes"])
def test_a_lost_write_is_made_again(run, days, tmp_path, file):
    lost = []

    def lose(event):
        if (event.stage, event.state) == ("write", "done") and not lost:
            lost.extend(tmp_path.glob(f".out.sparkfit/*/output/{file}"))
            lost[0].write_bytes(bytes(lost[0].stat().st_size))

    result, output = run(days, progress=lose, frequency_limit=1)
    assert_finding(by_id(result.findings), "scratch-damaged", "warning", file)
    assert oracle.actual(output) == oracle.expected(DAYS, 1)


def test_verify_sees_a_copy_that_is_consistent_but_not_whole(run, days):
    _, output = run(days)
    for damage in (
        "rm -r validation",
        "for f in train/*; do truncate -s $(($(stat -c%s $f) / 2)) $f; done",
        "for f in train/*; do n=$(stat -c%s $f); : >$f; truncate -s $n $f; done",
    ):
        shutil.rmtree("copy", ignore_errors=True)
        call("bash", "-c", damage, cwd=shutil.copytree(output, "copy"))
        assert_finding(findings("verify", "copy")[1], "manifest", "error")


def test_a_folder_that_is_not_ours_is_left_alone(run, days, tmp_path):
    _, output = run(days)
    (output / "thesis.tex").write_text("mine")
    before = oracle.contents(tmp_path)
    for name, cause in (("out", "thesis.tex"), ("days", "holds the input")):
        with pytest.raises(sparkfit.SparkfitError, match=cause):
            run(days, name, seed=1)
    assert oracle.contents(tmp_path) == before
    (tmp_path / "here").mkdir()
    os.chdir(tmp_path / "here")
    with pytest.raises(sparkfit.SparkfitError, match="current folder"):
        run(days, "here")


@pytest.mark.slow
def test_input_and_output_behind_hadoop_urls(spark, days, tmp_path):
    """viewfs is a Hadoop file system that only the JVM can open."""
    (days / "day_1.gz").write_bytes(gzip.compress((days / "day_1").read_bytes()))
    (days / "day_1").unlink()
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("fs.viewfs.mounttable.test.link./data", tmp_path.as_uri())
    source, output = "viewfs://test/data/days", "viewfs://test/data/out"
    sparkfit.run(source, output, spark=spark, scratch=tmp_path / "tmp", gpus=0)
    sparkfit.run(source, output, spark=spark, scratch=tmp_path / "tmp", format="parquet", gpus=0)
    (kept,) = tmp_path.glob("out.replaced-*")
    assert (kept / "dictionaries/cat_0.hashes").exists() and not (kept / "train").exists()
    for checksum in (tmp_path / "out").rglob("*.crc"):
        checksum.unlink()
    assert oracle.actual(tmp_path / "out") == oracle.expected(DAYS, 15, half=False)


def test_the_cause_of_a_failed_task_is_pythons_own_exception(spark):
    with pytest.raises(Exception, match="by zero") as failure:
        spark.sparkContext.parallelize([0], 1).map(lambda zero: 1 // zero).collect()
    assert root_cause(str(failure.value), is_log=False).startswith("ZeroDivisionError: ")
