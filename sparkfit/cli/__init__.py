"""The command line: it parses, calls the library, and prints."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from sparkfit._version import __version__
from sparkfit.base.no_pandas import hide_pandas
from sparkfit.cli import checking, choosing, data, planning, running, tuning
from sparkfit.cli.command import Command
from sparkfit.storage.buckets import stop_retrying

app = typer.Typer(
    help="Spark and RAPIDS settings that fit your machine, for click logs or for your own job.",
    epilog="To start: sparkfit sample days, then sparkfit run --input days --output out",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_ON_SETTINGS = (
    planning.detect,
    planning.profiles,
    choosing.choose,
    planning.generate,
    checking.dry_run,
)
_ON_DATA = (data.inspect, data.sample, running.run, data.verify)
for _command in (*_ON_SETTINGS, tuning.diagnose, tuning.tune, *_ON_DATA, running.calibrate):
    app.command(cls=Command, short_help=str(_command.__doc__).partition("\n")[0])(_command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    isolated: Annotated[
        bool, typer.Option("--isolated", help="Take no defaults from pyproject.toml.")
    ] = False,
) -> None:
    if version:
        print(f"sparkfit {__version__}")
        raise typer.Exit


def _unwind(number: int, _: object) -> None:
    """An exception has Spark stopped and tidied on the way out."""
    stop_retrying()
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def main() -> None:
    # Collecting garbage among the objects that imports create takes a fifth of `generate`'s time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # One thread is all that the command itself needs, and numpy would start one for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    hide_pandas()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="sparkfit")
