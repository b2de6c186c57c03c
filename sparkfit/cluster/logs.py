"""The one line of a Spark process's log that says why it ended."""

import re

_THROWN = re.compile(r"(?:[a-z][\w$]*\.)*[A-Z][\w$]*(?:Exception|Error)(?:: \S.*|$)")
_LAUNCH = re.compile(r"^(?:Unrecognized|Invalid|Error:|Could not reserve|Too small|Initial heap).*")
_MAX_LENGTH = 400


def root_cause(log: str) -> str:
    """The innermost cause of the first failure, else the JVM's complaint, else the last line."""
    lines = [line.rstrip() for line in log.splitlines() if line.strip()]
    # Stack traces that follow a warning are ones that Spark survived.
    fatal = re.compile(r"\bERROR\b|^Exception in thread|^Traceback")
    start = next((n for n, line in enumerate(lines) if fatal.search(line)), 0)
    cause = ""
    for line in lines[start:]:
        if cause and re.match(r"\d\d/\d\d/\d\d |Traceback", line):
            break
        thrown = None if line[0].isspace() else _THROWN.search(line)
        if thrown and (not cause or line.startswith(("Caused by", ": "))):
            cause = thrown[0]
    launch = next(filter(_LAUNCH.match, lines), "")
    return (cause or launch or (lines[-1].strip() if lines else "its log is empty"))[:_MAX_LENGTH]
