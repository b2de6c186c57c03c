"""One node's part of a Slurm job: it checks the node, and runs its worker until its input ends."""

from __future__ import annotations

import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.launch import daemons
from sparkfit.launch.address import LOOPBACK
from sparkfit.launch.bundle import Bundle, say
from sparkfit.launch.host import SPILL_VARIABLE, folder_in, private_folder
from sparkfit.launch.process import GRACE_SECONDS, Child, spawn, swept
from sparkfit.launch.secret import Secret, passed_on
from sparkfit.storage.locations import is_url

_SMALL_SPILL_MEBIBYTES = 256  # So little does no harm in RAM.
_SAME_GPU = 0.95  # Drivers differ in how much of a GPU's memory they report.


class ThisNode:
    """The node that we run on, with a folder on its own disk. Both go when `stack` ends."""

    def __init__(
        self, stack: ExitStack, bundle: Bundle, image: list[str], secret: Secret, shares: bool
    ) -> None:
        self.bundle, self.image, self.secret = bundle, image, secret
        self.name, self.private = os.environ["SLURMD_NODENAME"], private_folder(stack)
        # A job that shares no folder has a scratch only for its spills.
        planned = None if shares else os.environ.get("SPARKFIT_SCRATCH") or bundle.orders.scratch
        planned = None if is_url(planned) else planned
        self.disk_variable = "SPARKFIT_SCRATCH" if planned else "LOCAL_SCRATCH"
        disks = map(os.environ.get, ("LOCAL_SCRATCH", "SLURM_TMPDIR", "TMPDIR"))
        self.disk = next(filter(None, (planned, *disks)), "/tmp")
        try:
            made = folder_in(self.disk, "its spills", f"sparkfit-{os.environ['SLURM_JOB_ID']}.")
        except UsageError:
            fix = f"Set {self.disk_variable} to a node's own disk."
            raise SparkfitError(f"{self.name} cannot write in {self.disk}. {fix}") from None
        self.spill = stack.enter_context(swept(made.resolve()))
        is_alone = len(bundle.orders.platform["machines"]) == 1
        self.address = LOOPBACK if is_alone else _address(self.name)

    def start(
        self, script: Sequence[str], log: Path | None, variables: Mapping[str, str] | None = None
    ) -> AbstractContextManager[Child]:
        """Run one of the bundle's scripts, in the image if there is one."""
        command = [str(self.bundle.folder / script[0]), *script[1:]]
        if self.image:
            mounts = _mounts([self.private, self.spill])
            command = [*self.image, *mounts, os.environ["SPARKFIT_IMAGE"], *command]
        env = {**os.environ, **passed_on(self.secret, self.private), **(variables or {})}
        env[SPILL_VARIABLE] = str(self.spill)
        return spawn(command, env, log, grace=GRACE_SECONDS + 2)


def main(bundle: Bundle, arguments: Sequence[str]) -> int:
    orders = json.loads(sys.stdin.buffer.readline())
    _check_folders(orders)
    _check_gpus(bundle.orders.platform["gpu_bytes"] // 2**20)
    node = ThisNode(bundle.stack, bundle, orders["image"], orders["secret"], bool(orders["marks"]))
    _check_disk(node, bundle.orders.platform["spill_bytes"] // 2**20)
    script = ["start-worker.sh", str(orders["machines"][node.name]), orders["master"], node.address]
    with node.start(script, None) as worker:
        while not select.select([sys.stdin], [], [], 1)[0]:
            if worker.wait(0):
                raise SparkfitError(f"The worker on {node.name} ended with status {worker.wait()}.")
        for work in node.spill.iterdir():
            print(daemons.last_words(work))
    return 0


def _check_folders(orders: Mapping[str, Any]) -> None:
    name, input = os.environ["SLURMD_NODENAME"], orders["input"]
    first = next(iter(orders["machines"]))
    fix = "Input, scratch and output must be on a file system that all nodes share."
    if input and not (is_url(input) or Path(input).exists()):
        raise SparkfitError(f"{name} cannot see {input}. {fix}")
    for mark in map(Path, orders["marks"]):
        if not mark.exists():
            raise SparkfitError(f"{name} does not see what {first} wrote in {mark.parent}. {fix}")


def _check_gpus(planned: int) -> None:
    if not planned:
        return
    device, sizes = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0], []
    with suppress(SparkfitError):  # The worker says so, if it finds no GPU.
        if device.startswith("MIG-"):  # An instance has at most the memory in its name.
            named = rf"g\.(\d+)gb\S* Device \d+: \(UUID: {re.escape(device)}"
            sizes = [int(n) * 1024 for n in re.findall(named, " ".join(ask("nvidia-smi", "-L")))]
        else:
            words = ask("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader")
            sizes = list(map(int, filter(str.isdecimal, words)))
    if sizes and max(sizes) < planned * _SAME_GPU:
        raise SparkfitError(
            f"The GPUs of {os.environ['SLURMD_NODENAME']} have {max(sizes)} MiB, and the plan is "
            f"for {planned} MiB. Ask sbatch for the planned model, or run sparkfit generate for "
            "this one."
        )


def _check_disk(node: ThisNode, spill: int) -> None:
    kind, free = ask("df", "--block-size=1M", "--output=fstype,avail", str(node.spill))[-2:]
    if spill > int(free):
        fault = f"has {free} MiB free"
    elif kind == "tmpfs" and spill > _SMALL_SPILL_MEBIBYTES:
        fault = "is RAM that counts against --mem"
    else:
        return
    fix = f"Set {node.disk_variable} to a node's own, larger disk."
    say(f"warning: Spark may spill {spill} MiB on {node.name}, where {node.disk} {fault}. {fix}")


def _address(node: str) -> str:
    """The node's address on the network that Slurm uses."""
    name = ask("sinfo", "--all", "--noheader", "--Node", f"--nodes={node}", "--format=%o")[0]
    try:
        address = socket.gethostbyname(name)
    except OSError:
        return name
    # Debian gives a host's own name to 127.0.1.1, where no other node would find it.
    return ask("hostname", "-I")[0] if address == "127.0.1.1" else address


def ask(*command: str) -> list[str]:
    """The words that a program prints."""
    try:
        answer = subprocess.run(command, capture_output=True, errors="replace")
    except OSError as error:
        raise SparkfitError(f"{command[0]} cannot be run: {error.strerror}.") from None
    if answer.returncode:
        raise SparkfitError(f"`{' '.join(command)}` failed: {answer.stderr.strip()}")
    return answer.stdout.split()


def image_command(paths: Iterable[str | Path], *, with_gpus: bool) -> list[str]:
    """The start of a command that runs in SPARKFIT_IMAGE, and sees these paths."""
    image = os.environ["SPARKFIT_IMAGE"]
    program = shutil.which("apptainer") or shutil.which("singularity")
    if not program:
        raise SparkfitError("SPARKFIT_IMAGE needs apptainer on the PATH. Load its module first.")
    if not Path(image).exists():
        raise UsageError(f"SPARKFIT_IMAGE, {image}, does not exist. Check the path.")
    return [program, "--quiet", "exec", *(["--nv"] if with_gpus else []), *_mounts(paths)]


def _mounts(paths: Iterable[str | Path]) -> list[str]:
    """A path may be reached through a link, whose target must be in the container too."""
    forms = (os.path.realpath, os.path.abspath)
    names = dict.fromkeys(form(path) for path in filter(os.path.exists, paths) for form in forms)
    quoted = (name.replace('"', '""') for name in names if name != "/")
    return [f'--mount=type=bind,"source={each}","destination={each}"' for each in quoted]
