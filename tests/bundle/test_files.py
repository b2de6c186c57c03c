import json
import zipfile

import kubernetes_validate
import pytest
import yaml

import sparkfit
from preprocess.oracle import contents, line, random_days
from sparkfit.launch.jobs import nvidia_days
from support import TWO_T4, call, cli, documented, errors, tool

ODD = "a b'c\"$(touch pwned)`touch pwned`\\,#*é😀\u2028\nd"
KINDS = {
    "local": {"cores": 4, "memory": "16G", "gpus": 0},
    "nvidia": {**TWO_T4, "job": "nvidia"},
    "nvidia-image": {**TWO_T4, "job": "nvidia", "stack": "nvidia-image"},
    "hosts": {"profile": "g4dn.12xlarge", "nodes": 3},
    "slurm": {"profile": "g4dn.12xlarge", "manager": "slurm", "nodes": 2},
    "yarn": {"profile": "g4dn.12xlarge", "manager": "yarn", "backend": "sql"},
    "kubernetes": {"profile": "g4dn.12xlarge", "manager": "kubernetes", "nodes": 2},
    "kubernetes-cpu": {"cores": 16, "memory": "64G", "gpus": 0, "manager": "kubernetes"},
}


@pytest.fixture
def bundle(tmp_path):
    return sparkfit.plan(**KINDS["nvidia"]).write(tmp_path / "bundle")


@pytest.mark.parametrize("kind", KINDS)
def test_scripts_and_dockerfile_pass_their_linters(kind, tmp_path):
    bundle = sparkfit.plan(**KINDS[kind], output=f"/data/{ODD}").write(tmp_path / "bundle")
    for command in (
        [tool("shellcheck"), *bundle.rglob("*.sh"), *bundle.glob("*.sbatch")],
        [tool("hadolint"), bundle / "Dockerfile"],
    ):
        result = call(*command)
        assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("kind", ["kubernetes", "kubernetes-cpu"])
def test_manifests_match_the_published_schemas(kind, tmp_path):
    bundle = sparkfit.plan(**KINDS[kind], output=f"/data/{ODD}").write(tmp_path / "bundle")
    files = sorted(bundle.glob("kubernetes/*.yaml"))
    *_, job, pod = documents = [d for file in files for d in yaml.safe_load_all(file.read_text())]
    for document in documents:
        kubernetes_validate.validate(document, "1.32", strict=True)
    output = job["spec"]["template"]["spec"]["containers"][0]["args"][1]
    assert output.replace("$$", "$") == f"/data/{ODD}"
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert ("nvidia.com/gpu" in limits) == (kind == "kubernetes")


@pytest.mark.parametrize(
    ("names", "read"),
    [
        ("day_0 day_1.csv day_2 train.txt", "day_0 day_1.csv day_2"),
        ("Day-10.txt day2 day_3/part-0 notes.txt", "day2 day_3/part-0 Day-10.txt"),
        ("readme.txt test.txt train.tsv", "train.tsv"),
        ("data/day=2015-02-16 data/day=2015-02-15", "data/day=2015-02-15 data/day=2015-02-16"),
        ("day_0/part-0 day_0/part-1", None),
        ("day_0 day_0.txt", None),
    ],
)
def test_nvidias_run_sh_lists_the_days_that_were_planned(tmp_path, names, read):
    for name in names.split():
        (file := tmp_path / ODD / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(map(line, random_days(0, [9])[0])))
    if read:
        days = nvidia_days.find(tmp_path / ODD)
        assert [str(day.relative_to(tmp_path / ODD)) for day in days] == read.split()
        plan = sparkfit.plan(job="nvidia", gpus=0, input=tmp_path / ODD)
        assert len(plan.job.dataset.day_rows) == len(read.split())
    else:
        with pytest.raises(sparkfit.SparkfitError, match=r"day_0|part-1"):
            nvidia_days.find(tmp_path / ODD)


