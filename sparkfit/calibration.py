"""`sparkfit calibrate`: this machine's rates, from a short run of the built-in job."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from sparkfit.dataset.sample import write_sample
from sparkfit.hardware.detect import detect
from sparkfit.hardware.model import Hardware
from sparkfit.job.progress import OnProgress, Progress
from sparkfit.model.plan import Plan
from sparkfit.output.destination import LocalFolder
from sparkfit.planning.options import Options
from sparkfit.running import execute, plan_run
from sparkfit.workloads.builtin.sizing import Timing, rates_from

ROWS_FOR_A_CORE = 2_000_000
MAX_ROWS = 32_000_000  # 8 GB of text


def calibrate(scratch: str | None, rows: int | None, progress: OnProgress) -> Hardware:
    """Return this machine with its measured rates.

    The job runs twice, first on a tenth of the rows, which separates the cost of a row from the
    cost of starting. The rates include the disk's, so `scratch` should be on the job's own disk.
    """
    hardware = detect()
    rows = rows or min(MAX_ROWS, hardware.nodes[0].cores * ROWS_FOR_A_CORE)
    _, small = _timed(scratch, rows // 10, progress)
    plan, large = _timed(scratch, rows, progress)
    return replace(hardware, rates=rates_from(plan, small, large))


def _timed(scratch: str | None, rows: int, progress: OnProgress) -> tuple[Plan, Timing]:
    stages: dict[str, float] = {}

    def note(event: Progress) -> None:
        stages[event.stage] = event.seconds
        progress(event)

    with tempfile.TemporaryDirectory(prefix=".sparkfit-calibrate-", dir=scratch or ".") as folder:
        days, output = Path(folder, "days"), Path(folder, "output")
        write_sample(days, rows, days=2)
        LocalFolder(days).flush()  # or the run would share the disk with its own input
        began = time.monotonic()
        plan = plan_run(Options.of(input=days, output=output, frequency_limit=3, backend="arrow"))
        return plan, Timing(rows, execute(plan, began, None, note).seconds, stages)
