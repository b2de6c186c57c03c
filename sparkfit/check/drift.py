"""A plan's hardware against the hardware that is there now."""

from collections import Counter
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.base.units import human, plural
from sparkfit.check.setup import Setup
from sparkfit.hardware.model import Hardware, Node
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Offer
from sparkfit.spark.gpu import usable_nodes
from sparkfit.spark.versions import conflicts, mismatch, versions

_SAME_RAM = 0.02  # What a kernel reports moves a little from one boot to the next.


def moved_to(setup: Setup, plan: Plan, now: Hardware) -> Setup:
    """Return `setup` as it would be on the hardware `now`, with findings for what differs."""
    before, after = plan.hardware.nodes[0], now.nodes[0]
    if plan.hardware.part_of_detected and now.detected:  # The plan is for only a part of it.
        after = replace(
            after,
            cores=min(before.cores, after.cores),
            memory_bytes=min(before.memory_bytes, after.memory_bytes),
            gpus=after.gpus[: len(before.gpus)],
        )
        now = replace(now, nodes=(after, *now.nodes[1:]))
    if not plan.job.backend_uses_gpus(plan.job.backend_name):
        before, after = replace(before, gpus=()), replace(after, gpus=())

    findings = list(setup.findings)
    changes = _changes(before, after)
    if len(now.machines) != len(plan.offers):
        changes.append(f"{plural(len(plan.offers), 'machine')}, now {len(now.machines)}")
    if changes:
        message = f"The hardware has changed since the plan was made: {'; '.join(changes)}."
        findings.append(Finding.warning("hardware-changed", message, "Generate it again."))
    if plugin := versions().plugin(plan.stack.rapids):
        for cause in conflicts(plan.stack.spark, plugin, None, usable_nodes(now)):
            findings.append(mismatch("error", f"The {cause}.", "Generate again."))

    applications = []
    for each in setup.applications:
        site = replace(each.site, hardware=now)
        offers = tuple(
            Offer(
                # Spark does not hold an offer against the real cores or RAM, only the GPUs.
                offer.cores if site.manager.in_driver else min(offer.cores, node.cores),
                min(offer.memory_bytes, node.memory_bytes),
                tuple(index for index in offer.gpus if index < len(node.gpus)),
            )
            for node, offer in zip(now.machines, _padded(plan, len(now.machines)), strict=True)
        )
        applications.append(replace(each, site=site, offers=offers))
    return replace(setup, applications=tuple(applications), findings=tuple(findings))


def _padded(plan: Plan, machines: int) -> tuple[Offer, ...]:
    return (*plan.offers, *[plan.offers[-1]] * machines)[:machines]


def _changes(before: Node, after: Node) -> list[str]:
    def gpus(node: Node) -> str:
        kinds = Counter(human(each.memory_bytes) for each in node.gpus)
        return " + ".join(f"{plural(n, 'GPU')} of {size}" for size, n in kinds.items()) or "no GPU"

    changes = []
    if before.cores != after.cores:
        changes.append(f"{before.cores} cores, now {after.cores}")
    if abs(before.memory_bytes - after.memory_bytes) > before.memory_bytes * _SAME_RAM:
        changes.append(f"{human(before.memory_bytes)} of RAM, now {human(after.memory_bytes)}")
    if gpus(before) != gpus(after):
        changes.append(f"{gpus(before)}, now {gpus(after)}")
    return changes
