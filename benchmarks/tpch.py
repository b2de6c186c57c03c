"""A job that sparkfit does not know: the plan and `tune`, against stock settings."""

import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import median

import sparkfit
from benchmarks.bench import table
from sparkfit.base.units import GIB, human
from sparkfit.storage.log_files import open_log

SCALE_FACTOR, ROUNDS, TIMEOUT = 10, 5, 900
QUERIES = (
    "shipping_priority",
    "product_type_profit",
    "customer_distribution",
    "large_volume_customer",
    "suppliers_who_kept_orders_waiting",
)
JOB, PROGRAMS = Path(__file__).with_name("tpch_job.py"), Path(sys.executable).parent


def tables(bench, factor=SCALE_FACTOR):
    folder = bench.folder / f"tpch-{factor}"
    if not (folder / "supplier.parquet").exists():
        options = [f"--scale-factor={factor}", f"--output-dir={folder}"]
        subprocess.run([PROGRAMS / "tpchgen-cli", "parquet", *options], check=True)
    return folder


def run(bench, name, options):
    """One run of the job, with what `tune` makes of its event log. No options is stock Spark."""

    def compute():
        data, logs = tables(bench), bench.folder / "events" / name
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        subprocess.run(["cat", *data.iterdir()], stdout=subprocess.DEVNULL, check=True)
        logged = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": logs.as_uri()}
        if options is None:
            conf = logged | {"spark.local.dir": bench.scratch}
            command = ["env", f"PYSPARK_PYTHON={sys.executable}", PROGRAMS / "spark-submit"]
            command, result = [*command, *(f"--conf={k}={v}" for k, v in conf.items()), JOB], {}
        else:
            given = {"input": data, "script": JOB, "scratch": bench.scratch}
            given |= options | {"set": logged | options.get("set", {})}
            plan = sparkfit.plan(job="custom", **given)
            command = bench.script(plan)
            result = {"predicted": plan.peak_ram_bytes, "predicted_scratch": plan.scratch_bytes}
        result |= bench.measure([*command, data, *QUERIES], TIMEOUT)
        return result | {"advice": sparkfit.tune(logs).conf}

    return bench.once(f"tpch-{name}", compute)


def tpch(bench):
    advice = run(bench, "plan-0", {})["advice"]
    configs = {"stock": None, "plan": {}, "plan for 4G": {"memory": "4G"}, "tuned": {"set": advice}}
    runs = {name: [] for name in configs}
    # The configs take turns, so that a slow spell of the machine falls on all of them.
    for round_, name in product(range(ROUNDS), configs):
        runs[name].append(run(bench, f"{name}-{round_}", configs[name]))

    def seconds(name):
        return median([each["seconds"] for each in runs[name] if each["ok"]] or [float("inf")])

    def peak(results, measured, predicted):
        planned = f", of {human(results[0][predicted])}" if predicted in results[0] else ""
        return human(max(each[measured] for each in results)) + planned

    table(
        ["Settings", "Median", "Runs", "Over stock", "Peak memory", "Peak scratch"],
        (
            [
                name,
                f"{seconds(name):.0f} s",
                ", ".join(f"{r['seconds']:.0f}" if r["ok"] else "failed" for r in results),
                f"{seconds(name) / seconds('stock'):.2f}",
                peak(results, "memory", "predicted"),
                peak(results, "scratch", "predicted_scratch"),
            ]
            for name, results in runs.items()
        ),
    )
    print(f"tuned: {', '.join(f'{k}={v}' for k, v in advice.items())}")


def large_log(bench):
    """`tune` on a gigabyte: the stages of a real run's log, again and again under new numbers."""

    def compute():
        run(bench, "stock-0", None)
        lines = "".join(
            open_log(next((bench.folder / "events" / "stock-0").iterdir())).texts
        ).splitlines(True)
        first = next(at for at, line in enumerate(lines) if "SparkListenerJobStart" in line)
        body, path = "".join(lines[first:-1]), bench.folder / "large-log"
        with path.open("w") as log:
            log.writelines(lines[:first])
            for copy in range(1, GIB // len(body) + 2):
                log.write(body.replace('"Stage ID":', f'"Stage ID":{copy}000'))
            log.write(lines[-1])
        return bench.measure([sys.executable, "-m", "sparkfit", "tune", path])

    result = bench.once("large-log", compute)
    print(f"1 GiB of events: {result['seconds']:.0f} s, in {human(result['memory'])}.")
