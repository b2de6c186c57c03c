"""The pool of processes: when a run takes it, and what its workers need."""

import errno
import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

import sparkfit
from preprocess import oracle
from sparkfit.preprocess import pipeline
from sparkfit.preprocess.runners.local import Pool, TaskError
from support import assert_finding, by_id, call

DAYS = oracle.random_days(0, [300, 200, 41])
# A user's script with no guard, in a folder with a module that no worker may import.
SCRIPT = """
import sys, threading
sys.modules["pyspark"] = sys.modules["py4j"] = None
import numpy, sparkfit
from sparkfit.preprocess.runners import local
local._BRIEF_SECONDS = 0
open("numpy.py", "w").write("raise SystemExit(9)")
job = lambda: print(sparkfit.run(sys.argv[1], "out", frequency_limit=3, gpus=0).log)
(thread := threading.Thread(target=job)).start()
thread.join()
"""


def test_a_script_gets_nvidias_result_with_no_java_and_no_pyspark(real_data):
    Path("script.py").write_text(SCRIPT)
    days = real_data / "terabyte/days"
    done = call(sys.executable, "script.py", days, PATH="/none", JAVA_HOME="/none", PYTHONPATH=":")
    assert (done.stdout, done.stderr) == ("None\n", "")
    assert oracle.digest(Path("out")) == json.loads(days.with_name("expected.json").read_text())


@pytest.mark.parametrize(
    "named",
    [{"master": "local[2]"}, {"manager": "local"}, {"set": "spark.ui.enabled=false"}],
    ids=["master", "manager", "setting"],
)
def test_a_run_that_names_spark_needs_java(monkeypatch, named):
    days = oracle.write_days(Path("days"), DAYS)
    for variable in ("PATH", "JAVA_HOME"):
        monkeypatch.setenv(variable, "/none")
    with pytest.raises(sparkfit.SparkfitError) as refusal:
        sparkfit.run(days, "out", gpus=0, **named)
    assert_finding(by_id(refusal.value.findings), "java-missing", "error")
    assert sparkfit.run(days, "out", gpus=0, set="spark.sparkfit.chunkRows=99").log is None


def test_workers_pass_results_errors_and_progress_on_and_outlast_an_error():
    reports = []
    with Path("lock").open("w") as lock, closing(Pool(2, {}, [lock.fileno()])) as pool:
        with pytest.raises(FileNotFoundError):
            pool.map(os.stat, ["/", "/none"], [1, 1])
        with pytest.raises(TaskError, match="ValueError"):
            pool.map(int, ["one"], [1])
        watched = pool.reporting_to(lambda *report: reports.append(report))
        assert watched.map(abs, range(0, -9, -1), [4] * 9) == list(range(9))
    assert reports == sorted(reports) and reports[-1] == (9, 9)


def test_a_lack_of_open_files_is_named(monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(pipeline, "write_manifest", fail)
    with pytest.raises(sparkfit.SparkfitError) as failure:
        sparkfit.run(oracle.write_days(Path("days"), DAYS), "out", gpus=0)
    assert_finding(by_id(failure.value.findings), "open-files", "error", "ulimit -n")
