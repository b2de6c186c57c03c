"""Whether job.sbatch asks for what its settings need, and whether Slurm would grant that."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from sparkfit.bundle.layout import SBATCH
from sparkfit.bundle.render import render
from sparkfit.checks.setup import Setup
from sparkfit.checks.sources.sbatch import read_sbatch
from sparkfit.files import read_text
from sparkfit.findings import Finding
from sparkfit.hardware.profiles import parse_gpus
from sparkfit.model.plan import Plan
from sparkfit.planning.slurm import needs_of
from sparkfit.units import MIB, printable

_PATIENCE = 20  # seconds; the rest of the dry run's time is for Spark
_NO_ANSWER = re.compile("Unable to contact|timed out|configuration (source|file)")


def has_slurm() -> bool:
    return bool(shutil.which("sbatch"))


def check_sbatch(setup: Setup, plan: Plan, timeout: float) -> Iterator[Finding]:
    script = read_text(setup.bundle / SBATCH) if setup.bundle else render(plan)[SBATCH].decode()
    yield from _check_request(script, setup, plan)
    yield _ask_slurm(script, setup.partition, min(timeout, _PATIENCE))


def _check_request(script: str, setup: Setup, plan: Plan) -> Iterator[Finding]:
    """Either may have been edited. check_allocation in slurm.sh judges what the job is given."""
    if not (read := read_sbatch(script)):
        return
    asked, needs = read[0], needs_of(plan, {each.stage: each.conf for each in setup.applications})
    amounts = {
        "--nodes={}": (asked.nodes, len(needs.machines)),
        "--cpus-per-task={}": (asked.cores, needs.cores),
        "--mem={}M": (asked.memory and asked.memory // MIB, needs.ram_bytes // MIB),
        "--gres=gpu:{}": (len(parse_gpus(asked.gpus or "0")), needs.gpus),
    }
    for option, (given, needed) in amounts.items():
        if given is not None and given < needed:
            message = f"{SBATCH} asks for {option.format(given)}, and the job needs more."
            fix = f"Ask for {option.format(needed)} there, or generate the bundle again for less."
            yield Finding.error("slurm-too-small", message, fix)


def _ask_slurm(script: str, partition: str | None, timeout: float) -> Finding:
    unasked = "Slurm was not asked whether it would take the job"
    if not has_slurm():
        message = f"{unasked}, as sbatch is not on the PATH."
        return Finding.info("slurm-unasked", message, "Run this on a login node too.")
    command = ["sbatch", "--test-only", *[f"--partition={partition}"] * bool(partition)]
    try:
        result = subprocess.run(
            command, input=script, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return Finding.warning("slurm-unasked", f"{unasked}: sbatch did not answer in time.")
    lines = re.sub(r"(?m)^sbatch: (error: |fatal: )?", "", result.stderr).splitlines()
    said = printable("; ".join(filter(None, lines))).rstrip(".")
    if not result.returncode:
        return Finding.info("slurm-accepts", f"Slurm would take the job: {said}.")
    if _NO_ANSWER.search(said):
        return Finding.warning("slurm-unasked", f"{unasked}: {said}.")
    return Finding.error(
        "slurm-refuses",
        f"Slurm would refuse the job: {said}.",
        "`sparkfit generate --partition NAME` sizes it for that partition's nodes and time limit. "
        "If you give sbatch an account or a QOS, set SBATCH_ACCOUNT or SBATCH_QOS for this check.",
    )
