"""Text that is only partly known, and the limits on making it.

A gap stands for what cannot be known without running the script, and carries the cause. It is
fenced by NULs, which no shell string can hold, and has no blank or `=` in it, so it passes through
concatenation and word splitting like any other text.
"""

import re
from dataclasses import dataclass

from sparkfit.errors import UsageError
from sparkfit.units import KIB, human

# Assumed: about a second of work. NVIDIA's longest script takes a sixtieth of it.
MAX_STEPS = 400_000
MAX_VALUE_LENGTH = 128 * KIB  # documented: Linux refuses a longer argument (MAX_ARG_STRLEN)
_CHARACTERS_PER_STEP = 16
_GAP = re.compile("\0([0-9a-f]*)\0")


def gap(cause: str) -> str:
    return f"\0{cause.encode().hex()}\0"


def is_known(text: str) -> bool:
    return "\0" not in text


def first_gap(text: str) -> str:
    match = _GAP.search(text)
    return match[0] if match else ""


def cause_of(text: str) -> str:
    return bytes.fromhex(first_gap(text).strip("\0")).decode()


def fill(text: str, filler: str = "") -> str:
    return _GAP.sub(filler, text)


def shorten(source: str) -> str:
    """`source` as a message quotes it."""
    line = " ".join(source[:200].split())
    return line if len(line) <= 60 else line[:57] + "..."


@dataclass
class Budget:
    """Bounds the time and memory that one script can take, whatever it holds."""

    name: str
    steps: int = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise UsageError(
                f"{self.name} takes over {MAX_STEPS:,} steps to read, the limit for a script. "
                "Give only the part that sets up and calls spark-submit."
            )

    def hold(self, text: str) -> str:
        if len(text) > MAX_VALUE_LENGTH:
            raise UsageError(
                f"{self.name} builds a value of over {human(MAX_VALUE_LENGTH)}, the limit for one "
                "word. Give only the part that sets up and calls spark-submit."
            )
        self.spend(1 + len(text) // _CHARACTERS_PER_STEP)
        return text
