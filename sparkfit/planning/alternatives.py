"""The plan with each back end that the machine can run, and which of them to take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.finding_kinds import has_trait
from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import time_span
from sparkfit.sizing.plan import Alternative, Plan

Attempts = Mapping[Alternative, Plan | SparkfitError]  # what came of planning with each back end


@dataclass(frozen=True)
class Preference:
    """Which back end to take. By default that is the first that fits."""

    asked: str | None = None  # by --backend
    unfinished: str | None = None  # Its work is there to be resumed.
    fastest: bool = False


def choose(attempts: Attempts, preference: Preference) -> Plan:
    """Return one back end's plan, with the alternatives and a line about the other."""
    named = preference.asked or preference.unfinished
    chosen = next((row for row in attempts if row.backend == named), None)
    chosen = chosen or _best(attempts, preference.fastest)
    outcome, others = attempts[chosen], [row for row in attempts if row is not chosen]
    if isinstance(outcome, SparkfitError):
        raise _with_way_out(outcome, others)
    notes = [_advice(chosen, other, preference) for other in others]
    findings = Report.of([*notes, *outcome.findings]).findings
    return replace(outcome, alternatives=tuple(attempts), findings=findings)


def _best(attempts: Attempts, fastest: bool) -> Alternative:
    """One that fits, else one that can be planned, else the first."""
    first, outcome = next(iter(attempts.items()))
    # Another back end would hide a fault that the user can mend. `run` stops only for its options.
    stops = isinstance(outcome, UsageError if fastest else SparkfitError)
    faults = outcome.findings
    if stops and not (faults and all(has_trait(each, "unsuited") for each in faults)):
        return first

    def rank(row: Alternative) -> tuple[float, ...]:
        # The product orders the ranges by their geometric means.
        speed = (math.prod(row.seconds or ()), row.scratch_bytes or 0) if fastest else ()
        return (not row.fits, *speed)

    return min((r for r in attempts if isinstance(attempts[r], Plan)), key=rank, default=first)


def _with_way_out(error: SparkfitError, others: Sequence[Alternative]) -> SparkfitError:
    flag = next((f"--backend {row.backend}" for row in others if row.fits), None)
    if not (flag and error.findings) or has_trait(error.findings[0], "names-backend"):
        return error
    first, *rest = error.findings
    fix = f"{first.fix} Or use {flag}, which fits.".strip()
    return type(error).of([replace(first, fix=fix), *rest])


def _advice(chosen: Alternative, other: Alternative, preference: Preference) -> Finding:
    """Why the plan has its back end, and how the other would do. Only a misfit gets a warning."""
    if preference.asked and other.fits and not chosen.fits:
        message = f"Only the {other.backend} back end fits."
        fix = f"Use --backend {other.backend}. The output is the same."
        return Finding.warning("other-backend", message, fix)
    if preference.asked:
        why = "it was asked for"
    elif preference.unfinished == chosen.backend:
        why = f"it resumes its unfinished work, and {other.backend} would start over"
    elif not other.fits:
        why = "only that one fits" if chosen.fits else f"{other.backend} does not fit either"
    elif preference.fastest:
        why = f"it is predicted to be at least as fast as {other.backend}"
    else:
        why = "it uses the GPUs"
    message = f"The back end is {chosen.backend}, as {why}."
    if other.uses_gpus:
        message += " The GPUs sit idle."
    if other.fits and other.seconds:
        span = time_span(other.seconds)
        message += f" --backend {other.backend} writes the same bytes in {span}."
    else:
        message += f" With {other.backend}: {other.fault}"
    is_wasteful = preference.asked and other.uses_gpus
    return Finding.info("idle-gpus" if is_wasteful else "backend-chosen", message)
