"""The plan with each back end that the machine can run, and which of them to take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import time_span
from sparkfit.jobs.registry import workload_of
from sparkfit.planning.free_space import rooms
from sparkfit.sizing.plan import Alternative, Plan

Attempt = Plan | SparkfitError  # a plan that lacks disk has that error among its findings
RECOMMENDED = "recommended"  # what `run` takes: of the back ends that fit, the faster

# The faults that say that a back end does not suit the machine or the logs, and blame no option.
_UNSUITED = {"does-not-fit", "disk-too-small", "too-many-joins", "cannot-keep"}


def choose(attempts: Mapping[str, Attempt], asked: str | None, choice: str | None) -> Plan:
    """Return one back end's plan, with the alternatives and a line about the other.

    The first attempt is the default. Unless the user `asked` for a back end, `choice` may name one
    or be RECOMMENDED.
    """
    rows = {backend: _row(backend, attempt) for backend, attempt in attempts.items()}
    backend = asked or _pick(attempts, rows, choice)
    plan, chosen = attempts[backend], rows[backend]
    others = [row for row in rows.values() if row is not chosen]
    if isinstance(plan, SparkfitError):
        raise _with_way_out(plan, others)
    if errors := _errors(plan):
        raise _with_way_out(SparkfitError.of(errors), others)
    notes = [_advice(plan, chosen, other, asked, choice) for other in others]
    findings = Report.of([*notes, *plan.findings]).findings
    return replace(plan, alternatives=tuple(rows.values()), findings=findings)


def _pick(
    attempts: Mapping[str, Attempt], rows: Mapping[str, Alternative], choice: str | None
) -> str:
    """The one that `choice` names, else one that fits, else one that can be planned."""
    if choice and choice in attempts:
        return choice
    first, default = next(iter(attempts.items()))
    # Another back end would hide a fault that the user can mend. `run` stops only for its options.
    must_mend = choice is None or isinstance(default, UsageError)
    if must_mend and any(each.id not in _UNSUITED for each in _errors(default)):
        return first
    usable = [row for backend, row in rows.items() if not _errors(attempts[backend])]
    if choice == RECOMMENDED:  # The product orders the ranges by their geometric means.
        usable.sort(key=lambda row: (math.prod(row.seconds or ()), row.scratch_bytes))
    usable.sort(key=lambda row: not row.fits)
    return usable[0].backend if usable else first


def _errors(attempt: Attempt) -> list[Finding]:
    found = [each for each in attempt.findings if each.severity == "error"]
    is_bare = isinstance(attempt, SparkfitError) and not found
    return [Finding.error("failed", str(attempt))] if is_bare else found


def _row(backend: str, attempt: Attempt) -> Alternative:
    errors = [each.message for each in _errors(attempt)]
    if isinstance(attempt, SparkfitError):
        return Alternative(backend, None, None, None, None, False, errors[0])
    faults = [*errors, *(room.shortfall for room in rooms(attempt) if room.short)]
    sizes = (attempt.peak_ram_bytes, attempt.scratch_bytes, attempt.output_bytes)
    return Alternative(backend, attempt.seconds, *sizes, not faults, "".join(faults[:1]))


def _with_way_out(error: SparkfitError, others: Sequence[Alternative]) -> SparkfitError:
    flag = next((f"--backend {row.backend}" for row in others if row.fits), None)
    if not (flag and error.findings):
        return error
    first, *rest = error.findings
    fix = first.fix if flag in first.fix else f"{first.fix} Or use {flag}, which fits."
    return type(error).of([replace(first, fix=fix.strip()), *rest])


def _advice(
    plan: Plan, chosen: Alternative, other: Alternative, asked: str | None, choice: str | None
) -> Finding:
    """Why the plan has its back end, and how the other would do. Only a misfit gets a warning."""
    if asked and other.fits and not chosen.fits:
        message = f"Only the {other.backend} back end fits."
        fix = f"Use --backend {other.backend}. The output is the same."
        return Finding.warning("other-backend", message, fix)
    if asked:
        why = "it was asked for"
    elif choice == chosen.backend:
        why = f"it resumes its unfinished work, and {other.backend} would start over"
    elif not other.fits:
        why = "only that one fits" if chosen.fits else f"{other.backend} does not fit either"
    elif choice == RECOMMENDED:
        why = f"it is predicted to be at least as fast as {other.backend}"
    else:
        why = "it uses the GPUs"
    is_idle = other.backend == workload_of(plan.work).gpu_engine
    message = f"The back end is {chosen.backend}, as {why}." + " The GPUs sit idle." * is_idle
    if other.fits and other.seconds:
        message += (
            f" --backend {other.backend} writes the same bytes in {time_span(other.seconds)}."
        )
    else:
        message += f" With {other.backend}: {other.fault}"
    return Finding.info("idle-gpus" if asked and is_idle else "backend-chosen", message)
