"""A finding about a run, with the way in which settings should move to mend it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sparkfit.base.findings import Finding, listed
from sparkfit.base.redaction import redacted
from sparkfit.base.units import duration, printable
from sparkfit.runs.run import Mishap, Run

_MOST_NAMED, _QUOTED = 5, 160
# Assumed: a loss is worth a finding if it is this long, and this share of the time in which tasks
# ran. A JVM's first tasks take a second or two just to warm up.
_LEAST_MS, _LEAST_SHARE, WARM_UP_MS = 1000, 0.1, 3000


@dataclass(frozen=True)
class Symptom:
    """A new plan gives the settings' values. If it moves none, the finding keeps its fix."""

    finding: Finding
    raises: Sequence[str] = ()
    lowers: Sequence[str] = ()
    # Where the model cannot see the cause, the run itself shows how far a setting must go.
    at_least: Mapping[str, int] = field(default_factory=dict)
    at_most: Mapping[str, int] = field(default_factory=dict)
    sets: Mapping[str, str] = field(default_factory=dict)  # values that no plan has
    note: str = ""  # a sentence to follow the changes


def matters(run: Run, lost_ms: float) -> bool:
    return lost_ms >= max(_LEAST_MS, run.busy_ms * _LEAST_SHARE)


def quoted(mishap: Mishap) -> str:
    line = printable(redacted(mishap.text.partition("\n")[0]))
    return f"{line[:_QUOTED].rstrip('. ')}{'...' if len(line) > _QUOTED else '.'}"


def named(stages: Iterable[int]) -> str:
    """Some stages, as "stage 3" or "stages 3, 7 and 12"."""
    ids = [str(each) for each in sorted(stages)]
    if len(ids) > _MOST_NAMED + 1:
        ids[_MOST_NAMED:] = [f"{len(ids) - _MOST_NAMED:,} more"]
    return f"{'stages' if len(ids) > 1 else 'stage'} {listed(ids)}"


def seconds(milliseconds: float) -> str:
    return duration(milliseconds / 1000)
