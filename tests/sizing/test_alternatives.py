"""The choice between the back ends, the disks that decide it, and the screen that shows it."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sparkfit
from preprocess import oracle
from sparkfit.planning.alternatives import Preference
from sparkfit.planning.options import Options
from sparkfit.planning.planner import gather, plan_from
from sparkfit.preprocess.workspace import Workspace
from sparkfit.running import Preprocessing
from support import SPARKFIT, TWO_T4, assert_finding, by_id, cli, findings

GIB = 2**30
TWO_DISKS = {"disk": "600G", "scratch_disk": "500G"}


def fits(plan):
    return {each.backend: each.fits for each in plan.alternatives}


@pytest.mark.parametrize(
    ("disks", "backend", "fitting", "facts"),
    [
        ({}, "sql", [True, True], ["--backend arrow"]),
        ({"disk": "1T"}, "sql", [True, True], ["--backend arrow"]),
        (TWO_DISKS, "arrow", [False, True], ["sql", "500 GiB"]),
        ({"disk": "600G"}, "arrow", [False, True], ["sql", "600 GiB"]),
        ({"disk": "60G"}, "sql", [False, False], ["arrow", "515 GiB"]),
    ],
)
def test_generate_writes_the_rapids_plan_unless_only_the_other_fits(disks, backend, fitting, facts):
    screen = cli("generate", **TWO_T4, **disks).stdout
    plan = json.loads(Path("sparkfit-bundle/plan.json").read_text())
    rows = {each["backend"]: each for each in plan["alternatives"]}
    assert (plan["job"]["backend"], [each["fits"] for each in rows.values()]) == (backend, fitting)
    assert all(rows[backend][key] == plan[key] for key in ("seconds", "scratch_bytes"))
    found = {each["id"]: each for each in plan["findings"]}
    assert_finding(found, "backend-chosen", "info", backend, *facts)
    warned = {id for id, each in found.items() if each["severity"] == "warning"}
    assert warned == (set() if any(fitting) else {"disk-small"})
    assert re.findall(r"(?m)^(\w+) .*<- (.*)", screen) == [(backend, "this plan")]
    assert screen.count("Next:") == 1 and "Next: sparkfit dry-run" in screen.splitlines()[-1]


def test_a_back_end_that_is_asked_for_is_written_and_warned_of_only_if_it_does_not_fit():
    plan = sparkfit.plan(**TWO_T4, **TWO_DISKS, backend="sql")
    assert plan.job.backend_name == "sql"
    assert_finding(by_id(plan.findings), "other-backend", "warning", "--backend arrow")
    assert_finding(by_id(plan.findings), "disk-small", "warning", "500 GiB", "--scratch")
    for backend, id in (("sql", "backend-chosen"), ("arrow", "idle-gpus")):
        plan = sparkfit.plan(**TWO_T4, disk="1T", backend=backend)
        assert (plan.job.backend_name, {each.severity for each in plan.findings}) == (
            backend,
            {"info"},
        )
        assert_finding(by_id(plan.findings), id, "info", "sql", "arrow")


def test_where_nvidias_job_lacks_room_the_built_in_one_is_named_if_it_fits():
    for disk, is_named in (("1T", True), ("100G", False)):
        found = by_id(sparkfit.plan(**TWO_T4, job="nvidia", disk=disk).findings)
        assert bool(re.search("--job builtin.* 515 GiB", found["disk-small"]["fix"])) == is_named


def test_the_readme_shows_what_its_command_prints():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    screens = re.findall(
        r"(?s)```console\n\$ sparkfit (?!dry-run|sample)(.*?[^\\])\n(.*?)```", readme
    )
    assert len(screens) == 4
    for command, screen in screens:
        words = command.replace("\\\n", "").split()
        if words[0] == "generate":
            assert cli(*words, spark_version="4.2.0").stdout.split() == screen.split()
        elif "--from-run" not in words:  # The benchmark makes that run.
            assert cli(*words).stdout.startswith(screen)


def test_of_two_that_the_disks_hold_back_alike_run_takes_the_smaller():
    facts = gather(Options.of(profile="dgx-h100", disk_speed="500M"))
    plan = plan_from(facts, Preference(fastest=True))
    assert len({each.seconds for each in plan.alternatives}) == 1
    assert plan.job.backend_name == "arrow"


@pytest.mark.parametrize(("start", "backend"), [(0.01, "sql"), (99, "arrow")])
def test_run_takes_the_faster_and_says_why(tmp_path, start, backend):
    days = oracle.write_days(tmp_path / "days", oracle.random_days(0, [20, 20]))
    Path("lab.toml").write_text(
        f'cores = 2\nmemory = "16G"\ngpus = "T4"\n[rates]\n"rapids.start" = {start}\n'
    )
    given = {"profile": "lab.toml", "input": days, "output": "out"}
    plan = Preprocessing(Options.of(**given)).plan
    assert (plan.job.backend_name, sparkfit.plan(**given).job.backend_name) == (backend, "sql")
    assert_finding(by_id(plan.findings), "backend-chosen", "info", "sql", "arrow")
    assert Preprocessing(Options.of(**given, backend="sql")).job.backend_name == "sql"
    for unfinished in ("sql", "arrow"):
        (workspace := Workspace.of(str(tmp_path / "out"), None)).home.mkdir(exist_ok=True)
        workspace.journal("0", unfinished)[0].rewind(None)
        assert Preprocessing(Options.of(**given)).plan.job.backend_name == unfinished


def test_input_that_python_must_read_takes_more_scratch():
    scanned = sparkfit.plan(**TWO_T4).scratch_bytes
    for options in ({"input": "hdfs://head/days"}, {"skip_bad_rows": True}):
        assert sparkfit.plan(**TWO_T4, **options).scratch_bytes > 1.4 * scanned


def test_a_gpu_that_the_ram_cannot_feed_is_left_idle_unless_it_is_asked_for():
    small = {"cores": 2, "memory": "2G", "gpus": "T4"}
    plan = sparkfit.plan(**small)
    assert (plan.job.backend_name, fits(plan)) == ("arrow", {"sql": False, "arrow": True})
    assert_finding(by_id(plan.findings), "backend-chosen", "info", "arrow", "2 GiB")
    assert_finding(findings("generate", **small, disk="9G")[1], "backend-chosen", "info", "2 GiB")
    status, found = findings("generate", **small, backend="sql")
    assert status == 1
    assert_finding(found, "does-not-fit", "error", "--backend arrow")


def test_nodes_that_are_too_small_for_a_cluster_still_get_a_plan():
    plan = sparkfit.plan("criteo-kaggle", cores=2, memory="1G", gpus=0, nodes=3)
    assert plan.manager == "local"
    assert_finding(by_id(plan.findings), "idle-machines", "warning", 3)


def test_eight_gpus_on_little_ram_are_no_slower_than_one():
    one, eight = (sparkfit.plan(cores=32, memory="16G", gpus=n) for n in ("1xT4", "8xT4"))
    assert eight.seconds <= one.seconds
    assert {one.job.backend_name, eight.job.backend_name} == {"sql"}


@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "cores": st.integers(1, 130),
            "memory": st.integers(100, 190).map(lambda tenths: int(2 ** (tenths / 10))),
            "gpus": st.integers(0, 8),
            "nodes": st.sampled_from([1, 1, 2, 5]),
        }
    ),
    st.sampled_from(["cores", "memory", "gpus", "nodes"]),
    st.sampled_from([1.05, 1.5, 4]),
    st.sampled_from(["criteo", "criteo-kaggle"]),
    st.sampled_from([1, 15]),
)
def test_more_hardware_never_gives_a_slower_plan_or_a_refusal(has, part, factor, dataset, limit):
    def times(has):
        given = has | {"memory": f"{has['memory']}M", "gpus": f"{has['gpus']}xT4"}
        # Disks this fast hide no difference between two plans.
        plan = sparkfit.plan(dataset, **given, frequency_limit=limit, disk_speed="1T")
        return {each.backend: each.seconds for each in plan.alternatives if each.seconds}

    try:
        before = times(has)
    except sparkfit.SparkfitError:
        assume(False)
    after = times(has | {part: int(has[part] * factor) + 1})
    for backend, (low, high) in before.items():
        assert after[backend][0] <= low and after[backend][1] <= high


@pytest.mark.parametrize("speed", ["50M", "500M", "2G/s", 20 * GIB])
@pytest.mark.parametrize("dataset", ["criteo", "criteo-kaggle"])
def test_with_a_known_speed_the_range_is_at_most_threefold(dataset, speed):
    for each in sparkfit.plan(dataset, **TWO_T4, disk_speed=speed).alternatives:
        assert each.seconds[0] <= each.seconds[1] <= 3 * each.seconds[0]


def test_no_plan_is_faster_than_its_disk_can_read_the_input_and_write_the_output():
    plan = sparkfit.plan(profile="dgx-a100", backend="arrow", disk_speed="100M")
    assert plan.seconds[0] > (plan.job.dataset.text_bytes + plan.output_bytes) / (100 * 2**20)


@pytest.mark.parametrize(
    ("given", "id", "severity", "facts"),
    [
        ({}, "disk-unknown", "info", ["--disk"]),
        ({"output": "/elsewhere/out"}, "disk-unknown", "info", ["--disk"]),
        ({"scratch_disk": "1T"}, "disk-unknown", "info", ["output"]),
        ({"disk": "500G"}, "disk-small", "warning", ["500 GiB", "scratch", "output"]),
        ({"disk": "250G", "nodes": 4}, "disk-small", "warning", ["250 GiB"]),
        ({"disk": "9G", "output": "/elsewhere/out"}, "disk-small", "warning", ["9 GiB"]),
        ({"disk": "9G", "input": "s3a://b/days"}, "disk-small", "warning", ["9 GiB"]),
        ({"disk": "300G", "scratch_disk": "9T"}, "disk-small", "warning", ["300 GiB", "--output"]),
    ],
)
def test_a_plan_always_speaks_of_a_disk_that_may_be_too_small(given, id, severity, facts):
    plan = sparkfit.plan(cores=64, memory="256G", gpus=0, **given)
    assert_finding(by_id(plan.findings), id, severity, *facts)
    assert fits(plan) == {"arrow": id == "disk-unknown"}


def test_scratch_and_output_share_a_disk_that_is_smaller_than_their_sum():
    plan = sparkfit.plan(cores=64, memory="256G", gpus=0, frequency_limit=3, disk="600G")
    assert fits(plan) == {"arrow": True}
    assert plan.scratch_bytes + plan.output_bytes > 800 * GIB
    assert plan.scratch_bytes < plan.disk_bytes < 0.55 * plan.job.dataset.text_bytes


def test_a_profile_takes_the_disks_as_the_options_do():
    Path("lab.toml").write_text(
        'cores = 8\nmemory = "64G"\ndisk = "600G"\nscratch_disk = "500G"\ndisk_speed = "500M"\n'
    )
    described = sparkfit.plan(cores=8, memory="64G", gpus=0, **TWO_DISKS, disk_speed="500M")
    assert sparkfit.plan(profile="lab.toml").alternatives == described.alternatives
    assert fits(described) == {"arrow": True}
    assert fits(sparkfit.plan(profile="lab.toml", scratch_disk="1G")) == {"arrow": False}


@pytest.mark.parametrize("given", [{"disk": "600"}, {"scratch_disk": "-1G"}, {"disk_speed": "0M"}])
def test_a_size_that_is_none_is_refused_by_its_flag(given):
    with pytest.raises(sparkfit.SparkfitError, match=f"--{next(iter(given)).replace('_', '-')}"):
        sparkfit.plan(**given)


def test_bars_and_colours_are_for_terminals_only():
    arguments = ["generate", "--profile", "g5.4xlarge", "--backend", "sql"]
    assert not re.search("[\x1b█]", cli(*arguments).stdout)
    ours, theirs = pty.openpty()
    with subprocess.Popen([*SPARKFIT, *arguments], stdout=theirs), os.fdopen(ours) as screen:
        os.close(theirs)
        bar = next(line for line in screen if "█" in line)
    assert len(set(re.findall(r"\x1b\[(\d+)m█", bar))) > 2


def test_help_groups_the_options():
    groups = re.split(r"\n(?=\w.*:\n)", cli("generate", "--help").stdout)
    (machines,) = (group for group in groups if "--cores" in group)
    assert "--disk-speed" in machines and "--seed" not in machines
