"""The built-in job on Criteo's rows, beside Polars, DuckDB and NVIDIA's pipeline."""

from itertools import product
from statistics import median

from benchmarks import inputs
from benchmarks.bench import FREQUENCY_LIMIT, table
from benchmarks.race import ROUNDS, ours, race, results, script
from sparkfit.base.units import human

TINY, SMALL, LARGE = 32_768, 4_800_000, 48_000_000
FORMS = {"Criteo's text": inputs.text_days, "Criteo's Parquet": inputs.parquet_days}


def command(bench, days):
    paths = {"input": days, "output": bench.output, "scratch": bench.scratch}
    return ours(paths | {"frequency_limit": FREQUENCY_LIMIT})


def speed(bench):
    rows = []
    for name, make in FORMS.items():
        given = (days := make(bench, LARGE), bench.output, bench.scratch, FREQUENCY_LIMIT)
        peers = {peer: script(peer, *given) for peer in ("polars", "duckdb")}
        commands = {"sparkfit": command(bench, days), **peers}
        rows.append(race(bench, name, commands, [days], rounds={"duckdb": 1}))
    results(rows)


def metered(bench, name, days, command):
    return bench.once(f"speed-{name}", lambda: bench.measure(command, inputs=[days]))


def nvidia(bench):
    bench.options(SMALL, "nvidia")
    given = (
        days := bench.days(SMALL),
        bench.output,
        bench.scratch,
        FREQUENCY_LIMIT,
        bench.checkout,
    )
    run = metered(bench, "nvidia", days, script("nvidia", *given, python=bench.nvidia_python))
    sizes = map(human, (run["memory"], run["disk"]))
    table(["Time", "Peak memory", "Peak disk"], [[f"{run['seconds']:.0f} s", *sizes]])


def runners(bench):
    """`sparkfit run` in its pool of processes, and on Spark."""
    ways, rows = {"pool": [], "Spark": ["--manager=local"]}, []
    for size in (TINY, SMALL):
        run, runs = command(bench, days := bench.days(size)), {way: [] for way in ways}
        for n, way in product(range(ROUNDS), ways):
            runs[way].append(metered(bench, f"{way}-{size}-{n}", days, [*run, *ways[way]]))
        times = (f"{median(each['seconds'] for each in runs[way]):.1f} s" for way in ways)
        peaks = (human(max(each["memory"] for each in runs[way])) for way in ways)
        rows.append([f"{size:,}", *times, *peaks])
    table(["Rows", "Pool", "Spark", "Pool's memory", "Spark's memory"], rows)
