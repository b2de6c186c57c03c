"""The options that choose Spark's versions and pin its settings."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

from sparkfit.base.errors import UsageError, checked
from sparkfit.base.options import OptionSet, PathName, option
from sparkfit.base.redaction import redacted

SPARK = "Spark"
# These cannot be pinned, because the launcher sets them from other options.
_NOT_SETTINGS = {
    "spark.master": "Use --master.",
    "spark.local.dir": "Use --scratch.",
    "spark.submit.deployMode": "The driver runs where the job is started.",
    "spark.authenticate.secret": "Put it in a file, and name that in SPARKFIT_SECRET_FILE.",
}


def _pins(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else list(given)
        for text in texts:
            if "=" not in checked(text, "An item of set", str):
                raise UsageError(f"--set {redacted(text)!r} has no value. Write --set KEY=VALUE.")
        given = dict(text.split("=", 1) for text in texts)
    pins = {}
    for name, value in given.items():
        key = checked(name, "A key of set", str).strip()
        if not key.startswith("spark."):
            raise UsageError(f"--set {key!r}: Spark ignores keys that do not begin with `spark.`.")
        if key in _NOT_SETTINGS:
            raise UsageError(f"--set cannot take {key}. {_NOT_SETTINGS[key]}")
        checked(value, f"The value of {key}", str, bool, Number, os.PathLike)
        pins[key] = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return pins


@dataclass(frozen=True, kw_only=True)
class PluginOptions(OptionSet):
    rapids_jar: PathName | None = option(
        SPARK, "FILE", "The plugin. Default: Spark fetches it.", places_job=True
    )
    set: Mapping[str, object] | Iterable[str] | None = option(
        SPARK, "KEY=VALUE", "Pins a Spark setting; the rest is planned around it.", parse=_pins
    )

    @property
    def pins(self) -> dict[str, str]:
        return _pins(self.set or {})


@dataclass(frozen=True, kw_only=True)
class SparkOptions(PluginOptions):
    stack: str | None = option(SPARK, "current|nvidia-image", "The software. Default: current.")
    spark_version: str | None = option(SPARK, "VERSION", "Overrides the stack's.")
    rapids_version: str | None = option(SPARK, "VERSION", "Overrides the stack's.")
