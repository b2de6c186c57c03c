"""The built-in job with its input, scratch and output in a store, beside the same on a disk."""

import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil

import sparkfit
from benchmarks import inputs
from benchmarks.bench import FREQUENCY_LIMIT, flags, warm
from sparkfit.storage.files import copy, remove_tree
from sparkfit.storage.places import files_in, name_in, place
from tests.stores import servers
from tests.stores.proxy import Proxy

ROWS, ROUNDS, DELAY = (
    int(os.environ.get("ROWS", 48_000_000)),
    int(os.environ.get("ROUNDS", 3)),
    0.02,
)
URLS = {role: f"s3://lake/{role}" for role in ("input", "scratch", "output")}


def stores(bench):
    if not (program := os.environ.get("SPARKFIT_MINIO")):
        sys.exit("Set SPARKFIT_MINIO to the program minio, of conda-forge's minio-server.")
    servers.cut_off()
    rows = []
    for form, make in {"Parquet": inputs.parquet_days, "text": inputs.text_days}.items():
        days = make(bench, ROWS)
        runs = bench.once(f"stores-{form}", lambda days=days: in_turns(bench, program, days))
        print(runs, file=sys.stderr)


def in_turns(bench, program, days):
    runs = []
    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("WHERE", bench.folder)) as folder,
        servers.minio(program, Path(folder)) as (variables, server),
        closing(Proxy(variables["AWS_ENDPOINT_URL"], lambda method, path: DELAY)) as proxy,
    ):
        os.environ.update(variables)
        for file in files_in(days, "**/[!.]*"):
            copy([file], place(URLS["input"]) / name_in(days, file))
        for _ in range(ROUNDS):
            warm(days)
            local = bench.measure(
                run({"input": days, "scratch": bench.scratch, "output": bench.output})
            )
            shutil.rmtree(bench.folder / "run")
            remove_tree(place(URLS["output"]))
            plan = sparkfit.plan(**URLS, frequency_limit=FREQUENCY_LIMIT, manager="local")
            proxy.requests.clear()
            before = core_seconds(server.pid), core_seconds(os.getpid())
            stored = bench.measure(["env", f"AWS_ENDPOINT_URL={proxy.endpoint}", *run(URLS)])
            print((bench.folder / "run" / "log").read_text(), file=sys.stderr)
            stored |= {"requests": dict(proxy.requests), "predicted": plan.traffic.requests}
            stored["server"] = core_seconds(server.pid) - before[0]
            stored["proxy"] = core_seconds(os.getpid()) - before[1]
            runs.append({"local": local, "stored": stored})
    return runs


def run(paths):
    options = paths | {"frequency_limit": FREQUENCY_LIMIT}
    return [sys.executable, "-m", "sparkfit", "run", *flags(options)]


def core_seconds(process):
    return sum(psutil.Process(process).cpu_times()[:2])
