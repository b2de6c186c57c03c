"""Advice as a conf file."""

from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_text
from sparkfit.base.properties import parse_properties, property_line
from sparkfit.spark import Conf
from sparkfit.tuning.advice import Advice

_HEADER = "# Written by `sparkfit tune`. These go after the run's own settings.\n"


def save(advice: Advice, ran_with: Conf, path: Path) -> None:
    """Write the changes. Only a file that `tune` wrote is replaced: others hold more settings."""
    text = read_text(path) if path.is_file() else ""
    if text and not text.startswith(_HEADER):
        raise UsageError(
            f"{path} exists, and `sparkfit tune` did not write it. Only the changes are saved, so "
            "name a new file, and append that to your own."
        )
    blocks = [_HEADER]
    # The new advice builds on the earlier changes that the run followed.
    for key, value in parse_properties(text).items():
        if ran_with.values.get(key) == value and key not in advice.conf:
            blocks.append(f"# From an earlier round\n{property_line(key, value)}\n")
    for key, value in advice.conf.items():
        ids = dict.fromkeys(each.id for each in advice.findings if key in each.changes)
        blocks.append(f"# For: {', '.join(ids)}\n{property_line(key, value)}\n")
    path.write_text("\n".join(blocks), encoding="utf-8")
