"""Why a Spark process could not start, or ended."""

import re

from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding

_THROWN = re.compile(r"\b(?:[a-z][\w$]*\.)*[A-Z][\w$]*(?:Exception|Error)(?:: \S.*|$)")
_FATAL = re.compile(r"\bERROR\b|^Exception in thread|^Traceback")
_NEXT_ENTRY = re.compile(r"\d\d/\d\d/\d\d |Traceback")
_LAUNCH = re.compile(r"Unrecognized|Invalid|Error:|Could not reserve|Too small|Initial heap")
_MAX_LENGTH = 500


def failure(id: str, message: str, fix: str) -> SparkfitError:
    """An error that a check can also report as a finding."""
    return SparkfitError(f"{message} {fix}", [Finding(id, "error", message, fix)])


def root_cause(log: str) -> str:
    """The innermost cause of the first failure, else the JVM's complaint, else the last line."""
    lines = [line[:_MAX_LENGTH].rstrip() for line in log.splitlines() if line.strip()]
    # Stack traces that follow a warning are ones that Spark survived.
    start = next((n for n, line in enumerate(lines) if _FATAL.search(line)), len(lines))
    cause = ""
    for line in lines[start:]:
        if cause and _NEXT_ENTRY.match(line):
            break
        thrown = None if line[0].isspace() else _THROWN.search(line)
        # Py4J starts the Java exception's line with a colon.
        if thrown and (not cause or line.startswith(("Caused by", ": "))):
            cause = thrown[0]
    complaint = next(filter(_LAUNCH.match, lines), "") or "".join(lines[start : start + 1])
    return cause or complaint or (lines[-1].strip() if lines else "its log is empty")
