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
from job import oracle
from sparkfit.job.workspace import Workspace
from sparkfit.planning.options import Options
from sparkfit.running import plan_run
from support import SPARKFIT, TWO_T4, assert_finding, by_id, cli, findings

GIB = 2**30
TWO_DISKS = {"disk": "600G", "scratch_disk": "500G"}


def fits(plan):
    return {each.backend: each.fits for each in plan.alternatives}


def test_the_owner_of_two_t4s_learns_what_to_run():
    plan = json.loads(cli("generate", "--json", **TWO_T4, **TWO_DISKS, disk_speed="2G").stdout)
    sql, arrow = plan["alternatives"]
    assert (plan["work"]["engine"], sql["fits"], arrow["fits"]) == ("sql", False, True)
    assert (sql["seconds"], sql["scratch_bytes"]) == (plan["seconds"], plan["scratch_bytes"])
    assert arrow["scratch_bytes"] < 500 * GIB < sql["scratch_bytes"] < 1.5 * arrow["scratch_bytes"]
    found = {each["id"]: each for each in plan["findings"]}
    assert_finding(found, "other-backend", "warning", "--backend arrow")
    assert_finding(found, "disk-small", "warning", "500 GiB", "--scratch")

    followed = sparkfit.plan(**TWO_T4, **TWO_DISKS, disk_speed="2G", backend="arrow")
    assert list(followed.seconds) == arrow["seconds"]
    assert not [each for each in followed.findings if each.severity != "info"]


def test_the_readme_shows_what_its_command_prints():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    screens = re.findall(r"(?s)```console\n\$ sparkfit (.*?[^\\])\n(.*?)```", readme)
    assert len(screens) == 2
    for command, screen in screens:
        words = command.replace("\\\n", "").split()
        assert cli(*words, spark_version="4.2.0").stdout.split() == screen.split()


def test_whoever_picks_the_slower_back_end_is_told():
    rates = '"rapids.ingest" = 0.1\n"rapids.encode" = 0.1\n"rapids.write" = 0.1\n'
    Path("fast.toml").write_text(f'cores = 2\nmemory = "64G"\ngpus = "A100-80GB"\n[rates]\n{rates}')
    fast = {"profile": "fast.toml", "dataset": "criteo"}
    assert_finding(by_id(sparkfit.plan(**fast).findings), "backend-chosen", "info", "sql")
    found = by_id(sparkfit.plan(**fast, backend="arrow").findings)
    assert_finding(found, "idle-gpus", "warning", "--backend sql")


def test_of_two_that_the_disks_hold_back_alike_the_smaller_is_recommended():
    plan = sparkfit.plan(profile="dgx-h100", disk_speed="500M")
    assert len({each.seconds for each in plan.alternatives}) == 1
    assert_finding(by_id(plan.findings), "other-backend", "warning", "--backend arrow")


@pytest.mark.parametrize(("start", "backend"), [(1, "sql"), (99, "arrow")])
def test_run_takes_the_faster_and_says_why(tmp_path, start, backend):
    days = oracle.write_days(tmp_path / "days", oracle.random_days(0, [20, 20]))
    Path("lab.toml").write_text(
        f'cores = 2\nmemory = "16G"\ngpus = "T4"\n[rates]\n"rapids.start" = {start}\n'
    )
    given = {"profile": "lab.toml", "input": days, "output": "out"}
    plan = plan_run(Options.of(**given))
    assert (plan.work.engine, sparkfit.plan(**given).work.engine) == (backend, "sql")
    assert_finding(by_id(plan.findings), "backend-chosen", "info", "sql", "arrow")
    assert plan_run(Options.of(**given, backend="sql")).work.engine == "sql"
    for unfinished in ("sql", "arrow"):
        (workspace := Workspace.of(str(tmp_path / "out"), None)).home.mkdir(exist_ok=True)
        workspace.journal("0", unfinished)[0].sweep()
        assert plan_run(Options.of(**given)).work.engine == unfinished


def test_input_that_python_must_read_takes_more_scratch(tmp_path):
    days = oracle.write_parquet_days(tmp_path / "days", oracle.random_days(0, [20, 20]))
    assert_finding(by_id(sparkfit.plan(**TWO_T4, input=days).findings), "pages-unchecked", "info")
    scanned = sparkfit.plan(**TWO_T4).scratch_bytes
    for options in ({"input": "s3a://b/days"}, {"skip_bad_rows": True}):
        assert sparkfit.plan(**TWO_T4, **options).scratch_bytes > 1.4 * scanned


def test_a_gpu_that_the_ram_cannot_feed_is_left_idle_unless_it_is_asked_for():
    small = {"cores": 2, "memory": "2G", "gpus": "T4"}
    plan = sparkfit.plan(**small)
    assert (plan.work.engine, fits(plan)) == ("arrow", {"sql": False, "arrow": True})
    assert_finding(by_id(plan.findings), "other-backend", "warning", "--backend arrow", "2 GiB")
    assert_finding(findings("generate", **small, disk="9G")[1], "other-backend", "warning", "2 GiB")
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
    assert {one.work.engine, eight.work.engine} == {"sql"}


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
    assert plan.seconds[0] > (plan.work.dataset.text_bytes + plan.output_bytes) / (100 * 2**20)


@pytest.mark.parametrize(
    ("given", "id", "severity", "facts"),
    [
        ({}, "disk-unknown", "info", ["--disk"]),
        ({"output": "/elsewhere/out"}, "disk-unknown", "info", ["--disk"]),
        ({"scratch_disk": "1T"}, "disk-unknown", "info", ["output"]),
        ({"disk": "500G"}, "disk-small", "warning", ["500 GiB", "scratch", "output"]),
        ({"disk": "250G", "nodes": 2}, "disk-small", "warning", ["500 GiB"]),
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
    assert plan.scratch_bytes < plan.disk_bytes < 0.55 * plan.work.dataset.text_bytes


def test_a_profile_takes_the_disks_as_the_options_do():
    Path("lab.toml").write_text(
        'cores = 8\nmemory = "64G"\ndisk = "600G"\nscratch_disk = "500G"\ndisk_speed = "500M"\n'
    )
    described = sparkfit.plan(cores=8, memory="64G", gpus=0, **TWO_DISKS, disk_speed="500M")
    assert sparkfit.plan(profile="lab.toml").alternatives == described.alternatives
    assert fits(described) == {"arrow": True}
    assert fits(sparkfit.plan(profile="lab.toml", scratch_disk="1G")) == {"arrow": False}


@pytest.mark.parametrize(
    "given", [{"disk": "600"}, {"scratch_disk": "-1G"}, {"disk_speed": "0M"}, {"disk_speed": 1.5}]
)
def test_a_size_that_is_none_is_refused_by_its_flag(given):
    with pytest.raises(sparkfit.SparkfitError, match=f"--{next(iter(given)).replace('_', '-')}"):
        sparkfit.plan(**given)


def test_bars_and_colours_are_for_terminals_only():
    arguments = ["generate", "--profile", "g5.4xlarge"]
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
