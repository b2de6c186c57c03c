"""What all commands share: the planning options, and how errors and findings come out."""

import inspect
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import wraps
from typing import Annotated, Any, NoReturn, TextIO

import typer

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import printable
from sparkfit.cli import flags

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Turn errors into exit statuses, and a parameter named `options` into its class's flags."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "options"]
    if kind := function.__annotations__.get("options"):
        parameters += flags.parameters(kind)

    @wraps(function)
    def wrapper(**arguments: Any) -> None:
        if arguments.get("set"):  # A value may be a secret, and any user can read a command line.
            from setproctitle import setproctitle

            setproctitle(f"sparkfit {function.__name__.replace('_', '-')}")
        try:
            if kind:
                arguments["options"] = flags.taken(kind, arguments)
            function(**arguments)
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            _fail(UsageError(f"{where}{error.strerror or error}."), arguments.get("as_json", False))
        except SparkfitError as error:
            _fail(error, arguments.get("as_json", False))

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _fail(error: SparkfitError, as_json: bool) -> NoReturn:
    usage = isinstance(error, UsageError)
    findings = error.findings or (Finding.error("usage" if usage else "failed", str(error)),)
    print_findings(findings, sys.stderr)
    if as_json:
        print_json({}, findings)
    raise typer.Exit(2 if usage else 1)


def table(rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[at]) for row in cells) for at in range(len(cells[0]))]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(document: dict[str, Any], findings: Iterable[Finding]) -> None:
    print(json.dumps(document | {"findings": [asdict(each) for each in findings]}, indent=2))


def print_findings(findings: Iterable[Finding], stream: TextIO | None = None) -> None:
    colours = {"error": "red", "warning": "yellow", "info": None}
    for finding in findings:
        label = typer.style(f"{finding.severity} [{finding.id}]", fg=colours[finding.severity])
        typer.echo(fill(f"{label} {_plain(finding.message)}", "", stream), stream)
        if finding.fix:
            typer.echo(fill(f"fix: {_plain(finding.fix)}", "  ", stream), stream)


def _plain(text: str) -> str:
    """A finding may name a file or a column, whose control codes must not reach the terminal."""
    return "\n".join(map(printable, text.split("\n")))


def fill(text: str, indent: str, stream: TextIO | None = None) -> str:
    """Wrapped for a terminal. Piped lines stay whole, for grep."""
    tty = (stream or sys.stdout).isatty()
    wrapper = textwrap.TextWrapper(
        min(shutil.get_terminal_size().columns, 120) if tty else sys.maxsize,
        indent,
        indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n  ".join(map(wrapper.fill, text.split("\n")))


def conclude(report: Report, as_json: bool, passed: str, failed: str = "", **keys: Any) -> None:
    """Print a check's findings and its verdict, and exit with 1 if it found an error."""
    if as_json:
        print_json(keys, report.findings)
    else:
        print_findings(report.findings)
        if verdict := passed if report.ok else failed:
            print(verdict)
    raise typer.Exit(0 if report.ok else 1)
