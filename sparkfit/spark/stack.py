"""The software versions that a job runs on, and the one parser of version numbers."""

import re
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Stack:
    """Software versions that suit one another. The plugin's fields are None on CPUs."""

    name: str
    spark: str
    scala: str
    java: int
    rapids: str | None = None
    cuda: str | None = None
    min_driver: str | None = None
    jars: tuple[str, ...] = ()  # Maven coordinates
    plugin_sparks: tuple[str, ...] = ()  # the Spark releases that the plugin starts on
    reason: str = ""

    @property
    def prebuilt(self) -> bool:
        """Whether the job runs in somebody else's image, which has all the software."""
        return self.name != "current"


@cache
def version(text: str) -> tuple[int, ...]:
    """The first three numbers in `text`, to compare. A vendor's suffix (-amzn-1) is dropped."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text)[:3]))


def java_major(text: str) -> int:
    """Java's major version: 17 for 17.0.15, and 8 for 1.8.0_452."""
    return version(text.removeprefix("1."))[0]
