"""What the two jobs for click logs share: their arguments, their log and their spills."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import zip_longest
from pathlib import Path

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.launch import jobs
from sparkfit.launch.bundle import PREFIX, Bundle, say
from sparkfit.launch.host import SPILL_VARIABLE, new_folder, writable
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.process import POLL_SECONDS, Deadline
from sparkfit.launch.runtime import Runtime
from sparkfit.storage.locations import absolute, is_url, local_path, log_of, needs_hadoop

_LOCK_SECONDS = 2  # A run that was just killed may hold the lock for a moment.


class Script(jobs.Script):
    input: str
    log: Path
    takes_stores = False

    def __init__(self, bundle: Bundle, arguments: Sequence[str]) -> None:
        self.bundle, self.job = bundle, bundle.orders.job
        planned = (self.job["input"], self.job["output"], str(self.job["limit"]))
        input, output, limit, *more = (a or b for a, b in zip_longest(arguments, planned))
        if not (input and output) or input.startswith("-") or more or not limit.isdecimal():
            raise UsageError("usage: run.sh INPUT OUTPUT [FREQUENCY_LIMIT]")
        if limit != planned[2]:
            raise UsageError(
                f"These settings are sized for frequency limit {planned[2]}, not {limit}. "
                f"Run sparkfit generate --frequency-limit {limit}."
            )
        self.input, self.output = absolute(input), str(local_path(output) or output)
        if not (is_url(input) or Path(self.input).exists()):
            raise UsageError(f"The input {input} does not exist. Check the path.")
        self.scratch = jobs.scratch(bundle, takes_stores=self.takes_stores)
        if needs_hadoop(output) and not self.scratch:
            raise UsageError("Only Hadoop opens the output's URL. Set SCRATCH to a shared folder.")
        self.log = log_of(self.output, self.scratch)
        beside_log = writable(self.log.parent, "its log")
        self.shared_folders = [] if is_url(output) else [beside_log]
        if self.scratch and not is_url(self.scratch):
            self.shared_folders.append(writable(Path(self.scratch), "its scratch"))

    def folder_for(self, purpose: str, parent: str | Path | None = None) -> Path:
        """A folder in scratch whose name a later run for the same output will know."""
        digest = hashlib.sha256(os.fsencode(self.output)).hexdigest()[:16]
        return Path(parent or self.shared_folders[-1], f".sparkfit-{purpose}-{digest}")

    def open_log(self) -> None:
        """Lock the log, which keeps a second run out, and set the last run's aside."""
        file = self.bundle.stack.enter_context(self.log.open("a"))
        deadline = Deadline.after(_LOCK_SECONDS)
        if self.bundle.orders.secrets:  # An exception may quote one.
            self.log.chmod(0o600)
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if not deadline.left:
                raise SparkfitError(f"Another run is writing {self.output}. Wait, or stop it.")
            time.sleep(POLL_SECONDS)
        if self.log.stat().st_size:
            shutil.copy2(self.log, f"{self.log}.1")
        file.truncate(0)

    def launcher(self, stack: ExitStack, runtime: Runtime) -> Launcher:
        spark = self.bundle.launcher(stack, runtime)
        if is_url(self.scratch or self.output):
            spark.spill_as_planned()
        else:
            spark.work_in(new_folder(self.folder_for("spill", os.environ.get(SPILL_VARIABLE))))
        spark.keep_python()
        say(f"Spark's log is {self.log}")
        return spark

    def submit(self, spark: Launcher, stage: str, arguments: Sequence[str | Path]) -> None:
        """Run one application. Its failure ends the run."""
        named = ["--name", f"sparkfit-{stage}", *arguments]
        status = self.bundle.submit(spark, stage, named, self.log)
        if status == 2 and f"{PREFIX}error".encode() in self.log.read_bytes():
            raise SystemExit(2)  # The job has given its reason.
        if status:
            fix = f"For the cause, run: sparkfit diagnose {shlex.quote(str(self.log))}"
            raise (UsageError if status == 2 else SparkfitError)(f"The {stage} stage failed. {fix}")
