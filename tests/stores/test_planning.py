"""Plans and advice from what a store holds, and the connector with which Spark opens it."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
import yaml
from pyiceberg.catalog.memory import InMemoryCatalog

import sparkfit
from sparkfit.bundle.render import launcher_for
from sparkfit.launch.runtime import Runtime
from stores import servers
from support import assert_finding, by_id, call, cli, findings
from tuning.logs import GIB, EventLog, task

MACHINE = {"cores": 8, "memory": "32G", "gpus": 0}
OWN = MACHINE | {"job": "custom"}
IN_STORE = {"input": "s3://lake/days", "output": "s3://lake/out"}
PACKAGES = "spark.jars.packages"


def tables(path):
    return sparkfit.plan(**OWN, input=path).job.sizes.tables


def rows(first, count=5000):
    numbers = range(first, first + count)
    return pa.table({"id": numbers, "day": [f"a b%{n % 3}" for n in numbers]})


def test_many_objects_are_sized_from_a_listing_and_a_few_footers(s3, proxy):
    for number in range(300):
        Path(f"t/day={number % 7}").mkdir(parents=True, exist_ok=True)
        pq.write_table(rows(number, 50), f"t/day={number % 7}/part-{number}.parquet")
    Path("t/_SUCCESS").write_text("done")
    assert tables(s3.upload("t", "t")) == tables("t")
    assert proxy.requests["LIST"] <= 2 and proxy.requests["GET"] < 150


def delta(folder):
    for version in range(5):
        deltalake.write_deltalake(folder, rows(version), mode="overwrite", partition_by=["day"])
        if version == 2:
            deltalake.DeltaTable(folder).create_checkpoint()
    return folder


def iceberg(folder):
    catalog = InMemoryCatalog("test", warehouse=folder.absolute().as_uri())
    catalog.create_namespace("space")
    table = catalog.create_table("space.table", rows(0).schema)
    for version in range(5):
        table.overwrite(rows(version)) if version else table.append(rows(version))
    return folder / "space" / "table"


@pytest.mark.parametrize("write", [delta, iceberg])
def test_a_table_is_sized_by_its_live_files(s3, write):
    """Each version replaced all the files of the one before, so the live ones are the newest."""
    table = write(Path("lake"))
    files = [path for path in table.rglob("*.parquet") if "_delta_log" not in path.parts]
    live = sorted(files, key=lambda path: path.stat().st_mtime_ns)[-len(files) // 5 :]
    url = s3.upload("lake", "lake")
    for path in (table, "lake", url, url + str(table).removeprefix("lake")):
        found = tables(path)
        assert (found.files, found.stored_bytes) == (len(live), sum(f.stat().st_size for f in live))


@pytest.mark.parametrize("write", [delta, iceberg])
def test_a_table_whose_metadata_is_damaged_is_refused(write):
    for path in write(Path("lake")).rglob("*.json"):
        path.write_text("{")
    with pytest.raises(sparkfit.SparkfitError, match=r"metadata cannot be read.*--input-size"):
        tables("lake")


def test_a_plan_for_another_machine_says_why_it_could_not_read_the_input(s3):
    found = by_id(sparkfit.plan(**MACHINE, input="s3://no-such-lake/days").findings)
    assert_finding(found, "input-unseen", "warning", "no bucket s3://no-such-lake")


def test_a_connector_that_spark_has_is_not_fetched_and_the_users_jars_stay(tmp_path):
    own = {"spark.jars": "/opt/hadoop-aws/bundle.jar", PACKAGES: "my:hadoop-aws-tools:1"}
    plan = sparkfit.plan(**OWN, input="s3a://lake/t", input_size="1G")
    assert ":hadoop-aws:" in plan.spark_conf()[PACKAGES]
    Path("jars").mkdir()
    Path("jars/hadoop-aws-3.5.0.jar").touch()
    with ExitStack() as stack:
        spark = launcher_for(stack, Runtime("python", tmp_path, "4.2.0", 17, Path("java")), plan)
        given = spark.settings([plan.spark_conf(), own])
    assert {key: given[key] for key in own} == own


def test_a_store_that_refuses_leaves_another_way_to_plan(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    status, found = findings("generate", **OWN, input=s3 / "t")
    assert status == 2
    assert_finding(found, "store-refused", "error", "credentials", "--input-size")


def test_logs_in_a_store_give_the_same_answers(lake):
    text = EventLog().stage([task(spilled=GIB, gc=1500)] * 100).text().encode()
    (rolling := Path("logs/eventlog_v2_app-1")).mkdir(parents=True)
    (rolling / "appstatus_app-1").touch()
    (rolling / "events_1_app-1.zstd").write_bytes(pa.compress(text, "zstd", asbytes=True))
    url = lake.upload("logs", "logs")
    near, far = (json.loads(cli("tune", log, "--json").stdout) for log in ("logs", url))
    assert far["conf"] == near["conf"] != {}
    near, far = (sparkfit.plan(**MACHINE, from_run=log, scale=2) for log in ("logs", url))
    assert far.expected_seconds == near.expected_seconds > 0
    lake.put("driver.log", b"java.lang.OutOfMemoryError: Java heap space\n")
    Path("driver.log").write_bytes(lake.get("driver.log"))
    near, far = (findings("diagnose", log)[1] for log in ("driver.log", lake / "driver.log"))
    assert far.keys() == near.keys() != set()


def test_all_of_criteo_takes_under_a_million_requests_and_no_disk():
    plan = sparkfit.plan(**MACHINE, **IN_STORE, nodes=8, disk="50G")
    assert 100_000 < plan.traffic.requests < 1_000_000
    assert not {"shared-folder", "disk-space"} & by_id(plan.findings).keys()
    assert plan.expected_seconds > 0 and PACKAGES not in plan.spark_conf()
    assert "requests" in cli("generate", **MACHINE, **IN_STORE, nodes=8).stdout
    assert sparkfit.load_plan("sparkfit-bundle").traffic == plan.traffic


def test_a_task_holds_several_chunks_only_where_the_ram_allows():
    key = "spark.sparkfit.chunksAtOnce"
    ample, short = (sparkfit.plan(**IN_STORE, cores=8, gpus=0, memory=m) for m in ("512G", "48G"))
    assert [plan.spark_conf()[key] for plan in (ample, short)] == ["3", "1"]
    one = sparkfit.plan(**IN_STORE, cores=8, gpus=0, memory="512G", set={key: 1})
    assert 2.5 < ample.peak_ram_bytes / one.peak_ram_bytes < 3
    assert key not in sparkfit.plan(**MACHINE).spark_conf()


def test_pods_need_no_claim_and_the_image_gets_the_variables_by_name():
    sparkfit.plan(**MACHINE, **IN_STORE, manager="kubernetes").write("pods")
    for path in Path("pods/kubernetes").iterdir():
        assert "persistentVolumeClaim" not in str(list(yaml.safe_load_all(path.read_text())))
    bundle = sparkfit.plan(**MACHINE, **IN_STORE).write("bundle")
    written = "".join(p.read_text(errors="replace") for p in bundle.rglob("*") if p.is_file())
    assert "-e AWS_SECRET_ACCESS_KEY " in written
    assert servers.KEYS["AWS_SECRET_ACCESS_KEY"] not in written


def test_a_connector_that_the_user_gives_takes_s3_urls_too():
    jar = {"spark.jars": "/opt/hadoop-aws-3.5.0.jar"}
    conf = sparkfit.plan(**OWN, input="s3://lake/t", input_size="1G", set=jar).spark_conf()
    assert PACKAGES not in conf
    assert conf["spark.hadoop.fs.s3.impl"] == "org.apache.hadoop.fs.s3a.S3AFileSystem"


def test_the_connector_is_of_the_installed_sparks_hadoop():
    (jar,) = Path(pyspark.__file__).parent.glob("jars/hadoop-client-api-*.jar")
    plan = sparkfit.plan(**OWN, input="s3a://lake/t", input_size="1G", set={PACKAGES: "my:own:1"})
    hadoop = jar.stem.rpartition("-")[2]
    assert plan.spark_conf()[PACKAGES] == f"my:own:1,org.apache.hadoop:hadoop-aws:{hadoop}"


@pytest.mark.parametrize(
    ("url", "options", "artifact"),
    [
        ("gs://lake/t", {"spark_version": "3.5.6"}, "gcs-connector:hadoop3-2.2.14"),
        ("s3://lake/t", {"spark_version": "4.0.1", "manager": "yarn"}, "hadoop-aws:3.4.1"),
    ],
)
def test_a_connector_that_spark_cannot_be_told_to_fetch_is_named(url, options, artifact):
    plan = sparkfit.plan(**OWN, input=url, input_size="1G", **options)
    assert_finding(by_id(plan.findings), "connector", "info", artifact)
    assert PACKAGES not in plan.spark_conf()


@pytest.mark.spark
@pytest.mark.slow
def test_the_users_script_reads_what_the_plan_was_sized_from(s3, s3a_jars, tmp_path):
    """Spark finds the connector in a repository of this test's, as it would in Maven Central."""
    for jar in s3a_jars.glob("hadoop-aws-*.jar"):
        folder = Path("repository/org/apache/hadoop/hadoop-aws", jar.stem.rpartition("-")[2])
        folder.mkdir(parents=True)
        (folder / jar.name).symlink_to(jar)
    Path("ivy.xml").write_text(
        '<ivysettings><settings defaultResolver="own"/><resolvers><ibiblio name="own" '
        f'm2compatible="true" root="file://{tmp_path}/repository"/></resolvers></ivysettings>'
    )
    others = [jar for jar in s3a_jars.iterdir() if not jar.name.startswith("hadoop-aws")]
    Path("site").mkdir()
    Path("site/spark-defaults.conf").write_text(
        f"spark.jars.ivySettings {tmp_path}/ivy.xml\nspark.jars.ivy {tmp_path}/ivy\n"
        f"spark.jars {','.join(map(str, others))}\n"
    )
    Path("t").mkdir()
    pq.write_table(rows(0), "t/part-0.parquet")
    Path("job.py").write_text(
        "import sys\nfrom pyspark.sql import SparkSession\n"
        "print('rows', SparkSession.builder.getOrCreate().read.parquet(sys.argv[1]).count())"
    )
    url = s3.upload("t", "t")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SPARK_CONF_DIR", str(tmp_path / "site"))
        assert cli("generate", job="custom", gpus=0, input=url, script="job.py").exit_code == 0
        result = call("sparkfit-bundle/run.sh", url)
    assert "rows 5000" in result.stdout, result.stderr
