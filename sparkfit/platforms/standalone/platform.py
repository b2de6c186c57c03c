"""A standalone cluster: the user's own, or one that the bundle starts."""

from dataclasses import replace
from typing import ClassVar

from sparkfit.base.findings import Finding
from sparkfit.hardware.model import Hardware
from sparkfit.hardware.options import named_gpus
from sparkfit.hardware.profiles import ASSUMED_GPU, parse_gpus
from sparkfit.launch.bundle import WORKER_CONF
from sparkfit.platforms.platform import ClusterOptions, Platform, Target
from sparkfit.sizing.job import Files, Template
from sparkfit.sizing.plan import Plan
from sparkfit.spark import keys
from sparkfit.spark.managers import STANDALONE


class Standalone(Platform):
    name, manager = "standalone", STANDALONE
    modules: ClassVar[tuple[str, ...]] = ("sparkfit.platforms.standalone.by_hand",)

    def machines(self, options: ClusterOptions, timeout: float) -> Target:
        if options.master and not options.describes_node:
            return Target(_live_workers(options, options.master, timeout), options.master)
        return super().machines(options, timeout)

    def no_cluster(self, plan: Plan) -> str | None:
        if len(plan.offers) == 1:
            return None
        return (
            f"This plan is for {len(plan.offers)} machines. Run its bundle's start-master.sh here "
            "and start-worker.sh on each, then set MASTER=spark://HOST:7077, or give --master."
        )

    def files(self, plan: Plan, template: Template) -> Files:
        if plan.master:
            return {}
        scripts = {n: template(f"standalone/{n}") for n in ("start-master.sh", "start-worker.sh")}
        return scripts | {WORKER_CONF: template(f"standalone/{WORKER_CONF}.j2")}

    def explain(self, plan: Plan) -> dict[str, str]:
        if plan.master or not plan.stack.rapids:
            return {}
        why = (
            "A worker offers the GPUs that its machine has. If it expected more it would exit, and "
            "the job would wait for ever."
        )
        return {f"{keys.WORKER_GPUS} = {len(plan.offers[0].gpus)}": why}

    def how_to_start(self, plan: Plan, folder: str) -> str:
        steps = super().how_to_start(plan, folder)
        if plan.needs_a_cluster and not plan.stack.prebuilt:
            return f"start-master.sh and start-worker.sh, then MASTER=spark://HOST:7077 {steps}"
        return steps


def _live_workers(options: ClusterOptions, master: str, timeout: float) -> Hardware:
    """The master knows how many GPUs each worker has, so --gpus gives only their model."""
    from sparkfit.platforms.standalone.master import cluster_hardware  # urllib is slow to load.

    hardware = cluster_hardware(master, timeout)
    models = named_gpus(options.gpus)
    if models is None and any(node.gpus for node in hardware.nodes):
        models = parse_gpus(ASSUMED_GPU)
        message = f"The master does not say what GPUs its workers have; {ASSUMED_GPU}s are assumed."
        note = Finding.warning("gpu-assumed", message, "Name the model, as in --gpus A10G.")
        hardware = replace(hardware, notes=(note,))
    model = models[:1] if models else ()
    nodes = tuple(replace(node, gpus=model * len(node.gpus)) for node in hardware.nodes)
    resized = replace(options, gpus=None).hardware(replace(hardware, nodes=nodes))
    return replace(resized, offered=True)
