"""What the launcher is told of a plan. A bundle has it as launch.json."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ORDERS_FILE = "launch.json"


@dataclass(frozen=True)
class Worker:
    """What one machine offers to a standalone master."""

    cores: int
    mebibytes: int
    gpus: list[int]  # CUDA's ordinals
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Orders:
    master: str | None  # Without one, the launcher starts a master and the `workers`.
    workers: list[Worker] = field(default_factory=list)
    executors: int = 1
    wait_seconds: int = 0  # It waits so long for an executor, or for ever if this is 0.
    fallbacks: dict[str, str] = field(default_factory=dict)  # The site's settings outrank these.
    environment: dict[str, str] = field(default_factory=dict)
    # For each of these settings, the bundle's file that Spark is given in it.
    files: dict[str, str] = field(default_factory=dict)
    on_gpus: bool = False
    # The rest is only for a bundle, which nothing checks before it starts.
    no_cluster: str | None = None  # It says what to do, if the launcher cannot start the cluster.
    spark: str = ""
    plugin_sparks: list[str] = field(default_factory=list)
    plugin_jars: list[str] = field(default_factory=list)
    python: str = ""  # This one wrote the bundle.
    scratch: str | None = None
    secrets: list[str] = field(default_factory=list)  # secrets.conf must have these keys.
    # For each variable of config.sh: its planned value, its setting, and that one's format.
    variables: dict[str, list[str]] = field(default_factory=dict)
    runner: str = ""  # This module runs the job, and is told `job`.
    job: dict[str, Any] = field(default_factory=dict)
    platform: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, bundle: Path) -> Orders:
        fields = json.loads((bundle / ORDERS_FILE).read_bytes())
        return cls(**{**fields, "workers": [Worker(**each) for each in fields["workers"]]})
