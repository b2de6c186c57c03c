"""The built-in job beside NVIDIA's pipeline and a DuckDB script."""

import sys
from pathlib import Path

from benchmarks.bench import FREQUENCY_LIMIT, millions, table, warm
from sparkfit.units import GIB, human

SMALL, LARGE = 4_800_000, 48_000_000


def baseline(bench, rows, python, script, *more):
    def compute():
        warm(days := bench.days(rows))
        places = (days, bench.output, bench.scratch)
        program = Path(__file__).with_name(f"{script}_job.py")
        return {"rows": rows, **bench.measure([python, program, *places, FREQUENCY_LIMIT, *more])}

    return bench.once(f"{script}-{rows}-baseline", compute)


def speed(bench):
    bench.options(SMALL, "nvidia")
    runs = {
        "NVIDIA's pipeline": baseline(bench, SMALL, bench.nvidia_python, "nvidia", bench.checkout),
        "`arrow`": bench.run(f"arrow-{SMALL}-all", SMALL, "arrow"),
        "DuckDB": baseline(bench, LARGE, sys.executable, "duckdb"),
        "`arrow`, all RAM": bench.run(f"arrow-{LARGE}-all", LARGE, "arrow"),
        "`arrow --memory 4G`": bench.run(f"arrow-{LARGE}-4G", LARGE, "arrow", memory="4G"),
    }
    table(
        ["Job", "Rows", "Time", "Peak memory", "Peak scratch"],
        (
            [
                name,
                millions(r["rows"]),
                f"{r['seconds']:.0f} s",
                *map(human, (r["memory"], r["scratch"])),
            ]
            for name, r in runs.items()
        ),
    )
    nvidia, small, duckdb, large, tight = (run["seconds"] for run in runs.values())
    text = sum(day.stat().st_size for day in bench.days(LARGE).glob("day_*"))
    *_, roomy, limited = runs.values()
    table(
        ["Ratio", "Measured", "Target"],
        [
            ["NVIDIA's time / `arrow`'s", f"{nvidia / small:.1f}", "at least 8"],
            ["`arrow`'s time / DuckDB's", f"{large / duckdb:.2f}", "at most 1.5"],
            ["Time with `--memory 4G` / with all RAM", f"{tight / large:.2f}", "at most 1.5"],
            ["Peak with `--memory 4G` / 4 GiB", f"{limited['memory'] / 4 / GIB:.2f}", "at most 1"],
            ["Time for ten times the rows", f"{large / small:.1f}", "at most 11"],
            ["Peak scratch / raw text", f"{roomy['scratch'] / text:.2f}", "at most 0.7"],
        ],
    )
