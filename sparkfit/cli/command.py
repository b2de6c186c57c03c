"""What all commands share: the planning options, and how errors and findings come out."""

import inspect
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import wraps
from typing import Annotated, Any, NoReturn, TextIO

import typer

from sparkfit.errors import SparkfitError, UsageError
from sparkfit.findings import Finding, Report
from sparkfit.planning.options import CHOICES, HARDWARE, Options

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]

# name: (type, what it takes, help)
_PLANNING: dict[str, tuple[Any, str, str]] = {
    "dataset": (str, "NAME|FILE", "criteo (the default), criteo-kaggle, or a TOML profile."),
    "profile": (str, "NAME|FILE", "The hardware to plan for. Default: this machine."),
    "cores": (int, "N", "Cores of each node."),
    "memory": (str, "SIZE", "RAM of each node, as in 251G."),
    "gpus": (str, "NxMODEL", "GPUs of each node, as in 2xT4; 0 for none."),
    "nodes": (int, "N", "The number of nodes."),
    "driver_version": (str, "VERSION", "The described machine's NVIDIA driver, as in 515.43."),
    "input": (list[str], "PATH", "The job's input. The plan is sized for what is there."),
    "input_size": (str, "SIZE", "For --job custom: the size of its files, as in 300G."),
    "script": (str, "FILE", "For --job custom: the PySpark program that run.sh submits."),
    "output": (str, "DIR", "Where the data set goes."),
    "scratch": (str, "DIR", "Where temporary data goes. Default: beside the output."),
    "frequency_limit": (int, "N", "Rarer values share id 0. Default: 15."),
    "job": (str, "|".join(CHOICES["job"]), "custom is your own. Default: builtin."),
    "backend": (
        str,
        "|".join(CHOICES["backend"]),
        "Of the built-in job. Default: sql on GPUs, else arrow.",
    ),
    "seed": (int, "N", "Of the shuffle. Default: 0."),
    "format": (str, "|".join(CHOICES["format"]), "Of the output. Default: binary."),
    "skip_bad_rows": (bool, "", "Set unreadable rows aside, and count them."),
    "max_ids": (
        int,
        "N",
        "The most rows in a table, id 0 included. The most frequent values stay.",
    ),
    "holdout": (int, "N", "The last N days, halved, are test and validation. Default: 1."),
    "dictionaries": (str, "DIR", "Encode with the ids of this earlier output."),
    "extend": (bool, "", "With --dictionaries: new values get the next ids."),
    "dlrm_checkout": (str, "DIR", "NVIDIA's PyTorch/Recommendation/DLRM, for --job nvidia."),
    "stack": (str, "current|nvidia-image", "Spark and plugin versions. Default: current."),
    "spark_version": (str, "VERSION", "Overrides the stack's."),
    "rapids_version": (str, "VERSION", "Overrides the stack's."),
    "rapids_jar": (str, "FILE", "The plugin. Default: Spark fetches it."),
    "master": (str, "URL", "An existing cluster: spark://HOST:PORT, yarn or k8s://URL."),
    "manager": (str, "NAME", f"One of {', '.join(CHOICES['manager'])}."),
    "yarn_site": (str, "FILE", "yarn-site.xml. Default: the one in HADOOP_CONF_DIR."),
    "set": (list[str], "KEY=VALUE", "Pins a Spark setting; the rest is planned around it."),
}
_FLAGS = {"options": tuple(_PLANNING), "hardware": HARDWARE}


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Turn errors into exit statuses, and a parameter that _FLAGS names into those flags."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name not in _FLAGS]
    group = next((name for name in _FLAGS if name in signature.parameters), None)
    for name in _FLAGS[group] if group else ():
        kind, takes, text = _PLANNING[name]
        option = typer.Option(f"--{name.replace('_', '-')}", metavar=takes or None, help=text)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))

    @wraps(function)
    def wrapper(**arguments: Any) -> None:
        try:
            if group:
                arguments[group] = _options({k: arguments.pop(k) for k in _FLAGS[group]})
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


def _options(given: dict[str, Any]) -> Options:
    """A flag's last value counts. But a job with several inputs would be sized for only one."""
    *others, last = given.get("input") or [None]
    options = Options.of(**given | {"input": last})
    if others and options.workload.is_users:
        raise UsageError(
            "--input takes one path. Name a folder that has all the tables, or links to them, or "
            "give their sum with --input-size."
        )
    return options


def _fail(error: SparkfitError, as_json: bool) -> NoReturn:
    usage = isinstance(error, UsageError)
    findings = error.findings or (Finding.error("usage" if usage else "failed", str(error)),)
    print_findings(findings, sys.stderr)
    if as_json:
        print_json({}, findings)
    raise typer.Exit(2 if usage else 1)


def print_json(document: dict[str, Any], findings: Iterable[Finding]) -> None:
    print(json.dumps(document | {"findings": [asdict(each) for each in findings]}, indent=2))


def print_findings(findings: Iterable[Finding], stream: TextIO | None = None) -> None:
    colours = {"error": "red", "warning": "yellow", "info": None}
    for finding in findings:
        label = typer.style(f"{finding.severity} [{finding.id}]", fg=colours[finding.severity])
        typer.echo(fill(f"{label} {finding.message}", "", stream), stream)
        if finding.fix:
            typer.echo(fill(f"fix: {finding.fix}", "  ", stream), stream)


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
