"""What a plan asks of Slurm. Its commands are stand-ins here; test_slurm.py has real ones."""

import math
import os
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sparkfit
from sparkfit.bundle.render import planned_files
from sparkfit.platforms.slurm.partition import minutes
from sparkfit.preprocess.input.criteo.sample import write_sample
from sparkfit.spark.gpu import visible_devices
from support import assert_finding, by_id, call, cli, errors, findings, script

GIB = 2**30
LINES = """\
cpu|n1|128|257000|(null)|rome,ib
cpu|n2|128|257012|(null)|milan,ib
cpu|n3|128|2000000|(null)|rome,bigmem
gpu|n4|64|515000|gpu:a100:4(S:0-1),shard:a100:16|a100_80gb,ib
gpu|n5|64|515000|gpu:a100:4(S:0,1),shard:a100:16|a100_80gb,ib
gpu|n6|64|515000|gpu:a100:4,shard:a100:16|a100_80gb,ib
plain|n7|32|190000|tmp:100G,gpu:2|(null)
mig|n8|32|190000|gpu:a100_1g.10gb+me:7|(null)
arm|n9|72|480000|(null)|(null)
arm|n10|72|480000|(null)|(null)
arm|n11|8|16000|(null)|(null)
asleep|n12|72|480000|gpu:gh200:1|(null)
debug|n13|2|16000|(null)|(null)
wide|n14|32|190000|(null)|(null)
wide|n15|32|190000|(null)|(null)
"""
LIMITS = """case $5 in
cpu) echo MaxNodes=UNLIMITED MaxTime=2-00:00:00 MinNodes=0 State=UP MaxMemPerNode=UNLIMITED ;;
gpu) echo MaxNodes=2 MaxTime=UNLIMITED MaxCPUsPerNode=48 ;;
debug) echo MaxTime=00:15:00 State=DOWN ;;
wide) echo MinNodes=2 MaxMemPerCPU=1000 ;;
n9,n10) printf 'NodeName=n9 CoresPerSocket=72\\nNodeName=n10 Arch=aarch64 CoresPerSocket=72\\n' ;;
n12) echo NodeName=n12 CoresPerSocket=72 ;;
n[0-9]*) echo NodeName=n1 Arch=x86_64 ;;
*) echo MaxMemPerNode=100000 ;;
esac"""
NODE = {"manager": "slurm", "cores": 16, "memory": "64G", "gpus": 0}


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """A PATH with no Slurm but the stand-ins for sinfo and scontrol."""
    script(tmp_path / "bin/sinfo", f"printf %s {shlex.quote(LINES)}")
    script(tmp_path / "bin/scontrol", LIMITS)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


def asked(plan):
    return dict(
        re.findall(r"(?m)^#SBATCH --([\w-]+)=?(.*)", planned_files(plan)["job.sbatch"].decode())
    )


def test_a_partition_gives_its_commonest_node():
    plan = sparkfit.plan(partition="cpu", nodes=2)
    assert [(n.cores, n.memory_bytes >> 20, n.count) for n in plan.hardware.nodes] == [
        (128, 257000, 2)
    ]
    assert {"nodes": "2", "cpus-per-task": "128", "partition": "cpu"}.items() <= asked(plan).items()
    assert_finding(by_id(sparkfit.plan(partition="cpu").findings), "slurm-nodes", "info", "3 nodes")
    assert sparkfit.load_plan(plan.write("bundle")) == plan


def test_gpus_are_asked_for_by_their_type_and_only_if_they_are_used():
    plan = sparkfit.plan(partition="gpu", backend="sql")
    assert [gpu.name for gpu in plan.hardware.nodes[0].gpus] == ["A100-80GB"] * 4
    assert {"gres": "gpu:a100:4", "cpus-per-task": "48"}.items() <= asked(plan).items()
    assert_finding(by_id(plan.findings), "slurm-offline", "warning", "--rapids-jar")
    assert "gres" not in asked(sparkfit.plan(partition="gpu", backend="arrow"))


def test_a_gpu_without_a_known_model_is_said_to_be_assumed():
    found = findings("generate", partition="plain")[1]
    assert_finding(found, "gpu-assumed", "warning", "--gpus 2x")
    assert "gpu-assumed" not in findings("generate", partition="plain", gpus="2xL4")[1]


