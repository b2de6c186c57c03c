"""`sparkfit calibrate`: this machine's rates and disk speed, from short runs of the job."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB, human
from sparkfit.hardware.detect import detect
from sparkfit.hardware.disk_speed import measure_disk
from sparkfit.hardware.model import Hardware
from sparkfit.hardware.profiles import calibrated, default_profile, save_profile
from sparkfit.jobs.builtin.job import BuiltinJob
from sparkfit.jobs.builtin.timing import Timing, rates_from
from sparkfit.planning.options import RunOptions
from sparkfit.preprocess.compiled import has_compiled_within
from sparkfit.preprocess.input.criteo.sample import write_sample
from sparkfit.preprocess.input.dataset import COMPILED_BYTES, ROW_BYTES
from sparkfit.preprocess.output.destination import Folder
from sparkfit.preprocess.progress import OnProgress
from sparkfit.running import Preprocessing, RunResult
from sparkfit.runs.reader import read_run
from sparkfit.sizing.plan import Plan
from sparkfit.spark import gpu
from sparkfit.spark.options import PluginOptions
from sparkfit.storage.log_files import open_log

ROWS_FOR_A_CORE = 2_000_000
MAX_ROWS = 32_000_000  # 8 GB of text
_MOST_DISK_BYTES = 4 * GIB
_COMPILED_ROWS = COMPILED_BYTES // ROW_BYTES * 9 // 8  # A sample's rows may be a little shorter.
_COMPILING_SECONDS = 100  # The few seconds of compiling are a small part of a longer run.


@dataclass(frozen=True)
class Vram:
    """The peak in one GPU's pool."""

    predicted_bytes: int
    measured_bytes: int | None  # None if the plugin did not report it
    event_log: str


@dataclass
class Calibration:
    hardware: Hardware  # with the rates, and the speed of the slowest disk
    disk_speeds: dict[str, int]  # by folder
    vram: Vram | None = None
    findings: list[Finding] = field(default_factory=list)


def calibrate(
    folders: list[str], rows: int | None, options: PluginOptions, logs: Path, progress: OnProgress
) -> Calibration:
    """Measure each folder's disk, and each back end in the first folder.

    `options` are for the run on GPUs, whose event logs go to `logs`.
    """
    hardware = detect()
    node = hardware.nodes[0]
    rows = rows or min(MAX_ROWS, node.cores * ROWS_FOR_A_CORE)
    size = min(_MOST_DISK_BYTES, rows * ROW_BYTES)
    speeds = {folder: measure_disk(folder, size) for folder in folders}
    result = Calibration(hardware, speeds)
    with tempfile.TemporaryDirectory(prefix=".sparkfit-calibrate-", dir=folders[0]) as own:
        # A tenth of the rows goes first, which separates a row's cost from the cost of starting.
        # It must be large enough to be done with the same compiled loops.
        few = max(rows // 10, min(rows // 2, _COMPILED_ROWS))
        samples = {count: Path(own, f"days-{count}") for count in (few, rows)}
        for count, days in samples.items():
            write_sample(days, count, days=2)
        if few >= _COMPILED_ROWS:  # Only the first run compiles, so it is not timed.
            _run(RunOptions(backend="arrow"), samples[few], None)
        Folder(Path(own)).flush()  # The runs must not share the disk with this write.
        # On Spark, the time to start is measured too. A pool's is next to nothing on any machine.
        _, rates = _measure(RunOptions(backend="arrow", manager="local"), samples, progress)
        if gpu.usable(node):
            try:
                rates |= _measure_gpus(result, options, samples, logs, progress)
            except SparkfitError as error:  # What was measured so far is still worth saving.
                message = f"The run on GPUs failed, so only the CPUs are calibrated. {error}"
                result.findings.append(Finding.error("job-failed", message))
    nodes = (replace(node, disk_speed=min(speeds.values())),)
    return replace(result, hardware=replace(hardware, nodes=nodes, rates=rates))


def why_not_calibrating(result: RunResult) -> str | None:
    """Why a run's rates should not be saved as this machine's, as a clause."""
    plan, rows = result.plan, sum(result.rows.values())
    if not plan.hardware.is_here or len(plan.offers) > 1:
        return "the job did not run on this machine alone"
    if not result.rates:
        return "it resumed an earlier run"
    if rows < (least := min(MAX_ROWS, plan.stages[0].slots * ROWS_FOR_A_CORE)):
        return f"with fewer than {least:,} rows, most of its time is that of starting"
    if result.seconds < _COMPILING_SECONDS and has_compiled_within(result.seconds):
        return "it compiled loops that later runs will only load"
    return None


def save_rates(rates: dict[str, float]) -> Path:
    """Add rates to those that are saved for this machine, and return that profile's path."""
    here = calibrated(detect())
    path = default_profile(here.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_profile(replace(here, rates=here.rates | rates), path)
    return path


def _measure_gpus(
    result: Calibration,
    options: PluginOptions,
    days: dict[int, Path],
    logs: Path,
    progress: OnProgress,
) -> dict[str, float]:
    """Add the VRAM to `result`, and return the rates if a GPU was seen to work."""
    logs.mkdir(parents=True, exist_ok=True)
    pins = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": logs.absolute().as_uri()}
    on_gpus = RunOptions(backend="sql", rapids_jar=options.rapids_jar, set=options.pins | pins)
    plan, rates = _measure(on_gpus, days, progress)
    result.vram = vram_of(plan, max(logs.iterdir(), key=lambda log: log.stat().st_mtime))
    result.findings += check_vram(result.vram)
    return rates if result.vram.measured_bytes else {}


def vram_of(plan: Plan, log: Path) -> Vram:
    predicted = max(sum(stage.vram.values()) for stage in plan.stages)
    return Vram(predicted, read_run(open_log(str(log))).device_peak or None, str(log))


def check_vram(vram: Vram) -> list[Finding]:
    if vram.measured_bytes is None:
        message = f"{vram.event_log} shows no use of VRAM, so the GPUs are not calibrated."
        fix = "It takes plugin 24.10 or later. Check in Spark's log that the queries ran on a GPU."
        return [Finding.warning("vram-unmeasured", message, fix)]
    if vram.measured_bytes <= vram.predicted_bytes:
        return []
    message = (
        f"The job took {human(vram.measured_bytes)} of VRAM, and {human(vram.predicted_bytes)} was "
        "predicted. So a plan that nearly fills the pool may spill, or run out of it."
    )
    fix = "Halve spark.rapids.sql.batchSizeBytes with --set, and report both figures."
    return [Finding.warning("vram-underestimated", message, fix)]


def _measure(
    options: RunOptions, samples: dict[int, Path], progress: OnProgress
) -> tuple[Plan, dict[str, float]]:
    """Run the job on each sample, and return the last plan and the rates."""
    runs = {rows: _run(options, days, progress) for rows, days in samples.items()}
    timings = (Timing(rows, each.seconds, each.stage_seconds) for rows, each in runs.items())
    plan = runs[max(runs)].plan
    assert isinstance(plan.job, BuiltinJob)
    return plan, rates_from(plan, plan.job, *timings)


def _run(options: RunOptions, days: Path, progress: OnProgress | None) -> RunResult:
    with tempfile.TemporaryDirectory(dir=days.parent) as folder:
        given = replace(options, input=days, output=f"{folder}/output", frequency_limit=3)
        return Preprocessing(given).execute(progress)
