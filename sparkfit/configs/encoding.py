"""Reads scripts and conf files as they are saved, and reports what bash or Spark would misread.

Neither program detects an encoding or skips a byte-order mark, and bash does not accept Windows
line ends. Repairing such a file on the way in would pass a job that cannot start.
"""

import re
import shlex
from pathlib import Path

from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.configs.origins import located

BOM = "\ufeff"
_DOS2UNIX = "Run: dos2unix {0}"  # It also removes a byte-order mark.
# Each fault is a pattern, what it causes, and the command that repairs it.
_UTF16 = (
    "\0",
    "has NUL bytes, so it is UTF-16 or not text at all, and neither bash nor Spark can read it",
    "Run: iconv -f UTF-16 -t UTF-8 {0} >{0}.utf8 && cat {0}.utf8 >{0}",
)
_CRLF = (
    r"(?m)^(?![ \t]*+#(?!!)).*\r$",  # It is harmless after a comment other than the `#!` line.
    "has CRLF line ends, and bash takes the carriage return as part of the command",
    _DOS2UNIX,
)
_SCRIPT_BOM = (f"^{BOM}", "starts with a byte-order mark, so bash fails on line 1", _DOS2UNIX)
_CONF_BOM = (
    rf"^{BOM}[ \t\f]*[^\s#!]",  # It is harmless before a comment or a blank line.
    "starts with a byte-order mark, so Spark drops the setting on line 1",
    _DOS2UNIX,
)


def read_verbatim(path: Path) -> str:
    return verbatim(read_bytes(path))


def verbatim(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


def check_encoding(path: Path, text: str, is_script: bool) -> list[Finding]:
    """Return an error if the way `text` was saved changes what bash or Spark gets from it."""
    for pattern, cause, fix in (_UTF16, _CRLF, _SCRIPT_BOM) if is_script else (_UTF16, _CONF_BOM):
        if found := re.search(pattern, text):
            name, line = shlex.quote(str(path)), text.count("\n", 0, found.start()) + 1
            finding = Finding.error("file-encoding", f"{path} {cause}.", fix.format(name))
            return [located(finding, [f"{path}:{line}"])]
    return []
