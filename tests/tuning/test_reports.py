"""Two runs side by side, the page, and the verdicts on logs that were written after public ones."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

import sparkfit
from sparkfit.base.units import GIB, parse_spark_size
from support import cli
from tuning.logs import YARN, EventLog, scan, task

HEAP = "spark.executor.memory"
HOSTILE = '"><script>alert(1)</script><img src=//x>'


def night(began, ms, conf=(), name="etl"):
    incidental = {"spark.app.id": f"app-{began}", "spark.driver.port": str(began)}
    log = EventLog(YARN | incidental | dict(conf), began=began, name=name)
    return log.stage([scan()] * 8, "FileScanRDD").stage([task(ms, heap=GIB)] * 8, "Window")


def test_a_folders_latest_run_is_set_beside_the_one_before():
    night(1, 99_000).write("runs/c")
    shipped = [{"spark.files": f"file:///tmp/sparkfit.{name}/a.zip"} for name in ("x1", "y_2")]
    night(2, 60_000, {"spark.db.password": "first-secret"} | shipped[0]).write("runs/b")
    night(3, 1000, name="another job").write("runs/d")
    changed = {HEAP: "9g", "spark.db.password": "other-secret", "spark.speculation": "true"}
    night(4, 20_000, changed | shipped[1]).stage([task(1000)] * 8, "Sort").write("runs/a")
    result = cli("tune", "runs", "--json")
    assert result.stdout == cli("tune", "runs/b", "runs/a", "--json").stdout
    assert "-secret" not in result.stdout
    compared = json.loads(result.stdout)["compared"]
    assert compared["seconds"] == [66, 27]
    assert compared["settings"].keys() == changed.keys()
    assert compared["settings"][HEAP] == ["8g", "9g"]
    stages = [(each["label"], each["seconds"]) for each in compared["stages"]]
    assert stages == [("scan", [5, 5]), ("window", [60, 20]), ("sort", [None, 1])]
    assert re.search(r"60 s -> 20 s .* window", cli("tune", "runs").stdout)
    assert sparkfit.tune("runs/a", before="runs/c").compared.seconds == (105, 27)
    assert cli("tune", "runs/a", "runs/b", "runs/c").exit_code == 2


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_fetches_nothing_and_the_logs_text_stays_text():
    night(1, 9000, name=HOSTILE).write("runs/a")
    log = night(2, 9000, {f"spark.{HOSTILE}": HOSTILE, "spark.master": HOSTILE}, name=HOSTILE)
    log.stage([task(gc=4000)] * 32, "Sort", name=f"{HOSTILE} at etl.py:31")
    log.fail(f"{HOSTILE} password=hunter2hunter2").write("runs/b")
    assert cli("tune", "runs", html="page.html").exit_code == 1
    page = Page("page.html")
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}
    assert "hunter2" not in page.text
    for words in (HOSTILE, "etl.py:31", "[gc]", "1 GiB of 8 GiB", "2 nodes, as in the run"):
        assert words in page.text


def test_only_a_page_of_tunes_own_is_replaced():
    log = EventLog().write()
    assert [cli("tune", log, html="page.html").exit_code for _ in range(2)] == [0, 0]
    assert cli("tune", log, html=log).exit_code == 2
    assert Path(log).read_text() == EventLog().text()


NODES = ("--cores=8", "--memory=32G", "--nodes=4", "--gpus=0")


@pytest.mark.parametrize(
    ("log", "told", "untold"),
    [
        ("databricks-rolled", "in 2 stages", "warning"),
        ("databricks.jsonl", r"Spark 3\.4\.1", "log-incomplete"),
        ("lost-after-last-job.jsonl", "Nothing held", "executor-lost"),
        ("released-executors.jsonl", "the driver alone", "executor-lost"),
        ("one-task-write.jsonl", r"(?s)idle-cores.*coalesce", "shuffle.partitions"),
        ("task-cpus.jsonl", r"spark\.task\.cpus", "24 cores"),
        ("slow-start-task.jsonl", "warning", "Nothing held"),
        ("retried-tasks.jsonl", "warning.*IOException", "Nothing held"),
        ("no-tasks.jsonl", "no task", "Nothing held"),
        ("two-profiles.jsonl", "10 task slots", "warning"),
    ],
)
def test_a_public_case(real_data, log, told, untold):
    result = cli("tune", real_data / "reports/events" / log)
    assert (result.exit_code, untold in result.stdout) == (0, False)
    assert re.search(told, result.stdout)


@pytest.mark.parametrize(
    ("log", "options", "least", "most"),
    [
        ("gc-empty-heap", (), "1g", "24g"),
        ("heap-cut-below-peak", NODES, "5200m", "32g"),
        ("oversized-step", (), "5g", "20g"),
    ],
)
def test_the_heap_of_a_public_case(real_data, log, options, least, most):
    result = cli("tune", real_data / f"reports/events/{log}.jsonl", "--json", *options)
    heap = json.loads(result.stdout)["conf"].get(HEAP, most)
    assert parse_spark_size(least) <= parse_spark_size(heap) <= parse_spark_size(most)
