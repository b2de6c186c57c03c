"""Options are fields of dataclasses. The command line, the library and the docs all read those."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from typing import Any, Self, get_args, get_origin

from sparkfit.base.errors import UsageError, checked, unknown

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Option:
    group: str  # the heading under which --help lists it
    takes: str
    help: str
    choices: Collection[str] = ()
    limits: tuple[int, int] | None = None
    parse: Callable[[Any], Any] | None = None
    # It says where a job runs and not what runs, so it can be given with a finished bundle.
    places_job: bool = False


def option(group: str, takes: str, help: str, default: Any = None, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(group, takes, help, **more)})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    """Some options and their values. None stands for one that was not given."""

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls)}

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Check what a user gave. Path objects become text."""
        known = {each.name: each for each in fields(cls)}
        for name in given.keys() - known.keys():
            raise unknown("option", name, known)
        for name, value in given.items():
            kinds = get_args(known[name].type) or (known[name].type,)
            checked(value, name, *(get_origin(kind) or kind for kind in kinds))
            if value is not None:
                given[name] = _checked_value(value, flag(name), known[name].metadata["option"])
        return cls(**given)

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]


def _checked_value(value: Any, flag: str, option: Option) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if value == "":
        raise UsageError(f"{flag} is empty. Give a value, or omit it.")
    if option.choices and value not in option.choices:
        raise unknown(flag, value, option.choices)
    if option.limits and not option.limits[0] <= value <= option.limits[1]:
        least, most = option.limits
        raise UsageError(f"{flag} is {value!r}. Give a whole number from {least} to {most}.")
    return option.parse(value) if option.parse else value
