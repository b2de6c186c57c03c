"""Logs with string columns of millions of distinct values, beside a DuckDB script."""

import sys
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.bench import table, warm
from sparkfit.base.units import human
from sparkfit.preprocess.input.draft import draft, save_profile

ROWS, DAYS, ROUNDS = 10_000_000, 10, 3
LIMIT = 1  # Every distinct value is then ranked and written.
# Each column's number of possible values, and the words before its hex digits and their number.
STRINGS = {
    "user": (20_000_000, "", 32),
    "device": (8_000_000, "idfa-", 16),
    "page": (5_000_000, "https://shop.example/catalogue/item?sku=", 12),
    "query": (500_000, "q ", 10),
    "site": (50_000, "site-", 8),
    "campaign": (5_000, "c", 8),
    "country": (200, "", 4),
}
INTEGERS = {"ad_id": 3_000_000, "seller_id": 200_000, "slot_id": 1_000}


def draw(rng, values, rows):
    """64-bit names of values whose popularity falls as a power of their rank."""
    ranks = (values * rng.random(rows) ** 2).astype(np.uint64) + 1
    return ranks * np.uint64(0x9E3779B97F4A7C15)


def day(rng, rows):
    columns = {"click": rng.random(rows) < 0.03}
    for n in range(4):
        columns[f"price{n}"] = pa.array(
            rng.lognormal(n, 1, rows).round(2), mask=rng.random(rows) < 0.1
        )
    for name, (values, prefix, digits) in STRINGS.items():
        names = draw(rng, values, rows)
        text = np.frombuffer(np.column_stack([names, ~names]).tobytes().hex().encode(), "S32")
        words = pa.array(text.astype(f"S{digits}"), pa.string(), mask=rng.random(rows) < 0.02)
        columns[name] = pc.binary_join_element_wise(prefix, words, "")
    return pa.table(columns | {c: draw(rng, n, rows).view("i8") for c, n in INTEGERS.items()})


def logs(bench, form, rows=ROWS):
    """The folder, and its drafted profile."""
    folder = bench.folder / f"own-{form}-{rows}"
    if not (profile := folder.with_suffix(".toml")).exists():
        for n in range(DAYS):
            (home := folder / f"dt=2026-01-{n + 1:02}").mkdir(parents=True, exist_ok=True)
            rows_of_day = day(np.random.default_rng(n), rows // DAYS)
            if form == "parquet":
                pq.write_table(rows_of_day, home / "part-0.parquet", row_group_size=250_000)
            else:  # which quotes every string
                pyarrow.csv.write_csv(rows_of_day, home / "part-0.csv")
        save_profile(draft(str(folder)), profile)
    return folder, profile


def night(bench):
    """The day after those of `logs`."""
    folder = bench.folder / "own-night"
    if not (part := folder / f"dt=2026-01-{DAYS + 1}" / "part-0.parquet").exists():
        part.parent.mkdir(parents=True)
        pq.write_table(day(np.random.default_rng(DAYS), ROWS // DAYS), part, row_group_size=250_000)
    return folder


def own_logs(bench):
    results = {}
    for form in ("parquet", "csv"):
        folder, profile = logs(bench, form)
        options = {"input": folder, "dataset": profile, "frequency_limit": LIMIT}
        script = Path(__file__).with_name("duckdb_own_job.py")

        def duckdb(command=(sys.executable, script, folder, profile), folder=folder):
            warm(folder)
            return bench.measure([*command, bench.output, bench.scratch, LIMIT])

        for n in range(ROUNDS):  # in turns, so that the machine's drift falls on both
            ours = bench.run(f"own-{form}-arrow-{n}", ROWS, "arrow", **options)
            results.setdefault((form, "`arrow`"), []).append(ours)
            theirs = bench.once(f"own-{form}-duckdb-{n}", duckdb)
            results.setdefault((form, "DuckDB"), []).append(theirs)
        if form == "parquet":
            results[form, "`sql`"] = [bench.run(f"own-{form}-sql", ROWS, "sql", **options)]

    def peak(runs, name):
        predicted = runs[0].get("predicted")
        most = human(max(run[name] for run in runs))
        return f"{most} of {human(predicted[name])}" if predicted else most

    table(
        ["Input", "Job", "Time", "Peak memory", "Peak scratch", "Output"],
        (
            [*key, f"{median(run['seconds'] for run in runs):.0f} s"]
            + [peak(runs, name) for name in ("memory", "scratch", "output")]
            for key, runs in results.items()
        ),
    )
