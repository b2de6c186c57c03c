"""Spark for one job: its cluster, its settings, and its driver, which runs on this machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sparkfit.base.redaction import secrets_among
from sparkfit.launch import daemons, layers
from sparkfit.launch.address import LOOPBACK, is_local, listening_on, on_loopback
from sparkfit.launch.driver import Driver
from sparkfit.launch.host import SPILL_VARIABLE, Host, folder_in
from sparkfit.launch.orders import Orders
from sparkfit.launch.process import GRACE_SECONDS, Deadline, ignore, spawn
from sparkfit.launch.runtime import CONNECTORS, PLUGIN_JAR, Runtime, has_jar
from sparkfit.launch.secret import given_secret, new_secret
from sparkfit.storage.access import hadoop_settings
from sparkfit.storage.locations import local_scratch


class Launcher(Host):
    """Call `work_in` or `spill_as_planned`, then `start`, and then `submit`."""

    def __init__(
        self, stack: ExitStack, runtime: Runtime, read: Callable[[str], bytes], orders: Orders
    ) -> None:
        super().__init__(stack, runtime, read, orders)
        self.master = orders.master or ""
        self.secret = given_secret()
        self.site = layers.site_defaults(runtime.home)
        self.environment.update(orders.environment)
        if not self.master or on_loopback(self.master):
            self.environment.update(listening_on(LOOPBACK))
            self.environment.setdefault("PYSPARK_PYTHON", runtime.python)
        # These settings go beneath the job's own, and the next go over them.
        self.beneath = {key: str(self.ship(name)) for key, name in orders.files.items()}
        self.above: dict[str, str] = {}
        self._leaves_local_dirs = False

    def spill_as_planned(self) -> None:
        """Without a scratch folder, the user's job spills where it would without sparkfit."""
        scratch = os.environ.get(SPILL_VARIABLE) or local_scratch(self.orders.scratch)
        if not scratch:
            self.local_dirs = layers.site_local_dirs(self.runtime.home)
            self._leaves_local_dirs = True
        parent = scratch or os.environ.get("TMPDIR") or "/tmp"
        self.work_in(folder_in(parent, "its shuffle files"))

    def keep_python(self) -> None:
        """Keep the job on the Python that has its libraries, where the site names another."""
        python = self.runtime.python
        self.beneath["spark.pyspark.driver.python"] = python
        if not self.orders.master or on_loopback(self.orders.master):
            self.beneath["spark.pyspark.python"] = self.environment["PYSPARK_PYTHON"]
        is_pips = not os.getenv("SPARK_HOME") and self.environment.get("PYSPARK_PYTHON") == python
        if is_local(self.master) and is_pips:
            self.environment["SPARK_HOME"] = str(_without_zips(self.runtime.home, self.private))

    def start(
        self, settings: Mapping[str, str] | None = None, seconds: float = daemons.START_SECONDS
    ) -> daemons.Master | None:
        """Start a cluster on this machine with these settings, unless there is a master."""
        if self.master:
            return None
        self.secret = new_secret()
        settings, deadline = {**(settings or {}), **self.secret}, Deadline.after(seconds)
        started = daemons.start_cluster(self, self.orders.workers, settings, deadline)
        self.master = started.url
        return started

    def settings(self, confs: Sequence[Mapping[str, str]]) -> dict[str, str]:
        """All that the job gets: the site's settings, with each of `confs` laid over them."""
        confs = [self.beneath, *confs, self.above, self.secret]
        found = layers.layered(self.site, confs, self.orders.fallbacks)
        # Spark refuses a second copy of the plugin, and need not fetch a connector that it has.
        names = {name: f"org.apache.hadoop:{name}:" for name in CONNECTORS.values()}
        names[PLUGIN_JAR] = PLUGIN_JAR
        there = [names[jar] for jar in names if has_jar(self.runtime.home, jar)]
        for key in found.keys() & {"spark.jars", "spark.jars.packages"} if there else ():
            found[key] = layers.without(there, found[key])
            if not found[key]:
                del found[key]
        return {**hadoop_settings(found), **found}

    def properties(self, settings: Mapping[str, str]) -> Path:
        secrets = [k for k in secrets_among(settings, {}) if settings[k] != self.site.get(k)]
        return layers.write(self.private / "spark.conf", settings, secrets)

    def secrets_in(self, settings: Mapping[str, str]) -> list[str]:
        """The values that must be taken out of whatever is quoted from the job."""
        return list(secrets_among(settings, self.site).values())

    def driver_environment(self) -> dict[str, str]:
        spill = {"SPARK_LOCAL_DIRS": self.local_dirs or str(self.work)}
        if not self._leaves_local_dirs:  # The site's spark-env.sh cannot overwrite this one.
            spill["SPARK_EXECUTOR_DIRS"] = str(self.work)
        return {**self.environment, **spill}

    def command(self, settings: Mapping[str, str], arguments: Sequence[str | Path]) -> list[str]:
        program = Path(self.environment["SPARK_HOME"], "bin", "spark-submit")
        options = ("--master", self.master, "--deploy-mode", "client", "--properties-file")
        return list(map(str, (program, *options, self.properties(settings), *arguments)))

    @contextmanager
    def submit(
        self,
        command: Sequence[str],
        log: Path | None,
        *,
        listen: Callable[[str], object] = ignore,
        grace: float = GRACE_SECONDS,
        fds: Sequence[int] = (),
    ) -> Iterator[Driver]:
        """Run a `command` until it or the block ends. The other arguments are those of `spawn`."""
        asked = os.environ.get("EXECUTOR_WAIT_SECONDS", "")
        patience = int(asked) if asked.isdecimal() else self.orders.wait_seconds
        driver = Driver(self.work, self.orders.executors, patience, listen)
        environment = {**self.driver_environment(), "EXECUTOR_WAIT_SECONDS": str(patience)}
        started = spawn(command, environment, log, listen=driver.take, grace=grace, fds=fds)
        with started as driver.child:
            try:
                yield driver
            finally:
                if driver.child.keeper.returncode or driver.deaths:
                    daemons.add_to(log, daemons.last_words(self.work))


def _without_zips(package: Path, private: Path) -> Path:
    """Make a Spark home that links to everything in the pyspark package but its `python` folder.

    That folder has a zipped copy of PySpark, which Spark puts first on the path of every Python
    process. Python caches no bytecode for a zip, so each process would compile PySpark again, which
    adds up to seconds.
    """
    home = private / "pyspark"
    home.mkdir()
    for entry in package.iterdir():
        if entry.name != "python":
            (home / entry.name).symlink_to(entry)
    return home
