"""Helpers for tests in several folders."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from typer.testing import CliRunner

from sparkfit.cli import app

SPARKFIT = [sys.executable, "-m", "sparkfit"]
# The machine of DeepLearningExamples issue 1305.
TWO_T4 = {"cores": 88, "memory": "251G", "gpus": "2xT4", "driver_version": "515.43"}


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def cli(*arguments, **options):
    return CliRunner().invoke(app, [*map(str, arguments), *flags(options)], catch_exceptions=False)


def findings(*arguments, **options):
    """The exit status, and each finding by its id."""
    result = cli(*arguments, "--json", **options)
    return result.exit_code, {each["id"]: each for each in json.loads(result.stdout)["findings"]}


def errors(report):
    return {each.id for each in report.findings if each.severity == "error"}


def call(*command, cwd=None, **environment):
    env = os.environ | {name: str(value) for name, value in environment.items()}
    command = list(map(str, command))
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=900)


def tool(name):
    """A program that pip installed beside this Python."""
    return shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def documented(page, containing):
    """The one block of shell commands on a page of the docs that holds these words."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    (block,) = [each for each in re.findall(r"(?s)```sh\n(.*?)```", text) if containing in each]
    return block


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def descendants(pid, containing=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if containing in " ".join(process.cmdline()):
                found.append(process)
    return found
