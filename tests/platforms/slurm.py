"""A real Slurm on three hosts: a login node with the controller, and two compute nodes."""

import os
import re
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from platforms.hosts import namespaces
from sparkfit.launch.process import spawn
from support import call, until

NODES = ("n1", "n2")
# The nodes' sizes and GPUs are made up. No plugin here uses cgroups, and only the namespaces can
# reach the daemons, which therefore need no munge.
_CONF = """
ClusterName=test
SlurmctldHost={host}({login})
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n.spool
NodeName=DEFAULT CPUs=2 RealMemory=8000 Gres=gpu:t4:1
NodeName=n1 NodeAddr={nodes[0]} NodeHostname=n1
NodeName=n2 NodeAddr={nodes[1]} NodeHostname=n2
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=short Nodes=n1,n2 MaxTime=30 MaxNodes=1
"""


@dataclass
class Slurm:
    folder: Path
    login: tuple

    @property
    def local(self):
        """The path at which each node has a disk of its own."""
        return self.folder / "local"

    def disk(self, node):
        return self.folder / f"{node}.disk"

    def call(self, *command, **variables):
        """Run a command on the login node."""
        return call(*self.login, *command, SLURM_CONF=self.folder / "slurm.conf", **variables)

    def submit(self, *arguments, **variables):
        result = self.call("sbatch", "--parsable", *arguments, TMPDIR=self.local, **variables)
        assert result.returncode == 0, result.stderr
        return self.job(result.stdout.strip())

    def job(self, id):
        return Job(self, id, Path.cwd())


@dataclass
class Job:
    slurm: Slurm
    id: str
    folder: Path

    def field(self, name):
        return re.search(
            rf"\s{name}=(\S*)", self.slurm.call("scontrol", "show", "job", self.id).stdout
        )[1]

    @property
    def log(self):
        path = self.folder / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def has_ended(self):
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def wait(self, seconds=300):
        """Its final state."""
        until(self.has_ended, seconds, 0.5)
        return self.field("JobState")

    def processes(self):
        """All that has its environment, even if Slurm has lost track of it."""
        mark = {"SLURM_JOB_ID": self.id, "SLURM_SUBMIT_DIR": str(self.folder)}
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if mark.items() <= process.environ().items():
                    found.append(process)
        return found


@contextmanager
def start(folder):
    with ExitStack() as stack:
        login, *nodes = stack.enter_context(namespaces())
        slurm = Slurm(folder, login.enter)
        host, addresses = os.uname().nodename.split(".")[0], [node.address for node in nodes]
        conf = _CONF.format(folder=folder, host=host, login=login.address, nodes=addresses)
        (folder / "slurm.conf").write_text(conf)
        (folder / "gres.conf").write_text("Name=gpu Type=t4 File=/dev/zero\n")
        # slurmd would look for cgroups to choose this plugin, and the namespaces have none.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        slurm.local.mkdir()

        def daemon(name, *command):
            env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
            stack.enter_context(spawn(command, log=folder / f"{name}.log", env=env, grace=5))

        daemon("controller", *login.enter, "slurmctld", "-D")
        for name, node in zip(NODES, nodes, strict=True):
            slurm.disk(name).mkdir()
            mount = ("sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "-")
            daemon(name, *node.enter, *mount, slurm.disk(name), slurm.local, "slurmd", "-DN", name)
        until(lambda: slurm.call("sinfo", "-hp", "main", "-o%t %D").stdout == "idle 2\n", 60, 0.5)
        try:
            yield slurm
        finally:  # A job's processes outlive slurmd.
            slurm.call("scancel", "--me")
            until(lambda: not slurm.call("squeue", "-h").stdout, 60, 0.5)
