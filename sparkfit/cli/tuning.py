"""diagnose and tune, the commands that read logs."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, Report
from sparkfit.base.redaction import redacted
from sparkfit.base.units import duration, human, plural, printable
from sparkfit.bundle.plan_file import load_plan
from sparkfit.bundle.render import DEFAULT_BUNDLE
from sparkfit.cli.command import Json, command, conclude, print_findings, print_json, table, takes
from sparkfit.hardware.options import MachineOptions
from sparkfit.launch.bundle import DEFAULTS
from sparkfit.planning.options import Options
from sparkfit.spark import keys

if TYPE_CHECKING:
    from sparkfit.runs.run import Run, StageRun

_MOST_STAGES, _LONGEST_NAME = 12, 40
_FROM_PYTHON = " at NativeMethodAccessorImpl.java:0"  # The JVM knows no more of a Python caller.
_VERBS = {"scan": "Scan", "join": "Join|Cartesian", "aggregate": "Aggregate", "window": "Window"}
_VERBS |= {"Python": "Python|Pandas", "write": "Write"}


@command
def diagnose(
    options: Options,
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="LOG...", help="Text or event logs; - is stdin.")
    ] = None,
    bundle: Annotated[Path | None, takes("DIR", "The run's, for fixes with numbers.")] = None,
    as_json: Json = False,
) -> None:
    """Name the cause of a failure from its logs, and the fix."""
    from sparkfit.diagnose.causes import find_causes
    from sparkfit.planning.planner import plan_for
    from sparkfit.runs.reader import read_run
    from sparkfit.storage.log_files import Log, open_log
    from sparkfit.tuning.advice import advise

    if not logs and sys.stdin.isatty():
        raise UsageError("No log was given. Name one, or - for standard input.")
    plan, options = (load_plan(bundle), Options()) if bundle else (None, options)
    advised: list[Finding] = []

    def text_logs() -> Iterator[Log]:
        """Event logs go to `tune`. Each log is opened in its turn, as there may be thousands."""
        for log in map(open_log, logs or ["-"]):
            if log.has_events:
                hardware = plan.hardware if plan else None
                advised.extend(advise(read_run(log), options, hardware).findings)
            else:
                yield log

    # The plan is made only for a text log: an event log's machines need not fit the built-in job.
    causes = find_causes(text_logs(), lambda: plan if options == Options() else plan_for(options))
    report = Report.of([*causes, *advised]) if advised else Report(tuple(causes))
    conclude(report, as_json, "No known failure is in the log.")


@command
def tune(
    options: MachineOptions,
    eventlog: Annotated[str, typer.Argument(help="A file, zstd or gzip too, or a log's folder.")],
    save: Annotated[Path | None, takes("FILE", "Write the changes as a conf file.")] = None,
    as_json: Json = False,
) -> None:
    """Say what held a run back, from its event log, and give better settings."""
    from sparkfit.runs.reader import read_run
    from sparkfit.storage.log_files import open_log
    from sparkfit.tuning.advice import advise, save_advice

    run = read_run(open_log(eventlog))
    advice = advise(run, options)
    if save:
        save_advice(advice, run.conf, save)
    if as_json:
        stages = list(map(_as_json, run.stages.values()))
        document = {"conf": advice.conf, "seconds": run.ms / 1000, "stages": stages}
        print_json(document, advice.findings)
    else:
        _show_run(run)
        print_findings(advice.findings)
        if advice.conf:
            was = run.conf.values
            print()
            rows = ((key, was.get(key, "default"), value) for key, value in advice.conf.items())
            table([("Setting", "Was", "Change to"), *rows])
        elif advice.findings:
            print("No change of settings is advised.")
        else:
            print("Nothing held the run back.")
    if save:
        saved = shlex.quote(str(save))
        then = f" Next, for a bundle: cat {saved} >> {DEFAULT_BUNDLE / DEFAULTS}"
        print(f"Saved in {saved}.{then if advice.conf else ''}", file=sys.stderr)
    raise typer.Exit(0 if Report(advice.findings).ok else 1)


def _as_json(stage: "StageRun") -> dict[str, Any]:
    total = stage.total
    return {
        "id": stage.id,
        "name": redacted(stage.name),
        "seconds": round(stage.ms / 1000, 3),
        "tasks": total.tasks,
        "slowest_task_seconds": stage.slowest.ms / 1000,
        "gc_seconds": total.gc_ms / 1000,
        "shuffle_read_bytes": total.shuffle_read,
        "shuffle_written_bytes": total.shuffle_written,
        "spilled_bytes": total.spilled,
    }


def _printable(text: str) -> str:
    """Text from the log, on one line and without a terminal's control codes."""
    line = " ".join(printable(redacted(text)).split())
    return line if len(line) <= _LONGEST_NAME else f"{line[: _LONGEST_NAME - 3]}..."


def _show_run(run: "Run") -> None:
    plugin = f", RAPIDS {run.rapids or ''}".rstrip() if run.conf.on_gpu else ""
    master = _printable(run.conf.values.get(keys.MASTER, ""))
    executors = f"{plural(run.executors, 'executor')}, {plural(run.slots, 'task slot')}"
    time = f"{duration(run.ms / 1000)}: {duration(run.busy_ms / 1000)} in "
    time += f"{plural(run.stage_count, 'stage')}, and "
    time += f"{duration(max(0, run.ms - run.busy_ms) / 1000)} in which no task ran"
    name = f"{_printable(run.name)}: Spark {_printable(run.spark)}{plugin}"
    table([("Run", f"{name}, {master}, {executors}"), ("Time", time)])
    print()
    longest = sorted(run.stages.values(), key=lambda stage: -stage.ms)[:_MOST_STAGES]
    if not longest:
        return
    header = ("Stage", "Time", "Tasks", "Slowest", "Busy", "GC", "Shuffle in", "Out", "Spill", "")
    table([header, *map(_row, sorted(longest, key=lambda stage: stage.id))])
    if rest := run.stage_count - len(longest):
        left = duration(max(0, run.busy_ms - sum(stage.ms for stage in longest)) / 1000)
        print(f"The other {plural(rest, 'stage')} took {left}.")
    print()


def _row(stage: "StageRun") -> tuple[str, ...]:
    total = stage.total
    verbs = ", ".join(verb for verb, operators in _VERBS.items() if stage.does(operators))
    sizes = (total.shuffle_read, total.shuffle_written, total.spilled)
    return (
        str(stage.id),
        duration(stage.ms / 1000),
        f"{total.tasks:,}",
        duration(stage.slowest.ms / 1000) if stage.slowest.tasks else "",
        f"{min(1, total.ms / max(1, stage.slot_ms)):.0%}",
        f"{min(1, total.gc_ms / max(1, total.ms)):.0%}",
        *(human(size) if size else "" for size in sizes),
        _printable(stage.name.removesuffix(_FROM_PYTHON)) + (f" ({verbs})" if verbs else ""),
    )
