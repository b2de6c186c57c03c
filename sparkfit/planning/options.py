"""The planning options, as the command line and `sparkfit.plan` take them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from sparkfit.errors import UsageError, unknown
from sparkfit.hardware import values
from sparkfit.hardware.model import Hardware
from sparkfit.hardware.resolve import resolve_hardware
from sparkfit.locations import absolute
from sparkfit.model.plan import Manager, Paths

DEFAULT_FREQUENCY_LIMIT = 15

_CHOICES = {
    "job": ("builtin", "nvidia"),
    "backend": ("arrow", "sql"),
    "format": ("binary", "parquet"),
    "manager": get_args(Manager),
}
_WHAT_TO_RUN = (
    *("dataset", "frequency_limit", "job", "backend", "seed", "format", "skip_bad_rows"),
    *("stack", "spark_version", "rapids_version", "manager", "set"),
)
# Options of their own say these, and the scripts pass them on.
_NOT_SETTINGS = {
    "spark.master": "Use --master.",
    "spark.local.dir": "Use --scratch.",
    "spark.submit.deployMode": "The driver runs where the job is started.",
    "spark.authenticate.secret": "Put it in a file, and name that in SPARKFIT_SECRET_FILE.",
}


@dataclass(frozen=True)
class Options:
    """None is an option that was not given."""

    dataset: str | None = None
    profile: str | None = None
    cores: int | None = None
    memory: str | int | None = None
    gpus: str | int | None = None
    nodes: int | None = None
    driver_version: str | None = None
    input: str | None = None
    output: str | None = None
    scratch: str | None = None
    frequency_limit: int | None = None
    job: str | None = None
    backend: str | None = None
    seed: int = 0
    format: str = "binary"
    skip_bad_rows: bool = False
    dlrm_checkout: str | None = None
    stack: str | None = None
    spark_version: str | None = None
    rapids_version: str | None = None
    rapids_jar: str | None = None
    master: str | None = None
    manager: Manager | None = None
    yarn_site: str | None = None
    set: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Checked options. Paths may be path objects, and `set` a mapping or KEY=VALUE texts."""
        names = [each.name for each in fields(cls)]
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            if name not in names:
                raise unknown("option", name, names)
            if name in _CHOICES and value not in _CHOICES[name]:
                raise unknown(f"--{name}", str(value), _CHOICES[name])
            if isinstance(value, os.PathLike):
                given[name] = os.fspath(value)
            elif value == "":
                raise UsageError(f"--{name.replace('_', '-')} is empty. Give a value, or omit it.")
        for name, least, most in (("frequency_limit", 1, 2**31 - 1), ("seed", 0, 2**63 - 1)):
            if name in given:
                given[name] = values.count(given[name], f"--{name.replace('_', '-')}", most, least)
        given["set"] = _pins(given.get("set", {}))
        return cls(**given)

    @property
    def describes_hardware(self) -> bool:
        given = (self.profile, self.cores, self.memory, self.gpus, self.nodes, self.driver_version)
        return any(each is not None for each in given)

    @property
    def changes_plan(self) -> str | None:
        """The flag of an option that was given, and that says what to run and not where."""
        default = Options()
        given = (name for name in _WHAT_TO_RUN if getattr(self, name) != getattr(default, name))
        return next((f"--{name.replace('_', '-')}" for name in given), None)

    def hardware(self, base: Hardware | None = None) -> Hardware:
        """The profile, else `base`, else this machine, with the hardware options laid over it."""
        return resolve_hardware(
            self.profile,
            cores=self.cores,
            memory=self.memory,
            gpus=self.gpus,
            nodes=self.nodes,
            driver_version=self.driver_version,
            base=base,
        )

    @property
    def paths(self) -> Paths:
        named = (getattr(self, each.name) for each in fields(Paths))
        return Paths(*(absolute(each) if each else None for each in named))


def _pins(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else list(given)
        if broken := [text for text in texts if "=" not in text]:
            raise UsageError(f"--set {broken[0]!r} has no value. Write --set KEY=VALUE.")
        given = dict(text.split("=", 1) for text in texts)
    pins = {}
    for name, value in given.items():
        key = name.strip()
        if not key.startswith("spark."):
            raise UsageError(f"--set {key!r}: Spark ignores keys that do not begin with `spark.`.")
        if key in _NOT_SETTINGS:
            raise UsageError(f"--set cannot take {key}. {_NOT_SETTINGS[key]}")
        pins[key] = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return pins
