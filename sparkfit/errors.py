"""The errors that sparkfit raises. Each message names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches

from sparkfit.findings import Finding


class SparkfitError(Exception):
    """A plan does not fit, a check failed or a job failed. The CLI exits with 1."""

    def __init__(self, message: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)

    @classmethod
    def raise_for(cls, findings: Iterable[Finding]) -> None:
        """Raise if any of `findings` is an error."""
        if errors := [each for each in findings if each.severity == "error"]:
            raise cls("\n".join(f"{each.message} {each.fix}".strip() for each in errors), errors)


class UsageError(SparkfitError):
    """Bad usage or unreadable input. The CLI exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the near matches."""
    by_lower = {choice.lower(): choice for choice in known}
    near = [choice for choice in by_lower if name.lower() in choice][:5]
    near = near or get_close_matches(name.lower(), by_lower, n=3, cutoff=0.6)
    if near:
        hint = f"Did you mean {' or '.join(by_lower[choice] for choice in near)}?"
    else:
        hint = f"Choose from: {', '.join(by_lower.values())}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")
