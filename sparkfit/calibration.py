"""`sparkfit calibrate`: this machine's rates, from a short run of the built-in job."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from sparkfit.dataset.sample import write_sample
from sparkfit.hardware.detect import detect
from sparkfit.hardware.model import Hardware
from sparkfit.job.progress import OnProgress, Progress
from sparkfit.planning.options import Options
from sparkfit.running import execute, plan_run
from sparkfit.sizing.builtin import rates_from

ROWS_FOR_A_CORE = 1_000_000
MAX_ROWS = 16_000_000  # 4 GB of text


def calibrate(scratch: str | None, rows: int | None, progress: OnProgress) -> Hardware:
    """This machine with its rates. They include the disk's, so `scratch` should be the job's."""
    hardware = detect()
    rows = rows or min(MAX_ROWS, hardware.nodes[0].cores * ROWS_FOR_A_CORE)
    seconds: dict[str, float] = {}

    def note(event: Progress) -> None:
        seconds[event.stage] = event.seconds
        progress(event)

    with tempfile.TemporaryDirectory(prefix=".sparkfit-calibrate-", dir=scratch or ".") as folder:
        days, output = Path(folder, "days"), Path(folder, "output")
        write_sample(days, rows, days=2)
        began = time.monotonic()
        plan = plan_run(Options.of(input=days, output=output, frequency_limit=3))
        result = execute(plan, began, None, note)
    return replace(hardware, rates=rates_from(plan, seconds, result.seconds))
