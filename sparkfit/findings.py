"""What every check returns."""

from dataclasses import dataclass
from typing import Literal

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

    @property
    def ok(self) -> bool:
        """True unless a finding is an error; warnings pass."""
        return all(finding.severity != "error" for finding in self.findings)
