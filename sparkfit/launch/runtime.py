"""The Spark and the Java that this machine would run."""

import os
import re
import resource
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from sparkfit.base.errors import MORE_FILES, failure
from sparkfit.spark import version
from sparkfit.spark.keys import PLUGIN_JAR
from sparkfit.spark.stack import java_major

_GET_JAVA = "Install Java 17 (apt-get install openjdk-17-jre-headless), or set JAVA_HOME to one."
# Measured on 2 cores: beside its jars, a driver failed with room for 53 files and ran with 123.
_FILES_BESIDE_JARS = 100


@dataclass(frozen=True)
class Runtime:
    home: Path
    spark: str  # 3.5.9
    scala: str  # 2.12
    java: int  # 17
    java_program: Path


def find_runtime() -> Runtime:
    """Look as Spark does: in SPARK_HOME, else pyspark; and in JAVA_HOME, else on the PATH."""
    if not (home := installed_home()):
        raise failure(
            "spark-missing", "Spark was not found.", "Run pip install pyspark, or set SPARK_HOME."
        )
    core = _core_jar(home)
    if not core or not (home / "bin" / "spark-submit").is_file():
        raise failure(
            "spark-missing",
            f"{home} is not a Spark installation.",
            "Point SPARK_HOME at the folder that holds bin/ and jars/, or unset it to use pyspark.",
        )
    java = _java_program()
    runtime = Runtime(home, core[2], core[1], _java_version(java), java)
    if runtime.java < 17 and version(runtime.spark) >= (4,):
        message = f"Spark {runtime.spark} does not run on Java {runtime.java}."
        raise failure("java-too-old", message, _GET_JAVA)
    _check_open_files(home)
    return runtime


def _check_open_files(home: Path) -> None:
    """A JVM raises its soft limit to the hard one, and then keeps every jar open."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    needed = len([*home.glob("jars/*.jar")]) + _FILES_BESIDE_JARS
    if 0 <= limit < needed:
        message = f"A process may open only {limit} files here, and Spark needs {needed} to start."
        raise failure("open-files", message, MORE_FILES)


def installed_home() -> Path | None:
    """The folder of the Spark that would run, if there is one."""
    if home := os.environ.get("SPARK_HOME"):
        return Path(home).absolute()
    spec = find_spec("pyspark")
    return Path(spec.origin).parent if spec and spec.origin else None


def installed_spark() -> str | None:
    """The version of that Spark. This needs no Java."""
    core = _core_jar(home) if (home := installed_home()) else None
    return ".".join(map(str, version(core[2]))) if core else None


def has_plugin() -> bool:
    """Whether the RAPIDS plugin is among the jars of that Spark."""
    home = installed_home()
    return home is not None and any(home.glob(f"jars/{PLUGIN_JAR}*.jar"))


def _core_jar(home: Path) -> re.Match[str] | None:
    jars = (
        re.fullmatch(r"spark-core_(\d+\.\d+)-(\d.*)\.jar", jar.name)
        for jar in sorted(home.glob("jars/spark-core_*.jar"))
    )
    return next(filter(None, jars), None)


def _java_program() -> Path:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    if not java:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise failure("java-missing", f"Spark needs Java, and there is none {where}.", _GET_JAVA)
    return Path(java).absolute()


def _java_version(java: Path) -> int:
    release = java.resolve().parent.parent / "release"
    text = release.read_text(errors="replace") if release.is_file() else ""
    match = re.search(r'^JAVA_VERSION="(\d[^"]*)"', text, re.MULTILINE)
    match = match or re.search(r'version "(\d[^"]*)"', _ask_version(java))
    if not match:
        raise failure("java-missing", f"Spark needs Java, and {java} does not run.", _GET_JAVA)
    return java_major(match[1])


def _ask_version(java: Path) -> str:
    try:
        answer = subprocess.run([java, "-version"], capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return answer.stderr.decode(errors="replace")
