"""The image, built by docker-build.sh and run by the line in its Dockerfile.

These tests use the `docker` on the PATH, and replace its image named `sparkfit`.
"""

import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

import sparkfit
from preprocess import oracle
from support import call

ODD = "a b'c\"$(touch pwned)`touch pwned`,#*é"


def run_line(bundle):
    return re.search(r"(?m)^#\s+(docker run .*)", (bundle / "Dockerfile").read_text())[1]


def as_54321(line):
    return call("bash", "-c", f"id() {{ echo 54321; }}; {line}")


def build(bundle):
    result = call(bundle / "docker-build.sh")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def results(tmp_path):
    (folder := tmp_path / ODD).mkdir()
    folder.chmod(0o777)
    return folder


@pytest.fixture
def job(docker, real_data, results):
    days = real_data / "terabyte/days"
    return {"input": days, "output": results / "out", "frequency_limit": 3}


def check_output(result, output, real_data):
    assert result.returncode == 0, result.stderr
    assert oracle.digest(output) == json.loads((real_data / "terabyte/expected.json").read_text())


def test_the_cpu_image_gives_nvidias_result_to_any_user(job, results, real_data):
    secret = {"spark.hadoop.fs.s3a.secret.key": "Pl4nted-key"}
    bundle = sparkfit.plan(**job, gpus=0, scratch=results / "tmp", set=secret).write("bundle")
    (bundle / ".env").write_text("KEY=Pl4nted-too")
    call("chmod", "-R", "go=", bundle)  # as under umask 077
    os.chown(bundle / "secrets.conf", 54321, 54321)
    build(bundle)
    check_output(as_54321(run_line(bundle)), results / "out", real_data)
    grep = ("--entrypoint", "grep", "sparkfit", "-rlE", "Pl4nted|fs.s3a.secret", "/opt/bundle")
    named = call("docker", "run", "--rm", *grep).stdout.split()
    files = ("launch.json", "plan.json", "spark-defaults.conf")
    assert sorted(named) == [f"/opt/bundle/{name}" for name in files]
    assert call("docker", "run", "--rm", *grep[:4], "Pl4nted", "/opt/bundle").returncode == 1

    assert call("docker", "run", "--rm", "--entrypoint", "id", "sparkfit", "-u").stdout == "185\n"
    refused = call("docker", "run", "--rm", "sparkfit", "/opt/bundle", "/out")
    assert refused.returncode == 2
    assert "User 185 cannot write in /," in refused.stderr


@pytest.mark.slow
def test_the_image_runs_the_users_own_script(docker, tmp_path):
    (tmp_path / "t.csv").write_text("1\n2\n")
    Path("etl.py").write_text(
        "import sys\nfrom pyspark.sql import SparkSession\n"
        "rows = SparkSession.builder.getOrCreate().read.csv(sys.argv[1], 'n long')\n"
        "print(rows.mapInPandas(lambda each: (n * 7 for n in each), 'n long').tail(1)[0].n)\n"
    )
    bundle = sparkfit.plan(job="custom", input="t.csv", script="etl.py", gpus=0).write("bundle")
    build(bundle)
    result = as_54321(f"{run_line(bundle)} {tmp_path / 't.csv'}")
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["14"]), result.stderr


def test_the_gpu_image_loads_the_plugin(job, results, real_data):
    if not os.environ.get("SPARKFIT_TEST_GPU_IMAGE"):
        pytest.skip("SPARKFIT_TEST_GPU_IMAGE is not set")
    bundle = sparkfit.plan(**job, cores=2, memory="16G", gpus="1xL4").write("bundle")
    with (bundle / "spark-defaults.conf").open("a") as conf:
        conf.write("spark.rapids.sql.mode explainOnly\nspark.rapids.sql.explain ALL\n")
    build(bundle)
    check_output(as_54321(run_line(bundle).replace(" --gpus all", "")), results / "out", real_data)
    assert "will run on GPU" in (results / "out.sparkfit.log").read_text()


@pytest.fixture
def engines(tmp_path):
    """A PATH on which the named engines only print their name and arguments."""

    def engines(*names):
        (folder := tmp_path / "bin").mkdir()
        for program in ("bash", "dirname"):
            (folder / program).symlink_to(shutil.which(program))
        for name in names:
            (folder / name).write_text(f"#!/bin/sh\nprintf '%s\\0' {name} \"$@\"\n")
            (folder / name).chmod(0o755)
        return folder

    return engines


@pytest.mark.parametrize("names", [("docker", "podman"), ("podman",), ()])
def test_podman_builds_where_there_is_no_docker(engines, names):
    script = sparkfit.plan(profile="dgx-spark").write("bundle") / "docker-build.sh"
    result = call(script, PATH=engines(*names))
    if names:
        assert result.stdout.startswith(f"{names[0]}\0build\0")
        assert "--platform\0linux/arm64" in result.stdout
    else:
        assert result.returncode == 1
        assert "Neither docker nor podman" in result.stderr


def test_the_run_line_keeps_paths_as_text(engines):
    odd = f"{ODD}\nRUN touch pwned\\"
    places = {"input": f"/mnt/{odd}/in", "output": f"/data/{odd}", "scratch": "/a:b/tmp"}
    bundle = sparkfit.plan(profile="g4dn.xlarge", **places).write("bundle")
    line = f"id() {{ echo 7; }}; {run_line(bundle)}"
    assert call("bash", "-c", line, PATH=engines("docker")).stdout.split("\0")[3:-1] == [
        *("--user", "7:7", "--gpus", "all"),
        *("-v", f"/mnt/{odd}/in:/input/in:ro", "-v", "/data:/data"),
        *("--mount", '"type=bind","source=/a:b","target=/scratch"'),
        *("-e", "SPARKFIT_SCRATCH=/scratch/tmp"),
        *("sparkfit", "/input/in", f"/data/{odd}"),
    ]
    assert not list(Path().rglob("pwned"))


@pytest.mark.parametrize(
    ("places", "sources"),
    [
        ({"input": "/in", "output": "/out"}, ["/in", "/out"]),
        ({"input": "/data/a/in", "output": "/data/b/out"}, ["/data/a/in", "/data/b"]),
        ({"input": "~/in", "output": "~/out", "scratch": "~/tmp"}, ["~/in", "~/out", "~/tmp"]),
        ({"input": "~", "output": "/a/b", "scratch": "/home/me"}, ["/asked", "/a", "/asked"]),
    ],
)
def test_the_run_line_mounts_neither_the_root_nor_a_home(engines, places, sources, monkeypatch):
    monkeypatch.setenv("HOME", "/people/me")
    bundle = sparkfit.plan(cores=4, memory="16G", gpus=0, **places).write("bundle")
    line, asked = (
        f"id() {{ echo 7; }}; {run_line(bundle)}",
        dict.fromkeys(("INPUT_FOLDER", "SCRATCH_FOLDER"), "/asked"),
    )
    words = call("bash", "-c", line, PATH=engines("docker"), **asked).stdout.split("\0")
    mounted = [word.partition(":")[0] for flag, word in pairwise(words) if flag == "-v"]
    assert mounted == [each.replace("~", "/people/me") for each in sources]
