"""The plan with each back end that the machine can run, and which of them to recommend."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding, Report
from sparkfit.model.plan import Alternative, Plan
from sparkfit.planning.free_space import rooms
from sparkfit.units import time_span
from sparkfit.workloads.registry import workload_of

Attempt = Plan | SparkfitError  # such a plan may have errors among its findings

# The faults that say that a back end is too large for the machine, and not that an option is wrong.
_TOO_LARGE = {"does-not-fit", "disk-too-small", "too-many-joins"}


def choose(attempts: Mapping[str, Attempt], *, is_asked: bool, fastest: bool) -> Plan:
    """Return the plan of the first back end, with the alternatives and the advice about them.

    Unless the user has asked for that back end, another is taken if only that one can be planned,
    or if it is recommended and `fastest` is set.
    """
    rows = [_row(backend, attempt) for backend, attempt in attempts.items()]
    chosen, best = rows[0], recommended(rows)
    errors = _errors(attempts[chosen.backend])
    is_too_large = errors and all(each.id in _TOO_LARGE for each in errors)
    if not is_asked and (fastest or is_too_large) and not _errors(attempts[best.backend]):
        chosen = best
    plan = attempts[chosen.backend]
    if isinstance(plan, SparkfitError):
        raise _with_way_out(plan, best)
    if errors := _errors(plan):
        raise _with_way_out(SparkfitError.of(errors), best)
    notes = _advice(plan, rows, chosen, is_asked=is_asked, fastest=fastest)
    return replace(
        plan, alternatives=tuple(rows), findings=Report.of([*notes, *plan.findings]).findings
    )


def recommended(rows: Sequence[Alternative]) -> Alternative:
    """Of those that fit, or else of all, the one with the least time in the middle of its range."""
    return min(rows, key=lambda row: (not row.fits, math.prod(row.seconds or [math.inf])))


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


def _with_way_out(error: SparkfitError, best: Alternative) -> SparkfitError:
    if not (best.fits and error.findings):
        return error
    first, *others = error.findings
    flag = f"--backend {best.backend}"
    fix = first.fix if flag in first.fix else f"{first.fix} Or use {flag}, which fits."
    return type(error).of([replace(first, fix=fix.strip()), *others])


def _advice(
    plan: Plan, rows: Sequence[Alternative], chosen: Alternative, *, is_asked: bool, fastest: bool
) -> Iterator[Finding]:
    if len(rows) == 1:
        return
    best, gpu_engine = recommended(rows), workload_of(plan.work).gpu_engine
    other = next(row for row in rows if row is not best)
    message = f"The {best.backend} back end "
    if not best.fits:  # The findings of the plan say what it lacks.
        return
    if other.fits and best.seconds and other.seconds:
        times = f"{time_span(best.seconds)}, against {time_span(other.seconds)}"
        message += f"is predicted to be faster: {times} for {other.backend}."
    else:
        message += f"is the only one that fits. With {other.backend}: {other.fault}"
    is_idle = chosen.backend != gpu_engine and any(row.backend == gpu_engine for row in rows)
    if chosen is not best:
        fix = f"Use --backend {best.backend}. The output is the same."
        yield Finding.warning("idle-gpus" if is_idle else "other-backend", message, fix)
    elif chosen is not rows[0] and not fastest:
        fix = f"So this plan is that of --backend {best.backend}, and the GPUs sit idle."
        yield Finding.warning("other-backend", message, fix)
    elif not is_asked:
        yield Finding.info("backend-chosen", message, f"--backend {other.backend} overrides this.")
    elif is_idle:
        yield Finding.info("idle-gpus", f"{message} It runs on CPUs, so the GPUs sit idle.")
