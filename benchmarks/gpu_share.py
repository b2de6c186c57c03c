"""How much of `sql` a GPU would leave to the CPUs, and its scratch, both beside `arrow`."""

import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import sparkfit
from benchmarks.bench import millions, table, warm
from benchmarks.inputs import parquet_days
from sparkfit.base.units import human

SIZES = (240_000, 18_480_000, 48_000_000)
# By a thread's name. A task's thread runs the operators, and the JIT and the GC serve those.
JVM_THREADS = {"operators": "Executor task", "JIT and GC": r"C\d Compiler|GC Thread|VM Thread"}


@contextmanager
def core_seconds():
    """Yield a Counter that gets the CPU time of this process's descendants, by kind."""
    seen, totals, stop = {}, Counter(), threading.Event()

    def sample(process):
        kind = "JVM" if process.name() == "java" else "Python"
        seen[kind, process.pid] = sum(process.cpu_times()[:2])
        for thread in process.threads() if kind == "JVM" else ():
            name = Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text()
            for part in (part for part, start in JVM_THREADS.items() if re.match(start, name)):
                seen[part, thread.id] = thread.user_time + thread.system_time

    def watch():
        while not stop.wait(0.25):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError):
                    sample(process)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield totals
    finally:
        stop.set()
        watcher.join()
    for (kind, _), seconds in seen.items():
        totals[kind] += seconds
    totals["JVM"] -= sum(totals[part] for part in JVM_THREADS)


def gpu_share(bench):
    for rows in SIZES:
        print(f"{millions(rows)} rows\n")
        compare(bench, rows)


def compare(bench, rows):
    def measure(engine, days):
        # By the bundle, as `sparkfit run` also meters itself for as long as the operators take.
        plan = sparkfit.plan(**bench.options(rows, engine, input=days))
        command = bench.script(plan)
        warm(days)
        with core_seconds() as used:
            run = bench.measure(command)
        log = (bench.folder / "run" / "log").read_text()
        stages = dict(re.findall(r"sparkfit: (\w+): done in (\d+)", log))
        predicted = {"memory": plan.peak_ram_bytes, "scratch": plan.scratch_bytes}
        return run | {"cores": used, "stages": stages, "predicted": predicted}

    lines = []
    for form, days in (("Parquet", parquet_days(bench, rows)), ("text", bench.days(rows))):
        for engine in ("arrow", "sql"):
            name = f"share-{form}-{engine}-{rows}"
            run = bench.once(name, lambda given=(engine, days): measure(*given))
            cores = [run["cores"].get(kind, 0) for kind in ("Python", "JVM", *JVM_THREADS)]
            if engine == "arrow":
                whole, scratch = sum(cores), run["scratch"]
            ratios = (sum(cores[:2]) / whole, run["scratch"] / scratch)
            lines.append(
                [
                    *(form, f"`{engine}`", *(f"{each:.0f}" for each in (run["seconds"], *cores))),
                    human(run["scratch"]),
                    *(f"{each:.2f}" * (engine == "sql") for each in ratios),
                ]
            )
    header = ["Input", "Back end", "Seconds", "Python", "The JVM's rest", "Operators", "JIT and GC"]
    table([*header, "Peak scratch", "Outside the operators / `arrow`", "Scratch / `arrow`"], lines)
