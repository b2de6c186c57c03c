"""The one parser of version numbers."""

from __future__ import annotations

import re
from functools import lru_cache


@lru_cache(maxsize=1024)
def version(text: str) -> tuple[int, ...]:
    """The first three numbers in `text`, to compare. A vendor's suffix (-amzn-1) is dropped."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text)[:3]))


def java_major(text: str) -> int:
    """Java's major version: 17 for 17.0.15, and 8 for 1.8.0_452."""
    return version(re.sub(r"^1\.", "", text))[0]
