"""Kills, a network that fails, and a store that refuses."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import sparkfit
from preprocess import oracle
from sparkfit.storage import locks
from sparkfit.storage.files import remove_tree
from sparkfit.storage.places import place
from sparkfit.storage.s3 import S3Bucket
from support import assert_finding, cli, findings, flags, until

DAYS = oracle.random_days(2, [250, 150, 100])
JOB = {"gpus": 0, "set": "spark.sparkfit.chunkRows=256"}
# A killed run's lease would keep the next one waiting for half a minute.
HASTY = """from sparkfit.storage import locks
locks.RENEW_SECONDS, locks.LEASE_SECONDS = 0.3, 2
from sparkfit.cli import main
main()"""
FAULTS = ["drop", "lose", "cut", "throttle", 0.1]


@pytest.fixture
def paths(s3):
    days = s3.upload(oracle.write_days(Path("days"), DAYS), "days")
    return {"input": days, "output": s3 / "out", "scratch": s3 / "scratch"}


def start(**options):
    command = [sys.executable, "-c", HASTY, "run", *flags(JOB | options)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def whole_output(s3):
    """What the folder holds, or None if sparkfit's readers would refuse it."""
    folder = s3.download("out")
    try:
        sparkfit.load_output(folder)
    except sparkfit.SparkfitError:
        return None
    return oracle.actual(folder)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.slow] if seed else [])
        for seed in range(2 * int(os.environ.get("SPARKFIT_DAMAGE_SEEDS", 1)))
    ],
)
def test_kills_and_a_bad_network_end_in_the_same_bytes(s3, proxy, paths, seed):
    """Each kill comes at a request, of which the last is one of those that replace the output."""
    rng, turn = random.Random(seed), threading.Lock()
    assert cli("run", **JOB, **paths, frequency_limit=1).exit_code == 0
    earlier, wanted = oracle.expected(DAYS, 1), oracle.expected(DAYS, 3)

    def fault(method, path):
        nonlocal left
        with turn:
            if method in ("PUT", "POST") and re.search(where, path):
                left -= 1
                if left == 0:
                    run.kill()
            return rng.choice(FAULTS) if rng.random() < 0.03 else None

    proxy.fault = fault
    kills = [("/scratch/", rng.randint(3, 40)), ("/scratch/", rng.randint(3, 40))]
    kills += [("/output/", rng.randint(60, 150)), ("/out/", rng.randint(1, 100))]
    for where, left in kills:  # noqa: B007 (`fault` reads them)
        with start(**paths, frequency_limit=3) as run:
            assert run.wait(200) == -signal.SIGKILL, run.stderr.read()
        assert whole_output(s3) in ([earlier] if where != "/out/" else [None, earlier])
    where = "nowhere"
    with start(**paths, frequency_limit=3) as run:
        assert run.wait(200) == 0, run.stderr.read()
        assert "earlier" in run.stderr.read()

    assert whole_output(s3) == wanted
    sparkfit.run("days", "on-disk", frequency_limit=3, gpus=0)
    assert oracle.contents(s3.download("out")) == oracle.contents(Path("on-disk"))
    (kept,) = s3.tops() - {"days", "out"}
    assert len(json.loads(s3.get(f"{kept}/sparkfit.json"))["files"]) > len(s3.names(kept)) > 26


def test_a_second_run_is_refused_and_the_first_is_unharmed(s3, proxy, paths):
    is_waiting, may_go = threading.Event(), threading.Event()

    def hold(method, path):
        if method == "PUT" and "/count/" in path:
            is_waiting.set()
            may_go.wait()

    proxy.fault = hold
    with start(**paths, frequency_limit=3) as first:
        try:
            until(is_waiting.is_set)
            second = cli("run", **JOB, **paths | {"scratch": s3 / "other"}, seed=5)
        finally:
            may_go.set()
        assert first.wait(200) == 0, first.stderr.read()
    assert (second.exit_code, "Another run" in second.stderr) == (1, True)
    assert whole_output(s3) == oracle.expected(DAYS, 3)
    assert s3.tops() == {"days", "out"}


