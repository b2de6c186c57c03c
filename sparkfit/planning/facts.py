"""Reads all that a plan rests on: the machines, the data, and the Spark that is installed."""

from dataclasses import dataclass
from typing import Any

from sparkfit.base.findings import Finding
from sparkfit.launch.layers import site_defaults
from sparkfit.launch.runtime import installed_spark
from sparkfit.planning.options import Options
from sparkfit.platforms.platform import Target


@dataclass(frozen=True)
class Facts:
    options: Options
    target: Target
    data: Any  # Its size, in the form that the kind of job takes.
    notes: list[Finding]  # about the data
    site: dict[str, str]  # the site's spark-defaults.conf
    installed_spark: str | None


def gather(options: Options, timeout: float = 60) -> Facts:
    """`timeout` bounds the wait for a cluster to say what it has."""
    options.refuse_other_jobs()
    target = options.target(timeout)
    data, notes = options.kind.read_input(options, target.hardware.is_here)
    return Facts(options, target, data, notes, site_defaults(), installed_spark())
