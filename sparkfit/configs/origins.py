"""Where a setting was written, and findings that say so."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sparkfit.base.findings import Finding, mended_by
from sparkfit.base.units import GIB, ceil_div, parse_spark_size

_MOST_SHOWN = 4


@dataclass(frozen=True)
class Origin:
    """A `file:line`.

    Attributes:
        name: What the setting is called there, if not by its key: an option, field or variable.
        unit: For a variable that holds only the setting's number, "g" if that is GiB, or else "".
    """

    place: str
    name: str = ""
    unit: str | None = None

    def __str__(self) -> str:
        return f"{self.place} ({self.name})" if self.name else self.place


def located(finding: Finding, origins: Iterable[Origin | str]) -> Finding:
    """Add these places to a finding, as data and at the end of its message."""
    names: dict[str, dict[str, None]] = {}
    for each in (Origin(o) if isinstance(o, str) else o for o in origins):
        names.setdefault(each.place, {}).update({each.name: None} if each.name else {})
    if not names:
        return finding
    shown = [str(Origin(place, ", ".join(names[place]))) for place in names][:_MOST_SHOWN]
    more = f", and {len(names) - _MOST_SHOWN} more" * (len(names) > _MOST_SHOWN)
    message = f"{finding.message} See {', '.join(shown)}{more}."
    return replace(finding, message=message, places=tuple(names))


def in_variables(finding: Finding, origins: Mapping[str, Origin]) -> Finding:
    """Word a fix in the variables that stand for its settings, since those override the keys."""
    changes: dict[str, str | None] = {}
    for key, value in finding.changes.items():
        origin = origins.get(key)
        if value and origin and origin.unit is not None:
            gibibytes = ceil_div(parse_spark_size(value) or 0, GIB)
            changes[origin.name] = str(gibibytes) if origin.unit else re.sub(r"\D", "", value)
        else:
            changes[key] = value
    return finding if changes == finding.changes else mended_by(finding, changes)
