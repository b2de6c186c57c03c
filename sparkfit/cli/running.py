"""run and calibrate."""

import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sparkfit.cli import show
from sparkfit.cli.command import Json, command, print_findings, print_json
from sparkfit.job.progress import Progress
from sparkfit.planning.options import Options
from sparkfit.units import duration, human

_LOG_LINE_SECONDS = 30


class _ProgressLines:
    """One line for each stage, redrawn on a terminal and repeated now and then in a log."""

    def __init__(self) -> None:
        self._printed = time.monotonic()

    def __call__(self, event: Progress) -> None:
        print_findings(event.findings, sys.stderr)
        line, running = str(replace(event, findings=())), event.state == "running"
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="" if running else "\n", file=sys.stderr, flush=True)
        elif not running or time.monotonic() - self._printed > _LOG_LINE_SECONDS:
            print(line, file=sys.stderr, flush=True)
            self._printed = time.monotonic()


@command
def run(options: Options, as_json: Json = False) -> None:
    """Turn click logs into a verified training set. After a failure, it resumes."""
    from sparkfit.running import execute, plan_run

    began = time.monotonic()
    plan = plan_run(options)
    for label, text in (*show.heading(plan), ("Time", show.predicted_time(plan))):
        print(f"{label:9}{text}", file=sys.stderr)
    print_findings((each for each in plan.findings if each.severity != "info"), sys.stderr)
    try:
        result = execute(plan, began, None, _ProgressLines())
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None

    predicted = (plan.peak_ram_bytes, plan.scratch_bytes, plan.output_bytes)
    measured = (result.peak_memory_bytes, result.peak_scratch_bytes, result.output_bytes)
    if as_json:
        names = ("seconds", "memory_bytes", "scratch_bytes", "output_bytes")
        document = {
            "output": plan.paths.output,
            "log": str(result.log),
            "rows": result.rows,
            "cardinalities": result.cardinalities,
            "skipped_rows": result.skipped_rows,
            "unseen": result.unseen,
            "predicted": dict(zip(names, (plan.seconds, *predicted), strict=True)),
            "measured": dict(zip(names, (result.seconds, *measured), strict=True)),
        }
        print_json(document, dict.fromkeys((*plan.findings, *result.findings)))
        return
    rows = [
        ("", "predicted", "measured"),
        ("Time", show.predicted_time(plan), duration(result.seconds)),
    ]
    for name, guess, real in zip(("Memory", "Scratch", "Output"), predicted, measured, strict=True):
        rows.append((name, human(guess), human(real) if real else "not seen"))
    print()
    show.table(rows)
    if plan.master and not plan.site.manager.in_driver:
        print("Memory was measured on this machine only.")
    print_findings(result.findings)
    splits = ", ".join(f"{split} {count:,}" for split, count in result.rows.items())
    print(f"\nWrote and verified {plan.paths.output}: {splits} rows.\nSpark's log is {result.log}")


@command
def calibrate(
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: where plans for this machine look."),
    ] = None,
    scratch: Annotated[
        str | None, typer.Option(metavar="DIR", help="On the job's disk. Default: here.")
    ] = None,
    rows: Annotated[
        int | None, typer.Option(metavar="N", min=1000, help="Default: 2 million a core.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure this machine's rates, so that plans predict time for it."""
    from sparkfit.calibration import calibrate
    from sparkfit.hardware.profiles import save_profile
    from sparkfit.hardware.rates import default_profile

    hardware = calibrate(scratch, rows, _ProgressLines())
    path = save or default_profile(hardware.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_profile(hardware, path)
    if as_json:
        print_json({"profile": str(path), "rates": hardware.rates}, ())
    elif save:
        print(f"Saved. Plans use these rates with --profile {shlex.quote(str(path))}")
    else:
        print(f"Saved in {path}. Plans for this machine now use these rates.")
