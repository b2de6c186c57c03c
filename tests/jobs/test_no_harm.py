"""Whatever stock spark-submit finishes, the plan finishes, with the same result."""

import json
import sys
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkfit
from jobs import awkward_jobs
from support import call, tool

pytestmark = [pytest.mark.spark, pytest.mark.slow]

NAMES = [job.__name__ for job in awkward_jobs.JOBS]
SITE = "spark.sql.sources.partitionOverwriteMode=dynamic\nspark.sql.session.timeZone Asia/Tokyo\n"


def write_inputs(data):
    random = np.random.default_rng(0)

    def save(path, **columns):
        (data / path).mkdir(parents=True)
        pq.write_table(pa.table(columns), data / path / "part-0.parquet")

    def text(rows):
        values = [random.bytes(170).hex() for _ in range(50)]
        return pa.DictionaryArray.from_arrays(random.integers(0, 50, rows), values)

    texts = {name: text(1_050_000) for name in ("agent", "referrer", "consent")}
    save("compressible_table/devices", device=random.integers(0, 2**62, 1_050_000), **texts)
    save("compressible_table/events", device=random.integers(0, 2**62, 1000))
    users, pages = random.integers(0, 400_000, 220_000), random.integers(0, 2000, 220_000)
    save("widened_rows/visits", user=users, page=pages)
    save("widened_rows/users", user=np.arange(400_000), spend=random.random(400_000))
    keys = random.integers(0, 100, 500_000) * (random.random(500_000) < 0.2)
    for name in NAMES:
        if not (data / name).exists():
            save(f"{name}/rows", n=np.arange(500_000), key=keys)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Each job's result under stock Spark, and under the plan for its own input."""
    folder = tmp_path_factory.mktemp("awkward")
    write_inputs(data := folder / "data")
    (folder / "spark-defaults.conf").write_text(SITE)

    def run(*command):
        done = call(*command, cwd=folder, SPARK_CONF_DIR=folder, PYSPARK_PYTHON=sys.executable)
        found = dict(json.loads(line) for line in done.stdout.splitlines() if line[:2] == '["')
        return defaultdict(lambda: f"failed: {done.stderr[-2000:]}", found)

    stock = run(tool("spark-submit"), awkward_jobs.__file__, data, *NAMES)
    # Jobs whose plans have the same settings share one application, as a JVM is slow to start.
    alike, planned = {}, {}
    for name in NAMES:
        plan = sparkfit.plan(job="custom", input=data / name, script=awkward_jobs.__file__, gpus=0)
        conf = plan.spark_conf() | {"spark.sparkfit.inputBytes": ""}
        alike.setdefault((plan.master, *conf.items()), (plan, []))[1].append(name)
    for plan, names in alike.values():
        found = run(plan.write(folder / names[0]) / "run.sh", data, *names)
        planned |= {name: found[name] for name in names}
    return stock, planned


@pytest.mark.parametrize("name", NAMES)
def test_the_plan_gives_what_stock_spark_gives(results, name):
    stock, planned = results
    assert name in stock, stock[name]
    assert planned[name] == stock[name]


def test_the_sites_settings_were_in_force(results):
    _, planned = results
    assert (planned["dynamic_overwrite"], planned["site_time_zone"]) == ([[1, 10], [2, 10]], [9])
