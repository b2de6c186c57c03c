"""`sparkfit run` beside the scripts of its peers, in turns, and with no meter from outside."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.bench import flags, table
from sparkfit.base.units import KIB, human

ROUNDS = 3


def ours(options):
    return [sys.executable, "-m", "sparkfit", "run", "--json", *flags(options)]


def script(name, *arguments, python=sys.executable):
    return [python, Path(__file__).with_name(f"{name}_job.py"), *arguments]


def timed(bench, command, inputs):
    """A peer is one process, whose peak the kernel keeps. sparkfit reports that of its own."""
    bench.prepare(inputs)
    began = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as child:
        printed, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    seconds = time.monotonic() - began
    if status:
        sys.exit(f"{command} failed.")
    is_ours = "--json" in command
    memory = json.loads(printed)["measured"]["memory_bytes"] if is_ours else usage.ru_maxrss * KIB
    return {"seconds": seconds, "memory": memory}


def race(bench, name, commands, inputs, rounds=None):
    """A row of the table. `rounds` may give fewer to a peer that is far behind."""
    runs = {job: [] for job in commands}
    for n in range(ROUNDS):  # in turns, so that the machine's drift falls on all
        for job, command in commands.items():
            if n < (rounds or {}).get(job, ROUNDS):
                key = f"race-{name}-{job}-{n}"
                runs[job].append(bench.once(key, lambda c=command: timed(bench, c, inputs)))
    seconds = [median(run["seconds"] for run in each) for each in runs.values()]
    cells = (
        ", ".join(f"{run['seconds']:.1f}" for run in each)
        + f" s; {human(max(run['memory'] for run in each))}"
        for each in runs.values()
    )
    return [name, *cells, f"{seconds[0] / min(seconds[1:]):.2f}"]


def results(rows):
    table(["Input", "sparkfit", "Polars", "DuckDB", "Of the faster"], rows)
