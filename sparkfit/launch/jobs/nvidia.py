"""NVIDIA's job, unmodified: four Spark applications, and then its conversion to split binary."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.version import version
from sparkfit.launch.address import on_loopback
from sparkfit.launch.bundle import PREFIX, say
from sparkfit.launch.jobs import click_logs, nvidia_days
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.process import spawn
from sparkfit.launch.runtime import Runtime

_COUNT_ROWS = """\
import pathlib, sys, pyarrow.parquet as pq
print(sum(pq.read_metadata(str(f)).num_rows for f in pathlib.Path(sys.argv[1]).glob("*.parquet")))
"""


class Script(click_logs.Script):
    modules = ("joblib", "pandas", "pyarrow", "tqdm", "yaml")

    def run(self) -> int:
        self.open_log()
        self.checkout = Path(os.environ.get("DLRM_CHECKOUT") or self.job["checkout"]).resolve()
        self.runtime = self._checked_runtime()
        is_binary = (os.environ.get("OUTPUT_FORMAT") or self.job["format"]) == "binary"
        days, output = nvidia_days.find(Path(self.input)), Path(self.output)
        stamps = [(str(day), day.stat().st_size, day.stat().st_mtime_ns) for day in days]
        self.fingerprint = ascii((self.job["limit"], is_binary, stamps))
        self._claim(output)
        if not self._mark(output, "all").exists():
            self.work = self.folder_for("nvidia")
            if not self._is_ours(self.work):
                shutil.rmtree(self.work, ignore_errors=True)
            self._claim(self.work)
            kept = Path(os.environ.get("PARQUET_DIR") or self.work / "parquet").resolve()
            self.parquet = kept if is_binary else output
            self._claim(self.parquet)
            with ExitStack() as stack:  # The conversion is planned with the RAM that Spark held.
                self._spark_stages(self.launcher(stack, self.runtime), days)
            if is_binary:
                self._convert(output)
            self._mark(output, "all").touch()
            shutil.rmtree(self.work)
        say(f"done: {output}")
        return 0

    def _checked_runtime(self) -> Runtime:
        orders = self.bundle.orders
        mode = "GPU" if orders.on_gpus else "CPU"
        asked = os.environ.get("ASKED_MODE") or mode
        if asked != mode:
            raise UsageError(
                f"These settings are for {mode} mode, not {asked}. Run sparkfit generate again."
            )
        if not (self.checkout / "preproc" / "spark_data_utils.py").is_file():
            raise UsageError(
                f"NVIDIA's job is not in {self.checkout}. Set DLRM_CHECKOUT to the folder "
                "PyTorch/Recommendation/DLRM of NVIDIA/DeepLearningExamples."
            )
        runtime = self.bundle.runtime(self.modules)
        found = f"{runtime.home} is Spark {runtime.spark}"
        if orders.on_gpus and version(runtime.spark) < (3, 1) <= version(orders.spark):
            raise SparkfitError(
                f"These settings are for Spark {orders.spark}, and {found}. For NVIDIA's image, "
                "run sparkfit generate --job nvidia --stack nvidia-image."
            )
        if version(runtime.spark)[0] != 3:
            raise SparkfitError(
                f"NVIDIA's job needs Spark 3, and {found}. Install sparkfit with its [nvidia] "
                "extra, or point SPARK_HOME at a Spark 3."
            )
        return runtime

    def _mark(self, folder: Path, name: str = "") -> Path:
        """Each folder that we fill records what it is made from, and what is done."""
        return Path(folder, self.job["mark"], name)

    def _is_ours(self, folder: Path) -> bool:
        record = self._mark(folder, "fingerprint")
        return record.is_file() and record.read_text() == self.fingerprint

    def _claim(self, folder: Path) -> None:
        """It must be new, empty, or ours from this input and limit."""
        if self._is_ours(folder):
            return
        if folder.exists() and {*os.listdir(folder)} - {self.job["mark"], "lost+found"}:  # noqa: PTH208
            raise UsageError(
                f"{folder} holds other files, or the result of other input. Move them, or name "
                "another folder."
            )
        shutil.rmtree(self._mark(folder), ignore_errors=True)
        self._mark(folder).mkdir(parents=True)
        self._mark(folder, "fingerprint").write_text(self.fingerprint)

    def _spark_stages(self, spark: Launcher, days: list[Path]) -> None:
        source, target = _plain(spark, self.work, "input"), _plain(spark, self.parquet, "parquet")
        # The job opens its files through Hadoop's default file system.
        self.bundle.overrides["spark.hadoop.fs.defaultFS"] = "file:///"
        self.bundle.overrides["spark.yarn.stagingDir"] = f"file://{source}"
        program = spark.ship("job.py", (self.checkout / "preproc/spark_data_utils.py").read_bytes())
        days = nvidia_days.lay_out(days, self.work / "days")
        for stage, flags in self.job["flags"].items():
            if self._mark(self.parquet, stage).exists():
                say(f"{stage}: done earlier")
                continue
            say(f"{stage}: started")
            began, options = time.monotonic(), self._options(stage, days, source, target)
            words = (word for each in {**options, **flags}.items() for word in each if word)
            self.submit(spark, stage, [program, *words])
            shutil.rmtree(self.work / stage, ignore_errors=True)
            if stage != "dictionary" and not self._rows(stage):
                raise SparkfitError(f"The {stage} split has no rows.")
            self._mark(self.parquet, stage).touch()
            done = f"{stage}: done in {time.monotonic() - began:.0f} s"
            say(done)
            with self.log.open("a") as log:
                log.write(f"{PREFIX}{done}\n")

    def _options(self, stage: str, days: list[Path], source: Path, target: Path) -> dict[str, str]:
        options = {"mode": "transform", "input_folder": source / "days", "write_mode": "overwrite"}
        if stage == "dictionary":
            limit = self.job["limit"]
            options.update(mode="generate_models", days=f"0-{len(days) - 1}", frequency_limit=limit)
        elif stage == "train":
            options.update(days=f"0-{len(days) - 2}", model_size_file=target / "model_size.json")
        else:
            nvidia_days.write_half(days[-1], stage == "test", self.work / stage)
            options.update(input_folder=source / stage, days="0-0", output_ordering="input")
        if stage != "dictionary":
            options["output_folder"] = target / stage
        options["model_folder"] = target / "models"
        return {f"--{name}": str(value) for name, value in options.items()}

    def _rows(self, split: str) -> int:
        command = [self.runtime.python, "-c", _COUNT_ROWS, str(self.parquet / split)]
        return int(subprocess.check_output(command, cwd=self.work))

    def _convert(self, output: Path) -> None:
        staging, work = self._mark(output, "split"), self.work
        if not self._mark(output, "conversion").exists():
            say("conversion: started")
            for folder in (work / "records", work / "joined", staging):
                shutil.rmtree(folder, ignore_errors=True)
            # It hands its paths to a shell unquoted, so it gets only plain relative ones.
            nvidia_days.link(work / "source", self.parquet)
            nvidia_days.link(work / "checkout", self.checkout)
            jobs = f"--parallel_jobs={os.environ['CONVERSION_JOBS']}"
            folders = ("--src_dir=source", "--intermediate_dir=records", "--dst_dir=joined")
            self._python("parquet_to_binary.py", jobs, *folders)
            shutil.rmtree(work / "records")
            shutil.copy(self.parquet / "model_size.json", work / "joined")
            self._python("split_dataset.py", "--dataset", "joined", "--output", str(staging))
            for split in ("train", "test", "validation"):  # Its `cat` may fail unnoticed.
                if (staging / split / "label.bin").stat().st_size != self._rows(split):
                    raise SparkfitError(
                        f"The conversion lost rows of {split}. Is the disk full? See {self.log}."
                    )
            shutil.copy(self.parquet / "model_size.json", staging)
            shutil.copytree(self.parquet / "models", staging / "models")
            self._mark(output, "conversion").touch()
        for entry in list(staging.iterdir()):
            entry.rename(output / entry.name)

    def _python(self, script: str, *arguments: str) -> None:
        path = os.pathsep.join(filter(None, ("checkout", os.environ.get("PYTHONPATH"))))
        # The conversion joins files in the order of their names, which must not vary by locale.
        env = dict(os.environ, LC_COLLATE="C", LC_ALL="")
        env.update(PYTHONPATH=path, PYTHONDONTWRITEBYTECODE="1")
        command = [self.runtime.python, f"checkout/preproc/{script}", *arguments]
        with spawn(command, env, self.log, cwd=self.work) as child:
            if child.wait():
                cause = child.output().strip().rpartition("\n")[2]
                raise SparkfitError(f"The conversion failed: {cause}. See {self.log}.")


def _plain(spark: Launcher, path: Path, name: str) -> Path:
    """The job reads paths as patterns, so it is given a link to any that is not plain."""
    if re.fullmatch(r"[A-Za-z0-9_./-]+", str(path)):
        return path
    if spark.master and not on_loopback(spark.master):
        raise UsageError(f"On a cluster, the path {path} may hold only letters, digits and _./-")
    (spark.private / name).symlink_to(path)
    return spark.private / name
