"""What a plan asks of Slurm."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sparkfit.base.units import MIB, ceil_div, duration, human, itemised, plural, round_up
from sparkfit.platforms.slurm.partition import Partition
from sparkfit.sizing import footprint
from sparkfit.sizing.plan import Plan
from sparkfit.sizing.rules import assess
from sparkfit.spark import Conf, gpu
from sparkfit.spark.site import SYSTEM_SHARE

WARNING_SECONDS = 60  # A job stops so long before its time limit. Slurm may signal 60 s sooner.
_START_MINUTES = 10  # assumed: to start Spark from a shared file system, and to stop it
_SLACK = 1.5  # assumed: a shared file system is slower when others use it
_UNKNOWN_MINUTES = 4 * 60


@dataclass(frozen=True)
class NodeNeeds:
    """The least that each node must give the job. Slurm gives them all the same."""

    machines: tuple[int, ...]  # the plan's machines that have work, numbered from 1
    workers: int
    cores: int
    ram: Mapping[str, int]  # on the fullest node, by part
    gpus: int
    gpu_bytes: int
    spill_bytes: int

    @property
    def ram_bytes(self) -> int:
        return round_up(sum(self.ram.values()), MIB)


def needs_of(plan: Plan, confs: Mapping[str, Conf] | None = None) -> NodeNeeds:
    """`confs` has each stage's settings, if they are not the planned ones."""
    site, node = plan.site, plan.hardware.nodes[0]
    busy, peaks, cores, spill = set[int](), list[Mapping[str, int]](), 0, 0
    if step := plan.last_step:
        peaks.append({step.name: step.ram_bytes, "daemons": 2 * footprint.DAEMON})
        cores = step.processes
    for name, conf in (confs or {s.name: Conf(s.conf | s.options) for s in plan.stages}).items():
        outcome = assess(conf, site, plan.offers, plan.job, name)
        placed = outcome.grant.placed
        busy |= {number for number, executors in enumerate(placed, 1) if executors}
        others = max(placed[1:], default=0)
        other = footprint.Machine(site, outcome.demand, node, others, first=False)
        peaks += [outcome.ram, other.ram(conf)]
        cores = max(cores, max(placed) * outcome.grant.executor_cores)
        shuffle = footprint.disk_of(conf, site, plan.job, outcome.grant).shuffle
        unpacked = (1 + max(placed)) * gpu.plugin_disk(conf)
        spill = max(spill, shuffle * max(placed) // max(1, sum(placed)) + unpacked)
    return NodeNeeds(
        machines=tuple(sorted(busy | {1})),
        workers=len(busy),
        cores=cores,
        ram=max(peaks, key=lambda parts: sum(parts.values())),
        gpus=max(len(offer.gpus) for offer in plan.offers),
        gpu_bytes=min((node.gpus[at].memory_bytes for at in gpu.usable(node)), default=0),
        spill_bytes=spill,
    )


def request(plan: Plan) -> dict[str, str]:
    """sbatch's options for the plan's resources, each with its reason."""
    needs, partition, node = needs_of(plan), Partition.of(plan), plan.hardware.nodes[0]
    # Slurm counts the page cache too, but it offers less than a node's nominal RAM.
    ample = round_up(needs.ram_bytes / (1 - SYSTEM_SHARE), 256 * MIB)
    ram = max(needs.ram_bytes, min(ample, plan.site.usable_ram(node)))
    executors = plural(plan.stages[0].executors, "executor")
    nodes = max(len(needs.machines), partition.min_nodes)
    cores = needs.cores
    if partition.max_core_bytes:
        cores = max(cores, ceil_div(ram, partition.max_core_bytes))
    options = {
        f"--nodes={nodes}": (
            f"The plan has {executors} on {plural(needs.workers, 'node')}. The first node has the "
            "master and the driver."
            + (" The partition takes no smaller job." if nodes > len(needs.machines) else "")
        ),
        "--ntasks-per-node=1": "Each node runs one worker, which starts its executors.",
        f"--cpus-per-task={cores}": (
            f"The busiest node uses {plural(needs.cores, 'core')}."
            + (" The partition gives that much RAM only with more." if cores > needs.cores else "")
        ),
        f"--mem={ram // MIB}M": (
            f"The fullest node takes {human(needs.ram_bytes)}: {itemised(needs.ram)}."
            + (" The rest is for the page cache." if ram > needs.ram_bytes else "")
        ),
    }
    if needs.gpus:
        kind = f"{partition.gpu_type}:" if partition.gpu_type else ""
        why = f"Each executor takes one GPU, of {human(needs.gpu_bytes)} or more."
        options[f"--gres=gpu:{kind}{needs.gpus}"] = why
    minutes, why = _time_limit(plan)
    options[f"--time={minutes // 60}:{minutes % 60:02}:00"] = why
    if partition.name:
        options[f"--partition={partition.name}"] = "The plan is sized for its nodes."
    return options


def _time_limit(plan: Plan) -> tuple[int, str]:
    minutes, why = _UNKNOWN_MINUTES, "The job's time is not known, so this is a guess."
    if plan.seconds:
        minutes = math.ceil(plan.seconds[1] * _SLACK / 60) + _START_MINUTES
        why = (
            f"The job should take at most {duration(plan.seconds[1])}. This is {_SLACK} times "
            f"that, and {_START_MINUTES} minutes for Spark to start and stop."
        )
    if plan.job.is_measured and minutes < _UNKNOWN_MINUTES:
        minutes, why = (
            _UNKNOWN_MINUTES,
            "The job should take less, but cannot resume if it does not.",
        )
    most = Partition.of(plan).max_minutes
    if most and most < minutes:
        return most, "The partition allows no more."
    return minutes, why
