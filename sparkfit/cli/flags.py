"""The fields of an options class as flags, and the groups in which --help lists them."""

import inspect
from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from sparkfit.base.errors import UsageError
from sparkfit.base.options import OptionSet, flag
from sparkfit.hardware.options import MACHINES
from sparkfit.jobs.options import CLICK_LOGS, FILES
from sparkfit.spark.options import SPARK

_GROUPS = ("Arguments", "Options", MACHINES, FILES, CLICK_LOGS, SPARK)
_REPEATABLE = ("input", "set")


def parameters(kind: type[OptionSet]) -> Iterator[inspect.Parameter]:
    for each in fields(kind):
        declared = kind.declared()[each.name]
        parsed: Any = list[str] if each.name in _REPEATABLE else str
        if each.type in (bool, int, int | None):
            parsed = each.type
        option = typer.Option(
            flag(each.name),
            metavar=declared.takes or None,
            help=declared.help,
            rich_help_panel=declared.group,
        )
        annotation, keyword = Annotated[parsed | None, option], inspect.Parameter.KEYWORD_ONLY
        yield inspect.Parameter(each.name, keyword, default=None, annotation=annotation)


def taken(kind: type[OptionSet], arguments: dict[str, Any]) -> OptionSet:
    """Take the options out of a command's arguments. A flag's last value counts."""
    given = {name: value for name in kind.declared() if (value := arguments.pop(name)) is not None}
    if inputs := given.pop("input", None):
        given["input"] = inputs[-1]
        if len(inputs) > 1 and given.get("job") == "custom":  # It would be sized for only one.
            raise UsageError(
                "--input takes one path. Name a folder that has all the tables, or links to them, "
                "or give their sum with --input-size."
            )
    return kind.of(**given)


class Grouped(TyperCommand):
    """Typer groups options only in its boxed help, which takes a tenth of a second to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def title(param: Any) -> str:
            plain = "Arguments" if param.param_type_name == "argument" else "Options"
            return str(getattr(param, "rich_help_panel", None) or plain)

        params = sorted(self.get_params(ctx), key=lambda param: _GROUPS.index(title(param)))
        for name, members in groupby(params, title):
            with formatter.section(name):
                formatter.write_dl(list(filter(None, (p.get_help_record(ctx) for p in members))))
