"""What every check returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    """One verdict: a stable id, what is so (with the numbers), and what to do about it."""

    id: str
    severity: Severity
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Report":
        """Each finding once, errors first."""
        order = get_args(Severity)
        return cls(tuple(sorted(dict.fromkeys(findings), key=lambda f: order.index(f.severity))))

    @property
    def ok(self) -> bool:
        """True unless a finding is an error; warnings pass."""
        return all(finding.severity != "error" for finding in self.findings)
