"""Settings on their way to a Spark process: the properties file, and the cluster's secret."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from sparkfit.cluster.address import LOOPBACK_ENV, on_loopback
from sparkfit.errors import UsageError, failure
from sparkfit.files import TEMPLATES, read_bytes
from sparkfit.spark.properties import property_line
from sparkfit.spark.traces import root_cause

SECRET_VARIABLE = "SPARKFIT_SECRET_FILE"
SECRET_KEY = "spark.authenticate.secret"
# The plan numbers GPUs as NVML does, which is not CUDA's default order.
GPU_ORDER_ENV = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def authentication() -> dict[str, str]:
    """Return the settings for the secret in the file that SPARKFIT_SECRET_FILE names, if any.

    `settings()` in templates/spark.sh reads the same file by the same rule.
    """
    name = os.environ.get(SECRET_VARIABLE)
    if not name:
        return {}
    try:
        secret = read_bytes(Path(name)).strip().decode(errors="replace")
    except UsageError as error:
        raise UsageError(f"{SECRET_VARIABLE}: {error}") from None
    if not (secret and secret.isprintable()):
        raise UsageError(
            f"{SECRET_VARIABLE}: {name} must hold the cluster's secret as one line of UTF-8, "
            "with no byte order mark. Make one with: openssl rand -hex 32"
        )
    return {"spark.authenticate": "true", SECRET_KEY: secret}


def write_properties(path: Path, conf: Mapping[str, str]) -> Path:
    """Write `conf`, and the secret if there is one, for its owner's eyes only."""
    lines = [property_line(key, value) for key, value in {**conf, **authentication()}.items()]
    path.touch(mode=0o600)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def redact(text: str, conf: Mapping[str, str]) -> str:
    """Text from a Spark process, without the secret that it was given."""
    secret = {**conf, **authentication()}.get(SECRET_KEY)
    return text.replace(secret, "(secret)") if secret else text


def with_user_name(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The environment for a Spark process of a user who may have no passwd entry or home.

    `folder` must last as long as the process.
    """
    command: list[str | Path] = ["bash", TEMPLATES / "name-user.sh", folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        message = f"Spark needs a name for user {os.getuid()}: {root_cause(done.stderr)}"
        raise failure("user-unnamed", message, "Give that user an entry in /etc/passwd.")
    return {**environment, **({"JAVA_TOOL_OPTIONS": done.stdout} if done.stdout else {})}


def driver_environment(master: str | None) -> dict[str, str]:
    """What a driver needs in its environment. Without a master, it gets one of ours."""
    if master and not on_loopback(master):
        return dict(GPU_ORDER_ENV)
    python = os.environ.get("PYSPARK_PYTHON", sys.executable)
    return GPU_ORDER_ENV | LOOPBACK_ENV | {"PYSPARK_PYTHON": python}


def spill_link(folder: Path, spill: Path) -> Path:
    """Link to `spill` from `folder`, under a name that Spark will not split at a comma."""
    (folder / "spill").symlink_to(spill)
    return folder / "spill"


def plugin_files_in(folder: Path) -> dict[str, str]:
    """The environment for the plugin, which unpacks more than /tmp may hold."""
    return _java_options(f'"-Djava.io.tmpdir={folder}"')


def temporary_files_in(folder: Path) -> dict[str, str]:
    """The environment for a short-lived process that may be killed before it tidies up."""
    options = f'-XX:TieredStopAtLevel=1 -XX:-UsePerfData "-Djava.io.tmpdir={folder}"'
    return _java_options(options) | {"SPARK_LOCAL_DIRS": str(folder), "TMPDIR": str(folder)}


def _java_options(options: str) -> dict[str, str]:
    """The environment that gives these to a process and to every JVM that it starts."""
    return {"JAVA_TOOL_OPTIONS": f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} {options}"}
