"""This machine, made ready for Spark's JVMs."""

from __future__ import annotations

import os
import pwd
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes import CDLL
from pathlib import Path

from sparkfit.base.errors import UsageError, failure
from sparkfit.launch.orders import Orders
from sparkfit.launch.process import swept
from sparkfit.launch.runtime import Runtime

# A short-lived or idle JVM gains nothing from the optimising compiler or a parallel collector.
LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
SPILL_VARIABLE = "SPARKFIT_SPILL"  # A platform names a folder on the node's own disk in it.
_NSS_WRAPPER = "libnss_wrapper.so"


class Host:
    """All that is started or made through it ends with `stack`. `read` gives a bundle's file."""

    def __init__(
        self,
        stack: ExitStack,
        runtime: Runtime,
        read: Callable[[str], bytes],
        orders: Orders,
        private: Path | None = None,
    ) -> None:
        self.stack, self.runtime, self._read, self.orders = stack, runtime, read, orders
        self.private = private or private_folder(stack)
        self.work = self.private  # Workers keep their executors' logs and files here.
        self.local_dirs: str | None = None
        self.environment = {
            "SPARK_LAUNCHER_OPTS": LIGHT_JVM,
            **os.environ,
            "SPARK_HOME": str(runtime.home),
            "PYSPARK_DRIVER_PYTHON": runtime.python,
            # The plan numbers GPUs as NVML does, which is not CUDA's default order.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }
        self._name_user()

    def ship(self, name: str, content: bytes | None = None) -> Path:
        """Copy a file for Spark, which follows links in a path and then splits it at commas."""
        copy = self.private / Path(name).name
        copy.touch(0o755)
        copy.write_bytes(self._read(name) if content is None else content)
        return copy

    def work_in(self, folder: Path) -> None:
        """Keep Spark's files in this folder, which is deleted afterwards."""
        self.stack.enter_context(swept(folder))
        self.work = self.private / "work"  # Spark would split the real name at a comma.
        self.work.symlink_to(folder.absolute())
        if self.orders.on_gpus:  # Each JVM unpacks 1.5 GB of the plugin, which /tmp may not hold.
            self.add_java_options(f"-Djava.io.tmpdir={self.work}")

    def be_brief(self) -> None:
        """Prepare for JVMs that live for seconds, and may be killed before they tidy up."""
        quick = "-XX:TieredStopAtLevel=1 -XX:-UsePerfData"
        self.add_java_options(f"{quick} -Djava.io.tmpdir={self.work}")
        self.environment["TMPDIR"] = str(self.work)

    def add_java_options(self, options: str) -> None:
        """Give these to every JVM that is started from here, executors included."""
        before = self.environment.get("JAVA_TOOL_OPTIONS", "")
        self.environment["JAVA_TOOL_OPTIONS"] = f"{before} {options}".strip()

    def _name_user(self) -> None:
        """Hadoop's login fails for a user without a passwd entry, as in many a container."""
        home, user = os.environ.get("HOME", ""), os.geteuid()
        home = home if os.access(home, os.W_OK) else str(self.private)
        try:
            is_writable = os.access(pwd.getpwuid(user).pw_dir, os.W_OK)
        except KeyError:
            is_writable = False
            self._add_passwd_entry(user)
        # Ivy keeps its cache in Java's home folder, which is the one in the passwd entry.
        if not (is_writable or "-Duser.home=" in self.environment.get("JAVA_TOOL_OPTIONS", "")):
            self.add_java_options(f'"-Duser.home={home}"')

    def _add_passwd_entry(self, user: int) -> None:
        try:
            CDLL(_NSS_WRAPPER)
        except OSError:
            message = f"Spark needs a name for user {user}, who has no entry in /etc/passwd."
            fix = "Add one, or install libnss_wrapper (apt-get install libnss-wrapper)."
            raise failure("user-unnamed", message, fix) from None
        group = os.getegid()
        lines = {"PASSWD": f"{user}:x:{user}:{group}::/:/bin/sh", "GROUP": f"{group}:x:{group}:"}
        for name, line in lines.items():
            self.environment[f"NSS_WRAPPER_{name}"] = str(self.ship(name, f"{line}\n".encode()))
        self.environment["LD_PRELOAD"] = f"{_NSS_WRAPPER} {os.getenv('LD_PRELOAD', '')}".strip()


def private_folder(stack: ExitStack) -> Path:
    """Only this user can read it, and Spark takes nothing in its name for a list or a pattern."""
    return stack.enter_context(swept(tempfile.mkdtemp(prefix="sparkfit.", dir="/tmp")))


def new_folder(path: Path) -> Path:
    """Replace what a crash left. The name gets an ending, as a killed run's sweeper may live on."""
    for earlier in path.parent.glob(f"{path.name}.*"):
        shutil.rmtree(earlier, ignore_errors=True)
    return folder_in(path.parent, "its spills", f"{path.name}.")


def folder_in(parent: str | Path, purpose: str, prefix: str = "sparkfit-") -> Path:
    """Make a new folder, which only this user can read."""
    return Path(tempfile.mkdtemp(prefix=prefix, dir=writable(Path(parent), purpose)))


def writable(folder: Path, purpose: str) -> Path:
    """Make the folder if it is not there, or say why the job cannot have it."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file, and the job needs a folder there. Name another.")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise UsageError(
            f"User {os.geteuid()} cannot write in {folder}, which the job needs for {purpose}. If "
            "the output is a mounted folder, name a folder inside it. Otherwise run as a user who "
            "may write there (docker run --user, or docker-build.sh --build-arg RUN_AS=UID:GID)."
        )
    return folder
