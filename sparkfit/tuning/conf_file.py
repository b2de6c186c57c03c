"""Advice as a conf file."""

from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_text
from sparkfit.spark import Conf
from sparkfit.spark.properties import parse_properties, property_line
from sparkfit.tuning.advice import Advice

_HEADER = "# Written by `sparkfit tune`. These go after the run's own settings.\n"


def save(advice: Advice, ran_with: Conf, path: Path) -> None:
    """Only an earlier file of this kind is replaced: the user's own has other settings too."""
    earlier = {}
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(_HEADER)) != _HEADER.encode():
                raise UsageError(
                    f"{path} exists, and `sparkfit tune` did not write it. Only the changes are "
                    "saved, so name a new file, and append that to your own."
                )
        earlier = parse_properties(read_text(path))
    blocks = [_HEADER]
    for key, value in earlier.items():  # The new advice builds on those that the run followed.
        if ran_with.values.get(key) == value and key not in advice.conf:
            blocks.append(f"# From an earlier round\n{property_line(key, value)}\n")
    for key, value in advice.conf.items():
        ids = dict.fromkeys(each.id for each in advice.findings if key in each.changes)
        blocks.append(f"# For: {', '.join(ids)}\n{property_line(key, value)}\n")
    path.write_text("\n".join(blocks), encoding="utf-8")
