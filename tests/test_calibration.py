"""`sparkfit calibrate`, and the plans that use what it measured."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest

import sparkfit
from sparkfit import calibration
from sparkfit.calibration import Vram, check_vram, vram_of
from sparkfit.hardware import detect
from sparkfit.hardware.profiles import load_hardware, parse_gpus, save_profile
from sparkfit.jobs.builtin.timing import Timing, rates_from, rates_of_run, time_of
from sparkfit.preprocess.knobs import STAGES
from sparkfit.sizing.demand import Concurrency
from support import assert_finding, by_id, cli

GIB = 2**30


@pytest.mark.spark
@pytest.mark.slow
def test_after_calibration_a_plan_predicts_one_time_and_knows_the_disk():
    cli("sample", "days", rows=1000)
    low, high = sparkfit.plan(gpus=0, input="days").seconds
    assert low < high
    Path("other").mkdir()
    report = json.loads(cli("calibrate", "--json", rows=20_000, output="other").stdout)
    plan = sparkfit.plan(gpus=0, input="days")
    assert plan.seconds[0] == plan.seconds[1]
    assert plan.hardware.nodes[0].disk_speed == report["disk_speed"] > 0
    low, high = sparkfit.plan(gpus=0, input="days", backend="sql").seconds
    assert low < high
    assert sorted(path.name for path in Path().glob("*")) == ["config", "days", "other"]
    assert not list(Path("other").iterdir())


@pytest.mark.spark
@pytest.mark.skipif(
    not os.environ.get("SPARKFIT_TEST_GPU_CALIBRATION"),
    reason="SPARKFIT_TEST_GPU_CALIBRATION is not set",
)
def test_a_run_that_never_touched_the_gpu_calibrates_nothing_of_it(rapids_jar, monkeypatch):
    """The real plugin, in explain-only mode, on a machine that is said to have a T4."""
    here = detect.detect()
    node = replace(here.nodes[0], gpus=parse_gpus("T4"), driver_version="580.65")
    for module in (detect, calibration):
        monkeypatch.setattr(module, "detect", lambda: replace(here, nodes=(node,)))
    given = {"rapids_jar": rapids_jar, "set": "spark.rapids.sql.mode=explainOnly"}
    result = cli("calibrate", "--json", rows=1000, save="my lab.toml", **given)
    assert result.exit_code == 0, result.stdout
    report = json.loads(result.stdout)
    assert [each["id"] for each in report["findings"]] == ["vram-unmeasured"]
    assert report["vram"]["measured_bytes"] is None
    assert json.loads(cli("tune", report["vram"]["event_log"], "--json").stdout)["stages"]
    assert {name.partition(".")[0] for name in load_hardware("my lab.toml").rates} == {"arrow"}


def test_rates_from_gpus_predict_their_own_runs_and_no_other_gpus():
    plan = sparkfit.plan("criteo-kaggle", profile="g5.12xlarge", disk_speed="1T")

    def timing(rows):
        stages = dict.fromkeys(STAGES, rows / 1e6)
        return Timing(rows, 40 + sum(stages.values()), stages)

    rows = plan.job.dataset.rows
    rates = rates_from(plan, plan.job, timing(rows // 100), timing(rows // 10))
    save_profile(replace(plan.hardware, rates=rates), "lab.toml")
    sql, arrow = sparkfit.plan("criteo-kaggle", profile="lab.toml").alternatives
    assert sql.seconds[0] == sql.seconds[1] == pytest.approx(timing(rows).seconds, abs=1)
    assert arrow.seconds[0] < arrow.seconds[1]
    for other in ({"gpus": "4xT4"}, {"gpus": 0, "backend": "sql"}):
        low, high = sparkfit.plan("criteo-kaggle", profile="lab.toml", **other).seconds
        assert low < high


def test_vram_is_read_from_a_real_gpu_runs_event_log(real_data):
    plan = sparkfit.plan(profile="g4dn.xlarge")
    vram = vram_of(plan, real_data / "eventlogs" / "gpu-oom.zstd")
    assert vram.measured_bytes > GIB


def test_only_vram_that_is_over_the_prediction_or_unknown_is_a_warning():
    assert check_vram(Vram(2 * GIB, GIB, "log")) == []
    found = by_id(check_vram(Vram(2 * GIB, 3 * GIB, "log")))
    assert_finding(found, "vram-underestimated", "warning", "3 GiB", "2 GiB")
    assert_finding(by_id(check_vram(Vram(GIB, None, "log"))), "vram-unmeasured", "warning", "log")


def test_a_run_reports_its_rates_and_saves_them_only_if_it_was_long_enough(monkeypatch):
    def run(output):
        return json.loads(cli("run", "--json", "--calibrate", input="days", output=output).stdout)

    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    cli("sample", "days", rows=3000)
    brief = run("out")
    assert list(brief["rates"]) == [f"arrow.{stage}" for stage in STAGES]
    assert (brief["profile"], brief["findings"][-1]["id"]) == (None, "rates-unsaved")
    monkeypatch.setattr(calibration, "ROWS_FOR_A_CORE", 10)
    assert run("out")["profile"] is None  # It found its output finished.
    Path("cache/sparkfit").mkdir(parents=True)
    os.utime("cache/sparkfit", (0, time.time() + 60))  # as if the run had saved a loop
    assert "compiled loops" in run("first")["findings"][-1]["message"]
    os.utime("cache/sparkfit", (0, 0))
    rates = run("next")["rates"]
    assert sparkfit.plan(gpus=0, input="days").hardware.rates == rates
    path = calibration.save_rates({"arrow.start": 5.0})
    assert load_hardware(path).rates == rates | {"arrow.start": 5.0}


def test_rates_from_parquet_predict_parquet_and_leave_text_alone():
    text = sparkfit.plan("criteo-kaggle", cores=4, memory="64G", gpus=0, disk_speed="1T")
    job = replace(text.job, dataset=replace(text.job.dataset, encoding="parquet"))
    rates = rates_of_run(text, job, Timing(job.dataset.rows, 0, dict.fromkeys(STAGES, 100)))
    at_once = Concurrency(4, 4)
    assert time_of(job, ["rank"], at_once, rates).seconds == pytest.approx(100, rel=0.001)
    assert time_of(text.job, ["rank"], at_once, rates) == time_of(text.job, ["rank"], at_once, {})
