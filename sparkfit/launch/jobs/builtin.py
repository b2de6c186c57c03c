"""sparkfit's own job: one application, which keeps its own record of what is finished."""

from __future__ import annotations

from sparkfit.base.errors import SparkfitError
from sparkfit.base.version import version
from sparkfit.launch.bundle import CODE
from sparkfit.launch.jobs import click_logs


class Script(click_logs.Script):
    modules = ("msgspec", "numpy", "pyarrow", "yaml")
    takes_stores = True

    def run(self) -> int:
        self.open_log()
        runtime = self.bundle.runtime(self.modules)
        if version(runtime.spark) < (3, 5):
            raise SparkfitError(
                f"The job needs Spark 3.5 or later, not {runtime.spark}. "
                f"Run pip install pyspark=={self.bundle.orders.spark}."
            )
        spark = self.launcher(self.bundle.stack, runtime)
        program = (spark.ship(CODE), spark.ship("job.py"), self.bundle.folder / "job.json")
        paths = filter(None, (self.input, self.output, self.scratch))
        self.submit(spark, "job", ["--py-files", *program, *paths])
        return 0
