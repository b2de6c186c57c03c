"""run.sh inside an allocation: it starts the cluster, and then itself again as the driver."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.launch import daemons, jobs
from sparkfit.launch.address import listening_on
from sparkfit.launch.bundle import PREFIX, Bundle, relay, say, secrets_file, unwind_on
from sparkfit.launch.process import Deadline, spawn
from sparkfit.launch.secret import new_secret
from sparkfit.platforms.slurm.node import ThisNode, ask, image_command

_START_SECONDS = 600  # The workers all read Spark from one file system.
_TIDY_SECONDS = 40  # The nodes have this long to delete their spills.
_FREE_STARTS = 3  # After so many requeues, a start must finish a stage to earn another.
# srun reads its options from these, and a job that is submitted from another inherits that one's.
_OF_SRUN = re.compile(r"SRUN_|SLURM_(CPU_BIND|MEM_|GPUS_PER_NODE$|LABELIO$|STD(IN|OUT|ERR)MODE$)")


class _TimeLimit(BaseException):
    """Slurm's signal that the job's time is nearly up."""


def main(bundle: Bundle, arguments: Sequence[str]) -> int:
    job = bundle.runner(arguments)
    if bundle.orders.master:
        return job.run()
    if not os.environ.get("SLURMD_NODENAME"):
        script = shlex.quote(str(bundle.folder / "job.sbatch"))
        raise UsageError(f"This plan is for Slurm. Submit it with: sbatch {script} ...")
    # One task of an array has the array's own id, under which all of them would be requeued.
    id, began = os.environ["SLURM_JOB_ID"], _written(job.log)
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        id = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
    _check_allocation(bundle, id)
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)  # job.sbatch has it ignored until now.
    unwind_on([signal.SIGUSR1], _TimeLimit)
    try:
        with ExitStack() as stack:
            return _run(stack, bundle, job, id, arguments)
    except _TimeLimit:
        _requeue(id, job.log, has_run=_written(job.log) != began)
        return 0


def _run(
    stack: ExitStack, bundle: Bundle, job: jobs.Script, id: str, arguments: Sequence[str]
) -> int:
    image = _prepare(bundle, job, arguments)
    node = ThisNode(stack, bundle, image, new_secret(), bool(job.shared_folders))
    logs = (node.private / "master.log", node.private / "workers.log")
    deadline, status = Deadline.after(_START_SECONDS), 1
    try:
        with ExitStack() as running:
            master = node.start(["start-master.sh", node.address, "0", "0"], logs[0])
            url = daemons.await_master(running.enter_context(master), deadline).url
            names = running.enter_context(_workers(node, job, url, logs[1], deadline))
            say(f"job {id} has its workers on {' '.join(names)}")
            variables = {"MASTER": url, **listening_on(node.address)}
            driver = running.enter_context(node.start(["run.sh", *arguments], None, variables))
            status = driver.wait() or 0
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # The job is over, so none is requeued.
    except _TimeLimit:
        status = 0  # The log must stay as it is, to show whether this start did any work.
        raise
    finally:
        if status and logs[1].exists():
            daemons.add_to(job.log, logs[1].read_text(errors="replace"))
    if status and not job.log:
        say(f"The job ended with status {status}. Give this file to sparkfit diagnose.")
    return status


def _check_allocation(bundle: Bundle, id: str) -> None:
    """Options that were given to sbatch may have changed what job.sbatch asks for."""

    def given(name: str) -> int:
        return int(os.environ.get(f"SLURM_{name}") or 0)

    needs, nodes, gpus = bundle.orders.platform, given("JOB_NUM_NODES"), given("GPUS_ON_NODE")
    kinds = os.environ["SLURM_JOB_CPUS_PER_NODE"].split(",")  # It reads like 72(x2),36.
    cores, planned = min(int(each.partition("(")[0]) for each in kinds), len(needs["machines"])
    ram = given("MEM_PER_NODE") or given("MEM_PER_CPU") * cores + given("MEM_PER_GPU") * gpus
    if not ram:  # The job has all of each node's.
        listed = f"--nodes={os.environ['SLURM_JOB_NODELIST']}"
        ram = min(map(int, ask("sinfo", "--all", "--noheader", "--Node", listed, "--format=%m")))
    amounts = {
        "--nodes={}": (nodes, planned),
        "--cpus-per-task={}": (cores, needs["cores"]),
        "--mem={}M": (ram, needs["ram_bytes"] // 2**20),
        "--gres=gpu:{}": (gpus, needs["gpus"]),
    }
    faults = "".join(
        f"{option.format(has)} where it needs {option.format(least)}, "
        for option, (has, least) in amounts.items()
        if has < least
    )
    if faults:
        raise UsageError(
            f"This job has {faults}so it did no work. Ask sbatch for that much, or run sparkfit "
            "generate for the smaller allocation."
        )
    limit = ask("squeue", "--noheader", f"--jobs={id}", "--format=%l")[0]
    if re.fullmatch("[01]:..", limit):
        needed = "--time=2:00 or more, as it stops a minute early"
        raise UsageError(f"This job has --time={limit} where it needs {needed}.")
    if nodes > planned:
        fix = f"To use all, run sparkfit generate --nodes {nodes}."
        say(f"warning: The plan uses only {planned} of this job's {nodes} nodes. {fix}")


def _prepare(bundle: Bundle, job: jobs.Script, arguments: Sequence[str]) -> list[str]:
    """Choose the job's software, and return the command that runs a script in its image, if any."""
    if not os.environ.get("SPARKFIT_IMAGE"):
        os.environ.setdefault("PYSPARK_PYTHON", bundle.runtime(job.modules).python)
        return []
    for name in ("JAVA_HOME", "SPARK_HOME", "PYSPARK_PYTHON", "PYTHONHOME", "PYTHONPATH"):
        os.environ.pop(name, None)  # The image has its own.
    os.environ["PYTHONNOUSERSITE"] = "1"  # Apptainer mounts the home folder, with pip's packages.
    paths = [bundle.folder, Path.cwd(), secrets_file(bundle.folder), job.input, *job.shared_folders]
    paths += map(os.environ.get, ("SPARK_CONF_DIR", "DLRM_CHECKOUT", "PARQUET_DIR"))
    paths += bundle.orders.platform["paths"]
    for word in arguments:  # A path that is yet to be made needs the folder around it.
        is_new = word.startswith("/") and not os.path.exists(word)  # noqa: PTH110
        paths.append(Path(word).parent if is_new else word)
    return image_command(filter(None, paths), with_gpus=bundle.orders.on_gpus)


