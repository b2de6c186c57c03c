"""Lays a job's settings over the site's spark-defaults.conf.

Given --properties-file, spark-submit does not read the site's file at all, and a lost setting can
lose data.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.properties import parse_properties, property_line
from sparkfit.base.redaction import RULE_KEY
from sparkfit.launch.runtime import PLUGIN_JAR, installed_home

# A job needs the site's entries of these beside its own.
_LISTS = re.compile(
    r"spark\.(jars(\.packages|\.repositories)?|files|archives|submit\.pyFiles|plugins"
    r"|kryo\.registrator|sql\.extensions|yarn\.dist\.\w+)$"
)
# The plan decides where the job runs and what it asks for, also where it sets none of these.
_PLANNED = re.compile(
    r"spark\.(master|remote|submit\.deployMode|(driver|executor|task)\.resource\..*"
    r"|memory\.offHeap\..*|executor\.pyspark\.memory)$"
)
_PLUGIN_CLASSES = "com.nvidia.spark."
_JVM_OPTIONS = re.compile(r"spark\.\w+\.\w+JavaOptions$")
# A JVM exits if its first heap is larger than the plan's.
_FIRST_HEAP = re.compile(r"(?<!\S)-(Xms|XX:(Initial|Min)HeapSize=)\w+")


def read(path: Path) -> dict[str, str]:
    """The settings that Spark would take from a properties file."""
    try:
        found = parse_properties(path.read_text("utf-8", "replace"))
    except UsageError as error:
        raise UsageError(f"{path}, {error}") from None
    return {key: value.strip() for key, value in found.items()}


def site_defaults(spark_home: Path | None = None) -> dict[str, str]:
    """The settings that spark-submit would read here."""
    home = spark_home or installed_home()
    files = (each / "spark-defaults.conf" for each in (_conf_folders(home) if home else ()))
    return next(map(read, filter(os.path.isfile, files)), {})


def site_local_dirs(spark_home: Path | None = None) -> str | None:
    """Where the site has Spark spill, if it says."""
    return os.environ.get("SPARK_LOCAL_DIRS") or site_defaults(spark_home).get("spark.local.dir")


def _conf_folders(spark_home: Path) -> list[Path]:
    if os.environ.get("SPARK_CONF_DIR"):
        return [Path(os.environ["SPARK_CONF_DIR"])]
    if spark_home.name != "pyspark":
        return [spark_home / "conf"]
    # Beside pip's Spark, the site may have its own. A distribution's spark-submit is a wrapper.
    programs = (Path(each, "spark-submit") for each in os.get_exec_path())
    homes = [each.resolve().parent.parent for each in filter(os.path.isfile, programs)]
    return [home / "conf" for home in (spark_home, *homes, Path("/etc/spark"))]


def layered(
    defaults: Mapping[str, str], layers: Sequence[Mapping[str, str]], fallbacks: Mapping[str, str]
) -> dict[str, str]:
    """Each layer outranks those before it, unless it has only a value that is among `fallbacks`."""
    has_plugin = any(_PLUGIN_CLASSES in layer.get("spark.plugins", "") for layer in layers)
    settings = _kept(defaults, has_plugin)
    for key, value in (entry for layer in layers for entry in layer.items()):
        # Spark joins these two lists of options, and a JVM that is given two collectors exits.
        theirs = {key, key.replace("extraJavaOptions", "defaultJavaOptions")} & defaults.keys()
        if key in settings and _LISTS.match(key):
            settings[key] = _joined(settings[key], value)
        elif key in settings and key == RULE_KEY:
            settings[key] = f"{settings[key]}|{value}"
        elif not (theirs and fallbacks.get(key) == value.strip()):
            settings[key] = value
    return settings


def _kept(defaults: Mapping[str, str], has_plugin: bool) -> dict[str, str]:
    """The site's settings, without what a planned job could not start with."""
    kept = {}
    for key, value in defaults.items():
        parts = (_FIRST_HEAP.sub("", value) if _JVM_OPTIONS.match(key) else value).split(",")
        if not has_plugin:  # Its classes need a GPU, which the plan does not ask for.
            parts = [each for each in parts if not each.strip().startswith(_PLUGIN_CLASSES)]
        if parts and not _PLANNED.match(key):
            kept[key] = ",".join(parts)
    return kept


def _joined(earlier: str, later: str) -> str:
    if PLUGIN_JAR in later:  # The plugin refuses to start beside another release of itself.
        earlier = without([PLUGIN_JAR], earlier)
    return ",".join(dict.fromkeys(filter(str.strip, f"{earlier},{later}".split(","))))


def without(names: Sequence[str], jars: str) -> str:
    return ",".join(each for each in jars.split(",") if not any(name in each for name in names))


def write(path: Path, settings: Mapping[str, str], secrets: Iterable[str] = ()) -> Path:
    """Write a properties file, which belongs in a folder that only its owner can read."""
    settings = dict(settings)
    for key in filter(_JVM_OPTIONS.match, secrets):
        # Spark puts these on the JVM's command line, which every user of the machine can read.
        options = (re.sub(r'["\\]', r"\\\g<0>", each) for each in shlex.split(settings[key]))
        _save(Path(f"{path}.{key}"), (f'"{each}"' for each in options))
        settings[key] = shlex.quote(f"@{path.absolute()}.{key}")
    _save(path, starmap(property_line, settings.items()))
    return path


def _save(path: Path, lines: Iterable[str]) -> None:
    path.touch(mode=0o600)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8", "surrogateescape")