@pytest.mark.parametrize(("driver", "slices"), [(None, 1), ("550.54", 1), ("570.86", 7)])
def test_a_job_asks_for_the_mig_slices_that_its_driver_can_open(driver, slices):
    plan = sparkfit.plan(partition="mig", backend="sql", driver_version=driver)
    (node,) = plan.hardware.nodes
    assert asked(plan)["gres"] == f"gpu:a100_1g.10gb+me:{slices}"
    assert all(gpu.mig and 8 * GIB < gpu.memory_bytes <= 9728 * 2**20 for gpu in node.gpus)
    assert visible_devices(node, in_driver=False) is None
    assert "gpu-assumed" not in by_id(plan.findings)


def test_the_architecture_is_that_of_the_chosen_nodes():
    archs = [sparkfit.plan(partition=name).hardware.nodes[0].arch for name in ("arm", "cpu")]
    assert archs == ["aarch64", "x86_64"]
    plan = sparkfit.plan(partition="asleep", backend="sql")  # Slurm has not seen this node yet
    assert [gpu.name for gpu in plan.hardware.nodes[0].gpus] == ["GH200"]
    assert plan.stack.jars[0].endswith("arm64")


def test_the_request_meets_a_partitions_least_nodes_and_its_ram_for_a_core():
    request = asked(sparkfit.plan(partition="wide", cores=2))
    assert request["nodes"] == "2"
    assert int(request["cpus-per-task"]) == math.ceil(int(request["mem"][:-1]) / 1000) > 2


@pytest.mark.parametrize(
    ("time", "expected"),
    {
        "90": 90,
        "90:01": 91,
        "2:00:00": 120,
        "1-2": 1560,
        "1-2:30": 1590,
        "1-0:0:30": 1441,
        "0": None,
    }.items(),
)
def test_times_are_read_as_sbatch_documents_them(time, expected):
    assert minutes(time) == expected


@pytest.mark.parametrize(
    ("partition", "facts"),
    [("debug", ["not up", "15 minutes"]), ("wide", ["2 nodes or more", "--mem=2000M"])],
)
def test_a_job_that_slurm_takes_and_would_never_start_is_an_error(programs, partition, facts):
    script(programs / "sbatch", f"echo 'sbatch: Job 7 to start in partition {partition}' >&2")
    report = sparkfit.dry_run(sparkfit.plan(**NODE | {"cores": 2}), static=True)
    assert_finding(by_id(report.findings), "slurm-refuses", "error", *facts)


def test_the_time_stays_within_the_partitions_limit():
    plan = sparkfit.plan(partition="debug")
    assert asked(plan)["time"] == "0:15:00"
    assert_finding(by_id(plan.findings), "slurm-time", "warning", "15 min")
    assert asked(sparkfit.plan(partition="cpu", job="custom", input_size="1G"))["time"] == "4:00:00"


@pytest.mark.parametrize(
    ("options", "fact"),
    [
        ({"partition": "gpus"}, "Did you mean gpu"),
        ({"partition": "gpu", "nodes": 3}, "can have 2 nodes"),
        ({"partition": "gpu", "cores": 64}, "can have 48 cores"),
        ({"partition": "plain", "memory": "128G"}, "can have 100000M"),
        ({"partition": "cpu", "gpus": "T4"}, "can have 0 GPUs"),
        ({"partition": "gpu", "nodes": 0}, "--nodes"),
        ({"partition": "cpu", "manager": "yarn"}, "--manager yarn plans for yarn"),
        ({**NODE, "master": "spark://head:7077"}, "--master spark://head:7077 for standalone"),
        ({"manager": "slurm", "profile": "unequal.toml"}, "differ"),
    ],
)
def test_what_slurm_cannot_give_is_refused(options, fact):
    node = '[[nodes]]\ncores = {}\nmemory = "64G"\n'
    Path("unequal.toml").write_text(node.format(8) + node.format(16))
    result = cli("generate", **options)
    assert (result.exit_code, fact in result.stderr) == (2, True), result.stderr


