"""Settings on their way to a Spark process: the site's, the job's, and the cluster's secret."""

import os
import subprocess
import sys
from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from secrets import token_hex

from sparkfit.base.errors import UsageError, failure
from sparkfit.base.files import TEMPLATES, read_bytes
from sparkfit.base.redaction import secrets_among, without
from sparkfit.base.traces import root_cause
from sparkfit.launch import layers
from sparkfit.launch.address import LOOPBACK_ENV, on_loopback
from sparkfit.launch.runtime import installed_home
from sparkfit.sizing.plan import Plan
from sparkfit.spark import gpu
from sparkfit.spark.properties import parse_properties, property_line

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


def own_secret() -> dict[str, str]:
    """The settings for daemons that we start. Without them, any user could run code there."""
    return {"spark.authenticate": "true", SECRET_KEY: token_hex(32)}


def site_defaults() -> dict[str, str]:
    """The settings in the spark-defaults.conf of the Spark that would run."""
    return _parsed(_site())


def site_local_dirs() -> str | None:
    """Where the site has Spark spill, if it says."""
    return os.environ.get("SPARK_LOCAL_DIRS") or site_defaults().get("spark.local.dir")


def over_the_site(conf: Mapping[str, str], fallbacks: Mapping[str, str]) -> dict[str, str]:
    """All the settings that a job with `conf` gets here."""
    return _parsed(_layered(conf, fallbacks))


def write_job_properties(path: Path, conf: Mapping[str, str], fallbacks: Mapping[str, str]) -> Path:
    """Write those as a properties file, with the cluster's secret unless `conf` has one."""
    conf = conf if SECRET_KEY in conf else {**conf, **authentication()}
    layers.write(path, _layered(conf, fallbacks), secrets_among(conf, site_defaults()))
    return path


def write_properties(path: Path, conf: Mapping[str, str]) -> Path:
    """Write `conf` alone, for its owner's eyes only."""
    layers.write(path, _written(conf), {})
    return path


def _site() -> dict[str, str]:
    home = installed_home()
    return layers.site(home) if home else {}


def _layered(conf: Mapping[str, str], fallbacks: Mapping[str, str]) -> dict[str, str]:
    return layers.layered(_site(), [_written(conf)], fallbacks)


def _written(conf: Mapping[str, str]) -> dict[str, str]:
    return layers.entries("\n".join(starmap(property_line, conf.items())))


def _parsed(written: Mapping[str, str]) -> dict[str, str]:
    text = "".join(f"{key}={value}\n" for key, value in written.items())
    return {key: value.strip() for key, value in parse_properties(text).items()} if text else {}


def given_secrets(conf: Mapping[str, str]) -> tuple[str, ...]:
    """The values of the secrets that a Spark process with `conf` is given."""
    return tuple(secrets_among({**conf, **authentication()}, site_defaults()).values())


def redact(text: str, conf: Mapping[str, str]) -> str:
    """Text from a Spark process, without the secrets that it was given."""
    return without(given_secrets(conf), text)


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


def gpu_environment(plan: Plan, machine: int = 0) -> dict[str, str]:
    """What keeps local Spark, or a worker that we start, to the GPUs that the plan counts on."""
    manager, node = plan.site.manager, plan.hardware.machines[machine]
    is_ours = manager.in_driver or (manager.has_workers and not plan.master)
    devices = gpu.visible_devices(node, manager.in_driver) if is_ours else None
    return {"CUDA_VISIBLE_DEVICES": devices} if devices else {}


def own_python(master: str | None) -> dict[str, str]:
    """The settings that keep sparkfit's job on its Python, where the site names another."""
    tasks = driver_environment(master).get("PYSPARK_PYTHON")
    driver = os.environ.get("PYSPARK_DRIVER_PYTHON", sys.executable)
    return {"spark.pyspark.driver.python": driver} | (
        {"spark.pyspark.python": tasks} if tasks else {}
    )


def spilling_in(folder: Path) -> dict[str, str]:
    """The site's spark-env.sh may overwrite the first of these, but Spark prefers the second."""
    return dict.fromkeys(("SPARK_LOCAL_DIRS", "SPARK_EXECUTOR_DIRS"), str(folder))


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
