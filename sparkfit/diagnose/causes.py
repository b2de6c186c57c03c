"""Why a run failed, from its logs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sparkfit.diagnose.logs import DamagedLog, read_blocks
from sparkfit.diagnose.signatures import Fault, Signature, catalogue
from sparkfit.errors import UsageError
from sparkfit.findings import Finding, Report, Severity
from sparkfit.model.plan import Plan
from sparkfit.units import human
from sparkfit.workloads.dlrm import EMBEDDING_WIDTH

if TYPE_CHECKING:
    from sparkfit.diagnose.scan import Scan, Sighting

_JOB_FAILED = "job-failed"
_FALSE_SUCCESS = "false-success"


@dataclass(frozen=True)
class _Evidence:
    id: str
    severity: Severity
    signature: Signature
    sighting: "Sighting"
    log: str
    recovered: bool = False


def diagnose(logs: Sequence[str | Path], plan: Plan | None = None) -> Report:
    """The faults that `logs` show, root causes first. With a plan, fixes carry its numbers."""
    from sparkfit.diagnose.scan import Scan

    if not logs:
        raise UsageError("No log was given. Name one, or - for standard input.")
    evidence: list[_Evidence] = []
    notes = []
    for log in [logs] if isinstance(logs, str | Path) else logs:
        name = "standard input" if log == "-" else str(log)
        scan = Scan(catalogue())
        try:
            for block in read_blocks(log):
                scan.feed(block)
        except DamagedLog:
            if scan.blank:
                raise UsageError(f"{name} is a damaged gzip file. Copy it again.") from None
            message = f"{name} is a damaged gzip file; only its first {scan.lines} lines were read."
            notes.append(Finding.warning("log-incomplete", message, "Copy it again."))
        if scan.blank:
            fix = "Spark logs to standard error: capture it with 2>&1."
            notes.append(Finding.warning("log-incomplete", f"{name} is empty.", fix))
        evidence += _judge(scan, name)
    findings = [_finding(each, plan) for each in _causes_first(_strongest(evidence))]
    return Report((*findings, *notes))


def _judge(scan: "Scan", log: str) -> list[_Evidence]:
    """The evidence in one log, in order. A claim of success counts only after a failure."""
    seen = list(_weigh(scan, log))
    failures = [
        each.sighting.first
        for each in seen
        if each.id != _FALSE_SUCCESS and (each.severity == "error" or each.id == _JOB_FAILED)
    ]
    seen = [
        each
        for each in seen
        if each.id != _FALSE_SUCCESS or any(at < each.sighting.last for at in failures)
    ]
    return sorted(seen, key=lambda each: each.sighting.first)


def _weigh(scan: "Scan", log: str) -> Iterator[_Evidence]:
    faults = catalogue().faults
    aborted = scan.sightings.get(faults[_JOB_FAILED].signatures[0])
    for fault_id, fault in faults.items():
        for signature in fault.signatures:
            sighting = scan.sightings.get(signature)
            if not sighting or sighting.count < signature.at_least:
                continue
            went_on = any(scan.last(marker) > sighting.last for marker in signature.recovered_by)
            if went_on and sighting.count <= signature.noise_up_to:
                continue
            recovered = went_on and not (aborted and aborted.last >= sighting.first)
            severity = "warning" if recovered else signature.severity
            yield _Evidence(fault_id, severity, signature, sighting, log, recovered)


def _strongest(evidence: list[_Evidence]) -> list[_Evidence]:
    """Keep one piece of evidence for each fault: the gravest, and of those the most specific."""
    errors = {each.id for each in evidence if each.severity == "error"}
    by_id: dict[str, list[_Evidence]] = {}
    for each in evidence:
        explained = each.id == _JOB_FAILED and errors - {_JOB_FAILED, _FALSE_SUCCESS}
        if not explained and errors.isdisjoint(each.signature.hidden_by):
            by_id.setdefault(each.id, []).append(each)

    def weakness(each: _Evidence) -> tuple[bool, int, bool]:
        rank = catalogue().faults[each.id].signatures.index(each.signature)
        return each.severity != "error", rank, not each.sighting.detailed

    return [min(alike, key=weakness) for alike in by_id.values()]


def _causes_first(evidence: list[_Evidence]) -> Iterator[_Evidence]:
    """Put errors before warnings, and otherwise keep the log's order, but each after its cause."""
    waiting = sorted(
        evidence, key=lambda each: (each.severity != "error", each.id == _FALSE_SUCCESS)
    )
    while waiting:
        causes = {each.id for each in waiting if each.severity == waiting[0].severity}
        root = next(
            each for each in waiting if causes.isdisjoint(catalogue().faults[each.id].follows)
        )
        waiting.remove(root)
        yield root


def _finding(evidence: _Evidence, plan: Plan | None) -> Finding:
    fault, signature = catalogue().faults[evidence.id], evidence.signature
    sighting = evidence.sighting
    wording = signature.detail if signature.detail and sighting.detailed else signature
    message = wording.says
    if evidence.recovered:
        message += " The run went on afterwards."
    repeats = f" (first of {sighting.count:,})" if sighting.count > 1 else ""
    message += f"\n{evidence.log}:{sighting.line}{repeats}: {sighting.quote}"
    fix = [wording.fix or fault.fix, *(_numbers(fault, plan) if plan else ())]
    return Finding(evidence.id, evidence.severity, message, " ".join(fix), fault.settings)


def _numbers(fault: Fault, plan: Plan) -> Iterator[str]:
    figures = _figures(plan)
    for sentence in fault.figures:
        with suppress(KeyError):  # it names a figure that this plan lacks
            yield sentence.format_map(figures)
    conf = plan.spark_conf()
    if settings := [f"{key}={conf[key]}" for key in fault.settings if key in conf]:
        yield f"For this hardware, sparkfit sets {', '.join(settings)}."


def _figures(plan: Plan) -> dict[str, object]:
    node, stack, dataset = plan.hardware.nodes[0], plan.stack, plan.work.dataset
    cardinalities = dataset.cardinalities(plan.work.frequency_limit)
    vram = min((gpu.memory_bytes for gpu in node.gpus), default=None)
    figures = {
        "cores": node.cores,
        "memory": human(node.memory_bytes),
        "gpus": len(node.gpus),
        "vram": vram and human(vram),
        "cores_per_gpu": max(1, node.cores // max(1, len(node.gpus))),
        "executors": max(stage.executors for stage in plan.stages),
        "peak_ram": human(plan.peak_ram_bytes),
        "scratch": human(plan.scratch_bytes),
        "output": human(plan.output_bytes),
        "spark": stack.spark,
        "scala": stack.scala,
        "java": stack.java,
        "rapids": stack.rapids,
        "cuda": stack.cuda,
        "min_driver": stack.min_driver,
        "days": len(dataset.day_rows),
        "rows": dataset.rows,
        "train_rows": dataset.split_rows["train"],
        "text": human(dataset.text_bytes),
        "limit": plan.work.frequency_limit,
        "width": EMBEDDING_WIDTH,
        "largest_rows": max(cardinalities),
        "largest_elements": max(cardinalities) * EMBEDDING_WIDTH,
        "tables": human(sum(cardinalities) * EMBEDDING_WIDTH * 4),
    }
    return {name: value for name, value in figures.items() if value is not None}
