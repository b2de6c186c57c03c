"""The built-in job with its input, scratch and output in a store, beside the same on a disk."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import sparkfit
from benchmarks.bench import FREQUENCY_LIMIT, flags, table
from sparkfit.base.units import human
from sparkfit.storage.files import copy, remove_tree
from sparkfit.storage.places import files_in, name_in, place
from tests.stores import servers
from tests.stores.proxy import Proxy

ROWS, OBJECTS, DELAY = 48_000_000, 100_000, 0.02
URLS = {role: f"s3://lake/{role}" for role in ("input", "scratch", "output")}
ROUNDS = 3
# The store runs on both cores, and takes about as much of them as the job does.
JOB_CORES = {"one": {0}, "both": {0, 1}}
CLUSTERS = ((1, 64, "256G"), (8, 8, "32G"), (8, 32, "128G"), (32, 16, "64G"))


def stores(bench):
    servers.cut_off()
    rows = []
    for name, cores in JOB_CORES.items():
        runs = bench.once(f"stores-{name}", partial(in_turns, bench, cores))
        local, stored = ([run[kind]["seconds"] for run in runs] for kind in ("local", "stored"))
        times = [", ".join(f"{each:.0f}" for each in some) for some in (local, stored)]
        last, ratio = runs[-1]["stored"], median(stored) / median(local)
        served = f"{last['served']:.0f}"
        rows.append([name, *times, f"{ratio:.2f}", served, *beside(last, runs[-1]["predicted"])])
    header = ["The job's cores", "Disk, s", "Store, s", "Ratio", "Store's core-seconds"]
    table([*header, "Requests (predicted)", "Memory (predicted)"], rows)
    table(["All of Criteo on", "Read", "Written", "Requests"], map(projected, CLUSTERS))
    sized = bench.once("stores-sizing", partial(sizing, bench))
    print(f"{OBJECTS:,} objects: sized in {sized[0]:.1f} s, with {sized[1]} requests.\n")


def beside(run, predicted):
    yield f"{run['requests']:,} ({predicted['requests']:,})"
    yield f"{human(run['memory'])} ({human(predicted['memory'])})"


def projected(cluster):
    nodes, cores, memory = cluster
    sent = sparkfit.plan(**URLS, nodes=nodes, cores=cores, memory=memory, gpus=0).traffic
    machines = f"{nodes} x {cores} cores, {memory}"
    return machines, human(sent.read_bytes), human(sent.written_bytes), f"{sent.requests:,}"


@contextmanager
def store(bench):
    """Yield MinIO's process, a proxy to it that delays each request, and the bucket's folder."""
    if not (program := os.environ.get("SPARKFIT_MINIO")):
        sys.exit("Set SPARKFIT_MINIO to the program minio, of conda-forge's minio-server.")
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        servers.minio(program, Path(folder)) as (variables, server),
        closing(Proxy(variables["AWS_ENDPOINT_URL"], lambda method, path: DELAY)) as proxy,
    ):
        os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
        yield psutil.Process(server.pid), proxy, Path(folder, "objects", "lake")


def in_turns(bench, job_cores):
    def measure(paths):
        options = flags(paths | {"frequency_limit": FREQUENCY_LIMIT})
        # With no folder on a disk, the job keeps its log in the current one.
        pinned = ["env", "-C", bench.folder, "taskset", "-c", ",".join(map(str, job_cores))]
        return bench.measure([*pinned, sys.executable, "-m", "sparkfit", "run", *options])

    def core_seconds():
        return sum(sum(each.cpu_times()[:2]) for each in (server, psutil.Process()))

    days, runs = bench.days(ROWS), []
    with store(bench) as (server, proxy, _):
        for file in files_in(days, "day_*"):
            copy([file], place(URLS["input"]) / name_in(days, file))
        every = os.sched_getaffinity(0)
        os.sched_setaffinity(0, job_cores)
        plan = sparkfit.plan(**URLS, frequency_limit=FREQUENCY_LIMIT, manager="local")
        os.sched_setaffinity(0, every)
        predicted = {"requests": plan.traffic.requests, "memory": plan.peak_ram_bytes}
        for _ in range(ROUNDS):
            bench.warm([days])
            local = measure({"input": days, "scratch": bench.scratch, "output": bench.output})
            shutil.rmtree(bench.folder / "run")
            proxy.requests.clear()
            before, stored = core_seconds(), measure(URLS)
            stored |= {"requests": proxy.requests.total(), "served": core_seconds() - before}
            runs.append({"local": local, "stored": stored, "predicted": predicted})
            remove_tree(place(URLS["output"]))
    return runs


def sizing(bench):
    """The seconds and the requests that it takes to plan the user's own job on many objects."""
    pq.write_table(pa.table({"id": range(1000)}), file := pa.BufferOutputStream())
    with store(bench) as (_, proxy, bucket):
        place("s3://lake/one").write_bytes(file.getvalue().to_pybytes())
        for n in range(OBJECTS):  # MinIO keeps an object as a folder. Uploads would take minutes.
            shutil.copytree(bucket / "one", bucket / f"input/day={n // 1000}/part-{n}.parquet")
        proxy.requests.clear()
        began = time.monotonic()
        plan = sparkfit.plan(job="custom", input=URLS["input"], cores=8, memory="32G", gpus=0)
        assert plan.job.sizes.tables.files == OBJECTS
        return time.monotonic() - began, proxy.requests.total()
