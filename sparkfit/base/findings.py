"""What every check returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Literal

    Severity = Literal["error", "warning", "info"]
    Changes = Mapping[str, str | None]  # the new value of each setting, or None to remove it
else:  # The launcher loads this module on Python 3.7, which has neither form.
    Severity, Changes = str, Mapping


@dataclass(frozen=True)
class Finding:
    """One result of a check.

    Attributes:
        id: The kind of finding, such as `too-few-cores`. Programs may rely on it, and
            docs/findings.md lists them all.
        severity: An `error` fails the check; a `warning` or an `info` does not.
        message: What was found, with the numbers. It is for people, and its wording may change.
        fix: What to do about it, or "" if nothing needs doing.
        settings: The Spark settings whose values led to it, if there are any.
        places: Where a config has those settings, each as `file:line`.
        changes: The fix as data, if it is only to set or remove (None) some settings.
    """

    id: str
    severity: Severity
    message: str
    fix: str = ""
    settings: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    changes: dict[str, str | None] = field(default_factory=dict, hash=False)

    @classmethod
    def error(cls, id: str, message: str, fix: str = "", settings: tuple[str, ...] = ()) -> Finding:
        """Make a finding that fails the check."""
        return cls(id, "error", message, fix, settings)

    @classmethod
    def warning(
        cls, id: str, message: str, fix: str = "", settings: tuple[str, ...] = ()
    ) -> Finding:
        """Make a finding that the user should act on, but that passes."""
        return cls(id, "warning", message, fix, settings)

    @classmethod
    def info(cls, id: str, message: str, fix: str = "", settings: tuple[str, ...] = ()) -> Finding:
        """Make a finding that only informs."""
        return cls(id, "info", message, fix, settings)


def mended_by(finding: Finding, changes: Changes, note: str = "") -> Finding:
    """Give a finding the fix that makes these changes. Without any, it keeps the fix it has."""
    fix = f"{advice(changes)} {note}".strip()
    return replace(finding, fix=fix, changes=dict(changes)) if changes else finding


def listed(items: Sequence[str]) -> str:
    """Items as a phrase: "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def advice(changes: Changes) -> str:
    """Changes as a sentence: "Set a=1 and b=2, and remove c."."""
    verbs = {
        "set": [f"{key}={value}" for key, value in changes.items() if value is not None],
        "remove": [key for key, value in changes.items() if value is None],
    }
    text = ", and ".join(f"{verb} {listed(keys)}" for verb, keys in verbs.items() if keys)
    return f"{text[:1].upper()}{text[1:]}."


@dataclass(frozen=True)
class Report:
    """The result of a dry run: `findings` has the errors first, and `ok` is the verdict."""

    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Report:
        """Make a report that has each finding once, errors first."""
        order = ("error", "warning", "info")
        return cls(tuple(sorted(dict.fromkeys(findings), key=lambda f: order.index(f.severity))))

    @property
    def ok(self) -> bool:
        """Whether the check passed, which it does unless a finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)
