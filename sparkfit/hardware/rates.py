"""Where `sparkfit calibrate` keeps this machine's rates, so that plans find them."""

import os
from pathlib import Path

from sparkfit.hardware.profiles import load_hardware


def default_profile(machine: str) -> Path:
    """One file for each host name, as a home folder may be shared between machines."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return Path(folder, "sparkfit", f"{machine.replace('/', '_')}.toml")


def saved_rates(machine: str) -> dict[str, float]:
    path = default_profile(machine)
    return load_hardware(path).rates if os.access(path, os.F_OK) else {}
