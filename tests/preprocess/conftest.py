import os
import pickle
import pickletools
import re
import sys
from functools import cache
from pathlib import Path

import pytest

import sparkfit
from sparkfit.preprocess import compiled, pipeline
from sparkfit.preprocess.runners.base import Runner
from support import call


def pytest_collection_modifyitems(items):
    """A test here starts a JVM if it takes the session, or has `sql` as its back end."""
    for item in (item for item in items if item.path.is_relative_to(Path(__file__).parent)):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "spark" in item.fixturenames or parameters.get("backend") == "sql":
            item.add_marker("spark")


@pytest.fixture(scope="module")
def spark(request, tmp_path_factory, executor_python):
    """Tasks have only numpy and pyarrow.

    The session ends with its file, or `plan.session()` in another file's test would adopt it.
    """
    from pyspark.sql import SparkSession

    # The JVM serves every session of this process, and keeps its first log and class path.
    (folder := tmp_path_factory.getbasetemp() / "spark").mkdir(exist_ok=True)
    log4j = folder / "log4j2.properties"
    log4j.write_text(
        f"appender.f.type=File\nappender.f.name=f\nappender.f.fileName={folder}/log\n"
        "rootLogger.level=warn\nrootLogger.appenderRef.f.ref=f\n"
    )
    conf = {
        "spark.driver.memory": "2g",
        # On such small input, the optimising compiler takes more time than it saves.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        f" -Dlog4j2.configurationFile={log4j}",
        "spark.buffer.pageSize": "1m",
        "spark.local.dir": str(folder),
        "spark.ui.enabled": "false",
    }
    if jar := os.environ.get("SPARKFIT_RAPIDS_JAR"):
        conf["spark.driver.extraClassPath"] = jar
    if jar and request.node.get_closest_marker("plugin"):  # It is slow to start.
        conf["spark.plugins"] = "com.nvidia.spark.SQLPlugin"
        conf["spark.rapids.sql.mode"] = "explainOnly"
        conf["spark.rapids.sql.explain"] = "ALL"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", executor_python)
        session = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    session.log = folder / "log"
    yield session
    session.stop()


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """Only a power cut would show the difference. Commands in processes of their own do flush."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(scope="module", params=[True, False], ids=["compiled", "general"])
def with_and_without_numba(request):
    with compiled.compiling(request.param):
        assert compiled.is_on() == request.param
        yield


@pytest.fixture
def compile_small_jobs(monkeypatch):
    monkeypatch.setattr(pipeline, "is_worth_compiling", lambda text_bytes: True)


@cache
def loaded_by(modules):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(call(sys.executable, "-c", script).stdout.split())


@pytest.fixture
def run(request, tmp_path, monkeypatch):
    """Runs `sql` in the session, and `arrow` on the pool unless it is given a session.

    It also checks that the dry run's probe would import every module that went to a task.
    """
    sent, send = set(), Runner.map

    def spy(self, function, items, seconds):
        words = (str(word) for _, word, _ in pickletools.genops(pickle.dumps((function, items))))
        sent.update(word for word in words if re.fullmatch(r"sparkfit(\.\w+)+", word))
        return send(self, function, items, seconds)

    monkeypatch.setattr(Runner, "map", spy)

    def run(source, name="out", **options):
        sent.clear()
        if options.get("backend") == "sql":
            options["spark"] = request.getfixturevalue("spark")
        result = sparkfit.run(source, tmp_path / name, gpus=0, **options)
        assert sent <= loaded_by(result.plan.job.task_imports)
        return result, tmp_path / name

    return run
