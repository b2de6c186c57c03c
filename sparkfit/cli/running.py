"""run and calibrate."""

import shlex
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import duration, human
from sparkfit.cli import show
from sparkfit.cli.command import Json, command, conclude, print_findings, print_json, table, takes
from sparkfit.hardware.detect import detect
from sparkfit.hardware.profiles import default_profile, save_profile
from sparkfit.planning.options import RunOptions
from sparkfit.preprocess.progress import Progress
from sparkfit.spark.options import PluginOptions

_LOG_LINE_SECONDS = 30


class _ProgressLines:
    """One line for each stage, redrawn on a terminal and repeated now and then in a log."""

    def __init__(self, told: Iterable[Finding] = ()) -> None:
        self._printed = time.monotonic()
        self.told = set(told)

    def __call__(self, event: Progress) -> None:
        print_findings([each for each in event.findings if each not in self.told], sys.stderr)
        self.told.update(event.findings)
        line, running = str(replace(event, findings=())), event.state == "running"
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="" if running else "\n", file=sys.stderr, flush=True)
        elif not running or time.monotonic() - self._printed > _LOG_LINE_SECONDS:
            print(line, file=sys.stderr, flush=True)
            self._printed = time.monotonic()


@command
def run(
    options: RunOptions,
    calibrates: Annotated[
        bool, typer.Option("--calibrate", help="Save the run's rates for later plans here.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Turn click logs into a verified training set. After a failure, it resumes.

    For example: sparkfit run --input days --output out
    """
    from sparkfit.calibration import save_rates, why_not_calibrating
    from sparkfit.running import Preprocessing

    run = Preprocessing(options)
    plan, time_range = run.plan, show.predicted_time(run.plan)
    store = [("Store", show.traffic(plan.traffic))] if plan.traffic else []
    for label, text in (*show.heading(plan, on_pool=run.on_pool), *store, ("Time", time_range)):
        print(f"{label:9}{text}", file=sys.stderr)
    told = [f for f in plan.findings if f.severity != "info" or f.id == "backend-chosen"]
    print_findings(told, sys.stderr)
    try:
        lines = _ProgressLines(told)
        result = run.execute(lines)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None

    findings, obstacle = list(result.findings), why_not_calibrating(result)
    if calibrates and obstacle:
        message = f"The run's rates were not saved, as {obstacle}."
        findings.append(Finding.warning("rates-unsaved", message, "Use `sparkfit calibrate`."))
    profile = save_rates(result.rates) if calibrates and not obstacle else None
    predicted = (plan.peak_ram_bytes, plan.scratch_bytes, plan.output_bytes)
    measured = (result.peak_memory_bytes, result.peak_scratch_bytes, result.output_bytes)
    if as_json:
        names = ("seconds", "memory_bytes", "scratch_bytes", "output_bytes")
        document = {
            "output": plan.paths.output,
            "log": str(result.log) if result.log else None,
            "rows": result.rows,
            "cardinalities": result.cardinalities,
            "skipped_rows": result.skipped_rows,
            "unseen": result.unseen,
            "predicted": dict(zip(names, (plan.seconds, *predicted), strict=True)),
            "measured": dict(zip(names, (result.seconds, *measured), strict=True)),
            "rates": result.rates,
            "profile": str(profile) if profile else None,
        }
        print_json(document, dict.fromkeys((*plan.findings, *findings)))
        return
    rows = [("", "predicted", "measured"), ("Time", time_range, duration(result.seconds))]
    for name, guess, real in zip(("Memory", "Scratch", "Output"), predicted, measured, strict=True):
        rows.append((name, human(guess), human(real) if real else "not seen"))
    print()
    table(rows)
    if plan.freed_bytes and not plan.traffic:
        print(f"On one disk, scratch and output were predicted to take {human(plan.disk_bytes)}.")
    if plan.master and not plan.site.manager.in_driver:
        print("Memory was measured on this machine only.")
    if not obstacle:
        rates = (f"{name.partition('.')[2]} {rate:g}" for name, rate in result.rates.items())
        then = f"Saved in {profile}." if profile else "--calibrate saves them for later plans."
        print(f"Core-seconds for a million rows: {', '.join(rates)}. {then}")
    print_findings(each for each in findings if each not in lines.told)
    splits = ", ".join(f"{split} {count:,}" for split, count in result.rows.items())
    print(f"\nWrote and verified {plan.paths.output}: {splits} rows.")
    if result.log:
        print(f"Spark's log is {result.log}")


@command
def calibrate(
    options: PluginOptions,
    save: Annotated[Path | None, takes("FILE", "Default: where plans look for it.")] = None,
    scratch: Annotated[str | None, takes("DIR", "On the disk of scratch. Default: here.")] = None,
    output: Annotated[str | None, takes("DIR", "On the output's disk, if that is another.")] = None,
    rows: Annotated[int | None, takes("N", "Default: 2 million a core.", min=1000)] = None,
    as_json: Json = False,
) -> None:
    """Measure this machine's disks, cores and GPUs, so that plans predict time for it."""
    from sparkfit.calibration import calibrate

    path = save or default_profile(detect().name)
    folders, logs = list(filter(None, [scratch or ".", output])), Path(f"{path}.events")
    found = calibrate(folders, rows, options, logs, _ProgressLines())
    path.parent.mkdir(parents=True, exist_ok=True)
    save_profile(found.hardware, path)
    lines = [("Disk", f"{human(speed)}/s in {name}") for name, speed in found.disk_speeds.items()]
    if vram := found.vram:
        measured = human(vram.measured_bytes) if vram.measured_bytes else "not"
        lines.append(("VRAM", f"{human(vram.predicted_bytes)} predicted, {measured} measured"))
        lines.append(("Event log", vram.event_log))
    if not as_json:
        table(lines)
    saved = f"Saved in {path}. Plans for this machine now use these rates."
    if save:
        saved = f"Saved. Plans use these rates with --profile {shlex.quote(str(path))}"
    document: dict[str, Any] = {"profile": str(path), "rates": found.hardware.rates}
    document |= {"disk_speed": found.hardware.nodes[0].disk_speed, "vram": vram}
    conclude(Report.of(found.findings), as_json, saved, saved, **document)
