"""The secret with which a standalone cluster lets its own processes in."""

from __future__ import annotations

import os
from pathlib import Path
from secrets import token_hex
from typing import Dict

from sparkfit.base.errors import UsageError

SECRET_VARIABLE = "SPARKFIT_SECRET_FILE"
SECRET_KEY = "spark.authenticate.secret"
_LONGEST = 2**16
Secret = Dict[str, str]  # It is kept as the settings that give it to Spark.


def given_secret() -> Secret:
    """The settings for the secret in the file that SPARKFIT_SECRET_FILE names, if any."""
    name = os.environ.get(SECRET_VARIABLE)
    if not name:
        return {}
    try:
        with Path(name).open("rb") as file:
            raw = file.read(_LONGEST)
    except OSError as error:
        raise UsageError(f"Cannot read {SECRET_VARIABLE}, {name}: {error.strerror}.") from None
    secret = raw.strip().decode(errors="replace")
    if not (secret and secret.isprintable() and len(raw) < _LONGEST):
        raise UsageError(
            f"{SECRET_VARIABLE}: {name} must hold the cluster's secret as one line of UTF-8, "
            "with no byte order mark. Make one with: openssl rand -hex 32"
        )
    return _settings(secret)


def new_secret() -> Secret:
    """The settings for a cluster that lasts for one job. Without them any user could run code."""
    return _settings(token_hex(32))


def passed_on(settings: Secret, private: Path) -> dict[str, str]:
    """The environment that gives the secret of these settings to another launcher."""
    (private / "secret").write_text(settings[SECRET_KEY])
    return {SECRET_VARIABLE: str(private / "secret")}


def _settings(secret: str) -> Secret:
    return {"spark.authenticate": "true", SECRET_KEY: secret}