@contextmanager
def _workers(
    node: ThisNode, job: jobs.Script, master: str, log: Path, deadline: Deadline
) -> Iterator[list[str]]:
    """Run one step on the nodes, and yield their names once all workers have registered.

    The step's standard input gives each node its orders and, by ending, stops it. So the secret is
    on no shared disk, and the nodes can tidy up, which srun's SIGKILL would not let them.
    """
    needs = node.bundle.orders.platform
    names = [*dict.fromkeys([node.name, *ask("scontrol", "show", "hostnames")])]
    machines = dict(zip(names, needs["machines"]))
    count = len(machines)
    command = ["srun", f"--nodelist={','.join(machines)}", f"--nodes={count}", f"--ntasks={count}"]
    # From Slurm 22.05 srun does not inherit --cpus-per-task, and would bind a worker to one core.
    command += ["--ntasks-per-node=1", f"--cpus-per-task={needs['cores']}", "--mem=0", "--overlap"]
    command += ["--export=ALL", "--mpi=none", "--input=all", "--wait=0", "--kill-on-bad-exit=0"]
    command += [str(node.bundle.folder / "launch.sh"), ThisNode.__module__]
    env = {name: value for name, value in os.environ.items() if not _OF_SRUN.match(name)}
    with spawn(command, env, log, listen=relay, stdin=subprocess.PIPE) as step:
        assert step.keeper.stdin
        try:
            with ExitStack() as stack:
                # A folder of the same name on a node's own disk would lack these files.
                mark = partial(tempfile.NamedTemporaryFile, prefix=".sparkfit-shared.")
                marks = [stack.enter_context(mark(dir=each)).name for each in job.shared_folders]
                orders: dict[str, Any] = {"master": master, "machines": machines, "marks": marks}
                orders.update(input=job.input, secret=node.secret, image=node.image)
                step.keeper.stdin.write(f"{json.dumps(orders)}\n".encode())
                daemons.await_line(step, "worker", daemons.REGISTERED, deadline, needs["workers"])
            yield list(machines)
        finally:
            step.keeper.stdin.close()
            step.wait(_TIDY_SECONDS)


def _written(log: Path | None) -> int | None:
    return log.stat().st_mtime_ns if log and log.exists() else None


def _requeue(id: str, log: Path | None, has_run: bool) -> None:
    if log and int(os.environ.get("SLURM_RESTART_COUNT") or 0) >= _FREE_STARTS:
        finished = f"(?m)^{PREFIX}.*: done in"
        if not (has_run and re.search(finished, log.read_text(errors="replace"))):
            raise SparkfitError(
                "The time limit is near, and this start finished no stage. Submit the job again "
                "with a longer --time, and it resumes."
            )
    if "Requeue=1" not in ask("scontrol", "show", "job", id):
        fix = "Submit it again with a longer --time."
        raise SparkfitError(f"The time limit is near, and the job may not be requeued. {fix}")
    say(f"The time limit is near, so job {id} is requeued.")
    ask("scontrol", "requeue", id)
