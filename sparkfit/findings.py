"""What every check returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning", "info"]
_Keys = tuple[str, ...]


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
    """

    id: str
    severity: Severity
    message: str
    fix: str = ""
    settings: tuple[str, ...] = ()

    @classmethod
    def error(cls, id: str, message: str, fix: str = "", settings: _Keys = ()) -> "Finding":
        """Make a finding that fails the check."""
        return cls(id, "error", message, fix, settings)

    @classmethod
    def warning(cls, id: str, message: str, fix: str = "", settings: _Keys = ()) -> "Finding":
        """Make a finding that the user should act on, but that passes."""
        return cls(id, "warning", message, fix, settings)

    @classmethod
    def info(cls, id: str, message: str, fix: str = "", settings: _Keys = ()) -> "Finding":
        """Make a finding that only informs."""
        return cls(id, "info", message, fix, settings)


@dataclass(frozen=True)
class Report:
    """The result of a dry run: `findings` has the errors first, and `ok` is the verdict."""

    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Report":
        """Make a report that has each finding once, errors first."""
        order = get_args(Severity)
        return cls(tuple(sorted(dict.fromkeys(findings), key=lambda f: order.index(f.severity))))

    @property
    def ok(self) -> bool:
        """Whether the check passed, which it does unless a finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)
