"""A bundle's event logs stay within their room."""

import os
from pathlib import Path

import pytest

import sparkfit
from sparkfit.launch import layers
from sparkfit.storage import kept_logs
from support import call, script


def log(number, parts=1):
    (folder := Path(f"runs/run-{number}/eventlog_v2_local-{number}")).mkdir(parents=True)
    for part in range(1, parts + 1):
        (folder / f"events_{part}_local-{number}.zstd").write_bytes(bytes(100))
        (folder / f".events_{part}_local-{number}.zstd.crc").touch()
    os.utime(folder.parent, (number, number))
    return folder


@pytest.mark.parametrize(("limit", "value"), [("MOST_LOGS", 3), ("MOST_BYTES", 350)])
def test_the_latest_logs_are_kept_and_nothing_else_is_deleted(monkeypatch, limit, value):
    monkeypatch.setattr(kept_logs, limit, value)
    logs = [log(number).parent for number in range(8, 14)]
    Path("runs/notes.txt").touch()
    kept_logs.prune(Path("runs"))
    assert set(Path("runs").iterdir()) == {*logs[-3:], Path("runs/notes.txt")}


def test_a_long_log_keeps_its_beginning(monkeypatch):
    monkeypatch.setattr(kept_logs, "LONGEST_LOG", 250)
    folder = log(1, parts=12)
    kept_logs.prune(Path("runs"))
    assert sorted(each.name.split("_")[1] for each in folder.iterdir()) == list("112233")


@pytest.mark.parametrize(
    ("site", "pinned", "is_kept"),
    [
        ("", {}, True),
        ("spark.eventLog.dir /nowhere", {}, True),
        ("spark.eventLog.enabled true", {}, False),
        ("", {"spark.eventLog.enabled": False}, False),
    ],
)
def test_a_bundle_logs_unless_the_site_or_the_user_has_decided(site, pinned, is_kept):
    home, bundle = Path("spark").absolute(), Path("bundle").absolute()
    script(home / "bin/spark-submit", 'cp "$6" given.conf')
    (home / "jars").mkdir()
    (home / "jars/spark-core_2.13-4.2.0.jar").touch()
    Path("spark-defaults.conf").write_text(site)
    sparkfit.plan(job="custom", input_size="1G", gpus=0, set=pinned).write(bundle)
    result = call(bundle / "run.sh", "job.py", SPARK_HOME=home, SPARK_CONF_DIR=Path.cwd())
    assert result.returncode == 0, result.stderr
    folder = layers.read(Path("given.conf")).get("spark.eventLog.dir")
    assert (
        str(folder).startswith(f"{bundle.as_uri()}/runs/") == (bundle / "runs").exists() == is_kept
    )


def test_runs_that_begin_together_do_not_share_a_folder():
    """Spark refuses to start if a log with its application's id is there."""
    with kept_logs.kept_in(Path("runs"), {}) as one, kept_logs.kept_in(Path("runs"), {}) as other:
        assert one["spark.eventLog.dir"] != other["spark.eventLog.dir"]
    assert not list(Path("runs").glob("run-*"))


def test_a_folder_of_the_users_own_is_neither_used_nor_pruned(monkeypatch):
    monkeypatch.setattr(kept_logs, "MOST_LOGS", 0)
    theirs = log(1)
    with kept_logs.kept_in(Path("runs"), {}) as settings:
        assert settings == {}
    assert list(Path("runs").iterdir()) == [theirs.parent]


def test_the_users_own_way_of_logging_stays():
    key = "spark.executor.processTreeMetrics.enabled"
    for _ in range(2):
        with kept_logs.kept_in(Path("runs"), {key: "false"}) as settings:
            assert (settings["spark.eventLog.enabled"], key in settings) == ("true", False)
