"""Java properties, the format of spark-defaults.conf."""

import re
from collections.abc import Iterator

from sparkfit.errors import UsageError

_BLANKS = " \t\f"
_ENTRY = re.compile(r"((?:\\.|[^\\ \t\f=:])*+)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_ESCAPES = {char: "\\" + letter for letter, char in _CONTROLS.items()} | {"\\": "\\\\"}


def parse_properties(text: str) -> dict[str, str]:
    """What `java.util.Properties` loads from `text`. Spark then trims each value."""
    return {key: value for _, key, value in property_entries(text)}


def property_entries(text: str) -> Iterator[tuple[int, str, str]]:
    """Each entry's line number, key and value, in order, repeated keys included."""
    pieces: list[str] = []
    start = 0
    for number, raw in enumerate([*re.split(r"\r\n|[\r\n]", text), ""], 1):
        line = raw.lstrip(_BLANKS)
        if not pieces:
            start = number
            if line in ("", "\\") or line[0] in "#!":
                continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            pieces.append(line[:-1])
            continue
        entry = _ENTRY.match("".join(pieces) + line)
        assert entry
        pieces.clear()
        yield start, _unescape(entry[1], start), _unescape(entry[2], start)


def property_line(key: str, value: str) -> str:
    """One line, without its line end, that `parse_properties` reads back as `{key: value}`."""
    name = re.sub(r"[ =:#!]", r"\\\g<0>", _escape(key))
    text = re.sub(r"^[ =:]", r"\\\g<0>", _escape(value))
    return f"{name}{' ' if name else '='}{text}"


def _unescape(text: str, line: int) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1] == "u":
            raise UsageError(
                f"line {line}: \\u starts an escape of four hex digits, so Spark cannot load this "
                "file. Write each backslash twice."
            )
        return chr(int(match[1][1:], 16)) if match[1][1:] else _CONTROLS.get(match[1], match[1])

    units = re.sub(r"\\(u[0-9a-fA-F]{4}|.)", replace, text, flags=re.DOTALL)
    # Java writes a character above U+FFFF as two escapes; the round trip joins them.
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _escape(text: str) -> str:
    return "".join(
        _ESCAPES.get(char)
        or (
            char
            if char.isprintable()
            else "\\u" + char.encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")
        )
        for char in text
    )
