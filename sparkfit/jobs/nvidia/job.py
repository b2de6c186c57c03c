"""The record of NVIDIA's job, and the rules that are particular to it."""

import codecs
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sparkfit.base.findings import Finding, Severity
from sparkfit.jobs import dlrm
from sparkfit.jobs.nvidia import sizing
from sparkfit.preprocess.input import days
from sparkfit.sizing.job import BUILTIN_OPTIONS, Files, Template, Workload
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.spark import version

if TYPE_CHECKING:
    from sparkfit.preprocess.input.source import Source

# The bundle's preproc/ is a drop-in for NVIDIA's. It is copied on its own, so it carries a copy of
# the bundle's scripts.
DROP_IN = "preproc/sparkfit"
DROP_IN_CONFIG = "preproc/DGX-2_config.sh"
_RUN_SPARK = ("run_spark_cpu.sh", "run_spark_gpu_DGX-2.sh", "run_spark_gpu_DGX-A100.sh")


def _spark_conflict(spark: str) -> str | None:
    return f"NVIDIA's job needs Spark 3, not {spark}" if version(spark) >= (4,) else None


def _bundle_files(plan: Plan, files: Files, template: Template) -> Files:
    own = {"days.py": Path(days.__file__).read_bytes()}
    own |= {f"{DROP_IN}/{name}": content for name, content in (files | own).items()}
    for name in ("DGX-A100_config.sh", "prepare_dataset.sh", "run_spark.sh"):
        own[f"preproc/{name}"] = template(f"preproc/{name}")
    for name in _RUN_SPARK:
        own[f"preproc/{name}"] = template("preproc/run_spark_mode.sh.j2", name=name)
    script = "/opt/spark/conf/get_gpu_resources.sh"
    return own | {
        f"{DROP_IN}/config.sh": template("preproc/config.sh"),
        DROP_IN_CONFIG: files["config.sh"],
        "preproc/gpu/get_gpu_resources.sh": template("get_gpu_resources.sh"),
        "preproc/gpu/spark-defaults.conf": template("worker.conf.j2", script=script),
    }


def _check_input(source: "Source") -> list[Finding]:
    """The job assumes Criteo's own layout, and silently turns what does not parse into zeros."""
    for file in source.files:
        layout = file.layout
        if file.encoding != "text":
            message = f"NVIDIA's job cannot read {file.path}, which is {file.encoding}."
            unpack = "Unpack the files with gunzip, or use" if file.encoding == "gzip" else "Use"
            return [Finding.error("input-compressed", message, f"{unpack} --job builtin.")]
        starts_with_a_row = layout.start in (0, len(codecs.BOM_UTF8))
        plain = layout.separator == "\t" and layout.fields == 40 and not layout.stripped
        if not (plain and starts_with_a_row) or len(source.files) > source.days:
            message = (
                f"NVIDIA's job would misread {file.path}: it takes one file a day, of 40 "
                "tab-separated fields in every line, with no header or title."
            )
            return [Finding.error("input-layout", message, "Use --job builtin.")]
    return []


def _check_checkout(paths: Paths, severity: Severity) -> Iterator[Finding]:
    """If no checkout is named it is only a warning, as the drop-in may be copied into one."""
    named = os.environ.get("DLRM_CHECKOUT") or paths.dlrm_checkout
    checkout = named or "/workspace/dlrm"
    if not os.access(f"{checkout}/preproc/spark_data_utils.py", os.R_OK):
        yield Finding(
            "checkout-missing",
            severity if named else "warning",
            f"NVIDIA's job is not in {checkout}, so run.sh cannot start.",
            "Point --dlrm-checkout at PyTorch/Recommendation/DLRM of NVIDIA/DeepLearningExamples"
            + ("." if named else ", or copy the drop-in there."),
        )


NVIDIA = Workload(
    name="nvidia",
    title="NVIDIA's",
    cpu_engine="nvidia",
    gpu_engine="nvidia",
    stages=sizing.STAGES,
    formats=("binary", "parquet"),
    headline=(sizing.PER_DAY,),
    packages=("joblib>=1", "pandas>=1", "pyarrow>=17", "pyyaml>=6", "tqdm>=4"),
    tune=sizing.tune,
    demand=sizing.demand,
    disk=sizing.disk,
    spark_conflict=_spark_conflict,
    bundle_files=_bundle_files,
    conversion=sizing.conversion,
    check_input=_check_input,
    check_checkout=_check_checkout,
    resumes_in=lambda folder: (folder / ".sparkfit-run").is_dir(),  # see stages-nvidia.sh
    advise=partial(dlrm.advise, faster_job="builtin"),
    unused_options=("seed", "skip_bad_rows", "script", "input_size", *BUILTIN_OPTIONS),
    takes_urls=False,
    renames_output=False,
    application_per_stage=True,
    prefers_workers=True,  # as its own scripts do
)
