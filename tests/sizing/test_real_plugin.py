"""What we emit, held against the real jars."""

import subprocess
import time
from contextlib import suppress

import pytest

import sparkfit
from configs import oracle
from preprocess.oracle import random_days, write_days

pytestmark = pytest.mark.spark


def emitted(prefix, **options):
    return {
        (key, value)
        for profile in ("g4dn.xlarge", "dgx-2", "dgx-a100")
        for job in ("builtin", "nvidia")
        for manager in (None, "yarn", "kubernetes")
        if (job, manager) != ("nvidia", "kubernetes")
        for stage in sparkfit.plan(profile=profile, job=job, manager=manager, **options).stages
        for key, value in stage.conf.items()
        if key.startswith(prefix)
    }


def verdicts(mode, settings, *class_path):
    values = sorted({value for _, value in settings})
    rows = oracle.ask(mode, values, *sorted(oracle.installed_jars().iterdir()), *class_path)
    return {(key, value): word for key, *words in rows for value, word in zip(values, words)}  # noqa: B905


def test_the_plugin_has_every_key_that_we_emit_and_accepts_our_values(rapids_jar):
    settings = emitted("spark.rapids.", rapids_version=rapids_jar.stem.rpartition("-")[2])
    found = verdicts("rapids", settings, rapids_jar)
    assert len({key for key, _ in settings}) >= 9
    assert {each: found.get(each) for each in settings} == dict.fromkeys(settings, "ok")


def test_the_plugin_unpacks_in_scratch_and_within_its_budget(rapids_jar, tmp_path):
    """It gets that far without a GPU."""
    write_days(tmp_path / "days", random_days(0, [9, 9]))
    options = {"cores": 2, "memory": "16G", "gpus": "1xT4", "rapids_jar": rapids_jar}
    options |= {"input": "days", "output": "out", "scratch": "scratch", "backend": "sql"}
    plan = sparkfit.plan(**options)
    command = [plan.write("bundle") / "run.sh"]
    sizes = {}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(OSError):
                sizes |= {file: file.stat().st_size for file in tmp_path.glob("scratch/**/*.so")}
            time.sleep(0.05)
    assert 1.4e9 < sum(sizes.values()) < plan.scratch_bytes


def test_spark_accepts_our_values():
    settings = emitted("spark.")
    found = verdicts("spark", settings)
    known = {each: found[each] for each in settings if each in found}
    assert len({key for key, _ in known}) >= 20
    assert known == dict.fromkeys(known, "ok")


def test_the_keys_for_plugin_0_4_are_in_its_published_list():
    published = {  # docs/configs.md at the plugin's tag v0.4.0
        "memory.gpu.allocFraction",
        "memory.gpu.maxAllocFraction",
        "memory.gpu.reserve",
        "memory.host.spillStorageSize",
        "memory.pinnedPool.size",
        "sql.batchSizeBytes",
        "sql.concurrentGpuTasks",
        "sql.incompatibleOps.enabled",
        "sql.reader.batchSizeBytes",
        "sql.reader.batchSizeRows",
    }
    conf = sparkfit.plan(profile="dgx-2", job="nvidia", stack="nvidia-image").spark_conf()
    ours = {key.removeprefix("spark.rapids.") for key in conf if key.startswith("spark.rapids.")}
    assert len(ours) >= 8
    assert ours <= published
