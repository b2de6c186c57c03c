"""The Python, the Spark and the Java that this machine would run."""

from __future__ import annotations

import os
import re
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from sparkfit.base.errors import MORE_FILES, failure
from sparkfit.base.version import java_major, version

CONNECTORS = {"s3": "hadoop-aws", "gs": "hadoop-gcp", "abfs": "hadoop-azure"}
PLUGIN_JAR = "rapids-4-spark"
_GET_JAVA = "Install Java 17 (apt-get install openjdk-17-jre-headless), or set JAVA_HOME to one."
# Measured on 2 cores: beside its jars, a driver failed with room for 53 files and ran with 123.
_FILES_BESIDE_JARS = 100
# It prints the interpreter and PySpark's folder, or exits with the modules that it lacks.
_ASK_PYTHON = """\
import sys
sys.path = list(filter(None, sys.path))
from importlib.util import find_spec
lacking, pyspark = [name for name in sys.argv[1:] if not find_spec(name)], find_spec("pyspark")
print(sys.executable, pyspark and pyspark.origin or "", sep="\\0", end="")
sys.exit(" ".join(lacking) or 0)
"""


@dataclass(frozen=True)
class Runtime:
    python: str  # the driver's
    home: Path
    spark: str  # 3.5.9
    java: int  # 17
    java_program: Path


def find_runtime(python: str = sys.executable, home: Path | None = None) -> Runtime:
    """Look as Spark does: in SPARK_HOME, else pyspark; and in JAVA_HOME, else on the PATH."""
    home = home or installed_home()
    if not home:
        fix = "Run pip install pyspark, or set SPARK_HOME."
        raise failure("spark-missing", "Spark was not found.", fix)
    spark = installed_spark(home)
    if not spark or not (home / "bin" / "spark-submit").is_file():
        raise failure(
            "spark-missing",
            f"{home} is not a Spark installation.",
            "Point SPARK_HOME at the folder that holds bin/ and jars/, or unset it to use pyspark.",
        )
    java = _java_program()
    runtime = Runtime(python, home, spark, _java_version(java), java)
    if runtime.java < 17 and version(spark) >= (4,):
        message = f"Spark {spark} does not run on Java {runtime.java}."
        raise failure("java-too-old", message, _GET_JAVA)
    _check_open_files(home)
    return runtime


def runtime_with(modules: Sequence[str], pythons: Iterable[str]) -> Runtime:
    """The runtime of the first of these Pythons that has the modules, and a Spark."""
    named, faults = os.environ.get("SPARK_HOME"), []
    needed = modules if named else ["pyspark", *modules]
    for python in filter(shutil.which, pythons):
        answer = subprocess.run([python, "-c", _ASK_PYTHON, *needed], capture_output=True)
        if not answer.returncode:
            interpreter, pyspark = os.fsdecode(answer.stdout).split("\0")
            return find_runtime(interpreter, None if named else Path(pyspark).parent)
        faults.append(f" {python} lacks {os.fsdecode(answer.stderr).strip()}.")
    raise failure(
        "library-missing",
        f"No Python here has all of: {' '.join(needed)}.{''.join(dict.fromkeys(faults))}",
        "Install them, or put a Python that has them first on the PATH.",
    )


def _check_open_files(home: Path) -> None:
    """A JVM raises its soft limit to the hard one, and then keeps every jar open."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    needed = len([*home.glob("jars/*.jar")]) + _FILES_BESIDE_JARS
    if 0 <= limit < needed:
        message = f"A process may open only {limit} files here, and Spark needs {needed} to start."
        raise failure("open-files", message, MORE_FILES)


def installed_home() -> Path | None:
    """The folder of the Spark that would run, if there is one."""
    if os.environ.get("SPARK_HOME"):
        return Path(os.environ["SPARK_HOME"]).absolute()
    spec = find_spec("pyspark")
    return Path(spec.origin).parent if spec and spec.origin else None


def installed_spark(home: Path | None = None) -> str | None:
    """The version of that Spark. This needs no Java."""
    home = home or installed_home()
    jars = sorted(home.glob("jars/spark-core_*-[0-9]*.jar")) if home else []
    return ".".join(map(str, version(jars[0].name.split("-")[2]))) if jars else None


def has_plugin(home: Path | None) -> bool:
    """Whether the RAPIDS plugin is among the jars of a Spark."""
    return has_jar(home, PLUGIN_JAR)


def has_jar(home: Path | None, name: str) -> bool:
    return home is not None and any(home.glob(f"jars/{name}*.jar"))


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
    if not match:
        with suppress(OSError, subprocess.TimeoutExpired):
            said = subprocess.run([java, "-version"], capture_output=True, timeout=5).stderr
            match = re.search(r'version "(\d[^"]*)"', said.decode(errors="replace"))
    if not match:
        raise failure("java-missing", f"Spark needs Java, and {java} does not run.", _GET_JAVA)
    return java_major(match[1])
