"""Configs written by anyone."""

import codecs
import gzip
import re

import pytest

from support import TWO_T4, cli, findings

FOUR_T4 = {"cores": 48, "memory": "192G", "gpus": "4xT4"}
HEALTHY = {
    "spark.master": "spark://host:7077",
    "spark.plugins": "com.nvidia.spark.SQLPlugin",
    "spark.executor.cores": "12",
    "spark.cores.max": "48",
    "spark.executor.memory": "24g",
    "spark.executor.resource.gpu.amount": "1",
    "spark.task.resource.gpu.amount": "0.08",
    "spark.rapids.memory.pinnedPool.size": "4g",
}


def conf(changes):
    return "".join(f"{key} {value}\n" for key, value in (HEALTHY | changes).items() if value)


def verdict(*files, **options):
    status, found = findings("dry-run", "--static", *files, **options)
    assert status == any(each["severity"] == "error" for each in found.values())
    assert all(each["fix"] for each in found.values() if each["severity"] != "info")
    return {name: each for name, each in found.items() if each["severity"] != "info"}


def test_a_good_config_gets_no_complaint(tmp_path):
    (tmp_path / "a.conf").write_text(conf({}))
    assert verdict("a.conf", **FOUR_T4) == {}


@pytest.mark.parametrize(
    ("changes", "name", "severity", "words"),
    [
        ({"spark.executor.cores": "6"}, "gpu-count", "warning", "8 executors"),
        ({"spark.cores.max": "96"}, "too-few-cores", "warning", "offered 48 cores"),
        ({"spark.executor.cores": "49", "spark.cores.max": ""}, "too-few-cores", "error", "none"),
        ({"spark.cores.max": "8"}, "no-executors", "error", "spark.cores.max=12"),
        ({"spark.executor.memory": "64g"}, "too-little-memory", "warning", "only 2 can start"),
        ({"spark.executor.memory": "192g"}, "too-little-memory", "error", "none can start"),
        ({"spark.executor.extraClassPath": "a.jar, b.jar"}, "bad-value", "warning", "a.jar:b.jar"),
        ({"spark.master": "yarn"}, "no-effect", "warning", "Remove spark.cores.max"),
        ({"spark.executor.memoryOverhead": "30g"}, "ram-overcommitted", "warning", "may"),
        ({"spark.driver.memory": "100g"}, "ram-overcommitted", "error", "212 GiB"),
        ({"spark.cores.max": "12"}, "idle-gpus", "warning", "3 sit idle"),
        ({"spark.master": "local[*]"}, "gpu-in-local-mode", "error", "hang"),
        ({"spark.task.resource.gpu.amount": "0.0834"}, "lost-slot", "warning", "=0.0833"),
        ({"spark.task.resource.gpu.amount": "0.6"}, "task-resources", "error", "0.5"),
        ({"spark.task.cpus": "13"}, "task-resources", "error", "12 cores"),
        ({"spark.rapids.memory.gpu.allocFraction": "0.25"}, "rmm-pool-init", "error", "minAlloc"),
        ({"spark.rapids.memory.gpu.maxAllocFraction": "0.9"}, "rmm-pool-init", "error", "maxAlloc"),
        (
            {"spark.executor.resource.gpu.amount": "", "spark.task.resource.gpu.amount": ""},
            *("gpu-shared", "error", "gpu.amount=1"),
        ),
        ({"spark.sql.shufle.partitions": "9"}, "unknown-key", "error", "sql.shuffle.partitions"),
        ({"spark.executor.memory": "1.5g"}, "bad-value", "error", "1536m"),
        ({"spark.executor.extraJavaOptions": "-Xmx4g"}, "bad-value", "error", "-Xmx"),
        ({"spark.executor.memory": "24576"}, "bad-value", "error", "=24576m"),
        ({"spark.plugins": "com.nvidia.spark.SqlPlugin"}, "bad-value", "error", "SQLPlugin"),
        ({"spark.memory.offHeap.enabled": "true"}, "bad-value", "error", "offHeap.size"),
        ({"spark.memory.fraction": "NaN"}, "bad-value", "error", "NaN"),
        ({"spark.memory.fraction": "80"}, "bad-value", "error", "0.8"),
        ({"spark.executor.heartbeatInterval": "5min"}, "bad-value", "error", "120 s"),
        ({"spark.master": "spark://head"}, "bad-value", "error", "head:7077"),
        ({"spark.master": "k8s://https://k:443"}, "gpu-discovery", "warning", "discoveryScript"),
        ({"spark.rapids.memory.gpu.reserve": "20g"}, "rmm-pool-init", "error", "reserve=1g"),
        ({"spark.sql.autoBroadcastJoinThreshold": "30g"}, "broadcast-limit", "warning", "8 GiB"),
        (
            {"spark.jars": "rapids-4-spark_2.12-24.10.0-cuda12.jar"},
            "version-mismatch",
            "error",
            "525",
        ),
        ({"spark.jars": "rapids-4-spark_2.12-25.10.0.jar"}, "version-mismatch", "error", "25.10.0"),
        (
            {"spark.jars": "/opt/rapids-4-spark_2.12-26.08.1.jar"},
            "version-mismatch",
            "error",
            "525",
        ),
    ],
)
def test_a_fault_is_named_with_its_numbers(tmp_path, changes, name, severity, words):
    (tmp_path / "a.conf").write_text(conf(changes))
    result = cli("dry-run", "--static", "a.conf", **FOUR_T4, driver_version="515.43")
    told = re.findall(rf"{severity} \[{name}\] .*\n  fix: .*", result.stdout)
    assert any(words in each for each in told), result.stdout


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(" ", " = ").rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it_gets_the_verdict_of_the_clean_one(tmp_path, save):
    text = "# Sizes.\n" + conf({"spark.driver.memory": "100g"})
    (tmp_path / "a.conf").write_text(text)
    clean = verdict("a.conf", **FOUR_T4)
    (tmp_path / "a.conf").write_bytes(save(text))
    assert verdict("a.conf", **FOUR_T4) == clean != {}