def test_a_run_that_has_lost_its_lease_neither_publishes_nor_deletes(s3, paths, monkeypatch):
    def taken_over(event):
        if (event.stage, event.state) == ("verify", "done"):
            remove_tree(place(s3 / ".out.sparkfit/lock"))
            s3.put(".out.sparkfit/run-other/file", b"theirs")
            monkeypatch.setattr(locks, "LEASE_SECONDS", 0)  # as if it had been stalled for longer

    with pytest.raises(sparkfit.SparkfitError, match="Another run"):
        sparkfit.run(**paths, gpus=0, progress=taken_over)
    assert not s3.names("out") and s3.get(".out.sparkfit/run-other/file") == b"theirs"


def test_a_store_that_is_busy_from_the_first_request_on_is_waited_for(s3, proxy):
    s3.put("file", b"data")
    proxy.fault = lambda *_: "throttle" if proxy.requests.total() <= 4 else None
    assert place(s3 / "file").read_bytes() == b"data"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_told_to_stop_does_not_wait_for_a_store_that_is_down(s3, proxy, paths, stop):
    is_down = threading.Event()

    def fault(method, path):
        if "/count/" in path:
            is_down.set()
        return "drop" if is_down.is_set() else None

    proxy.fault = fault
    with start(**paths, frequency_limit=3) as run:
        until(is_down.is_set)
        run.send_signal(stop)
        assert run.wait(40) == 128 + stop, run.stderr.read()  # One request's tries take a minute.
    proxy.fault = lambda *_: None
    with start(**paths, frequency_limit=3) as run:
        assert run.wait(200) == 0, run.stderr.read()
    assert whole_output(s3) == oracle.expected(DAYS, 3)


def test_an_input_that_is_replaced_during_the_run_is_named_as_that(s3, paths):
    def replace_a_day(event):
        if event.stage == "ingest" and not event.fraction:
            s3.put("days/day_0", b"0")

    with pytest.raises(sparkfit.SparkfitError, match="days changed while it was read"):
        sparkfit.run(**paths, gpus=0, progress=replace_a_day)


@pytest.mark.parametrize("key", ["o", "region", "NoSuchBucket"])
def test_a_key_is_not_confused_with_the_words_of_a_refusal(s3, monkeypatch, key):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_REGION", "us-east-1")
        assert_finding(findings("inspect", s3 / key)[1], "store-refused", "error", "AWS_REGION")


@pytest.mark.parametrize(
    "command",
    [
        "generate --dataset",
        "generate --profile",
        "generate --bundle",
        "generate --job custom --input-size 1G --script",
        "dry-run",
    ],
)
def test_a_url_is_refused_where_a_file_must_be_on_this_machine(command):
    result = cli(*command.split(), "s3://lake/file.py")
    assert (result.exit_code, "s3://lake/file.py is a URL" in result.stderr) == (2, True)


def test_a_store_that_has_no_versions_will_do(s3, proxy, paths):
    proxy.fault = lambda method, path: "lack" if "?versions" in path else None
    assert cli("run", **JOB, **paths).exit_code == 0
    assert s3.tops() == {"days", "out"}


def test_a_run_that_fails_while_it_publishes_leaves_no_upload(s3, paths, monkeypatch):
    def join(bucket, key, sources):
        if key.endswith("/out/model_size.json"):
            bucket.begin_upload(key)
            raise KeyboardInterrupt
        whole(bucket, key, sources)

    whole = S3Bucket.join
    monkeypatch.setattr(S3Bucket, "join", join)
    with pytest.raises(KeyboardInterrupt):
        sparkfit.run(**paths, gpus=0)
    assert s3.tops() == {"days", "out", "scratch", ".out.sparkfit"}


