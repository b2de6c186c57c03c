"""Whatever happens to unfinished work, the job ends in a clean run's bytes, or in an error."""

import os
import random
import shutil
from pathlib import Path

import pytest

import sparkfit
from preprocess import oracle
from sparkfit.preprocess import stages
from support import assert_finding, by_id, findings

DAYS = oracle.random_days(0, [3000, 2000, 410], values=3000)
STAGES = ["ingest", "count", "rank", "encode", "write", "verify"]
OPTIONS = {"frequency_limit": 2, "skip_bad_rows": True, "gpus": 0}
SEEDS = int(os.environ.get("SPARKFIT_DAMAGE_SEEDS", "1"))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Each has a bad row, so that there is every kind of file. `sql` is slow on many columns."""
    folder = tmp_path_factory.mktemp("damage")
    days = oracle.write_days(folder / "days", DAYS)
    (days / "day_1").write_text((days / "day_1").read_text() + "1\t2\t3\n")
    rows = (f"{y},{x[0] or 0},{c[0] or ''},{c[1] or ''}\n" for day in DAYS for y, x, c in day)
    (folder / "logs.csv").write_text(f"y,x,a,b\n{''.join(rows)}1,2\n")
    (folder / "p.toml").write_text('[columns]\nlabel="y"\ndense=["x"]\ncategorical=["a","b"]')
    return {
        "arrow": {"input": days},
        "sql": {"input": folder / "logs.csv", "dataset": folder / "p.toml"},
    }


@pytest.fixture
def backend():
    return "arrow"


@pytest.fixture
def job(request, inputs, backend):
    """Runs the job into ./out."""
    spark = request.getfixturevalue("spark") if backend == "sql" else None

    def job(chunk_rows=1500, **options):
        pins = {"spark.sparkfit.chunkRows": chunk_rows}
        options |= OPTIONS | inputs[backend]
        return sparkfit.run(output="out", backend=backend, spark=spark, set=pins, **options)

    return job


@pytest.fixture(scope="module")
def clean_outputs(inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    for name, given in inputs.items():
        sparkfit.run(output=folder / name, **OPTIONS, **given)
    assert oracle.actual(folder / "arrow") == oracle.expected(DAYS, 2)
    return {name: oracle.contents(folder / name) for name in inputs}


@pytest.fixture
def clean(clean_outputs, backend):
    return clean_outputs[backend]


def stop_after(job, stage, **options):
    def interrupt(event):
        if event.stage == stage and event.state != "running":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job(progress=interrupt, **options)


def work(pattern="**/*"):
    files = Path(".out.sparkfit").glob(pattern)
    return sorted(path for path in files if path.is_file() and path.stat().st_size)


def work_in(folder):
    return [path for path in work() if path.parent == folder]


def zero(path, at=0, size=4096):
    content = bytearray(path.read_bytes())
    content[at : at + size] = bytes(len(content[at : at + size]))
    path.write_bytes(content)


def flip(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


DAMAGES = [
    flip,
    lambda path, rng: zero(path, rng.randrange(path.stat().st_size)),
    lambda path, rng: os.truncate(path, rng.randrange(path.stat().st_size)),
    lambda path, rng: path.write_bytes(rng.choice(work_in(path.parent)).read_bytes()),
    lambda path, rng: path.write_bytes(b""),
    lambda path, rng: path.unlink(),
]


@pytest.mark.parametrize(
    ("backend", "seed"),
    [("arrow", n) for n in range(3 * SEEDS)]
    + [pytest.param("sql", n, marks=pytest.mark.slow) for n in range(SEEDS)],
)
def test_a_random_file_is_damaged_after_each_stage(job, clean, seed):
    rng = random.Random(seed)
    for stage in STAGES:
        stop_after(job, stage)
        # The folder is drawn first, or the stage with the most files would take most of the blows.
        folder = rng.choice(sorted({path.parent for path in work()}))
        rng.choice(DAMAGES)(rng.choice(work_in(folder)), rng)
    job()
    assert oracle.contents(Path("out")) == clean
    assert list(Path().iterdir()) == [Path("out")]


def test_only_the_damaged_pieces_are_made_again_and_the_run_says_so(job, clean):
    stop_after(job, "ingest")
    zeroed, halved, *sound = work("scratch/*/tallies/*")
    zero(zeroed, 4096)
    os.truncate(halved, halved.stat().st_size // 2)
    written, seen = sound[-1].stat().st_mtime_ns, []

    def watch(event):
        if (event.stage, event.state) == ("count", "running"):
            seen.append(sound[-1].stat().st_mtime_ns)

    result = job(progress=watch)
    assert_finding(by_id(result.findings), "scratch-damaged", "warning", 2, zeroed.name)
    assert oracle.contents(Path("out")) == clean
    assert set(seen) == {written}


def test_after_a_crash_that_left_every_other_file_empty_a_smaller_host_resumes(job, clean):
    stop_after(job, "encode")
    for path in work()[::2]:
        path.write_bytes(b"")
    job(chunk_rows=700, cores=1)
    assert oracle.contents(Path("out")) == clean


def test_a_disk_that_keeps_losing_writes_is_an_error(job):
    def lose(event):
        if (event.stage, event.state) == ("write", "done"):
            zero(*work("*/output/train/numerical.bin"))

    with pytest.raises(sparkfit.SparkfitError) as failure:
        job(progress=lose)
    assert_finding(by_id(failure.value.findings), "output-damaged", "error", "numerical.bin")
    assert not Path("out").exists()


@pytest.mark.parametrize("backend", ["arrow", pytest.param("sql", marks=pytest.mark.slow)])
def test_a_bit_of_a_dictionary_flips_before_its_stage_ends(job, clean, monkeypatch):
    read = stages.check_dictionaries

    def flip_once(*arguments):
        monkeypatch.setattr(stages, "check_dictionaries", read)
        flip(work("*/output/dictionaries/*")[-1], random.Random(0))
        return read(*arguments)

    monkeypatch.setattr(stages, "check_dictionaries", flip_once)
    assert_finding(by_id(job().findings), "scratch-damaged", "warning")
    assert oracle.contents(Path("out")) == clean


def test_clicks_that_the_job_itself_loses_are_counted(job, monkeypatch):
    write = stages.Backend.write

    def lossy(*arguments):
        counts, files = write(*arguments)
        counts[0] = counts[0]._replace(clicks=counts[0].clicks - 23)
        return counts, files

    monkeypatch.setattr(stages.Backend, "write", lossy)
    with pytest.raises(sparkfit.SparkfitError) as failure:
        job()
    assert_finding(by_id(failure.value.findings), "output-clicks", "error", 23)
    assert not Path("out").exists()


def test_the_work_follows_to_another_scratch_folder(job, clean):
    stop_after(job, "rank", scratch="first")
    events = []
    result = job(scratch="second", progress=events.append)
    assert_finding(by_id(result.findings), "scratch-moved", "info", "first", "second")
    assert [event.stage for event in events if event.state == "resumed"] == STAGES[:3]
    assert oracle.contents(Path("out")) == clean
    assert not [*Path("first").iterdir(), *Path("second").iterdir()]


def test_scratch_that_was_moved_behind_a_link_is_resumed(job, clean):
    stop_after(job, "rank", scratch="first")
    Path("first").rename("second")
    Path("first").symlink_to("second")
    events = []
    job(scratch="first", progress=events.append)
    assert [event.stage for event in events if event.state == "resumed"] == STAGES[:3]
    assert oracle.contents(Path("out")) == clean


def test_scratch_that_stayed_on_another_host_is_named(job, clean):
    stop_after(job, "rank", scratch="first")
    shutil.rmtree("first")
    assert_finding(by_id(job(scratch="second").findings), "scratch-dropped", "warning", "first")
    assert oracle.contents(Path("out")) == clean


@pytest.mark.parametrize("format", ["binary", "parquet"])
def test_verify_names_any_file_with_a_flipped_bit(job, format):
    job(format=format)
    assert list(findings("verify", "out")[1]) == ["verified"]
    rng = random.Random(0)
    files = sorted(path for path in Path("out").glob("*/*") if path.stat().st_size)
    for path in rng.sample(files, 12):
        content = path.read_bytes()
        flip(path, rng)
        status, found = findings("verify", "out")
        assert status == 1
        assert_finding(found, "manifest", "error", path.relative_to("out"))
        path.write_bytes(content)