def test_without_a_working_sinfo_the_error_says_how_to_describe_a_node(programs):
    script(programs / "sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert_finding(findings("generate", partition="cpu")[1], "usage", "error", "Unable", "--cores")
    (programs / "sinfo").unlink()
    assert_finding(findings("generate", partition="cpu")[1], "usage", "error", "PATH", "--cores")


def test_a_plan_for_this_machine_warns_that_it_may_be_a_login_node():
    assert_finding(findings("generate", manager="slurm")[1], "slurm-assumed", "warning")


def test_nodes_without_work_are_not_asked_for():
    write_sample(Path("days"), 1000)
    plan = sparkfit.plan(**NODE, nodes=8, input="days")
    nodes = int(asked(plan)["nodes"])
    assert nodes <= 2
    assert_finding(by_id(plan.findings), "idle-machines", "warning", f"{nodes} of 8")


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([{}, {"job": "nvidia"}, {"job": "custom", "input_size": "300G"}]),
    st.integers(2, 96),
    st.integers(64, 512),
    st.sampled_from([0, "1xT4", "4xA10G"]),
    st.integers(1, 5),
)
def test_the_request_holds_the_plan_and_fits_the_node(job, cores, gib, gpus, nodes):
    plan = sparkfit.plan(
        manager="slurm", cores=cores, memory=gib * GIB, gpus=gpus, nodes=nodes, **job
    )
    request, stage = asked(plan), plan.stages[0]
    assert plan.peak_ram_bytes <= int(request["mem"][:-1]) << 20 < gib * GIB * 0.91
    assert int(request["cpus-per-task"]) <= cores
    assert stage.slots <= int(request["nodes"]) * int(request["cpus-per-task"]) <= nodes * cores
    if plan.stack.rapids:
        assert stage.executors <= int(request["nodes"]) * int(request["gres"].removeprefix("gpu:"))
    assert ("no-requeue" in request) == ("input_size" in job)


def test_edits_that_leave_the_job_too_little_are_found():
    bundle = sparkfit.plan(**NODE, nodes=2).write("bundle")
    planned = (sbatch := bundle / "job.sbatch").read_text()
    sbatch.write_text(planned.replace("#SBATCH --job-name", "#SBATCH -A lab\n#SBATCH --job-name"))
    status, found = findings("dry-run", "--static", sbatch)
    assert (status, "script-edited" in found) == (0, False)
    assert_finding(found, "slurm-unasked", "info")

    sbatch.write_text(planned.replace("--nodes=2", "--nodes=1"))
    assert_finding(
        findings("dry-run", "--static", bundle)[1], "slurm-too-small", "error", "--nodes=2"
    )
    sbatch.write_text(planned.replace("#SBATCH --nodes", "module load java\n#SBATCH --nodes"))
    assert_finding(
        findings("dry-run", "--static", bundle)[1], "slurm-too-small", "error", "command"
    )
    sbatch.write_text("")
    assert errors(sparkfit.dry_run(bundle, static=True)) == {"slurm-too-small"}
    sbatch.write_text(planned.replace("\n", "\r\n"))
    assert errors(sparkfit.dry_run(bundle, static=True)) == {"file-encoding"}
    sbatch.write_text(planned)
    with (bundle / "spark-defaults.conf").open("a") as conf:
        conf.write("spark.driver.memory 1g\nspark.executor.memory 20g\n")
    assert errors(sparkfit.dry_run(bundle, static=True)) == {"slurm-too-small"}


@pytest.mark.parametrize(
    ("said", "status", "id", "severity"),
    [
        ("sbatch: Job 7 to start at 2026-01-31T09:05:33", 0, "slurm-accepts", "info"),
        ("allocation failure: Invalid account", 1, "slurm-refuses", "error"),
        ("allocation failure: Unable to contact slurm controller", 1, "slurm-unasked", "warning"),
    ],
)
def test_slurms_answer_is_a_finding(programs, said, status, id, severity):
    script(programs / "sbatch", f'[ "$1" = --test-only ] && echo "{said}" >&2; exit {status}')
    report = sparkfit.dry_run(sparkfit.plan(**NODE), static=True)
    assert_finding(by_id(report.findings), id, severity, said.removeprefix("sbatch: "))


def test_nothing_starts_spark_on_a_login_node():
    write_sample("days", 1000)
    plan = sparkfit.plan(**NODE)
    for start in (plan.session, lambda: sparkfit.run("days", "out", **NODE)):
        with pytest.raises(sparkfit.SparkfitError, match=r"job\.sbatch"):
            start()
    for name in ("run.sh", "job.sbatch"):
        result = call(plan.write("bundle") / name, "days", "out", PATH=os.defpath)
        assert (result.returncode, "sbatch" in result.stderr) == (2, True)
