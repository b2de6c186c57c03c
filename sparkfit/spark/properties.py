"""Reads and writes Java properties, the format of spark-defaults.conf."""

import re
from collections.abc import Iterator

from sparkfit.base.errors import UsageError

# Java skips a line that holds only a backslash. javaproperties would join a comment to it.
_STRAY_BACKSLASH = re.compile(r"([ \t\f]*\\(\r\n?|\n))+")
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", "\f": r"\f", "\\": r"\\"}


def parse_properties(text: str) -> dict[str, str]:
    """Return what `java.util.Properties` loads from `text`. Spark then trims each value."""
    return {key: value for key, value, _ in _entries(text)}


def property_lines(text: str) -> dict[str, int]:
    """Return the line on which each key gets its value."""
    return {key: line for key, _, line in _entries(text)}


def _entries(text: str, line: int = 1) -> Iterator[tuple[str, str, int]]:
    """Yield each key with its value and its line. `text` starts at `line`."""
    import javaproperties  # It is slow to import, and `generate` does not need it.

    try:
        for element in javaproperties.parse(text):
            if stray := _STRAY_BACKSLASH.match(element.source):
                yield from _entries(element.source[stray.end() :], line)
            elif isinstance(element, javaproperties.KeyValue):
                yield element.key, element.value, line
            line += len(re.findall(r"\r\n?|\n", element.source))
    except javaproperties.InvalidUEscapeError:
        raise UsageError(
            f"line {line}: \\u starts an escape of four hex digits, so Spark cannot load this "
            "file. Write each backslash twice."
        ) from None


def property_line(key: str, value: str) -> str:
    """Return one line, without its line end, that Java reads back as this key and value.

    People edit these files, so only what must be is escaped. The javaproperties package would
    put a backslash before every `:` and `=`.
    """
    text = re.sub(r"^[ =:]", r"\\\g<0>", "".join(map(_escape, value)))
    return f"{written_key(key)}{' ' if key else '='}{text}"


def written_key(key: str) -> str:
    return re.sub(r"[ =:#!]", r"\\\g<0>", "".join(map(_escape, key)))


def _escape(char: str) -> str:
    if char in _ESCAPES or char.isprintable():
        return _ESCAPES.get(char, char)
    # Java writes a character above U+FFFF as two escapes.
    return "\\u" + char.encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")
