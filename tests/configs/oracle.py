"""Runs SparkOracle.java against real jars."""

import subprocess
from importlib.util import find_spec
from pathlib import Path


def installed_jars():
    return Path(find_spec("pyspark").origin).parent / "jars"


def ask(mode, arguments, *class_path):
    source = Path(__file__).with_name("SparkOracle.java")
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    command = ["java", *quick_start, "-cp", ":".join(map(str, class_path)), source, mode]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return [line.split("\t") for line in done.stdout.splitlines()]
