"""Advice as a conf file."""

from pathlib import Path

from sparkfit.diagnose.tuning.advice import Advice
from sparkfit.errors import UsageError
from sparkfit.spark.properties import property_line

_HEADER = "# Written by `sparkfit tune`. These go after the run's own settings.\n"


def save(advice: Advice, path: Path) -> None:
    """Only an earlier file of this kind is replaced: the user's own has other settings too."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(_HEADER)) != _HEADER.encode():
                raise UsageError(
                    f"{path} exists, and `sparkfit tune` did not write it. Only the changes are "
                    "saved, so name a new file, and append that to your own."
                )
    blocks = [_HEADER]
    for key, value in advice.conf.items():
        ids = dict.fromkeys(each.id for each in advice.findings if key in each.changes)
        blocks.append(f"# For: {', '.join(ids)}\n{property_line(key, value)}\n")
    path.write_text("\n".join(blocks), encoding="utf-8")
