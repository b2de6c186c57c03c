"""However an event log is stored, it gives the same advice, or an error that names the way out."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pytest

import sparkfit
from sparkfit.base.properties import parse_properties
from sparkfit.runs import reader
from sparkfit.storage.log_files import Log
from support import assert_finding, cli, findings
from tuning.logs import GIB, EventLog, task

TEXT = EventLog().stage([task(spilled=GIB, gc=1500)] * 600).text()
RAW, LINES = TEXT.encode(), TEXT.encode().splitlines(keepends=True)


def zstd(raw):
    return pa.compress(raw, "zstd", asbytes=True)


def rolling(parts=12):
    (folder := Path("logs/eventlog_v2_app-1")).mkdir(parents=True)
    (folder / "appstatus_app-1").touch()
    step = len(LINES) // parts + 1
    for n in range(parts):
        part = b"".join(LINES[n * step : (n + 1) * step])
        (folder / f"events_{n + 1}_app-1.zstd").write_bytes(zstd(part))
    return folder


def answer(log):
    return json.loads(cli("tune", log, "--json").stdout) | {"log": None}


@pytest.fixture
def clean():
    Path("clean").write_bytes(RAW)
    document = answer("clean")
    assert document["conf"] and document["stages"][0]["seconds"] == 600 / 8 * 5
    return document


SAVED = {
    "gzip": gzip.compress(RAW),
    "zstd in frames": zstd(RAW[:5000]) + zstd(RAW[5000:]),
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": TEXT.encode("utf-16"),
    "sorted keys": "\n".join(json.dumps(json.loads(e), sort_keys=True) for e in LINES).encode(),
    "no last line end": RAW.rstrip(),
    "blank lines": b"\n" + RAW.replace(b"\n", b"\n\n"),
    "unknown events": RAW + b'{"Event":"com.vendor.Metrics","Task Info":3}\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form(form, clean):
    Path("log").write_bytes(SAVED[form])
    assert answer("log") == clean


def test_a_rolling_log_and_the_folder_that_holds_only_it(clean):
    folder = rolling()
    assert answer(folder) == answer("logs") == answer(folder.absolute().as_uri()) == clean
    assert findings("diagnose", folder)[1].keys() == {each["id"] for each in clean["findings"]}


def test_compaction_replaces_the_first_parts(clean):
    folder = rolling(3)
    first = [folder / f"events_{n}_app-1.zstd" for n in (1, 2)]
    Path(f"{first[1]}.compact").write_bytes(b"".join(map(Path.read_bytes, first)))
    assert answer(folder) == clean


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd])
def test_a_log_that_is_cut_short_is_read_as_far_as_it_goes(pack):
    whole = pack(RAW)
    Path("log.inprogress").write_bytes(whole[: len(whole) * 3 // 4])
    status, found = findings("tune", "log.inprogress")
    assert (status, "spill" in found) == (0, True)
    assert_finding(found, "log-incomplete", "warning", "log.inprogress", "cut short")


def test_a_damaged_line_is_counted():
    Path("log").write_bytes(RAW.replace(LINES[50], b"\xff{oops\n", 1))
    assert_finding(findings("tune", "log")[1], "log-incomplete", "warning", "1 line")


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"", "spark.eventLog.enabled"),
        (b"INFO SparkContext: Running Spark\n", "sparkfit diagnose"),
        (b"".join(LINES[20:]), "its folder"),
        (RAW + RAW, "several applications"),
        (b"LZ4Block" + bytes(50), "spark.eventLog.compression.codec=zstd"),
        (b"PK\x03\x04" + bytes(50), "Unpack"),
    ],
    ids=["empty", "text", "a later part", "two", "lz4", "zip"],
)
def test_what_cannot_be_tuned_from_is_refused(content, told):
    Path("log").write_bytes(content)
    result = cli("tune", "log")
    assert (result.exit_code, told in result.stderr) == (2, True)


def test_a_missing_part_is_refused():
    folder = rolling()
    (folder / "events_2_app-1.zstd").unlink()
    with pytest.raises(sparkfit.SparkfitError, match="parts 1, 3, 4"):
        sparkfit.tune(folder)


def test_databricks_parts_are_read_in_order_and_need_no_end(clean):
    start = b'{"Event":"DBCEventLoggingListenerMetadata","Spark Version":"3.5.1"}\n'
    job = b'{"Event":"SparkListenerJobStart"}\n{"Event":"SparkListenerJobEnd","Job Result":{}}\n'
    Path("cluster").mkdir()
    for hour, lines in (("09", LINES[1:300]), ("10", LINES[300:600])):
        part = gzip.compress(start + b"".join(lines))
        Path(f"cluster/eventlog-2025-03-04--{hour}-00.gz").write_bytes(part)
    Path("cluster/eventlog").write_bytes(start + b"".join(LINES[600:-1]) + job)
    assert answer("cluster") == clean | {"seconds": clean["seconds"] - 1}


def test_save_writes_the_changes_and_replaces_only_its_own_file(clean):
    for _ in range(2):
        assert "\x1b" not in cli("tune", "clean", save="new.conf").stdout
        assert parse_properties(Path("new.conf").read_text()) == clean["conf"]
    assert cli("tune", "clean", save="clean").exit_code == 2
    assert Path("clean").read_bytes() == RAW


def test_neither_many_stages_nor_a_huge_event_are_kept(monkeypatch):
    monkeypatch.setattr(reader, "MOST_STAGES", 20)
    monkeypatch.setattr(reader, "LONGEST_EVENT", 100_000)
    log = EventLog().stage([task(ms=90_000)])
    for _ in range(1000):
        log.stage([task(ms=10)])
    *lines, end = log.text().splitlines(keepends=True)
    texts = iter([*lines, '{"Event":"Plan","text":"', *["x" * 50_000] * 400, '"}\n', end])
    tracemalloc.start()
    run = reader.read_run(Log("log", True, texts))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (run.stage_count, run.busy_ms, run.unread_lines, run.ended) == (1001, 100_000, 1, True)
    assert 0 in run.stages and len(run.stages) <= 40 and peak < 2_000_000
