"""PySpark programs and notebooks, against what PySpark's own builder holds when they are run."""

import json
from pathlib import Path

import pytest
from pyspark import SparkConf
from pyspark.sql import SparkSession

from sparkfit.base.errors import UsageError
from sparkfit.configs.forms import read_configs

START = "SparkSession.builder.config('spark.x', X).getOrCreate()"


def read(code, name="job.py"):
    Path(name).write_text(code)
    return read_configs([Path(name)])


@pytest.mark.parametrize(
    "code",
    [
        "SparkSession.builder.master('local[2]').appName('a').config('spark.x', 4).getOrCreate()",
        "SparkSession.builder.config(key='spark.x', value=True).enableHiveSupport().getOrCreate()",
        "c = SparkConf(False).setMaster('yarn')\nc.setAll([('spark.x', '1'), ('spark.y', 2)])\n"
        "c.setIfMissing('spark.x', '3')\nSparkSession.builder.config(conf=c).getOrCreate()",
        "d = {'spark.x': 1}\nd['spark.y'] = 2\nd.update({'spark.x': 3})\n"
        "SparkSession.builder.config(map={**d, 'spark.z': 4}).getOrCreate()",
        "b = SparkSession.builder\nfor k, v in {'spark.x': 1, 'spark.y': 2}.items():\n"
        "    b = b.config(k, v)\nb.getOrCreate()",
        f"N = 2 * 8\nN += 1\nX = f'{{N // 2}}g {{N / 3:.2f}}'\n{START}",
        f"X = '%dg' % 4 + '{{}}-{{n}}'.format(1, n=2) + str(max(1, 2))\n{START}",
        f"jars = ['a']\njars.append('b')\nX = ','.join(jars)\n{START}",
        f"def start(X, unused=0):\n    return {START}\nif __name__ == '__main__':\n    start('8g')",
        "def make(size='1g'):\n    return SparkConf(False).set('spark.x', size)\n"
        "SparkSession.builder.config(conf=make(size='2g')).getOrCreate()",
        f"X = 1\nBIG = False\nif BIG:\n    X = 2\n{START}\nX = 3\n{START}",
        "class Job:\n    pass\nj = Job()\nj.conf = SparkConf(False)\n"
        "j.conf.set('spark.executor.memory', '2g')\n"
        "SparkSession.builder.config(conf=j.conf).getOrCreate()",
        "r = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n"
        + "".join(f"{' ' * n}for a in r:\n" for n in range(5))
        + f"     pass\nX = 1\n{START}",
        f"try:\n    X = 1\n    {START}\nfinally:\n    pass",
    ],
)
def test_a_program_gives_the_settings_that_it_would_give_if_run(monkeypatch, code):
    started = []
    monkeypatch.setattr(SparkSession.Builder, "getOrCreate", lambda b: started.append(b._options))
    monkeypatch.setattr(SparkSession.Builder, "enableHiveSupport", lambda b: b)
    exec(code, {"SparkSession": SparkSession, "SparkConf": SparkConf, "__name__": "__main__"})
    submissions, findings = read(code)
    assert ([each.conf for each in submissions], findings) == (started, [])


@pytest.mark.parametrize(
    "code",
    [
        f"X = os.environ.get('HEAP', '200g')\n{START}",
        f"X = '1g'\nif big():\n    X = '200g'\n{START}",
        f"X = '200g' if big() else '1g'\n{START}",
        f"X = '200g'\nfor X in sizes():\n    pass\n{START}",
        f"X = 1\nwhile more():\n    {START}\n    X += 1",
        f"def start(X='200g'):\n    return {START}",
        f"X = '200g'\ndef shrink():\n    global X\n    X = '1g'\nshrink()\n{START}",
        "b = SparkSession.builder\nif big():\n    b.config('spark.x', '200g')\nb.getOrCreate()",
        "d = {'spark.x': 1}\ndel d['spark.x']\nSparkSession.builder.config(map=d).getOrCreate()",
        "d = {'spark.x': 1}\noverride(d)\nSparkSession.builder.config(map=d).getOrCreate()",
        f"X = 'g' * 10**12\n{START}",
        f"X = f'{{1:999999999999}}'\n{START}",
        "X = 'ab'\n" + "X += X\n" * 60 + START,
    ],
)
def test_what_only_a_run_could_tell_is_not_guessed(code):
    [job], findings = read(code)
    assert "spark.x" not in job.conf
    assert {each.id for each in findings} == {"unresolved"}


def test_a_setting_that_a_running_session_may_never_get_is_a_warning():
    _, findings = read("try:\n    spark.conf.set('spark.driver.memory', '2g')\nexcept:\n    pass")
    assert [(each.id, each.severity) for each in findings] == [("bad-value", "warning")]


def test_a_program_is_never_run():
    read(f"open('ran', 'w')\nX = 1\n{START}")
    assert not Path("ran").exists()


def test_each_setting_has_its_own_line():
    code = "sizes = {\n    'spark.a': 1,\n}\n(SparkSession.builder\n    .config(map=sizes)\n"
    [job], _ = read(code + "    .master('yarn')\n    .getOrCreate())")
    places = {key: origin.place for key, origin in job.spec.origins.items()}
    assert places == {"spark.a": "job.py:2", "spark.master": "job.py:6"}


def test_the_other_ways_to_start_spark():
    code = "os.environ['PYSPARK_SUBMIT_ARGS'] = '--driver-memory 3g pyspark-shell'\n"
    [job], _ = read(code + "SparkContext('local[2]', conf=SparkConf().set('spark.x', '1'))")
    assert job.conf == {"spark.driver.memory": "3g", "spark.master": "local[2]", "spark.x": "1"}


def test_a_notebook_is_one_program_without_its_magics_and_outputs():
    cells = [
        {"cell_type": "markdown", "source": ["X = 'wrong'"]},
        {"cell_type": "code", "source": ["!pip install \\\n", "  pyspark\n", "X = 7 \\\n % 4"]},
        {"cell_type": "code", "source": "%%sql\nSELECT * FROM t", "outputs": ["x" * 2**21]},
        {"cell_type": "code", "source": ["%%time\n", START]},
    ]
    [job], findings = read(json.dumps({"cells": cells}), "a.ipynb")
    assert (job.conf, findings) == ({"spark.x": "3"}, [])
    assert job.spec.origins["spark.x"].place == "a.ipynb:cell 4:2"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.py", "x = 1\nprint 'old'", "a.py:2"),
        (
            "a.py",
            "".join(f"def f{n}():\n    f{n + 1}(), f{n + 1}()\n" for n in range(30)),
            "limit",
        ),
        ("a.ipynb", '{"cells": [', "not a whole notebook"),
        (
            "a.ipynb",
            json.dumps({"cells": [{"cell_type": "code", "source": "1\n" * 2**20}]}),
            "limit",
        ),
    ],
    ids=["syntax", "endless", "cut", "long"],
)
def test_what_cannot_be_read_is_refused(name, text, words):
    with pytest.raises(UsageError, match=words):
        read(text, name)
