"""Where a setting was written, and findings that say so."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sparkfit.base.findings import Finding, mended_by
from sparkfit.base.units import GIB, ceil_div, parse_spark_size

_MOST_SHOWN = 4


@dataclass(frozen=True)
class Origin:
    """Where a setting was written."""

    place: str  # its `file:line`
    name: str = ""  # the option, field or variable that stands there for its key
    unit: str | None = None  # for a variable that holds only a number: "g" for GiB, or else ""


def located(finding: Finding, origins: Iterable[Origin | str]) -> Finding:
    """Add these places to a finding, as data and at the end of its message."""
    names: dict[str, dict[str, None]] = {}
    for each in (Origin(o) if isinstance(o, str) else o for o in origins):
        names.setdefault(each.place, {}).update({each.name: None} if each.name else {})
    if not names:
        return finding
    shown = [f"{place} ({', '.join(named)})" if named else place for place, named in names.items()]
    if len(shown) > _MOST_SHOWN:
        shown[_MOST_SHOWN:] = [f"and {len(shown) - _MOST_SHOWN} more"]
    message = f"{finding.message} See {', '.join(shown)}."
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
