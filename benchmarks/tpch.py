"""A job that sparkfit does not know: the plan and `tune`, against stock settings and a grid."""

import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import median

import sparkfit
from benchmarks.bench import table
from sparkfit.diagnose.log_files import open_log
from sparkfit.spark import keys
from sparkfit.units import GIB, human

SCALE_FACTOR, ROUNDS, FINALISTS, TIMEOUT = 10, 3, 2, 900
JOB, PROGRAMS = Path(__file__).with_name("tpch_job.py"), Path(sys.executable).parent

PLANS = {"plan": {}, "plan for 4G": {"memory": "4G"}}
JOINS = {"sorted": {}, "hashed": {keys.HASH_JOIN_BYTES: "64m", keys.BROADCAST: "64m"}}
GRID = {
    f"grid-{heap}-{count}-{joins}": {keys.DRIVER_HEAP: heap, keys.PARTITIONS: count} | JOINS[joins]
    for heap, count, joins in product(("4g", "12g"), ("16", "200"), JOINS)
}
BAD = {
    "too few partitions": {keys.DRIVER_HEAP: "4g", keys.PARTITIONS: "1"},
    "too small a heap": {keys.DRIVER_HEAP: "512m"},
    "idle cores": {keys.DRIVER_HEAP: "4g", keys.MASTER: "local[1]"},
}


def tables(bench):
    folder = bench.folder / f"tpch-{SCALE_FACTOR}"
    if not (folder / "supplier.parquet").exists():
        options = [f"--scale-factor={SCALE_FACTOR}", f"--output-dir={folder}"]
        subprocess.run([PROGRAMS / "tpchgen-cli", "parquet", *options], check=True)
    return folder


def run(bench, name, conf):
    """One run of the job, with what `tune` makes of its event log. A plan has its options."""

    def compute():
        data, logs = tables(bench), bench.folder / "events" / name
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        subprocess.run(["cat", *data.iterdir()], stdout=subprocess.DEVNULL, check=True)
        logged = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": logs.as_uri()}
        if name.startswith("plan"):
            options = {"input": data, "script": JOB, "scratch": bench.scratch, "set": logged}
            plan = sparkfit.plan(job="custom", **options, **conf)
            command = bench.script(plan)
            result = {"predicted": plan.peak_ram_bytes, "predicted_scratch": plan.scratch_bytes}
        else:
            # The plan turns the web UI off, which must not count in its favour.
            same = {"spark.ui.enabled": "false", "spark.local.dir": bench.scratch}
            command = ["env", f"PYSPARK_PYTHON={sys.executable}", PROGRAMS / "spark-submit"]
            command += [f"--conf={k}={v}" for k, v in (same | logged | conf).items()]
            command, result = [*command, JOB], {}
        result |= bench.measure([*command, data], TIMEOUT)
        advice = sparkfit.tune(logs, memory=conf.get("memory"))
        return result | {"advice": advice.conf, "findings": [f.id for f in advice.findings]}

    return bench.once(f"tpch-{name}", compute)


def tpch(bench):
    runs = {name: [run(bench, name, conf)] for name, conf in (BAD | GRID).items()}

    def seconds(name):
        return median(each["seconds"] if each["ok"] else float("inf") for each in runs[name])

    # Only the grid's fastest points are timed again, which saves most of an hour.
    finalists = {name: GRID[name] for name in sorted(GRID, key=seconds)[:FINALISTS]}
    tuned = {f"tuned from {name}": BAD[name] | runs[name][0]["advice"] for name in BAD}
    confs = {"stock": {}} | PLANS | finalists | tuned
    # The configs take turns, so that a slow spell of the machine falls on all of them.
    for round_, name in product(range(ROUNDS), confs):
        if len(runs.setdefault(name, [])) == round_:
            runs[name].append(run(bench, f"{name}-{round_}", confs[name]))

    best = min(map(seconds, finalists))
    table(
        ["Settings", "Median", "Runs", "Over the best", "Peak memory", "`tune` finds"],
        (
            [
                name,
                f"{seconds(name):.0f} s",
                ", ".join(f"{r['seconds']:.0f}" if r["ok"] else "failed" for r in results),
                f"{seconds(name) / best:.2f}",
                human(max(r["memory"] for r in results)),
                ", ".join(dict.fromkeys(id for r in results for id in r["findings"])),
            ]
            for name, results in runs.items()
        ),
    )
    for name in PLANS:
        print(f"The {name} predicts {human(runs[name][0]['predicted'])} of memory.")
    planned, scratch = runs["plan"][0], max(each["scratch"] for each in runs["plan"])
    print(
        f"The plan assumes {human(planned['predicted_scratch'])} of scratch, "
        f"and took {human(scratch)}."
    )
    for name, conf in tuned.items():
        print(f"{name}: {', '.join(f'{k}={v}' for k, v in conf.items())}")


def large_log(bench):
    """`tune` on a gigabyte: the stages of a real run's log, again and again under new numbers."""

    def compute():
        run(bench, "stock-0", {})
        lines = "".join(open_log(bench.folder / "events" / "stock-0").texts).splitlines(True)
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