def test_a_script_is_never_run_and_what_it_hides_is_said(tmp_path):
    (tmp_path / "job.sh").write_text(
        "touch ran\nspark-submit --master spark://h:1 --executor-memory $(touch ran)g job.py\n"
    )
    assert "spark.executor.memory" in verdict("job.sh", **FOUR_T4)["unresolved"]["message"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "limit",
    [
        "spark.cores.max 4",
        "spark.cores.max 8\nspark.executor.cores 1\nspark.dynamicAllocation.enabled true\n"
        "spark.dynamicAllocation.maxExecutors 2",
    ],
)
def test_memory_is_counted_only_for_the_executors_that_a_master_grants(tmp_path, limit):
    (tmp_path / "a.conf").write_text(
        f"spark.master spark://h:1\nspark.executor.memory 20g\nspark.driver.memory 16g\n{limit}\n"
    )
    assert list(verdict("a.conf", **FOUR_T4 | {"gpus": 0})) == ["idle-cores"]


def test_no_error_rests_on_a_value_that_could_not_be_read(tmp_path):
    command = "spark-submit --master spark://h:1 --executor-cores 1 --executor-memory 20g"
    command += " --driver-memory 40g --total-executor-cores {} job.py\n"
    for cores, severity in (("9", "error"), ("$(nproc)", "warning")):
        (tmp_path / "job.sh").write_text(command.format(cores))
        found = verdict("job.sh", **FOUR_T4)["ram-overcommitted"]
        assert (found["severity"], "spark.cores.max" in found["settings"]) == (severity, True)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (
            "--total-executor-cores $N --executor-cores 16 --executor-memory 150g",
            "ram-overcommitted",
        ),
        ("--executor-cores $C --conf spark.task.cpus=64", "task-resources"),
    ],
)
def test_an_error_that_no_value_could_avert_stays_one(tmp_path, options, name):
    command = f"spark-submit --master spark://h:1 --driver-memory 99g {options} job.py\n"
    (tmp_path / "job.sh").write_text(command)
    assert verdict("job.sh", **FOUR_T4)[name]["severity"] == "error"


def test_executors_are_not_judged_for_a_master_that_could_not_be_read(tmp_path):
    (tmp_path / "job.sh").write_text("spark-submit --master $M --executor-memory 500g job.py\n")
    assert verdict("job.sh", **FOUR_T4)["too-little-memory"]["severity"] == "warning"


def test_a_fault_of_several_stages_is_told_once_and_one_of_two_machines_twice(tmp_path):
    (tmp_path / "two.toml").write_text(
        '[[nodes]]\ncores = 8\nmemory = "32G"\n[[nodes]]\ncores = 8\nmemory = "33G"\n'
    )
    (tmp_path / "a.conf").write_text("spark.executor.memory 31g\nspark.driver.memory 1g\n")
    result = cli("dry-run", "--static", "a.conf", profile="two.toml", job="nvidia")
    for machine in ("The driver's machine with 32 GiB", "A machine with 33 GiB"):
        assert result.stdout.count(f"[ram-overcommitted] {machine}") == 1


