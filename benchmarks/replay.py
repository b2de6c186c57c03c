"""Plans from a run, against the runs that follow them."""

import os
import shutil
import sys
from itertools import chain, product
from pathlib import Path
from statistics import median

import sparkfit
from benchmarks.bench import table
from benchmarks.tpch import JOB, QUERIES, TIMEOUT, tables
from sparkfit.runs.history import latest_runs

# The constants of sparkfit/runs/costs.py were fitted to these jobs, and to none of the next.
FITTED = (
    *QUERIES,
    "latest_orders",
    "distinct_pairs",
    "clerk_words",
    "cached_orders",
    "repartitioned",
)
HELD_OUT = {
    "pricing_summary": "query 1",
    "order_priority": "query 4",
    "local_supplier_volume": "query 5",
    "returned_items": "query 10",
    "small_quantity_revenue": "query 17",
    "skewed_etl": "skewed ETL",
    "sorted_lines": "sort",
}
# Each has the scale factor and the cores of a first plan's run, and of the run that is predicted.
ROUNDS = 3  # The JIT compiler alone makes runs of one plan differ by a fifth.
CASES = {"1 to 3": ((1, 2), (3, 2)), "3 to 9": ((3, 2), (9, 2)), "1 core to 2": ((3, 1), (3, 2))}
# The logs give the cores and the nodes. They name neither the RAM nor the GPUs.
CLUSTER = {"cores": 32, "memory": "120G", "nodes": 4}
PUBLIC = (
    ("cpu-healthy", "cpu-healthy", CLUSTER | {"gpus": 0}),
    ("gpu-healthy", "gpu-healthy", CLUSTER | {"gpus": "2xT4"}),
    ("gpu-oom", "gpu-oom", CLUSTER | {"gpus": "1xL40S", "cores": 16, "nodes": 2}),
    ("cpu-healthy", "gpu-healthy", CLUSTER | {"gpus": "2xT4"}),
)


def seconds_of(log):
    return latest_runs(str(log), 1)[0].ms / 1000


def run(bench, job, factor, cores, sample=None, round_=0):
    """Run the job by a first plan, or by one from the run `sample`, and keep its bundle's log."""
    name = f"replay-{job}-{factor}-{cores}" + (f"-from-{sample['shape']}" if sample else "")
    name += f"-{round_}" if round_ else ""

    def compute():
        data, logs = tables(bench, factor), bench.folder / "events" / name
        given = {"input": data, "script": JOB, "scratch": bench.scratch, "cores": cores}
        plan = sparkfit.plan(job="custom", from_run=sample and sample["log"], **given)
        for folder in (logs, bench.folder / "bundle"):
            shutil.rmtree(folder, ignore_errors=True)
        result = bench.measure([*bench.script(plan), data, job], TIMEOUT, [data])
        shutil.move(bench.folder / "bundle" / "runs", logs)
        predicted = {"seconds": plan.expected_seconds, "range": plan.seconds}
        predicted |= {"memory": plan.peak_ram_bytes, "scratch": plan.scratch_bytes}
        found = {"seconds": seconds_of(logs), "log": str(logs), "shape": f"{factor}-{cores}"}
        return result | found | {"predicted": predicted}

    return bench.once(name, compute)


def score(bench, jobs):
    results = {(job, case): [] for job in jobs for case in CASES}
    for round_, (job, case) in product(range(ROUNDS), results):
        sample, target = CASES[case]
        results[job, case].append(run(bench, job, *target, run(bench, job, *sample), round_))
    runs = list(chain.from_iterable(results.values()))
    if failed := [each["log"] for each in runs if not each["ok"]]:
        sys.exit(f"These runs failed: {failed}")

    def took(runs):
        return median(each["seconds"] for each in runs)

    def error(runs):
        return runs[0]["predicted"]["seconds"] / took(runs) - 1

    def cell(runs):
        return f"{took(runs):.0f} s, {error(runs):+.0%}"

    rows = ([name, *(cell(results[job, case]) for case in CASES)] for job, name in jobs.items())
    table(["Job", *CASES], rows)
    errors, worst = (
        [abs(error(each)) for each in results.values()],
        max(abs(error([r])) for r in runs),
    )
    print(
        f"Median error {median(errors):.0%}, most {max(errors):.0%}; of any one run, {worst:.0%}."
    )
    held = sum(
        r["predicted"]["range"][0] <= r["seconds"] <= r["predicted"]["range"][1] for r in runs
    )
    print(f"The range held {held} of {len(runs)} runs.")
    for figure in ("memory", "scratch"):
        ratios = [each["predicted"][figure] / max(1, each[figure]) for each in runs]
        least, usual = min(ratios), median(ratios)
        print(f"Predicted {figure} over measured: least {least:.2f}, median {usual:.2f}.")


def held_out(bench):
    score(bench, HELD_OUT)


def fitted(bench):
    score(bench, {job: job for job in FITTED})


def public_logs(bench):
    folder = Path(os.environ["SPARKFIT_TEST_DATA"], "eventlogs")

    def row(source, target, machines):
        plan = sparkfit.plan(from_run=folder / f"{source}.zstd", **machines)
        took, (low, high) = seconds_of(folder / f"{target}.zstd"), plan.seconds
        expected = f"{plan.expected_seconds:.0f} s, {plan.expected_seconds / took - 1:+.0%}"
        return source, target, f"{took:.0f} s", expected, f"{low:.0f} to {high:.0f} s"

    table(["From", "For", "Took", "Expected", "Range"], (row(*each) for each in PUBLIC))
