"""The user's own job: one application, whose output and exit status are passed on."""

from __future__ import annotations

from collections.abc import Sequence

from sparkfit.base.errors import UsageError
from sparkfit.launch import jobs
from sparkfit.launch.bundle import Bundle
from sparkfit.storage.kept_logs import RUNS, kept_in


class Script(jobs.Script):
    def __init__(self, bundle: Bundle, arguments: Sequence[str]) -> None:
        self.bundle, self.arguments, self.script = bundle, arguments, bundle.orders.job["script"]
        if not (self.script or arguments):
            raise UsageError(
                "usage: run.sh PROGRAM [ARGUMENT...], since this bundle was written without "
                "--script."
            )
        jobs.scratch(bundle)

    def run(self) -> int:
        spark = self.bundle.launcher(self.bundle.stack, self.bundle.runtime())
        spark.spill_as_planned()
        script = [spark.ship(self.script)] if self.script else []
        keeping = kept_in(self.bundle.folder / RUNS, self.bundle.settings(spark, "job"))
        spark.above = self.bundle.stack.enter_context(keeping)
        return self.bundle.submit(spark, "job", [*script, *self.arguments], None)
