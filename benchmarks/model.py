"""The sizing model's predictions beside measured runs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np

import sparkfit
from benchmarks import inputs, own_logs
from benchmarks.bench import flags, millions, table
from sparkfit.base.units import MIB
from sparkfit.preprocess.input.inspection import inspect

ROWS = {"arrow": 4_800_000, "sql": 1_500_000, "nvidia": 1_500_000}
FORMS = {
    "text": inputs.text_days,
    "gzip": inputs.gzip_days,
    "Parquet": inputs.parquet_days,
    "5,000 files": inputs.small_days,
    "other generator": inputs.other_days,
    "real rows": lambda bench, rows: Path(os.environ["SPARKFIT_TEST_DATA"], "terabyte/days"),
}
OWN = {
    "own logs, Parquet": lambda bench: own_logs.logs(bench, "parquet"),
    "own logs, CSV": lambda bench: own_logs.logs(bench, "csv"),
    "long values, Parquet": lambda bench: own_logs.long_values(bench, "parquet"),
    "long values, CSV": lambda bench: own_logs.long_values(bench, "csv"),
}
FULL_CHUNKS = {"rows": 48_000_000, "set": {"spark.sparkfit.chunkRows": 1712128}}
# A job, its input, its output's format, and other options.
POINTS = [
    *(("arrow", "text", each, {}) for each in ("binary", "parquet", "torchrec")),
    *(("arrow", "Parquet", each, {}) for each in ("binary", "parquet")),
    *(("arrow", form, "binary", {}) for form in ("gzip", "5,000 files", "other generator", *OWN)),
    ("arrow", "text", "binary", {"memory": "least"}),
    ("arrow", "Parquet", "binary", FULL_CHUNKS),
    ("sql", "text", "binary", {}),
    ("sql", "gzip", "parquet", {}),
    ("sql", "Parquet", "torchrec", {}),
    ("sql", "long values, Parquet", "binary", {}),
]
if "SPARKFIT_TEST_DATA" in os.environ:
    POINTS.append(("arrow", "real rows", "binary", {}))
SIZES = ("memory", "scratch", "output", "disk")


def least_memory(bench, rows, engine):
    try:
        sparkfit.plan(**bench.options(rows, engine, memory="300M"))
    except sparkfit.SparkfitError as refusal:
        return re.search(r"--memory (\d+M)", str(refusal))[1]


def footprints(bench):
    """Memory, scratch, output, and the last two together, in a first run, which takes the most."""
    lines, nvidia = [], [("nvidia", "text", "binary", {"memory": "3G"})]
    for engine, form, output, given in POINTS + nvidia * bool(bench.nvidia_python):
        name = "-".join([engine, form, output, *given])
        options, rows = dict(given), given.get("rows", ROWS[engine])
        options.pop("rows", None)
        if given.get("memory") == "least":
            options["memory"] = least_memory(bench, rows, engine)
        if form in OWN:
            folder, profile = OWN[form](bench)
            logs = {"input": folder, "dataset": profile, "frequency_limit": own_logs.LIMIT}
        else:
            logs = {"input": FORMS[form](bench, rows)}
        run = bench.run(name, rows, engine, is_first=True, format=output, **logs, **options)
        predicted = run["predicted"]
        lines.append(
            [
                *(engine, form, output, " ".join(flags(options)), run["memory"] // MIB),
                *(f"{predicted[each] / run[each]:.2f}" for each in SIZES),
                "{:.0f} ({} to {})".format(run["seconds"], *predicted["seconds"]),
            ]
        )
    header = ["Job", "Input", "Format", "Options", "Peak MiB", *map(str.capitalize, SIZES)]
    table([*header, "Seconds (range)"], lines)


def dictionaries(bench):
    """From a hundredth of the rows, on input that matches no profile."""
    rows = 3_000_000
    laws = {
        "`sparkfit sample`": None,
        "Zipf, exponent 1.1": lambda rng: rng.zipf(1.1, rows),
        "Zipf, exponent 1.6": lambda rng: rng.zipf(1.6, rows),
        "uniform over 1 M values": lambda rng: rng.integers(0, 10**6, rows),
        "log-normal": lambda rng: rng.lognormal(9, 3, rows).astype(np.int64),
    }

    def compare(law):
        path = bench.days(rows) if law is None else write_law(bench.folder / "law.tsv", law, rows)
        files = [str(each) for each in path.glob("day_*")] if path.is_dir() else [str(path)]
        duckdb.execute(
            "CREATE OR REPLACE TABLE counts AS SELECT count(*) AS n FROM (UNPIVOT (FROM read_csv("
            f"{files}, delim = '\t', header = false, all_varchar = true))"
            " ON COLUMNS('column(1[4-9]|[23].)')) GROUP BY name, value"
        )
        found = inspect(str(path), rows // 100).dataset
        return [
            sum(found.cardinalities(limit))
            / (26 + duckdb.sql(f"SELECT count(*) FROM counts WHERE n >= {limit}").fetchall()[0][0])
            for limit in (1, 3, 15)
        ]

    lines = []
    for number, (name, law) in enumerate(laws.items()):
        ratios = bench.once(f"dictionaries-{number}", lambda law=law: compare(law))
        lines.append([name, *(f"{ratio:.2f}" for ratio in ratios)])
    table(["Values", "Limit 1", "Limit 3", "Limit 15"], lines)


def write_law(path, law, rows):
    rng = np.random.default_rng(0)
    cells = np.full((rows, 26, 9), ord("\t"), np.uint8)
    for column in range(26):
        hashes = (law(rng).astype(np.uint32) * np.uint32(0x9E3779B1)).tobytes().hex().encode()
        cells[:, column, 1:] = np.frombuffer(hashes, np.uint8).reshape(rows, 8)
    start = np.tile(np.frombuffer(b"0" + b"\t1" * 13, np.uint8), (rows, 1))
    np.hstack([start, cells.reshape(rows, -1), np.full((rows, 1), 10, np.uint8)]).tofile(path)
    return path


def calibration(bench):
    rows, profile = 48_000_000, bench.folder / "calibrated.toml"

    def calibrate():
        command = [sys.executable, "-m", "sparkfit", "calibrate", "--json", f"--rows={rows // 10}"]
        command += [f"--save={profile}", f"--scratch={bench.folder}"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    bench.once("calibrate", calibrate)
    run = bench.run("calibrated", rows, "arrow", profile=profile)
    predicted, measured = run["predicted"]["seconds"][0], run["seconds"]
    table(
        ["Calibrated on", "Run on", "Predicted", "Measured", "Ratio"],
        [
            [
                *(millions(rows // 10), millions(rows), f"{predicted} s", f"{measured:.0f} s"),
                f"{predicted / measured:.2f}",
            ]
        ],
    )
