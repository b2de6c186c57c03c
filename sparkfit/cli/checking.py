"""dry-run."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Report
from sparkfit.base.units import plural
from sparkfit.bundle.plan_file import PLAN_FILE
from sparkfit.bundle.render import DEFAULT_BUNDLE
from sparkfit.cli.command import Json, command, conclude
from sparkfit.planning.options import Options


@command
def dry_run(
    options: Options,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[BUNDLE | FILE...]", help="A bundle, or configs of any form."),
    ] = None,
    static: Annotated[bool, typer.Option("--static", help="Start no JVM.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The most to take.")] = 60,
    as_json: Json = False,
) -> None:
    """Say whether a config will work, before the long run.

    With no argument it checks ./sparkfit-bundle, or else a fresh plan for the options given.
    """
    from sparkfit.check.choose import read_setup
    from sparkfit.check.dry_run import check
    from sparkfit.launch.process import Deadline

    deadline = Deadline.for_timeout(timeout)
    if not paths and (DEFAULT_BUNDLE / PLAN_FILE).exists() and not options.changes_plan:
        print(f"Checking ./{DEFAULT_BUNDLE}", file=sys.stderr)
        paths = [DEFAULT_BUNDLE]
    read = 0
    try:
        setup = read_setup(paths or [], options, static, deadline.left)
        read = setup.settings_read
        report = check(setup, options, deadline, static=static)
    except SparkfitError as error:  # A plan that cannot be made is a verdict too.
        if not error.findings:
            raise
        report = Report.of(error.findings)
    is_static = static or any(each.id == "hardware-unknown" for each in report.findings)
    passed = "Passed the static checks." if is_static else "Passed."
    count = f" {plural(read, 'setting')} {'was' if read == 1 else 'were'} read." if read else ""
    warnings = sum(each.severity == "warning" for each in report.findings)
    caution = f" See the {plural(warnings, 'warning')} above before a long run." if warnings else ""
    failed = "Failed: this will not work as it is."
    conclude(report, as_json, passed + count + caution, failed + count, settings_read=read)
