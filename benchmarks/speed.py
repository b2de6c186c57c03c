"""The built-in job beside DuckDB and Polars scripts, NVIDIA's pipeline, and the bare I/O."""

import sys
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks import inputs
from benchmarks.bench import FREQUENCY_LIMIT, millions, table, warm
from sparkfit.base.units import human

TINY, SMALL, LARGE, ROUNDS = 32_768, 4_800_000, 48_000_000, 3
FORMS = {"text": inputs.text_days, "Parquet": inputs.parquet_days, "gzip": inputs.gzip_days}
BARE = 'cat "$0"/day_* >/dev/null; dd if=/dev/zero of="$1" bs=4M count="$2"B conv=fsync'


def baseline(bench, name, rows, command):
    def compute():
        warm(bench.days(rows))
        return {"rows": rows, **bench.measure(command)}

    return bench.once(f"speed-{name}", compute)


def script(bench, name, rows, python=sys.executable):
    program = Path(__file__).with_name(f"{name.lower()}_job.py")
    return [python, program, bench.days(rows), bench.output, bench.scratch, FREQUENCY_LIMIT]


def speed(bench):
    bench.options(SMALL, "nvidia")
    folders, runs = {form: make(bench, LARGE) for form, make in FORMS.items()}, {}
    for n in range(ROUNDS):  # in turns, so that the machine's drift falls on all
        turn = {
            f"`arrow`, {form}": bench.run(f"speed-{form}-{n}", LARGE, "arrow", input=folder)
            for form, folder in folders.items()
        }
        bare = ["sh", "-c", BARE, folders["text"], bench.output, turn["`arrow`, text"]["output"]]
        turn["Reading and writing"] = baseline(bench, f"bare-{n}", LARGE, bare)
        turn["Polars"] = baseline(bench, f"Polars-{n}", LARGE, script(bench, "Polars", LARGE))
        turn["`arrow`, a tenth"] = bench.run(f"speed-small-{n}", SMALL, "arrow")
        for name, run in turn.items():
            runs.setdefault(name, []).append(run)
    # These two are so far behind that one run each will do.
    runs["DuckDB"] = [baseline(bench, "DuckDB", LARGE, script(bench, "DuckDB", LARGE))]
    nvidia = [*script(bench, "NVIDIA", SMALL, bench.nvidia_python), bench.checkout]
    runs["NVIDIA's pipeline"] = [baseline(bench, "nvidia", SMALL, nvidia)]

    seconds = {name: median(run["seconds"] for run in each) for name, each in runs.items()}
    memory, disk = (
        {name: max(run[key] for run in each) for name, each in runs.items()}
        for key in ("memory", "disk")
    )
    table(
        ["Job", "Rows", "Median", "Runs", "Peak memory", "Peak disk"],
        (
            [
                *(name, millions(each[0]["rows"]), f"{seconds[name]:.0f} s"),
                ", ".join(f"{run['seconds']:.0f}" for run in each),
                *map(human, (memory[name], disk[name])),
            ]
            for name, each in runs.items()
        ),
    )


def runners(bench):
    """`sparkfit run` in its pool of processes, and on Spark."""
    ways, rows = {"pool": [], "Spark": ["--manager=local"]}, []
    for size in (TINY, SMALL, LARGE):
        run = [sys.executable, "-m", "sparkfit", "run", f"--frequency-limit={FREQUENCY_LIMIT}"]
        run += ["--input", bench.days(size), "--output", bench.output, "--scratch", bench.scratch]
        runs = {way: [] for way in ways}
        for n, way in product(range(ROUNDS), ways):
            runs[way].append(baseline(bench, f"{way}-{size}-{n}", size, [*run, *ways[way]]))
        times = (f"{median(each['seconds'] for each in runs[way]):.1f} s" for way in ways)
        peaks = (human(max(each["memory"] for each in runs[way])) for way in ways)
        rows.append([f"{size:,}", *times, *peaks])
    table(["Rows", "Pool", "Spark", "Pool's memory", "Spark's memory"], rows)
