"""Scratch goes as the output is written, and the job still resumes."""

import shutil
from pathlib import Path

import pytest

from preprocess import oracle
from sparkfit.preprocess import backend, pipeline
from support import assert_finding, by_id

DAYS = oracle.random_days(0, [2500, 2000, 310], values=3000)
WORK = Path(".out.sparkfit")


@pytest.fixture
def job(run, tmp_path):
    days = oracle.write_days(tmp_path / "days", DAYS)

    def job(chunk_rows=600, **options):
        return run(days, frequency_limit=2, set={"spark.sparkfit.chunkRows": chunk_rows}, **options)

    return job


def stop_in_wave(job, number, **options):
    """The wave's rows are written, and the job dies before it has recorded that."""
    record = backend._record

    def dying(journal, step, *rest):
        if step == f"write-{number}":
            raise KeyboardInterrupt
        record(journal, step, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backend, "_record", dying)
        job(**options)


def packs(wave):
    return sorted(WORK.glob(f"scratch/*/encode/*-{wave}.pack"))


def stages_run(job, **options):
    events = []
    result, output = job(progress=events.append, **options)
    return [event.stage for event in events if event.state == "done"], result, output


@pytest.mark.parametrize("format", ["binary", "parquet"])
def test_a_smaller_host_resumes_from_the_waves_that_are_left(job, format):
    stop_in_wave(job, 2, format=format)
    assert [bool(packs(wave)) for wave in range(5)] == [False, False, True, True, False]
    stages, result, output = stages_run(job, chunk_rows=170, format=format)
    assert (stages, by_id(result.findings).get("scratch-damaged")) == (["write", "verify"], None)
    assert oracle.actual(output) == oracle.expected(DAYS, 2, half=format == "binary")


def test_a_damaged_pack_costs_only_its_own_chunks(job):
    stop_in_wave(job, 2)
    damaged, *sound = packs(3)
    damaged.write_bytes(bytes(100) + damaged.read_bytes()[100:])
    written, seen = [path.stat().st_mtime_ns for path in sound], []

    def watch(event):
        if (event.stage, event.state) == ("encode", "done"):
            assert not packs(0)
            seen.append([path.stat().st_mtime_ns for path in sound])

    result, output = job(progress=watch)
    assert_finding(by_id(result.findings), "scratch-damaged", "warning", damaged.name)
    assert seen == [written]
    assert oracle.actual(output) == oracle.expected(DAYS, 2)


@pytest.mark.parametrize("lost", ["*/output/train/cat_3.bin", "scratch/*/markers/write-0"])
def test_a_lost_wave_is_made_again_from_the_input(job, lost):
    """The disk may not hold every chunk again beside the rows and the records."""
    stop_in_wave(job, 2)
    next(WORK.glob(lost)).unlink()
    beside_the_chunks = {}

    def watch(event):
        if event.state == "done":
            found = [*WORK.glob("*/output/train/*"), *WORK.glob("scratch/*/encode/*.pack")]
            beside_the_chunks[event.stage] = found

    _, output = job(progress=watch)
    assert list(beside_the_chunks) == ["ingest", "encode", "write", "verify"]
    assert beside_the_chunks["ingest"] == []
    assert oracle.actual(output) == oracle.expected(DAYS, 2)


@pytest.mark.parametrize("lost", ["encode-3", "encode", "ingest", "count", "rank", "ingest-cut"])
def test_a_lost_marker_costs_no_other_stage_unless_that_used_its_files_up(job, lost):
    stop_in_wave(job, 2)
    next(WORK.glob(f"scratch/*/markers/{lost}")).unlink()
    stages, _, output = stages_run(job)
    again = {"encode": ["encode"], "ingest": ["ingest"], "count": ["ingest", "count", "encode"]}
    again["rank"] = ["ingest", "count", "rank", "encode"]
    assert stages == [*again.get(lost, []), "write", "verify"]
    assert oracle.actual(output) == oracle.expected(DAYS, 2)


def test_input_that_reads_differently_in_a_repair_starts_the_job_over(job, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_identity", lambda source: None)  # It cannot see every change.
    stop_in_wave(job, 2)
    for pack in packs(3):
        pack.unlink()
    oracle.write_days(tmp_path / "days", other := oracle.random_days(1, [2500, 2000, 310]))
    assert oracle.actual(job()[1]) == oracle.expected(other, 2)


def test_a_wiped_scratch_is_reported(job):
    stop_in_wave(job, 2)
    shutil.rmtree(WORK / "scratch")
    result, output = job()
    assert_finding(by_id(result.findings), "scratch-dropped", "warning", WORK / "scratch")
    assert oracle.actual(output) == oracle.expected(DAYS, 2)


def test_small_files_share_their_chunks_and_chunks_their_packs(run, tmp_path, monkeypatch):
    """So the files that tasks open do not grow in number with the input's, or with the chunks."""
    rows = oracle.write_days(tmp_path / "whole", DAYS)
    for day in range(3):
        lines = (rows / f"day_{day}").read_text().splitlines(keepends=True)
        (folder := tmp_path / "days" / f"day_{day}").mkdir(parents=True)
        for start in range(0, len(lines), 25):
            (folder / f"part-{start:05}").write_text("".join(lines[start : start + 25]))
    monkeypatch.setattr("sparkfit.preprocess.ingest.packs", lambda slots: 4)
    found = {}

    def watch(event):
        for name in ("ingest/*.chunk", "tallies/*", "encode/*-0.pack", "encode/*.pack"):
            found[name] = max(found.get(name, 0), len(list(WORK.glob(f"scratch/*/{name}"))))
        if (event.stage, event.state) == ("write", "done"):
            found["left"] = len(list(WORK.glob("scratch/*/encode/*.pack")))

    pins = {"spark.sparkfit.chunkRows": 200}
    _, output = run(tmp_path / "days", frequency_limit=2, set=pins, progress=watch)
    assert oracle.actual(output) == oracle.expected(DAYS, 2)
    assert 25 <= found["ingest/*.chunk"] <= 32
    assert found["tallies/*"] <= 7
    assert (found["encode/*-0.pack"], found["encode/*.pack"], found["left"]) == (4, 32, 0)
