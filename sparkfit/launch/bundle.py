"""The launcher as a bundle's scripts call it: `launch.sh MODULE ARGUMENT...`."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import listed
from sparkfit.base.redaction import redacted, shown
from sparkfit.launch import layers
from sparkfit.launch.host import Host
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.orders import Orders
from sparkfit.launch.process import ignore
from sparkfit.launch.runtime import PLUGIN_JAR, Runtime, has_plugin, runtime_with

if TYPE_CHECKING:
    from sparkfit.launch.jobs import Script

CODE, DEFAULTS, WORKER_CONF = "sparkfit.zip", "spark-defaults.conf", "worker.conf"
SECRETS_FILE = "secrets.conf"
SECRETS_VARIABLE = "SPARKFIT_SECRETS_CONF"  # It names that file where it is not in the bundle.
PREFIX = "sparkfit: "  # Every line for the user begins so, also in Spark's log.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stage_file(stage: str) -> str:
    return f"stages/{stage}.conf"


def secrets_file(bundle: Path) -> Path:
    return Path(os.environ.get(SECRETS_VARIABLE) or bundle / SECRETS_FILE)


def missing_secrets(keys: Sequence[str]) -> tuple[str, str]:
    """The message and the fix."""
    message = f"The bundle's {SECRETS_FILE}, which holds {listed(keys)}, could not be read."
    return message, f"Copy or mount it there for user {os.geteuid()}, or set {SECRETS_VARIABLE}."


def say(text: str) -> None:
    print(f"{PREFIX}{text}", file=sys.stderr, flush=True)


def relay(line: str) -> None:
    """Pass on what the job or another launcher has to say."""
    if line.startswith(PREFIX):
        print(line, file=sys.stderr, flush=True)


class Bundle:
    """A bundle as the user has left it, with config.sh's variables in the environment."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack, orders = folder, stack, Orders.read(folder)
        self.overrides = {}  # They go on the command line, and so outrank the conf files.
        for name, (planned, setting, form) in orders.variables.items():
            value = os.environ.get(name, planned)
            if not value.isdecimal():
                raise UsageError(f"config.sh has {name}={value}. Give a number with no unit.")
            if value != planned:
                self.overrides[setting] = form.format(value)
        edited = self.overrides.pop("spark.master", None)
        self.orders = replace(orders, master=os.environ.get("MASTER") or edited or orders.master)

    def runner(self, arguments: Sequence[str]) -> Script:
        runner: Script = import_module(self.orders.runner).Script(self, arguments)
        return runner

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def conf(self, name: str) -> dict[str, str]:
        return layers.read(self.folder / name) if (self.folder / name).exists() else {}

    def runtime(self, modules: Sequence[str] = ()) -> Runtime:
        """The driver needs the modules. PYSPARK_PYTHON is the executors', which need fewer."""
        pythons = (os.environ.get("PYSPARK_PYTHON"), "python3", self.orders.python)
        return runtime_with(modules, filter(None, pythons))

    def host(self, private: Path | None = None) -> Host:
        return Host(self.stack, self.runtime(), self.read, self.orders, private)

    def launcher(self, stack: ExitStack, runtime: Runtime) -> Launcher:
        """Refuse what is sure to fail, before anything is started."""
        orders = self.orders
        if orders.no_cluster and not orders.master:
            raise UsageError(orders.no_cluster)
        if orders.plugin_sparks and runtime.spark not in orders.plugin_sparks:
            raise SparkfitError(
                f"The planned RAPIDS plugin does not start on Spark {runtime.spark}. "
                f"Run pip install pyspark=={orders.spark}, or use the Dockerfile."
            )
        spark = Launcher(stack, runtime, self.read, orders)
        settings = self.settings(spark, "job")
        jars = settings.get("spark.jars", "") + settings.get("spark.jars.packages", "")
        is_named = PLUGIN_JAR in jars or "spark.driver.extraClassPath" in settings
        if orders.plugin_jars and not (is_named or has_plugin(runtime.home)):
            raise SparkfitError(
                f"These settings need {listed(orders.plugin_jars)}, which Spark will not fetch by "
                "itself. `sparkfit dry-run` says how to get it, and the Dockerfile's image has it."
            )
        return spark

    def submit(
        self, spark: Launcher, stage: str, arguments: Sequence[str | Path], log: Path | None
    ) -> int:
        """Run one application, and return its exit status."""
        spark.start(self.conf(WORKER_CONF))
        options = [word for each in self.overrides.items() for word in ("--conf", "=".join(each))]
        command = spark.command(self.settings(spark, stage), [*options, *arguments])
        pairs = (word.partition("=") for word in command)
        words = (key + sign + shown(key, value) if sign else key for key, sign, value in pairs)
        say(redacted(" ".join(map(shlex.quote, words))))
        with spark.submit(command, log, listen=relay if log else ignore) as driver:
            status = None
            while status is None:
                status = driver.poll()
        return status

    def settings(self, spark: Launcher, stage: str) -> dict[str, str]:
        """The files go from the weakest to the strongest. `dry-run` reads edits in that order."""
        path, keys = secrets_file(self.folder), self.orders.secrets
        secrets = layers.read(path) if keys and path.is_file() and os.access(path, os.R_OK) else {}
        missing = [key for key in keys if key not in secrets]
        if missing:
            raise UsageError(" ".join(missing_secrets(missing)))
        defaults = layers.read(self.folder / DEFAULTS)
        return spark.settings([defaults, self.conf(stage_file(stage)), secrets])


def unwind_on(numbers: Sequence[int], error: Callable[[int], BaseException]) -> None:
    """Raise `error` on the first of these signals. No later one may disturb the tidying up."""

    def unwind(number: int, _: Any) -> None:
        for each in (*STOP_SIGNALS, *numbers):
            signal.signal(each, lambda *_: None)
        raise error(number)

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup has SIGHUP ignored.
            signal.signal(number, unwind)


def main() -> int:
    archive, module, *arguments = sys.argv
    unwind_on(STOP_SIGNALS, lambda number: SystemExit(128 + number))
    try:
        with ExitStack() as stack:
            return int(import_module(module).main(Bundle(Path(archive).parent, stack), arguments))
    except SparkfitError as error:
        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        say(f"error: {error}.")
        return 1
