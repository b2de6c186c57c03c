"""Whether job.sbatch asks for what its settings need, and whether Slurm would grant that."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from sparkfit.base.errors import UsageError
from sparkfit.base.files import decode
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, printable
from sparkfit.configs.machines import Machines
from sparkfit.configs.sbatch import read_sbatch, sbatch_options
from sparkfit.hardware.profiles import parse_gpus
from sparkfit.platforms.platform import Launch
from sparkfit.platforms.slurm.partition import minutes, read_limits
from sparkfit.platforms.slurm.request import needs_of

SBATCH = "job.sbatch"
_PATIENCE_SECONDS = 20  # The rest of the dry run's time is for Spark.
_NO_ANSWER = re.compile("Unable to contact|timed out|configuration (source|file)")
_RESIZE = "`sparkfit generate --partition NAME` sizes a job for that partition's nodes and limits."


def has_slurm() -> bool:
    return bool(shutil.which("sbatch"))


def check_sbatch(launch: Launch, timeout: float) -> Iterator[Finding]:
    script = decode(launch.read(SBATCH))
    options, timeout = sbatch_options(script), min(timeout, _PATIENCE_SECONDS)
    if options != sbatch_options("\n".join(re.findall("(?m)^#SBATCH.*", script))):
        message = f"Slurm ignores the #SBATCH lines that follow the first command of {SBATCH}."
        yield Finding.error("slurm-too-small", message, "Move that command below them.")
    elif read := read_sbatch(script):
        yield from _check_request(read[0], launch)
        yield _ask_slurm(script, read[0], launch.options.partition, timeout)
    else:
        message = f"{SBATCH} has no #SBATCH line, so it asks for nothing."
        yield Finding.error("slurm-too-small", message, "Generate it again, with --force.")


def _check_request(asked: Machines, launch: Launch) -> Iterator[Finding]:
    """The request must hold the edited settings, and the plan, by which the launcher goes."""
    both = needs_of(launch.plan), needs_of(launch.plan, launch.confs)
    amounts = {
        "--nodes={}": (asked.nodes, [len(each.machines) for each in both]),
        "--cpus-per-task={}": (asked.cores, [each.cores for each in both]),
        "--mem={}M": (asked.memory and asked.memory // MIB, [n.ram_bytes // MIB for n in both]),
        "--gres=gpu:{}": (len(parse_gpus(asked.gpus or "0")), [each.gpus for each in both]),
    }
    for option, (given, needed) in amounts.items():
        if given is not None and given < max(needed):
            message = f"{SBATCH} asks for {option.format(given)}, and the job needs more."
            fix = f"Ask for {option.format(max(needed))} there, or generate the bundle for less."
            yield Finding.error("slurm-too-small", message, fix)


def _beyond_limits(asked: Machines, time: str, name: str, timeout: float) -> list[str]:
    """By default Slurm takes a job that its partition does not allow, and never starts it."""
    try:
        limits = read_limits(name, timeout)
    except UsageError:  # Slurm's own answer stands.
        return []
    ram = limits.max_memory(asked.cores) if asked.cores else limits.max_bytes
    nodes = asked.nodes or 1
    faults = {
        "it is not up": not limits.is_up,
        f"it allows {limits.max_minutes} minutes": _over(minutes(time), limits.max_minutes),
        f"it allows {limits.max_nodes} nodes": _over(nodes, limits.max_nodes),
        f"it takes {limits.min_nodes} nodes or more": nodes < limits.min_nodes,
        f"it allows {limits.max_cores} cores a node": _over(asked.cores, limits.max_cores),
        f"with these cores it allows --mem={(ram or 0) // MIB}M": _over(asked.memory, ram),
    }
    return [fault for fault, holds in faults.items() if holds]


def _over(asked: int | None, limit: int | None) -> bool:
    return bool(asked and limit and asked > limit)


def _ask_slurm(script: str, asked: Machines, partition: str | None, timeout: float) -> Finding:
    unasked = "Slurm was not asked whether it would take the job"
    if not has_slurm():
        message = f"{unasked}, as sbatch is not on the PATH."
        return Finding.info("slurm-unasked", message, "Run this on a login node too.")
    command = ["sbatch", "--test-only", *([f"--partition={partition}"] if partition else [])]
    try:
        result = subprocess.run(
            command, input=script, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return Finding.warning("slurm-unasked", f"{unasked}: sbatch did not answer in time.")
    lines = re.sub(r"(?m)^sbatch: (error: |fatal: )?", "", result.stderr).splitlines()
    said = printable("; ".join(filter(None, lines))).rstrip(".")
    if not result.returncode:
        time, where = sbatch_options(script).get("time", ""), re.search(r"in partition (\S+)", said)
        if where and (faults := _beyond_limits(asked, time, where[1], timeout)):
            message = f"The job would not start in partition {where[1]}: {'; '.join(faults)}."
            return Finding.error("slurm-refuses", message, _RESIZE)
        return Finding.info("slurm-accepts", f"Slurm would take the job: {said}.")
    if _NO_ANSWER.search(said):
        return Finding.warning("slurm-unasked", f"{unasked}: {said}.")
    return Finding.error(
        "slurm-refuses",
        f"Slurm would refuse the job: {said}.",
        f"{_RESIZE} If you give sbatch an account or a QOS, set SBATCH_ACCOUNT or SBATCH_QOS for "
        "this check.",
    )
