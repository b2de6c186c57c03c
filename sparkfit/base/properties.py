"""Reads and writes Java properties, the format of spark-defaults.conf."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sparkfit.base.errors import UsageError

# A line is a comment, or else an entry, which a backslash at its end continues.
_LINE = re.compile(r"(?:[ \t\f]|\\\n)*(?:[#!].*|((?:\\[\s\S]|[^\\\n])*))\n")
_ENTRY = re.compile(r"((?:\\.|[^\\ \t\f=:])*)[ \t\f]*[=:]?[ \t\f]*(.*)")
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", "\f": r"\f", "\\": r"\\"}
_UNESCAPES = {escape: char for char, escape in _ESCAPES.items()}


def parse_properties(text: str) -> dict[str, str]:
    """Return what `java.util.Properties` loads from `text`. Spark then trims each value."""
    return {key: value for key, value, _ in _entries(text)}


def property_lines(text: str) -> dict[str, int]:
    """Return the line on which each key gets its value."""
    return {key: line for key, _, line in _entries(text)}


def _entries(text: str) -> Iterator[tuple[str, str, int]]:
    line = 1
    for match in _LINE.finditer(re.sub(r"\r\n?", "\n", text) + "\n\n"):
        if match[1]:
            key, value = _ENTRY.findall(re.sub(r"\\\n[ \t\f]*|(\\.)", r"\1", match[1]))[0]
            yield _unescaped(key, line), _unescaped(value, line), line
        line += match[0].count("\n")


def _unescaped(text: str, line: int) -> str:
    def meant(match: re.Match[str]) -> str:
        if match[0] == r"\u":
            raise UsageError(
                f"line {line}: \\u starts an escape of four hex digits, so Spark cannot load this "
                "file. Write each backslash twice."
            )
        if match[1]:
            return bytes.fromhex(match[1].replace(r"\u", "")).decode("utf-16-be", "surrogatepass")
        return _UNESCAPES.get(match[0], match[0][1])

    return re.sub(r"((?:\\u[0-9a-fA-F]{4})+)|\\.", meant, text)


def property_line(key: str, value: str) -> str:
    """Return one line, without its line end, that Java reads back as this key and value.

    People edit these files, so only what must be is escaped.
    """
    name = re.sub(r"[ =:#!]", r"\\\g<0>", "".join(map(_escape, key)))
    text = re.sub(r"^[ =:]", r"\\\g<0>", "".join(map(_escape, value)))
    return f"{name}{' ' if key else '='}{text}"


def _escape(char: str) -> str:
    if char in _ESCAPES or char.isprintable():
        return _ESCAPES.get(char, char)
    # Java writes a character above U+FFFF as two escapes.
    return re.sub("(....)", r"\\u\1", char.encode("utf-16-be", "surrogatepass").hex())
