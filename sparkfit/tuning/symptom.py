"""A finding about a run, with the way in which settings should move to mend it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sparkfit.base.findings import Finding, listed
from sparkfit.base.units import duration

_MOST_NAMED = 5


@dataclass(frozen=True)
class Symptom:
    """The values come from a new plan. The finding's own fix stands if that moves no setting."""

    finding: Finding
    raises: tuple[str, ...] = ()
    lowers: tuple[str, ...] = ()
    # Where the model cannot see the cause, the run itself shows how far a setting must go.
    at_least: Mapping[str, int] = field(default_factory=dict)
    at_most: Mapping[str, int] = field(default_factory=dict)
    sets: Mapping[str, str] = field(default_factory=dict)  # those that no plan has
    note: str = ""  # follows the changes


def named(stages: Iterable[int]) -> str:
    """Some stages, as "stage 3" or "stages 3, 7 and 12"."""
    ids = [str(each) for each in sorted(stages)]
    if len(ids) > _MOST_NAMED + 1:
        ids[_MOST_NAMED:] = [f"{len(ids) - _MOST_NAMED:,} more"]
    return f"stage{'s' * (len(ids) > 1)} {listed(ids)}"


def seconds(milliseconds: float) -> str:
    return duration(milliseconds / 1000)
