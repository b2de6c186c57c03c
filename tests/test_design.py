"""Rules of docs/development.md that import-linter cannot see."""

import ast
import re
from pathlib import Path

import pytest

from sparkfit.cluster import deaths
from sparkfit.cluster.standalone import DAEMON_HEAP_BYTES
from sparkfit.files import TEMPLATES
from sparkfit.locations import absolute, is_url
from sparkfit.planning.options import CHOICES
from support import call

PACKAGE = Path(__file__).parents[1] / "sparkfit"


def test_sizing_names_no_manager_job_or_format():
    names = "|".join(name for choices in CHOICES.values() for name in choices)
    words = [
        getattr(node, "id", None) or getattr(node, "value", None)
        for path in PACKAGE.glob("sizing/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    ]
    assert "executors" in words
    assert not [word for word in words if re.fullmatch(names, str(word), re.IGNORECASE)]


@pytest.mark.parametrize(
    "location",
    [
        "/d",
        "/a:b",
        "s3a://b/k",
        "hdfs:///d",
        "hdfs:/d",
        "a+b.c://d",
        "file:/d",
        "file:///a%20b",
        "file://h/d",
    ],
)
def test_bash_and_python_tell_urls_from_paths_alike(location):
    script = 'source "$0"; path=$(as_path "$1"); is_url "$path" && echo url || echo "$path"'
    told = call("bash", "-c", script, TEMPLATES / "spark.sh", location).stdout
    assert told == f"{'url' if is_url(location) else absolute(location)}\n"


def test_a_url_may_have_one_slash():
    assert (absolute("hdfs:/user/me"), is_url("dbfs:/out")) == ("hdfs:/user/me", True)


def test_bash_and_python_give_up_on_the_same_lines():
    script = 'source "$0"; printf "%s\\n" "$DIED" "$WORKED"'
    told = call("bash", "-c", script, TEMPLATES / "spark.sh").stdout
    assert told.splitlines() == [deaths.DIED, deaths.WORKED]


def test_bash_and_python_give_daemons_the_same_heap():
    assert (
        f"SPARK_DAEMON_MEMORY={DAEMON_HEAP_BYTES >> 20}m " in (TEMPLATES / "spark.sh").read_text()
    )
