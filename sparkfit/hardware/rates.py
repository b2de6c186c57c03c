"""Finds the rates that `sparkfit calibrate` saved for this machine, so that plans can use them."""

import os
from pathlib import Path

from sparkfit.hardware.profiles import load_hardware


def default_profile(machine: str) -> Path:
    """Return the path for this host's profile. Hosts may share a home, so each has its own."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return Path(folder, "sparkfit", f"{machine.replace('/', '_')}.toml")


def saved_rates(machine: str) -> dict[str, float]:
    path = default_profile(machine)
    return load_hardware(path).rates if os.access(path, os.F_OK) else {}
