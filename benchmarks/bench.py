"""Runs commands under a meter, and keeps each result so that a sweep can be resumed."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import sparkfit
from sparkfit.launch.process import spawn
from sparkfit.preprocess.input.criteo.sample import write_sample
from sparkfit.runs.meter import meter
from sparkfit.storage.files import folder_bytes

FREQUENCY_LIMIT = 3


@dataclass(frozen=True)
class Bench:
    folder: Path
    nvidia_python: str | None  # one with the [nvidia] extra
    checkout: str | None

    @property
    def scratch(self):
        return self.folder / "run" / "scratch"

    @property
    def output(self):
        return self.folder / "run" / "output"

    def days(self, rows):
        folder = self.folder / f"days-{rows}"
        if not (folder / "day_23").exists():
            write_sample(folder, rows)
        return folder

    def once(self, name, compute):
        """The saved result of this name, or else `compute()`, saved."""
        path = self.folder / "results" / f"{name}.json"
        if not path.exists():
            print(f"{time.strftime('%T')} {name}", file=sys.stderr, flush=True)
            result = compute()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".new").write_text(json.dumps(result))
            path.with_suffix(".new").replace(path)
        return json.loads(path.read_text())

    def warm(self, inputs):
        """Leave only these of the benchmarks' folders in the page cache."""
        wanted = [path for each in inputs for path in each.rglob("*") if path.is_file()]
        # A store empties its trash meanwhile, and `rglob` would fail on a folder that has gone.
        every = {Path(home, name) for home, _, names in os.walk(self.folder) for name in names}
        for path in filter(Path.is_file, every.difference(wanted)):
            with suppress(FileNotFoundError), path.open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        # Twice, as Linux drops the pages first that were read only once.
        subprocess.run(["cat", *wanted, *wanted], stdout=subprocess.DEVNULL, check=True)

    def prepare(self, inputs):
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        self.scratch.mkdir(parents=True)
        os.sync()
        if inputs:
            self.warm(inputs)

    def measure(self, command, timeout=None, inputs=()):
        """Time and peaks of the command's whole process tree."""
        self.prepare(inputs)
        env = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        began = time.monotonic()
        with spawn(list(map(str, command)), log=self.folder / "run" / "log", env=env) as child:
            with meter(
                psutil.Process(child.keeper.pid), self.scratch, self.scratch.parent
            ) as peaks:
                ok = child.wait(timeout) == 0
                seconds = time.monotonic() - began
            if not (ok or timeout):
                sys.exit(f"{command} failed:\n{child.output()[-3000:]}")
        return {
            "ok": ok,
            "seconds": seconds,
            "memory": peaks[0],
            "scratch": peaks[1],
            "disk": peaks[2],
            "output": folder_bytes(self.output),
        }

    def options(self, rows, engine, **options):
        job = {"backend": engine, "manager": "local"}  # A plan predicts for Spark, not the pool.
        if engine == "nvidia":
            if not (self.nvidia_python and self.checkout):
                sys.exit("NVIDIA's job needs --nvidia-python and --dlrm-checkout.")
            job = {"job": "nvidia", "dlrm_checkout": self.checkout}
        days = options.get("input") or self.days(rows)
        paths = {"input": days, "output": self.output, "scratch": self.scratch}
        return {"frequency_limit": FREQUENCY_LIMIT, **paths, **job, **options}

    def run(self, name, rows, engine, is_first=False, **options):
        """A plan's predictions beside what its run took. A user's first run compiles the loops."""

        def compute():
            given = self.options(rows, engine, **options)
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            plan = sparkfit.plan(**given)
            if engine == "nvidia":
                command = self.script(plan)
            else:
                command = [sys.executable, "-m", "sparkfit", "run", *flags(given)]
            predicted = {
                "seconds": plan.seconds,
                "memory": plan.peak_ram_bytes,
                "scratch": plan.scratch_bytes,
                "output": plan.output_bytes,
                "disk": plan.disk_bytes,
            }
            cache = ["env", f"XDG_CACHE_HOME={self.folder}/run/cache"] if is_first else []
            measured = self.measure([*cache, *command], inputs=[given["input"]])
            return {"rows": rows, "engine": engine, "predicted": predicted, **measured}

        return self.once(name, compute)

    def script(self, plan):
        """The command that runs a plan's bundle."""
        python = self.nvidia_python if plan.job.backend_name == "nvidia" else sys.executable
        bundle = plan.write(self.folder / "bundle", force=True)
        return ["env", f"PYSPARK_PYTHON={python}", bundle / "run.sh"]


def flags(options):
    for name, value in options.items():
        values = [f"{k}={v}" for k, v in value.items()] if name == "set" else [value]
        flag = f"--{name.replace('_', '-')}"
        yield from (flag if each is True else f"{flag}={each}" for each in values)


def table(header, rows):
    """Print Markdown."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)


def millions(rows):
    return f"{rows / 1e6:g} M"