def test_a_refusal_does_not_quote_a_sas_token(proxy, monkeypatch):
    proxy.fault = lambda *_: "deny"
    stated = f"BlobEndpoint={proxy.endpoint}/dummy;SharedAccessSignature=sv=1&sig=wrong-secret"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", stated)
    result = cli("verify", "abfss://lake@dummy.dfs.core.windows.net/out")
    assert (result.exit_code, "wrong-secret" in result.output) == (2, False), result.output


def test_our_unfinished_uploads_are_ended_and_those_of_others_are_not(s3, paths):
    keys = [f"{s3.folder}/{name}" for name in (".out.sparkfit/x", "out/train/label.bin", "outer/x")]
    for key in keys:
        s3.boto.create_multipart_upload(Bucket="lake", Key=key)
    assert cli("run", **JOB, **paths).exit_code == 0
    assert s3.tops() == {"days", "out", keys[2]}


def test_a_bucket_with_versions_keeps_none_of_scratch(s3, paths):
    boto, bucket = s3.boto, {"Bucket": f"kept-{s3.folder}"}
    boto.create_bucket(**bucket)
    boto.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    result = cli("run", **JOB, input=paths["input"], output=f"s3://{bucket['Bucket']}/out")
    assert result.exit_code == 0, result.stderr
    listed = boto.list_object_versions(**bucket)
    keys = [each["Key"] for each in listed["Versions"] + listed.get("DeleteMarkers", [])]
    assert {key.partition("/")[0] for key in keys} == {"out"}


@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize(
    ("variable", "value", "id", "named"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong-secret", "store-refused", "credentials are wrong"),
        ("AWS_ACCESS_KEY_ID", "nobody", "store-refused", "credentials are wrong"),
        ("AWS_REGION", "us-west-2", "store-refused", "AWS_REGION"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1", "store-unreachable", "http://127.0.0.1:1"),
        ("BUCKET", "no-such-lake", "store-refused", "no bucket s3://no-such-lake"),
    ],
)
def test_a_wrong_setting_is_named_before_the_work(
    s3, paths, monkeypatch, role, variable, value, id, named
):
    url = paths[role].replace("lake", value, 1) if variable == "BUCKET" else paths[role]
    with monkeypatch.context() as patch:
        patch.setenv(variable, value)
        status, found = findings("run", **JOB, **{"input": "days", "output": "out", role: url})
    assert status
    assert_finding(found, id, "error", named)
    assert "wrong-secret" not in str(found)
    assert s3.tops() == {"days"}


@pytest.mark.parametrize(
    ("method", "path", "verb"),
    [
        ("PUT", "/scratch/", "write"),
        ("POST", "/out/", "write"),
        ("DELETE", "uploadId", "abort"),
        ("POST", "?delete", "delete"),
        ("GET", "?uploads", "list"),
    ],
)
def test_a_missing_permission_is_named_before_the_work(proxy, paths, method, path, verb):
    asked = []

    def deny(*request):
        asked.append(request[1])
        return "deny" if request[0] == method and path in request[1] else None

    proxy.fault = deny
    status, found = findings("run", **JOB, **paths)
    assert status == 2
    assert_finding(found, "store-refused", "error", f"permission to {verb}")
    assert not any("/ingest/" in each for each in asked)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://lake", "is a root"),
        ("s3://id:wrong-secret@lake/out", "holds credentials"),
        ("abfss://lake@dummy.dfs.core.windows.net/out?sv=1&sig=wrong-secret", "holds credentials"),
        ("s3:/lake/out", "s3://BUCKET/PATH"),
        ("s3://lake/a/../out", "s3://BUCKET/PATH"),
        ("abfss://lake/out", "CONTAINER@ACCOUNT"),
    ],
)
def test_a_url_that_will_not_do_is_refused_without_a_request(url, cause):
    result = cli("run", **JOB, input=oracle.write_days(Path("days"), DAYS), output=url)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    assert "wrong-secret" not in result.stderr
