"""Finds the rates that `sparkfit calibrate` saved for this machine, so that plans can use them."""

import os
from dataclasses import replace
from pathlib import Path

from sparkfit.hardware.model import Hardware
from sparkfit.hardware.profiles import load_hardware


def default_profile(machine: str) -> Path:
    """Return the path for this host's profile. Hosts may share a home, so each has its own."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return Path(folder, "sparkfit", f"{machine.replace('/', '_')}.toml")


def calibrated(here: Hardware) -> Hardware:
    """This machine with its saved rates, and with its saved disk speed unless it has another."""
    if not os.access(path := default_profile(here.name), os.F_OK):
        return here
    saved = load_hardware(path)
    speed = saved.nodes[0].disk_speed
    nodes = tuple(replace(node, disk_speed=node.disk_speed or speed) for node in here.nodes)
    return replace(here, nodes=nodes, rates=saved.rates)
