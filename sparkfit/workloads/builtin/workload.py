"""The built-in job's record."""

from sparkfit.model.plan import Work
from sparkfit.output import FORMATS
from sparkfit.spark import version
from sparkfit.workloads import dlrm
from sparkfit.workloads.builtin import knobs, sizing
from sparkfit.workloads.builtin.disk import disk
from sparkfit.workloads.builtin.rows import compiles
from sparkfit.workloads.workload import Workload

# All that an executor's Python needs installed, and the modules whose functions tasks run.
_LIBRARIES = ("numpy", "pyarrow.parquet")
_TASK_MODULES = ("job.tasks", "job.ingest", "job.writer", "output.values", "output.raw")


def _spark_conflict(spark: str) -> str | None:
    too_old = version(spark) < (3, 5)
    return f"the built-in job needs Spark 3.5 or later, not {spark}" if too_old else None


def _task_imports(work: Work) -> tuple[str, ...]:
    return (*_LIBRARIES, *(f"sparkfit.{name}" for name in (*_TASK_MODULES, f"job.{work.engine}")))


def _task_speedups(work: Work) -> dict[str, str]:
    speedups = {"isal": "checksums eight times as fast, and gzip three times"}
    gain = "up to a tenth faster" if work.clicks.encoding == "parquet" else "four times as fast"
    return speedups | ({"numba": f"a long ingest {gain}"} if compiles(work) else {})


def _ignores(work: Work, key: str) -> str | None:
    own = (knobs.CHUNK_ROWS, knobs.BROADCAST_BYTES)
    if key.startswith(knobs.PREFIX) and key not in own:
        return f"the job's own settings are {' and '.join(own)}"
    is_for_sql = key.startswith("spark.sql.") or key == knobs.BROADCAST_BYTES
    return "the arrow back end runs no SQL" if is_for_sql and work.engine == "arrow" else None


BUILTIN = Workload(
    name="builtin",
    title="built-in ({engine})",
    cpu_engine="arrow",
    gpu_engine="sql",
    stages=knobs.STAGES,
    formats=FORMATS,
    headline=(knobs.CHUNK_ROWS, knobs.BROADCAST_BYTES),
    packages=(
        "isal>=1.6",
        "msgspec>=0.18",
        "numba>=0.61",
        "numpy>=2",
        "psutil>=5.9",
        "pyarrow>=17",
        "pyyaml>=6",
    ),
    tune=sizing.tune,
    demand=sizing.demand,
    disk=disk,
    spark_conflict=_spark_conflict,
    bundle_files=lambda plan, files, template: {"job.py": template("job.py")},
    task_imports=_task_imports,
    task_speedups=_task_speedups,
    ignores=_ignores,
    advise=dlrm.advise,
    unused_options=("script", "input_size"),
)
