"""NVIDIA's job, and the rules that are particular to it."""

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, Severity
from sparkfit.base.options import PathName, option
from sparkfit.jobs import click_logs, dlrm
from sparkfit.jobs.click_logs import ClickLogJob
from sparkfit.jobs.nvidia import sizing
from sparkfit.jobs.nvidia.drop_in import with_drop_in
from sparkfit.jobs.options import FILES, ClickLogOptions, not_for
from sparkfit.preprocess.input.dataset import Dataset
from sparkfit.preprocess.schema import CRITEO
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.storage.locations import is_url

if TYPE_CHECKING:
    from sparkfit.preprocess.input.source import Source

_MARK = ".sparkfit-run"  # Its runner keeps this folder in each one that it fills.


@dataclass(frozen=True, kw_only=True)
class NvidiaOptions(ClickLogOptions):
    dlrm_checkout: PathName | None = option(
        FILES, "DIR", "For --job nvidia: its PyTorch/Recommendation/DLRM.", places_job=True
    )


@dataclass(frozen=True)
class NvidiaJob(ClickLogJob):
    name = "nvidia"
    title = "NVIDIA's"
    options = NvidiaOptions
    stages = sizing.STAGES
    widest_stage = "train"  # Stages differ only in their partitions.
    packages = ("joblib>=1", "pandas>=1", "pyarrow>=17", "pyyaml>=6", "tqdm>=4")
    headline = (sizing.PER_DAY,)
    application_per_stage = has_builtin_twin = True
    prefers_workers = True  # Its own scripts do.
    checkout = "/workspace/dlrm"
    sparks = ((), (4,), "NVIDIA's job needs Spark 3")
    put_settings, demand, disk = sizing.put_settings, sizing.demand, sizing.disk
    last_step, arrange = sizing.conversion, staticmethod(with_drop_in)

    @classmethod
    def read_input(cls, options: NvidiaOptions, is_here: bool) -> tuple[Dataset, list[Finding]]:
        paths = options.paths
        if options.format not in ("binary", "parquet"):
            raise not_for(cls.name, f"--format {options.format}", "builtin")
        if is_url(paths.input) or is_url(paths.output):
            raise not_for(cls.name, "URL, only plain paths", "builtin")
        if not options.schema.is_criteo:
            raise not_for(cls.name, "profile with [columns]", "builtin")
        if cause := click_logs.hindrance(paths.input, is_here):
            return click_logs.unseen(options, cause)
        found = click_logs.sample(paths, CRITEO)
        UsageError.raise_for([*found.findings, *_check_layout(found.source)])
        return found.dataset, list(found.findings)

    @classmethod
    def of(cls, options: NvidiaOptions, data: Dataset, backend: str) -> Self:
        return cls(data, options.frequency_limit or click_logs.CRITEO_LIMIT, options.format)

    def advise(self, plan: Plan) -> Iterator[Finding]:
        return dlrm.advise(plan, self, least_cap=None, faster_job="builtin")

    def check_input(self, paths: Paths) -> Iterator[Finding]:
        found = click_logs.sample(paths, CRITEO, click_logs.GLANCE_ROWS)
        yield from found.findings
        yield from _check_layout(found.source)
        yield from self.check_growth(paths.input, found.dataset)

    def check_code(self, paths: Paths, severity: Severity) -> Iterator[Finding]:
        """If no checkout is named it is only a warning, as the drop-in may be copied into one."""
        named = os.environ.get("DLRM_CHECKOUT") or paths.dlrm_checkout
        checkout = named or self.checkout
        if not os.access(f"{checkout}/preproc/spark_data_utils.py", os.R_OK):
            yield Finding(
                "checkout-missing",
                severity if named else "warning",
                f"NVIDIA's job is not in {checkout}, so run.sh cannot start.",
                "Point --dlrm-checkout at PyTorch/Recommendation/DLRM of "
                f"NVIDIA/DeepLearningExamples{'.' if named else ', or copy the drop-in there.'}",
            )

    @staticmethod
    def resumes_in(output: Path) -> bool:
        return (output / _MARK).is_dir()

    def orders(self, plan: Plan) -> dict[str, Any]:
        return super().orders(plan) | {
            "checkout": plan.paths.dlrm_checkout or self.checkout,
            "format": self.output_format,
            "mark": _MARK,
            "flags": {stage.name: stage.options for stage in plan.stages},
        }


def _check_layout(source: "Source") -> list[Finding]:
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
