"""A master and two workers that share only a store, which is on the master's host."""

import json
import os
import re
import shutil
import sys
from contextlib import ExitStack

import pytest

import sparkfit
from platforms.hosts import namespaces
from preprocess import oracle
from sparkfit.launch.process import spawn
from stores import servers
from support import SPARKFIT, call, flags, until

pytestmark = [pytest.mark.spark, pytest.mark.slow]

COPY = """import os, sys
from pyarrow import fs
store = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])
def of(name):
    return (name[5:], store) if "://" in name else (name, fs.LocalFileSystem())
(source, first), (target, second) = map(of, sys.argv[1:])
for each in first.get_file_info(fs.FileSelector(source, recursive=True)):
    if each.is_file:
        path = target + each.path.removeprefix(source)
        if second.type_name == "local":
            second.create_dir(path.rpartition("/")[0])
        fs.copy_files(each.path, path, first, second)
"""


def test_three_hosts_that_share_no_folder_give_the_expected_output(
    minio_program, s3a_jars, floor_python, real_data, tmp_path
):
    """The workers have the oldest libraries that the docs allow, and no credentials."""
    if not os.environ.get("SPARKFIT_TEST_NAMESPACES"):
        pytest.skip("SPARKFIT_TEST_NAMESPACES is not set")
    (private := tmp_path / "private").mkdir()
    (tmp_path / "secret").write_text("correct horse battery staple\n")
    bundle = sparkfit.plan(cores=1, memory="8G", gpus=0, nodes=2).write("workers").absolute()
    common = {"SPARKFIT_SECRET_FILE": tmp_path / "secret", "PYSPARK_PYTHON": floor_python}
    common |= {"TMPDIR": private, "SCRATCH": private}

    with ExitStack() as stack:
        head, *others = stack.enter_context(namespaces())
        store, _ = stack.enter_context(
            servers.minio(minio_program, tmp_path / "minio", head.address, head.enter)
        )

        def start(host, script, *arguments, sign):
            hide = f'mount -t tmpfs none {private} && cd {private} && exec "$@"'
            enter = host.enter if host is head else (*host.enter, "sh", "-c", hide, "-")
            env = {k: str(v) for k, v in (os.environ | common).items() if k not in servers.KEYS}
            command = [*enter, bundle / script, *map(str, arguments)]
            log = tmp_path / f"{host.address}.log"
            child = stack.enter_context(spawn(command, log=log, env=env, grace=10))
            until(lambda: sign in child.output() or child.wait(0) is not None)
            assert child.wait(0) is None, child.output()
            return child.output()

        said = start(head, "start-master.sh", head.address, 0, 0, sign="elected leader")
        master = re.search(r"spark://[\d.:]+", said)[0]
        for number, host in enumerate(others, 1):
            start(host, "start-worker.sh", number, master, host.address, sign="Successfully reg")

        def on_head(*command):
            address = dict.fromkeys(("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"), head.address)
            result = call(*head.enter, *command, cwd=private, **common | store | address)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        on_head(sys.executable, "-c", COPY, real_data / "terabyte" / "days", "s3://lake/days")
        job = {"input": "s3://lake/days", "scratch": "s3://lake/scratch", "frequency_limit": 3}
        job |= {"master": master, "set": "spark.sparkfit.chunkRows=8192"}
        on_head(*SPARKFIT, "generate", *flags(job), "--output=s3://lake/out/arrow")
        assert "writable from every executor" in on_head(*SPARKFIT, "dry-run")
        on_head("sparkfit-bundle/run.sh", job["input"], "s3://lake/out/arrow")
        jars = [
            f"--set=spark.{each}.extraClassPath={s3a_jars}/*" for each in ("driver", "executor")
        ]
        sql = ["--output=s3://lake/out/sql", "--backend=sql", "--set=spark.eventLog.enabled=true"]
        on_head(*SPARKFIT, "run", *flags(job), *jars, *sql, f"--set=spark.eventLog.dir={private}")
        on_head(sys.executable, "-c", COPY, "s3://lake", tmp_path / "lake")

    expected = json.loads((real_data / "terabyte" / "expected.json").read_text())
    arrow, sql = (tmp_path / "lake" / "out" / backend for backend in ("arrow", "sql"))
    assert oracle.digest(arrow) == expected
    assert oracle.contents(sql) == oracle.contents(arrow)
    assert sorted(path.name for path in arrow.parent.iterdir()) == ["arrow", "sql"]
    assert sorted(path.name for path in (tmp_path / "lake").iterdir()) == ["days", "out"]
    shutil.rmtree(tmp_path / "minio")
    secret = servers.KEYS["AWS_SECRET_ACCESS_KEY"].encode()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and secret in p.read_bytes()]
