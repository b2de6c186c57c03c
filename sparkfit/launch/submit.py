"""Run a Python application with spark-submit, in client mode."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sparkfit.launch.address import is_local
from sparkfit.launch.process import LIGHT_JVM, Child, spawn
from sparkfit.launch.runtime import find_runtime
from sparkfit.launch.settings import driver_environment, with_user_name, write_job_properties


@contextmanager
def submit(
    script: Path,
    args: Sequence[str] = (),
    *,
    conf: Mapping[str, str],
    master: str,
    log: Path,
    fallbacks: Mapping[str, str] | None = None,
    py_files: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    grace: float = 3,
    pass_fds: Sequence[int] = (),
) -> Iterator[Child]:
    """Run a Python application, with its driver on this machine, until it or the block ends.

        with submit(script, conf=conf, master="local[2]", log=log) as driver:
            status = driver.wait()

    `conf` goes over the site's spark-defaults.conf, except for its `fallbacks`. A driver that is
    stopped has `grace` seconds to release its executors before it is killed.
    """
    home = find_runtime().home
    environment = {**os.environ, **driver_environment(master), **(env or {})}
    environment["SPARK_HOME"] = str(home)
    environment.setdefault("SPARK_LAUNCHER_OPTS", LIGHT_JVM)
    environment.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)

    with tempfile.TemporaryDirectory(prefix="sparkfit-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        environment = with_user_name(environment, folder)
        pythons = {environment.get(f"PYSPARK_{role}PYTHON") for role in ("", "DRIVER_")}
        if is_local(master) and pythons == {sys.executable} and "SPARK_HOME" not in os.environ:
            home = _without_zips(home, folder / "home")
            environment["SPARK_HOME"] = str(home)
        command: list[str | Path] = [home / "bin" / "spark-submit", "--master", master]
        command += ["--deploy-mode", "client"]
        properties = write_job_properties(folder / "spark.conf", conf, fallbacks or {})
        command += ["--properties-file", properties]
        if py_files:
            # As URIs, because Spark splits this list at commas and cuts a path at a '#'.
            command += ["--py-files", ",".join(path.absolute().as_uri() for path in py_files)]
        command += [script.absolute().as_uri(), *args]
        with spawn(
            command,
            log=log,
            env=environment,
            grace=grace,
            cwd=cwd,
            remove=folder,
            pass_fds=pass_fds,
        ) as child:
            yield child


def _without_zips(package: Path, home: Path) -> Path:
    """Make a Spark home that links to everything in the pyspark package but its `python` folder.

    That folder has a zipped copy of PySpark, which Spark puts first on the path of every Python
    process. Python caches no bytecode for a zip, so each process would compile PySpark again, which
    adds up to seconds.
    """
    home.mkdir()
    for entry in package.iterdir():
        if entry.name != "python":
            (home / entry.name).symlink_to(entry)
    return home
