"""dry-run and diagnose."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkfit.bundle.layout import DEFAULT_BUNDLE
from sparkfit.cli.command import Json, command, conclude
from sparkfit.errors import SparkfitError, UsageError
from sparkfit.findings import Report
from sparkfit.model.plan_file import PLAN_FILE
from sparkfit.planning.options import Options

if TYPE_CHECKING:
    from sparkfit.cluster.process import Deadline


@command
def dry_run(
    options: Options,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[BUNDLE | FILE...]", help="A bundle, or conf files and scripts."),
    ] = None,
    static: Annotated[bool, typer.Option("--static", help="Start no JVM.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The most to take.")] = 60,
    as_json: Json = False,
) -> None:
    """Say whether a config will work, before the long run.

    With no argument it checks ./sparkfit-bundle, or else a fresh plan for the options given.
    """
    from sparkfit.cluster.process import Deadline

    try:
        report = _check(paths or [], options, static, Deadline.for_timeout(timeout))
    except SparkfitError as error:  # a plan that cannot be made is a verdict too
        if not error.findings:
            raise
        report = Report.of(error.findings)
    passed = "Passed the static checks." if static else "Passed."
    conclude(report, as_json, passed, "Failed: this will not work as it is.")


def _check(paths: list[Path], options: Options, static: bool, deadline: "Deadline") -> Report:
    from sparkfit.checks.dry_run import check
    from sparkfit.checks.setup import Setup
    from sparkfit.checks.sources.bundle import read_bundle
    from sparkfit.checks.sources.files import read_files
    from sparkfit.planning.from_options import plan_for

    if not paths and (DEFAULT_BUNDLE / PLAN_FILE).exists() and not options.changes_plan:
        print(f"Checking ./{DEFAULT_BUNDLE}", file=sys.stderr)
        paths = [DEFAULT_BUNDLE]
    hardware = None
    if not paths:
        asks_master = (options.master or "").startswith("spark:")
        fresh = (
            replace(options, master=None, manager="standalone")
            if static and asks_master
            else options
        )
        setup = Setup.of(plan_for(fresh, deadline.left))
    elif any(path.is_dir() or path.name == PLAN_FILE for path in paths):
        if len(paths) > 1:
            raise UsageError("Give one bundle, or any number of conf files and scripts.")
        setup = read_bundle(paths[0])
        assert setup.plan
        if options.changes_plan:
            raise UsageError(
                f"A bundle is checked as it is, so {options.changes_plan} cannot apply. "
                "Leave it out, or generate the bundle again with it."
            )
        hardware = options.hardware(setup.plan.hardware) if options.describes_hardware else None
        given = {name: path for name, path in vars(options.paths).items() if path}
        setup = replace(setup, paths=replace(setup.paths, **given))
    else:
        setup = read_files(paths, options)
    return check(setup, deadline, static=static, master=options.master, hardware=hardware)


@command
def diagnose(
    options: Options,
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="LOG...", help="Plain or gzip; - is stdin.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's bundle, for fixes with numbers.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name the cause of a failure from its logs, and the fix."""
    from sparkfit.diagnose.causes import diagnose
    from sparkfit.model.plan_file import load_plan
    from sparkfit.planning.from_options import plan_for

    plan = None
    if bundle:
        plan = load_plan(bundle)
    elif options != Options():
        plan = plan_for(options)
    report = diagnose(logs or ([] if sys.stdin.isatty() else ["-"]), plan)
    conclude(report, as_json, "No known failure is in the log.")
