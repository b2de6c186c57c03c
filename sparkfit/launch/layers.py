"""Lays a job's settings over the site's spark-defaults.conf.

    layers.py [--fallback KEY=VALUE]... [--secrets FILE [--secret KEY]...] OUTPUT FILE...
    layers.py --site KEY

Given --properties-file, spark-submit does not read the site's file at all, and a lost setting can
lose data. So every launcher writes its properties file with this. A bundle has a copy, which must
run on the Python 3.7 of NVIDIA's image. Keys and values stay as they are written, escapes and all.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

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
_PLUGIN_JAR = "rapids-4-spark"  # The plugin refuses to start beside another release of itself.
_PLUGIN_CLASSES = "com.nvidia.spark."
_JVM_OPTIONS = re.compile(r"spark\.\w+\.\w+JavaOptions$")
# A JVM exits if its first heap is larger than the plan's.
_FIRST_HEAP = re.compile(r"(?<!\S)-(Xms|XX:(Initial|Min)HeapSize=)\w+")
_REDACTION = "spark.redaction.regex"

_LINE = re.compile(r"[ \t\f]*(?:[#!].*|((?:\\[\s\S]|[^\\\n])*))\n")
_ENTRY = re.compile(r"((?:\\.|[^\\ \t\f=:])*)[ \t\f]*[=:]?[ \t\f]*(.*)")


def entries(text: str) -> dict[str, str]:
    """Each key of a properties file with its value, by the rules of java.util.Properties."""
    lines = (re.sub(r"\\\n[ \t\f]*|(\\.)", r"\1", line) for line in _LINE.findall(f"{text}\n\n"))
    return dict(_ENTRY.findall(line)[0] for line in lines if line)


def read(path: str | Path) -> dict[str, str]:
    return entries(Path(path).read_text("utf-8", "surrogateescape"))


def site(spark_home: str | Path) -> dict[str, str]:
    """The settings that spark-submit would read here."""
    files = (folder / "spark-defaults.conf" for folder in _conf_folders(Path(spark_home)))
    return next(map(read, filter(os.path.isfile, files)), {})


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
        elif key in settings and key == _REDACTION:
            settings[key] = f"{settings[key].strip()}|{value}"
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
    kept = [
        each for each in earlier.split(",") if not (_PLUGIN_JAR in each and _PLUGIN_JAR in later)
    ]
    return ",".join(dict.fromkeys(filter(str.strip, kept + later.split(","))))


def write(path: Path, settings: Mapping[str, str], secrets: Mapping[str, str]) -> None:
    """Write the file, which belongs in a folder that only its owner can read."""
    settings = dict(settings)
    for key in filter(_JVM_OPTIONS.match, secrets):
        # Spark puts these on the JVM's command line, which every user of the machine can read.
        text = settings[key].encode("latin-1", "backslashreplace").decode("unicode_escape")
        options = (re.sub(r'["\\]', r"\\\g<0>", each) for each in shlex.split(text))
        _save(Path(f"{path}.{key}"), "".join(f'"{each}"\n' for each in options))
        settings[key] = shlex.quote(f"@{path.absolute()}.{key}")
    _save(path, "".join(f"{key}={value}\n" for key, value in settings.items()))


def _save(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text, "utf-8", "surrogateescape")


def _secrets(path: str, keys: Sequence[str]) -> dict[str, str]:
    secrets = read(path) if Path(path).is_file() and os.access(path, os.R_OK) else {}
    missing = ", ".join(key for key in keys if key not in secrets)
    if missing:
        print(
            f"sparkfit: error: User {os.geteuid()} cannot read {missing} from {path}. Copy or "
            "mount the bundle's secrets.conf there, or name it in SPARKFIT_SECRETS_CONF.",
            file=sys.stderr,
        )
        sys.exit(2)
    return secrets


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fallback", action="append", default=[])
    parser.add_argument("--secrets", default="")
    parser.add_argument("--secret", action="append", default=[], help="The file must have this.")
    parser.add_argument("--site", metavar="KEY", help="Only print the site's value of this.")
    parser.add_argument("output", type=Path, nargs="?")
    parser.add_argument("files", nargs="*")
    args, defaults = parser.parse_args(), site(os.environ["SPARK_HOME"])
    if args.site:
        print(defaults.get(args.site, "").strip())
        return
    secrets = _secrets(args.secrets, args.secret)
    layers, fallbacks = [*map(read, args.files), secrets], entries("\n".join(args.fallback))
    write(args.output, layered(defaults, layers, fallbacks), secrets)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"sparkfit: error: Cannot open {error.filename}: {error.strerror}.")
