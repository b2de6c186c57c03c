"""Where data is: a path on this machine, or a URL on another file system."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sparkfit.errors import UsageError


def is_url(location: str | None) -> bool:
    return bool(location and re.match(r"(?!file:)[A-Za-z][\w+.-]*://", location))


def absolute(location: str) -> str:
    """A URL as it is, and anything else as an absolute path."""
    if "\0" in location:
        raise UsageError(f"{location!r} is not a path: it holds a NUL. Check it.")
    if is_url(location):
        return location
    path = unquote(urlsplit(location).path) if location.startswith("file:/") else location
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (links stay as named)


def local_path(location: str) -> Path | None:
    """The real path that `location` names, or None for a URL."""
    return None if is_url(location) else Path(os.path.realpath(absolute(location)))


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
