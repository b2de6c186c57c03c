"""The planning options, as the command line and `sparkfit.plan` take them."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Number
from typing import Any

from sparkfit.base.errors import UsageError, checked, unknown
from sparkfit.base.findings import Finding
from sparkfit.base.redaction import redacted
from sparkfit.base.units import TIB, human, parse_size
from sparkfit.hardware import values
from sparkfit.hardware.model import Hardware
from sparkfit.hardware.resolve import resolve_hardware
from sparkfit.jobs.builtin.job import BUILTIN
from sparkfit.jobs.registry import WORKLOADS
from sparkfit.preprocess.input.dataset import Dataset
from sparkfit.preprocess.input.profiles import load_schema
from sparkfit.preprocess.knobs import MAX_JOINS
from sparkfit.preprocess.output import FORMATS
from sparkfit.preprocess.output.earlier import open_earlier
from sparkfit.preprocess.output.layout import values_in
from sparkfit.preprocess.output.manifest import Manifest
from sparkfit.preprocess.schema import CRITEO, Schema
from sparkfit.preprocess.settings import MAX_IDS
from sparkfit.sizing.job import Workload
from sparkfit.sizing.plan import OwnJob, Paths, Work
from sparkfit.spark.managers import MANAGERS
from sparkfit.storage.locations import absolute

_CRITEO_LIMIT = 15  # documented: NVIDIA's, for a terabyte. Other logs keep every value
_MOST_INPUT = 1024 * TIB

CHOICES: dict[str, Collection[str]] = {
    "job": WORKLOADS,
    "backend": (BUILTIN.cpu_engine, BUILTIN.gpu_engine),
    "format": FORMATS,
    "manager": MANAGERS,
}
HARDWARE = ("profile", "cores", "memory", "gpus", "nodes", "driver_version")
_WHAT_TO_RUN = (
    *("dataset", "frequency_limit", "job", "backend", "seed", "format", "skip_bad_rows"),
    *("stack", "spark_version", "rapids_version", "manager", "set", "script", "input_size"),
    *("max_ids", "holdout", "dictionaries", "extend", *values.DISK_KEYS),
)
_COUNTS = (
    *(("frequency_limit", 1, 2**31 - 1), ("seed", 0, 2**63 - 1)),
    *(("max_ids", 1, MAX_IDS), ("holdout", 0, 10_000)),
)
# These cannot be pinned, because the scripts set them from other options.
_NOT_SETTINGS = {
    "spark.master": "Use --master.",
    "spark.local.dir": "Use --scratch.",
    "spark.submit.deployMode": "The driver runs where the job is started.",
    "spark.authenticate.secret": "Put it in a file, and name that in SPARKFIT_SECRET_FILE.",
}


@dataclass(frozen=True)
class Options:
    """The planning options of docs/commands.md. None stands for one that was not given."""

    dataset: str | None = None
    profile: str | None = None
    cores: int | None = None
    memory: str | int | None = None
    gpus: str | int | None = None
    nodes: int | None = None
    driver_version: str | int | None = None
    disk: str | int | None = None
    scratch_disk: str | int | None = None
    disk_speed: str | int | None = None
    input: str | None = None
    input_size: str | int | None = None
    script: str | None = None
    output: str | None = None
    scratch: str | None = None
    frequency_limit: int | None = None
    job: str | None = None
    backend: str | None = None
    seed: int = 0
    format: str = "binary"
    skip_bad_rows: bool = False
    max_ids: int | None = None
    holdout: int | None = None
    dictionaries: str | None = None
    extend: bool = False
    dlrm_checkout: str | None = None
    stack: str | None = None
    spark_version: str | None = None
    rapids_version: str | None = None
    rapids_jar: str | None = None
    master: str | None = None
    manager: str | None = None
    partition: str | None = None
    yarn_site: str | None = None
    set: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Check the options. Paths may be path objects, and `set` a mapping or KEY=VALUE texts."""
        types = {each.name: each.type for each in fields(cls)}
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            if name not in types:
                raise unknown("option", name, types)
            if types[name] in (str, str | None):  # numbers are checked where they are used
                given[name] = value = os.fsdecode(checked(value, name, str, os.PathLike))
            if name in CHOICES and value not in CHOICES[name]:
                raise unknown(f"--{name}", value, CHOICES[name])
            if value == "":
                raise UsageError(f"--{name.replace('_', '-')} is empty. Give a value, or omit it.")
        for name, least, most in _COUNTS:
            if name in given:
                given[name] = values.count(given[name], f"--{name.replace('_', '-')}", most, least)
        if "input_size" in given:
            given["input_size"] = _input_size(given["input_size"])
        for name in ("skip_bad_rows", "extend"):
            given[name] = bool(checked(given.get(name), name, bool))
        if given["extend"] and "dictionaries" not in given:
            raise UsageError(
                "--extend adds to an earlier output's ids. Name it: --dictionaries DIR."
            )
        given["set"] = _pins(given.get("set", {}))
        return cls(**given)

    @property
    def describes_hardware(self) -> bool:
        return any(getattr(self, name) is not None for name in HARDWARE)

    @cached_property
    def schema(self) -> Schema:
        return load_schema(self.dataset) if self.dataset else CRITEO

    @cached_property
    def earlier(self) -> Manifest | None:
        """The record of the output that --dictionaries names."""
        kept = self.paths.dictionaries
        return open_earlier(kept, self.schema, self.max_ids) if kept else None

    @property
    def held_out_days(self) -> int:
        return 1 if self.holdout is None else self.holdout

    def given(self, names: Iterable[str]) -> list[str]:
        """The flags of those of these options that were given."""
        default = Options()
        named = (name for name in names if getattr(self, name) != getattr(default, name))
        return [f"--{name.replace('_', '-')}" for name in named]

    @property
    def changes_plan(self) -> str | None:
        """The flag of the first option given that says what to run, as opposed to where."""
        return next(iter(self.given(_WHAT_TO_RUN)), None)

    def hardware(self, base: Hardware | None = None) -> Hardware:
        """The profile, else `base`, else this machine, with the hardware options laid over it."""
        found = resolve_hardware(base=base, **{name: getattr(self, name) for name in HARDWARE})
        disks = values.disks(vars(self), lambda key: f"--{key.replace('_', '-')}")
        if found.is_here:  # Its free room changes by the second, so a plan holds only a stated one.
            disks = {"disk_bytes": None} | disks
        return replace(found, nodes=tuple(replace(node, **disks) for node in found.nodes))

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.job or BUILTIN.name]

    def work(self, data: Dataset | OwnJob, engine: str) -> Work:
        if isinstance(data, OwnJob):
            return Work(engine, own=data)
        if engine == "sql" and (columns := len(data.schema.categorical)) > MAX_JOINS:
            message = (
                f"The sql back end takes up to {MAX_JOINS} categorical columns, as it joins once"
                f" for each, and the profile names {columns}."
            )
            raise UsageError.of([Finding.error("too-many-joins", message, "Use --backend arrow.")])
        if engine == "sql" and data.schema.keep:
            message = "The sql back end does not carry the columns under `keep`."
            raise UsageError.of([Finding.error("cannot-keep", message, "Use --backend arrow.")])
        earlier = self.earlier
        inherited = earlier.options if earlier else {}
        usual = inherited.get("frequency_limit", _CRITEO_LIMIT if data.schema.is_criteo else 1)
        pending = earlier.summary.pending if earlier else ()
        return Work(
            engine,
            data,
            self.frequency_limit or usual,
            self.seed,
            self.format,
            self.skip_bad_rows,
            holdout=self.held_out_days,
            max_ids=self.max_ids or inherited.get("max_ids"),
            earlier_cardinalities=earlier.summary.cardinalities if earlier else (),
            extend=self.extend,
            earlier_pending=tuple(map(values_in, pending)),
        )

    @property
    def paths(self) -> Paths:
        named = (getattr(self, each.name) for each in fields(Paths))
        return Paths(*(absolute(each) if each else None for each in named))


def _input_size(given: Any) -> int:
    checked(given, "input_size", str, int)
    size: int = parse_size(given, "--input-size") if isinstance(given, str) else given
    if not 0 < size <= _MOST_INPUT:
        raise UsageError(f"--input-size is {given}. Give from 1 byte to {human(_MOST_INPUT)}.")
    return size


def _pins(given: Any) -> dict[str, str]:
    if not isinstance(checked(given, "set", Mapping, Iterable), Mapping):
        texts = (
            [given]
            if isinstance(given, str)
            else [checked(t, "An item of set", str) for t in given]
        )
        if broken := [text for text in texts if "=" not in text]:
            raise UsageError(f"--set {redacted(broken[0])!r} has no value. Write --set KEY=VALUE.")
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
