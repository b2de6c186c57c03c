"""Finds the root cause in the Java and Python stack traces of a Spark process or job."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Tuple

from sparkfit.base.redaction import redacted

_THROWN = re.compile(r"(?<![\w$.])(?:[\w$]+\.)*(?:[A-Z][\w$]*)?(?:Exception|Error)(?=: |:?$)")
# The line that ends a Python traceback, whatever the class is called.
_RAISED = re.compile(r"[A-Za-z_][\w.]*(: |$)")
_JAVA_FRAME = re.compile(r"\bat [\w$./<>@-]+\(|\.\.\. \d+ (more|common frames)")
_FRAME_CLASS = re.compile(r"\bat (?:[\w.@-]*/+)*([\w$.]+)\.[\w$<>]+\(")
_RUNTIME = re.compile(r"^(javax?|jdk|sun|scala)\.|\b(google\.common|apache\.(http|commons))\.")
_MOST_RUNTIME_FRAMES = 30
_PYTHON_FRAME = re.compile(r'File ".*", line \d|(^|\s)(raise|except) [\w.(]')
# Airflow puts "INFO - " before each line that it passes on, so that form starts no entry.
LOG_ENTRY = re.compile(r"(?<!: )\b(INFO|WARN|ERROR|DEBUG)\b(?! - )")
_TRACEBACK = "Traceback (most"
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct cause")
_FATAL = re.compile(r"\bERROR\b|^Exception in thread|^Traceback")
_LAUNCH = re.compile(r"Unrecognized|Invalid|Error:|Could not reserve|Too small|Initial heap")
_MAX_LINE = 2000
_MAX_LENGTH = 500

Line = Tuple[int, str]  # its number, and its text


def failure_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that tell of the failure that `lines` start with, without its stack frames."""
    started = in_python = after_frame = False
    for number, whole in lines:
        line = whole[:_MAX_LINE].rstrip()
        frame = _JAVA_FRAME.search(line)
        # Some tools put an exception and its frames on one line.
        if started and frame and not _THROWN.search(line[: frame.start()].rstrip()):
            after_frame = True
        elif started and LOG_ENTRY.search(line):
            # Python's output and the JVM's are separate streams, which may interleave.
            if not in_python:
                return
        elif line and "Suppressed: " not in line and not (started and _PYTHON_FRAME.search(line)):
            thrown, traceback = _THROWN.search(line), _TRACEBACK in line
            if after_frame and (thrown or traceback) and "Caused by" not in line:
                return
            in_python = traceback or (in_python and not thrown)
            started, after_frame = True, False
            yield number, line


def deepest(failure: Iterable[Line]) -> Line | None:
    """The innermost exception among a failure's lines, from its class name on."""
    found, in_python = None, False
    for number, line in failure:
        if found and _CHAINED.search(line):  # Python prints the cause first, and Java last.
            break
        thrown = [*_THROWN.finditer(line)]
        if in_python and _RAISED.match(line):
            found, in_python = (number, line), False
        elif thrown:
            # "Error: " within a message is no class, so a name with a package counts for more.
            inner = [each for each in thrown if "." in each[0]] or thrown[:1]
            found, in_python = (number, line[inner[-1].start() :]), False
        in_python |= _TRACEBACK in line
    return found


def throwers(exception: Line, lines: Iterable[Line]) -> list[str]:
    """The class of an exception in `lines`, and that of its first frame outside the runtime.

    The frames below that one only called it, so they say nothing of whose fault it is.
    """
    number, text = exception
    below = islice((line for at, line in lines if at >= number), _MOST_RUNTIME_FRAMES)
    trace = "\n".join(below).partition(text[:_MAX_LENGTH])[2]
    trace = re.split(r"\n(?![^\n]*\bat \S+\()", trace, maxsplit=1)[0]
    callers = (name for name in _FRAME_CLASS.findall(trace) if not _RUNTIME.search(name))
    return [text.partition(":")[0], *islice(callers, 1)]


def root_cause(text: str, *, is_log: bool = True) -> str:
    """The innermost exception of the first failure in a log, or in the text of an exception.

    Failing that, it is the JVM's complaint about its options, the first error, or the last line.
    """
    lines = [line for line in redacted(text).splitlines() if line.strip()]
    # A log may have stack traces that Spark only warned of and survived, before its first error.
    starts = [at for at, line in enumerate(lines) if _FATAL.search(line)] if is_log else [0]
    for start in starts:
        found = deepest(failure_lines((at, lines[at]) for at in range(start, len(lines))))
        if found:
            return found[1][:_MAX_LENGTH]
    complaints = [*filter(_LAUNCH.match, lines), *(lines[at] for at in starts if is_log)]
    return [*complaints, *lines[-1:], "its log is empty"][0].strip()[:_MAX_LENGTH]
