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
from sparkfit.base.units import duration, plural, printable
from sparkfit.bundle.plan_file import load_plan
from sparkfit.bundle.render import DEFAULT_BUNDLE
from sparkfit.cli.command import Json, command, conclude, print_findings, print_json, table, takes
from sparkfit.hardware.options import MachineOptions
from sparkfit.launch.bundle import DEFAULTS
from sparkfit.planning.options import Options

if TYPE_CHECKING:
    from sparkfit.runs.run import Run, StageRun
    from sparkfit.tuning.advice import Advice

_MOST_STAGES = 12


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
    from sparkfit.runs.history import latest_logs
    from sparkfit.runs.reader import read_run
    from sparkfit.storage.log_files import Log, open_log
    from sparkfit.tuning.advice import advise

    if not logs and sys.stdin.isatty():
        raise UsageError("No log was given. Name one, or - for standard input.")
    plan, options = (load_plan(bundle), Options()) if bundle else (None, options)
    advised: list[Finding] = []

    def text_logs() -> Iterator[Log]:
        """Event logs go to `tune`. Each log is opened in its turn, as there may be thousands."""
        for log in (open_log(latest_logs(name, 1)[0]) for name in logs or ["-"]):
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
    logs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[[OLD] LOG]",
            help="An event log, or a folder or bundle with several. Default: ./sparkfit-bundle.",
        ),
    ] = None,
    save: Annotated[Path | None, takes("FILE", "Write the changes as a conf file.")] = None,
    html: Annotated[Path | None, takes("FILE", "Write the run as one web page.")] = None,
    as_json: Json = False,
) -> None:
    """Say what held a run back, from its event log, and give better settings.

    With two logs, or a folder of several, it also shows what changed since the run before.
    """
    from sparkfit.tuning.advice import advise_on, save_advice
    from sparkfit.tuning.page import write_page

    *before, log = logs or [str(DEFAULT_BUNDLE)]
    if len(before) > 1:
        raise UsageError(f"tune takes one log or two, not {len(before) + 1}. Or name their folder.")
    run, advice = advise_on(log, before[0] if before else None, options)
    if save:
        save_advice(advice, run.conf, save)
    if html:
        write_page(run, advice, html)
    if as_json:
        stages = list(map(_as_json, run.stages.values()))
        document = {"log": run.log, "conf": advice.conf, "seconds": run.ms / 1000, "stages": stages}
        print_json(document | {"compared": advice.compared}, advice.findings)
    else:
        _show(run, advice)
    if save:
        saved = shlex.quote(str(save))
        then = f" Next, for a bundle: cat {saved} >> {DEFAULT_BUNDLE / DEFAULTS}"
        print(f"Saved in {saved}.{then if advice.conf else ''}", file=sys.stderr)
    if html:
        print(f"Wrote {shlex.quote(str(html))}.", file=sys.stderr)
    raise typer.Exit(0 if Report(advice.findings).ok else 1)


def _as_json(stage: "StageRun") -> dict[str, Any]:
    total = stage.total
    return {
        "id": stage.id,
        "name": redacted(stage.name),
        "label": redacted(stage.label),
        "line": stage.line or None,
        "seconds": round(stage.ms / 1000, 3),
        "tasks": total.tasks,
        "slowest_task_seconds": stage.slowest.ms / 1000,
        "gc_seconds": total.gc_ms / 1000,
        "shuffle_read_bytes": total.shuffle_read,
        "shuffle_written_bytes": total.shuffle_written,
        "spilled_bytes": total.spilled,
    }


def _show(run: "Run", advice: "Advice") -> None:
    from sparkfit.tuning import overview

    table(overview.heading(run))
    print()
    if longest := overview.longest(run, _MOST_STAGES):
        table(overview.stage_table(longest))
        if rest := run.stage_count - len(longest):
            left = duration(max(0, run.busy_ms - sum(stage.ms for stage in longest)) / 1000)
            print(f"{plural(rest, 'other stage')} took {left}.")
        print()
    if compared := advice.compared:
        print(f"{overview.changed_time(compared)} It is in {printable(compared.logs[0])}.\n")
        if compared.settings:
            table(overview.changed_settings(compared))
            print()
        table(overview.changed_stages(compared, _MOST_STAGES))
        print()
    print_findings(advice.findings)
    if advice.conf:
        print()
        table(overview.advised_settings(run, advice.conf))
    else:
        print("No change of settings is advised." if advice.findings else overview.verdict(run))