def test_input_that_the_job_cannot_read(tmp_path):
    (tmp_path / "a.conf").write_text("spark.master local[1]\nspark.driver.memory 2g\n")
    (tmp_path / "days").mkdir()
    for day in range(2):
        (tmp_path / f"days/day_{day}.gz").write_bytes(
            gzip.compress((b"0" + b"\t" * 39 + b"\n") * 9)
        )
    for path, name in (("days", "input-compressed"), ("nowhere", "input-missing")):
        status, found = findings("dry-run", "--static", "a.conf", job="nvidia", input=path)
        assert status == 1
        assert found[name]["severity"] == "error"


def test_a_bundle_is_held_against_the_hardware_as_it_is_now():
    assert findings("generate", **FOUR_T4)[0] == 0
    assert verdict(gpus="2xT4")["gpu-count"]["severity"] == "error"


@pytest.mark.parametrize(
    ("file", "options", "name", "severity"),
    [
        (
            "worker_gpus.conf",
            {"cores": 96, "memory": "750G", "gpus": "8xV100-32GB"},
            "gpu-count",
            "error",
        ),
        (
            "local_gpu.sh",
            {"cores": 24, "memory": "128G", "gpus": "V100-32GB"},
            "gpu-in-local-mode",
            "error",
        ),
        ("pinned_overcommit.sh", FOUR_T4, "ram-overcommitted", "error"),
        ("healthy.conf", FOUR_T4, None, None),
        ("pool_max.conf", FOUR_T4, "rmm-pool-init", "error"),
        ("misspelt.conf", FOUR_T4, "unknown-key", "error"),
        ("lost_slot.conf", FOUR_T4, "lost-slot", "warning"),
        ("lost_slot.conf", FOUR_T4 | {"stack": "nvidia-image"}, "lost-slot", "error"),
    ],
)
def test_cases_from_public_reports(real_data, file, options, name, severity):
    found = verdict(real_data / "cases" / file, **options)
    assert found.get(name, {}).get("severity") == severity
    assert any(each["severity"] == "error" for each in found.values()) == (severity == "error")


CPUS = "--cores 48 --memory 192G --gpus 0"


@pytest.mark.parametrize(
    ("file", "options", "errors", "warning"),
    [
        ("shell-args.sh", "--profile dgx-1 --nodes 2", ["gpu-shared"], None),
        ("wrapper.sh", CPUS, ["usage"], None),
        ("builder.py", CPUS, ["ram-overcommitted"], None),
        ("builder-with-stop.py", CPUS, ["ram-overcommitted"], None),
        ("emr.json", CPUS, ["too-little-memory"], None),
        ("operator.yaml", CPUS, [], None),
        ("foreign-vars.sh", CPUS, [], None),
        ("container-ceiling.sh", "--profile g4dn.4xlarge", [], "container-too-small"),
        ("ram-ceiling.sh", "--profile p3.2xlarge", [], "ram-overcommitted"),
        ("cores-max.conf", CPUS, [], None),
        ("unresolved.sh", CPUS, [], "unresolved"),
        ("crlf.sh", CPUS, ["file-encoding"], None),
        ("bad-fix.conf", "--profile bad-fix.toml", [], "idle-cores"),
        ("classpath-comma.conf", "--cores 4 --memory 32G --gpus 1xT4", [], "bad-value"),
        (
            "old-plugin.conf",
            "--profile g4dn.2xlarge --spark-version 3.0.2 --rapids-version 0.3.0",
            *([], "version-unknown"),
        ),
    ],
)
def test_cases_from_published_configs(real_data, monkeypatch, file, options, errors, warning):
    monkeypatch.chdir(real_data / "cases" / "configs")
    status, found = findings("dry-run", "--static", file, *options.split())
    assert [name for name, each in found.items() if each["severity"] == "error"] == errors
    assert bool(status) == bool(errors)
    assert warning is None or found[warning]["severity"] == "warning"
    if file == "bad-fix.conf":
        assert found[warning]["changes"]["spark.executor.cores"] == "32"


def test_nvidias_dgx_2_scripts_fail_on_two_t4s_and_pass_at_home(dlrm_checkout):
    files = [dlrm_checkout / "preproc" / n for n in ("DGX-2_config.sh", "run_spark_gpu_DGX-2.sh")]
    job = {"job": "nvidia", "stack": "nvidia-image", "frequency_limit": 2}
    away = verdict(*files, **job, **TWO_T4)
    assert away.keys() >= {"gpu-count", "too-little-memory", "rmm-pool-exceeded"}
    assert "78 sit idle" in away["idle-cores"]["message"]
    assert findings("dry-run", "--static", *files, **job, profile="dgx-2")[0] == 0