@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_has_nothing_twice_and_only_the_code_that_it_runs(kind):
    bundle = sparkfit.plan(**KINDS[kind]).write("bundle")
    files = [path for path in bundle.rglob("*") if path.is_file() and not path.is_symlink()]
    code = [path.read_bytes() for path in files if path.suffix in (".zip", ".py", ".sh")]
    assert len(code) == len(set(code))
    names = zipfile.ZipFile(bundle / "sparkfit.zip").namelist()
    packages = {name.split("/")[1] for name in names if name.count("/") > 1}
    assert packages <= {"base", "storage", "launch", "platforms", "preprocess"}
    assert any("/slurm/" in name for name in names) == (kind == "slurm")
    assert any("/arrow/" in name for name in names) == ("nvidia" not in kind)


def test_the_drop_in_is_executable_over_files_that_were_not(bundle, tmp_path):
    """NVIDIA's are not, and a plain copy keeps the mode of a file that is there."""
    bundle.rename("sparkfit-bundle")
    (script := tmp_path / "DLRM/preproc/prepare_dataset.sh").parent.mkdir(parents=True)
    script.touch(0o644)
    _, copy, start = documented("nvidia.md", "./prepare_dataset.sh").splitlines()
    result = call("bash", "-c", f"{copy} && {start}", download_dir="nowhere")
    assert "The input nowhere does not exist" in result.stderr


def test_the_same_inputs_give_the_same_bytes(tmp_path):
    first, second = (contents(sparkfit.plan().write(tmp_path / name)) for name in "ab")
    assert first == second


def test_config_sh_exports_nvidias_six_variables(bundle):
    names = ("TOTAL_CORES", "NUM_EXECUTORS", "NUM_EXECUTOR_CORES")
    names += ("TOTAL_MEMORY", "DRIVER_MEMORY", "EXECUTOR_MEMORY")
    shown = call("bash", "-c", 'source config.sh; printenv "$@"', "-", *names, cwd=bundle)
    cores, executors, each, total, driver, executor = map(int, shown.stdout.split())
    assert (cores, executors, each) == (88, 2, 44)
    assert driver + executors * executor <= total <= 251


def test_an_edited_file_is_overwritten_only_with_force(bundle):
    (bundle / "config.sh").unlink()
    (bundle / "config.sh").write_text("# mine\n")
    (bundle / "notes.txt").write_text("mine too")
    before, other = contents(bundle), sparkfit.plan(**KINDS["local"])
    with pytest.raises(sparkfit.SparkfitError, match=r"config\.sh.*--force"):
        other.write(bundle)
    assert contents(bundle) == before
    other.write(bundle, force=True)
    assert sparkfit.load_plan(bundle) == other
    assert (bundle / "notes.txt").read_text() == "mine too"
    assert not (bundle / "preproc").exists()


def test_when_nothing_fits_nothing_is_written(tmp_path):
    result = cli("generate", cores=2, memory="300M", gpus=0)
    assert result.exit_code == 1
    assert "short" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "edit", "error"),
    [
        ("config.sh", "export EXECUTOR_MEMORY=$((TOTAL_MEMORY * 2))", "too-little-memory"),
        ("preproc/DGX-2_config.sh", "export NUM_EXECUTOR_CORES=5", "gpu-count"),
        ("spark-defaults.conf", "spark.executor.memroy 8g", "unknown-key"),
        ("stages/test.conf", "spark.sql.autoBroadcastJoinThreshold 4g", "rmm-pool-exceeded"),
        ("worker.conf", "spark.worker.resource.gpu.amount 16", "gpu-count"),
    ],
)
def test_the_dry_run_reads_the_users_edits(tmp_path, file, edit, error):
    bundle = sparkfit.plan(**KINDS["nvidia"], frequency_limit=1).write(tmp_path / "bundle")
    with (bundle / file).open("a") as edited:
        edited.write(f"{edit}\n")
    assert error in errors(sparkfit.dry_run(bundle, static=True))


def test_a_plan_from_a_newer_release_is_refused(bundle):
    document = json.loads((bundle / "plan.json").read_text())
    (bundle / "plan.json").write_text(json.dumps(document | {"format": 99}))
    with pytest.raises(sparkfit.SparkfitError, match="Upgrade"):
        sparkfit.load_plan(bundle)
