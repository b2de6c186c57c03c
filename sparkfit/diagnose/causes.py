"""Why a run failed, from its logs."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from sparkfit.base.findings import Finding
from sparkfit.base.redaction import shown
from sparkfit.base.units import human
from sparkfit.diagnose.logs import read_blocks
from sparkfit.diagnose.signatures import Fault, catalogue
from sparkfit.sizing.plan import Plan
from sparkfit.storage.log_files import DamagedLog, Log

if TYPE_CHECKING:
    from sparkfit.diagnose.evidence import Evidence


def find_causes(
    logs: Iterable[Log], planned: Callable[[], Plan | None] = lambda: None
) -> list[Finding]:
    """The faults that text logs show, root causes first. With a plan, fixes carry its numbers."""
    # Arrow is slow to import, and a run that goes well never scans its log.
    from sparkfit.diagnose.evidence import Case
    from sparkfit.diagnose.scan import Scan

    case, notes, plan = Case(), [], None
    for log in logs:
        plan = plan or planned()
        scan = Scan(log.name, case.add)
        scan.lines = log.first_line - 1
        try:
            for block in read_blocks(log.texts):
                scan.feed(block)
        except DamagedLog:
            if scan.blank:
                raise
            message = f"{log.name} is damaged; only its first {scan.lines} lines were read."
            notes.append(Finding.warning("log-incomplete", message, "Copy it again."))
        scan.end_application()
        if scan.blank:
            fix = "Spark logs to standard error: capture it with 2>&1."
            notes.append(Finding.warning("log-incomplete", f"{log.name} is empty.", fix))
    return [*(_finding(each, plan) for each in case.causes_first()), *notes]


def _finding(evidence: "Evidence", plan: Plan | None) -> Finding:
    fault, signature = catalogue().faults[evidence.id], evidence.signature
    sighting, wording = evidence.sighting, evidence.detail or signature
    message, fix = wording.says, wording.fix or fault.fix
    quote = sighting.quote(signature, plan.secrets.values() if plan else ())
    if signature.subject:
        named = re.search(signature.subject, quote)
        fix = fix.format(subject=named[1] if named else "it")
    if evidence.recovered:
        message += " The run went on afterwards."
    repeats = f" (first of {sighting.count:,})" if sighting.count > 1 else ""
    message += f"\n{evidence.log}:{sighting.line}{repeats}: {quote}"
    fix = " ".join([fix, *(_numbers(fault, plan) if plan else ())])
    return Finding(evidence.id, evidence.severity, message, fix, fault.settings)


def _numbers(fault: Fault, plan: Plan) -> Iterator[str]:
    figures = _figures(plan)
    for sentence in fault.figures:
        with suppress(KeyError):  # The sentence names a figure that this plan lacks.
            yield sentence.format_map(figures)
    conf = plan.spark_conf()
    if settings := [f"{key}={shown(key, conf[key])}" for key in fault.settings if key in conf]:
        yield f"For this hardware, sparkfit sets {', '.join(settings)}."


def _figures(plan: Plan) -> dict[str, object]:
    node = plan.hardware.nodes[0]
    vram = min((gpu.memory_bytes for gpu in node.gpus), default=None)
    figures: dict[str, object] = {
        "cores": node.cores,
        "memory": human(node.memory_bytes),
        "gpus": len(node.gpus),
        "vram": vram and human(vram),
        "cores_per_gpu": max(1, node.cores // max(1, len(node.gpus))),
        "executors": max(stage.executors for stage in plan.stages),
        "peak_ram": human(plan.peak_ram_bytes),
        "scratch": human(plan.scratch_bytes),
        "output": human(plan.output_bytes) if plan.output_bytes else None,
        **vars(plan.stack),
        **plan.job.figures(),
    }
    return {name: value for name, value in figures.items() if value is not None}
