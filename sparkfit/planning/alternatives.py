"""The plan with each back end that the machine can run, and which of them to take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.finding_kinds import has_trait
from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import time_span
from sparkfit.planning.free_space import rooms
from sparkfit.sizing.plan import Alternative, Plan


@dataclass(frozen=True)
class Attempt:
    """One back end. It has a plan, an error, or both if all that the plan lacks is disk."""

    backend: str
    uses_gpus: bool
    plan: Plan | None
    error: SparkfitError | None

    def summary(self) -> Alternative:
        plan, faults = self.plan, []
        if self.error:
            faults.append(
                self.error.findings[0].message if self.error.findings else str(self.error)
            )
        if plan is None:
            return Alternative(
                self.backend, self.uses_gpus, None, None, None, None, False, faults[0]
            )
        faults += (room.shortfall for room in rooms(plan) if room.short)
        figures = (plan.seconds, plan.peak_ram_bytes, plan.scratch_bytes, plan.output_bytes)
        return Alternative(self.backend, self.uses_gpus, *figures, not faults, "".join(faults[:1]))


@dataclass(frozen=True)
class Preference:
    """Which back end to take. By default that is the first that fits."""

    asked: str | None = None  # by --backend
    unfinished: str | None = None  # Its work is there to be resumed.
    fastest: bool = False


def choose(attempts: Sequence[Attempt], preference: Preference) -> Plan:
    """Return one back end's plan, with the alternatives and a line about the other."""
    rows = {each.backend: each.summary() for each in attempts}
    named = preference.asked or preference.unfinished
    attempt = next((a for a in attempts if a.backend == named), None)
    attempt = attempt or _best(attempts, rows, preference.fastest)
    chosen, others = rows[attempt.backend], [rows[a.backend] for a in attempts if a is not attempt]
    if attempt.error:
        raise _with_way_out(attempt.error, others)
    assert attempt.plan
    notes = [_advice(chosen, other, preference) for other in others]
    findings = Report.of([*notes, *attempt.plan.findings]).findings
    return replace(attempt.plan, alternatives=tuple(rows.values()), findings=findings)


def _best(attempts: Sequence[Attempt], rows: dict[str, Alternative], fastest: bool) -> Attempt:
    """One that fits, else one that can be planned, else the first."""
    error = attempts[0].error
    # Another back end would hide a fault that the user can mend. `run` stops only for its options.
    if error and (not fastest or isinstance(error, UsageError)):
        traits = {has_trait(each, "unsuited") for each in error.findings}
        if traits != {True}:
            return attempts[0]

    def rank(attempt: Attempt) -> tuple[float, ...]:
        row = rows[attempt.backend]
        # The product orders the ranges by their geometric means.
        speed = (math.prod(row.seconds or ()), row.scratch_bytes or 0) if fastest else ()
        return (not row.fits, *speed)

    return min((each for each in attempts if not each.error), key=rank, default=attempts[0])


def _with_way_out(error: SparkfitError, others: Sequence[Alternative]) -> SparkfitError:
    flag = next((f"--backend {row.backend}" for row in others if row.fits), None)
    if not (flag and error.findings):
        return error
    first, *rest = error.findings
    fix = first.fix if flag in first.fix else f"{first.fix} Or use {flag}, which fits."
    return type(error).of([replace(first, fix=fix.strip()), *rest])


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
