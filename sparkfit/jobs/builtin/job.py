"""The built-in job's record."""

import json
from dataclasses import asdict

from sparkfit.jobs import dlrm
from sparkfit.jobs.builtin import sizing
from sparkfit.jobs.builtin.disk import disk
from sparkfit.jobs.builtin.rows import compiles
from sparkfit.preprocess import knobs
from sparkfit.preprocess.output import FORMATS
from sparkfit.preprocess.settings import Recipe, Settings
from sparkfit.sizing.job import Workload
from sparkfit.sizing.plan import Plan, Work
from sparkfit.spark import version

# All that an executor's Python needs installed, and the modules whose functions tasks run.
_LIBRARIES = ("numpy", "pyarrow.parquet")
_TASK_MODULES = ("runners.spark", "ingest", "writer", "output.values", "output.raw")


def _spark_conflict(spark: str) -> str | None:
    too_old = version(spark) < (3, 5)
    return f"the built-in job needs Spark 3.5 or later, not {spark}" if too_old else None


def _task_imports(work: Work) -> tuple[str, ...]:
    return (
        *_LIBRARIES,
        *(f"sparkfit.preprocess.{name}" for name in (*_TASK_MODULES, f"{work.engine}.backend")),
    )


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


def settings_of(plan: Plan) -> Settings:
    work, paths = plan.work, plan.paths
    recipe = Recipe(
        work.clicks.schema,
        work.frequency_limit,
        work.seed,
        work.output_format,
        work.skip_bad_rows,
        work.holdout,
        work.max_ids,
        work.extend,
    )
    places = (paths.input or "", paths.output or "", paths.scratch, paths.dictionaries)
    return Settings(*places, recipe, work.engine, plan.stages[0].slots, plan.stages[0].conf)


def job_json(plan: Plan) -> bytes:
    return json.dumps(asdict(settings_of(plan))).encode()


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
    bundle_files=lambda plan, files, template: {
        "job.py": template("job.py"),
        "job.json": job_json(plan),
    },
    task_imports=_task_imports,
    task_speedups=_task_speedups,
    ignores=_ignores,
    advise=dlrm.advise,
    unused_options=("script", "input_size"),
)
