"""Spark has no manager for Slurm, so job.sbatch starts a standalone cluster in its allocation."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.options import OptionSet, option
from sparkfit.base.units import MIB, ceil_div, duration, plural
from sparkfit.hardware.options import MACHINES
from sparkfit.platforms.platform import ClusterOptions, Target, described
from sparkfit.platforms.slurm.check import SBATCH, check_sbatch, has_slurm
from sparkfit.platforms.slurm.partition import Partition, read_partition
from sparkfit.platforms.slurm.request import WARNING_SECONDS, needs_of, request
from sparkfit.platforms.standalone.platform import Standalone
from sparkfit.sizing.job import Files, Template
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys


@dataclass(frozen=True, kw_only=True)
class SlurmOptions(OptionSet):
    partition: str | None = option(
        MACHINES, "NAME", "Plans for Slurm, on the nodes that sinfo lists there.", places_job=True
    )


class Slurm(Standalone):
    name, options, entry = "slurm", SlurmOptions, SBATCH
    runner = "sparkfit.platforms.slurm.allocation"
    modules = (*Standalone.modules, "sparkfit.platforms.slurm.node")
    has_other_users = True
    check_launch = staticmethod(check_sbatch)

    def machines(self, options: Any, timeout: float) -> Target:
        """The nodes of the partition, unless the options describe them."""
        if options.partition:
            return _part_of_partition(options, options.partition, timeout)
        hardware = described(options)
        if not options.describes_node:
            message = "The nodes are taken to be like this machine, which may be a login node."
            fix = "Give --partition NAME, or describe a node with --cores, --memory and --gpus."
            note = Finding.warning("slurm-assumed", message, fix)
            hardware = replace(hardware, notes=(*hardware.notes, note))
        if len({(node.cores, node.memory_bytes, node.gpus) for node in hardware.nodes}) > 1:
            raise UsageError(
                f"Slurm gives each node of a job the same, and the nodes of {hardware.name} "
                "differ. Describe one kind of node, and give --nodes."
            )
        # Slurm picks each job's GPUs, so the launcher may not.
        nodes = (
            replace(node, gpus=tuple(replace(gpu, address=None) for gpu in node.gpus))
            for node in hardware.nodes
        )
        return Target(replace(hardware, nodes=tuple(nodes)))

    def check(self, plan: Plan, conf: Conf) -> Iterator[Finding]:
        if (used := len(needs_of(plan).machines)) < len(plan.offers):
            message = f"The job uses only {used} of {len(plan.offers)} nodes. More would sit idle."
            yield Finding.warning("idle-machines", message)
        most = Partition.of(plan).max_minutes
        if most and plan.seconds and (starts := ceil_div(int(plan.seconds[1]), most * 60)) > 1:
            then = "So it may be killed before its end."
            if plan.job.is_modelled:
                then = f"So it may queue {starts} times or more, and it can finish only if each "
                then += "stage fits that limit."
            yield Finding.warning(
                "slurm-time",
                f"The job may take {duration(plan.seconds[1])}, and the partition allows "
                f"{duration(most * 60)}. {then}",
                "Use more --nodes, or a partition with a longer limit.",
            )
        if keys.PLUGIN_JAR in conf.values.get("spark.jars.packages", ""):
            yield Finding.warning(
                "slurm-offline",
                "Spark fetches the plugin at the job's start, and many compute nodes have no "
                "internet.",
                f"Name a copy of {plan.stack.jars[0]} on the shared file system with --rapids-jar, "
                "or run in the bundle's image, which has it.",
            )

    def takes_environment(self) -> bool:
        return has_slurm() and not os.getenv("SPARKFIT_IMAGE")

    def no_cluster(self, plan: Plan) -> str:
        return f"A plan for Slurm runs from a bundle: `sparkfit generate`, then `sbatch {SBATCH}`."

    def orders(self, plan: Plan) -> dict[str, Any]:
        needs, paths = needs_of(plan), plan.paths
        named = (paths.input, paths.dictionaries, paths.dlrm_checkout, paths.rapids_jar)
        return asdict(needs) | {"ram_bytes": needs.ram_bytes, "paths": list(filter(None, named))}

    def files(self, plan: Plan, template: Template) -> Files:
        script = template(f"slurm/{SBATCH}.j2", request=request(plan), warning=WARNING_SECONDS)
        return super().files(plan, template) | {SBATCH: script}

    def explain(self, plan: Plan) -> dict[str, str]:
        asked = {f"sbatch {option}": reason for option, reason in request(plan).items()}
        return super().explain(plan) | asked

    def heading(self, plan: Plan) -> list[tuple[str, str]]:
        return [("sbatch", " ".join(request(plan)))]

    def how_to_start(self, plan: Plan, folder: str) -> str:
        return f"sbatch {folder}/{SBATCH} {plan.job.arguments(plan.paths)}".rstrip()


def _part_of_partition(options: ClusterOptions, name: str, timeout: float) -> Target:
    """As much of the partition as the options take. By default that is the fewest whole nodes."""
    if options.profile:
        raise UsageError("--partition and --profile both say what the nodes are. Drop one.")
    whole, partition = read_partition(name, timeout)
    nodes = partition.min_nodes if options.nodes is None else options.nodes
    hardware = replace(options, nodes=nodes).hardware(whole)
    (most,), (node,) = whole.nodes, hardware.nodes
    ram = most.memory_bytes
    for flag, asked, allowed, words in (
        ("--nodes", node.count, most.count, f"{plural(most.count, 'node')} of its commonest kind"),
        ("--cores", node.cores, most.cores, f"{plural(most.cores, 'core')} of a node"),
        ("--memory", node.memory_bytes, ram, f"{ram // MIB}M of a node's RAM"),
        ("--gpus", len(node.gpus), len(most.gpus), f"{plural(len(most.gpus), 'GPU')} of a node"),
    ):
        if asked > allowed:
            raise UsageError(
                f"A job in partition {name} can have {words}. Lower {flag}, or describe other "
                "nodes with --manager slurm in place of --partition."
            )
    if options.nodes is None and most.count > nodes:
        message = f"A job in partition {name} can have {plural(most.count, 'node')} like this."
        note = Finding.info("slurm-nodes", message, "--nodes says how many to use.")
        hardware = replace(hardware, notes=(*hardware.notes, note))
    return Target(hardware, limits=asdict(partition))
