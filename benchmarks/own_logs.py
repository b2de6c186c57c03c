"""Logs with string columns of millions of distinct values, beside Polars and DuckDB."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.race import ours, race, results, script, timed
from sparkfit.preprocess.input.draft import draft, save_profile

ROWS, LONG_ROWS, DAYS = 10_000_000, 300_000, 10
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


def save(rows, folder, number, form):
    (home := folder / f"dt=2026-01-{number + 1:02}").mkdir(parents=True, exist_ok=True)
    if form == "parquet":
        pq.write_table(rows, home / "part-0.parquet", row_group_size=250_000)
    else:  # which quotes every string
        pyarrow.csv.write_csv(rows, home / "part-0.csv")


def logs(bench, form, rows=ROWS):
    """The folder, and its drafted profile."""
    folder = bench.folder / f"own-{form}-{rows}"
    if not (profile := folder.with_suffix(".toml")).exists():
        for n in range(DAYS):
            save(day(np.random.default_rng(n), rows // DAYS), folder, n, form)
        save_profile(draft(str(folder)), profile)
    return folder, profile


def night(bench):
    """The day after those of `logs`."""
    if not (folder := bench.folder / "own-night").exists():
        save(day(np.random.default_rng(DAYS), ROWS // DAYS), folder, DAYS, "parquet")
    return folder


def long_values(bench, form):
    """Logs in which one column's values have 4,000 bytes, and seldom repeat."""
    folder = bench.folder / f"long-{form}"
    if not (profile := folder.with_suffix(".toml")).exists():
        for n in range(DAYS):
            rows = day(rng := np.random.default_rng(n), LONG_ROWS // DAYS)
            texts = np.frombuffer(rng.bytes(2000 * len(rows)).hex().encode(), "S4000")
            save(rows.append_column("history", pa.array(texts, pa.string())), folder, n, form)
        save_profile(draft(str(folder)), profile)
    return folder, profile


def own_logs(bench):
    def commands(folder, profile, output=bench.output, earlier=None):
        options = {"input": folder, "dataset": profile, "output": output, "scratch": bench.scratch}
        if earlier:
            options |= {"dictionaries": earlier / "sparkfit", "extend": True, "holdout": 0}
        found = {"sparkfit": ours(options | {"frequency_limit": LIMIT})}
        for peer in ("polars", "duckdb"):
            known = [earlier / peer / "dictionaries"] if earlier else []
            found[peer] = script(
                f"{peer}_own", folder, profile, output, bench.scratch, LIMIT, *known
            )
        return found

    rows, earlier = [], bench.folder / "earlier"
    for name, form in (("Own logs, Parquet", "parquet"), ("Own logs, CSV", "csv")):
        folder, profile = logs(bench, form)
        rows.append(race(bench, name, commands(folder, profile), [folder]))
    for job in ("sparkfit", "polars", "duckdb"):
        if not (earlier / job).exists():
            timed(bench, commands(*logs(bench, "parquet"), earlier / job)[job], [])
    extending = commands(night(bench), logs(bench, "parquet")[1], earlier=earlier)
    known = [night(bench), *earlier.glob("*/dictionaries")]
    results([*rows, race(bench, "One more night", extending, known)])
