"""Finds the root cause in the Java and Python stack traces of a Spark process or job."""

import re

_THROWN = re.compile(r"\b(?:[a-z][\w$]*\.)*[A-Z][\w$]*(?:Exception|Error)(?:: \S.*|$)")
_FATAL = re.compile(r"\bERROR\b|^Exception in thread|^Traceback")
_NEXT_ENTRY = re.compile(r"\d\d/\d\d/\d\d |Traceback")
_LAUNCH = re.compile(r"Unrecognized|Invalid|Error:|Could not reserve|Too small|Initial heap")
_MAX_LENGTH = 500


def root_cause(text: str, *, is_log: bool = True) -> str:
    """The innermost exception of the first failure in a log, or in the text of an exception.

    Failing that, it is the JVM's complaint about its options, the first error, or the last line.
    """
    lines = [line[:_MAX_LENGTH].rstrip() for line in text.splitlines() if line.strip()]
    # A log may have stack traces that Spark only warned of and survived, before its first error.
    fatal = (number for number, line in enumerate(lines) if not is_log or _FATAL.search(line))
    start, cause = next(fatal, len(lines)), ""
    for line in lines[start:]:
        if cause and is_log and _NEXT_ENTRY.match(line):
            break
        # Py4J puts a colon before the Java exception. Python puts nothing before its own, but in a
        # log such a line may be a later and unrelated failure.
        chained = line.startswith(("Caused by", ": ")) or not is_log
        inner = chained and _THROWN.match(line.removeprefix("Caused by").removeprefix(": "))
        if thrown := inner or (not cause and not line[0].isspace() and _THROWN.search(line)):
            cause = thrown[0]
    complaint = next(filter(_LAUNCH.match, lines), "") or "".join(lines[start : start + 1])
    return cause or complaint or (lines[-1].strip() if lines else "its log is empty")
