"""The plan with each back end that the machine can run, and which of them to recommend."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparkfit.errors import SparkfitError, UsageError
from sparkfit.findings import Finding, Report
from sparkfit.model.plan import Alternative, Plan
from sparkfit.planning.free_space import rooms
from sparkfit.units import time_span
from sparkfit.workloads.registry import workload_of

Attempt = Plan | SparkfitError  # a plan that lacks disk has that error among its findings
RECOMMENDED = "recommended"

# The faults that say that a back end is too large for the machine, and not that an option is wrong.
_TOO_LARGE = {"does-not-fit", "disk-too-small", "too-many-joins"}


def choose(attempts: Mapping[str, Attempt], asked: str | None, choice: str | None) -> Plan:
    """Return one back end's plan, with the alternatives and the advice about them.

    The first attempt is the default, or what the user `asked` for. If nothing was asked, `choice`
    may name another or be RECOMMENDED, and a default that is too large gives way too.
    """
    rows = {backend: _row(backend, attempt) for backend, attempt in attempts.items()}
    first, best = next(iter(attempts)), recommended(list(rows.values()))
    errors = _errors(attempts[first])
    is_too_large = errors and all(each.id in _TOO_LARGE for each in errors)
    is_free = is_too_large or (choice and not isinstance(attempts[first], UsageError))
    backend = asked or (choice if choice in attempts else first)
    if is_free and not (asked or choice in attempts or _errors(attempts[best.backend])):
        backend = best.backend
    plan = attempts[str(backend)]
    if isinstance(plan, SparkfitError):
        raise _with_way_out(plan, best)
    if errors := _errors(plan):
        raise _with_way_out(SparkfitError.of(errors), best)
    plan = replace(plan, alternatives=tuple(rows.values()))
    notes = _advice(plan, asked, choice) if len(rows) > 1 else ()
    return replace(plan, findings=Report.of([*notes, *plan.findings]).findings)


def recommended(rows: Sequence[Alternative]) -> Alternative:
    """Of those that fit, or else of all, the one with the least time in the middle of its range."""

    def cost(row: Alternative) -> tuple[bool, float, int]:
        return not row.fits, math.prod(row.seconds or [math.inf]), row.scratch_bytes or 0

    return min(rows, key=cost)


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


def _advice(plan: Plan, asked: str | None, choice: str | None) -> Iterator[Finding]:
    first, second = plan.alternatives
    chosen, other = (first, second) if first.backend == plan.work.engine else (second, first)
    best = recommended(plan.alternatives)
    worse = other if best is chosen else chosen
    message = f"The {best.backend} back end "
    if best.fits and not worse.fits:
        message += "is the only one that fits."
    elif best.seconds == worse.seconds:
        message += f"is predicted to be as fast as {worse.backend}, and takes less scratch."
    elif best.seconds and worse.seconds:
        times = f"{time_span(best.seconds)}, against {time_span(worse.seconds)}"
        message += f"is predicted to be faster: {times} for {worse.backend}."
    else:
        message += "is the only one that can be planned."
    if best.seconds and worse.seconds and not best.fits:
        message += " But neither fits the disks."
    if best is chosen and other.fault:  # The findings of this plan give its own fault.
        message += f" With {other.backend}: {other.fault}"
    is_idle = other.backend == workload_of(plan.work).gpu_engine
    if not asked and choice == chosen.backend:
        message = f"The unfinished work is the {choice} back end's, so that one goes on with it."
        yield Finding.info("backend-chosen", message, f"--backend {other.backend} starts over.")
    elif best is not chosen:
        fix = f"{'Use' if best.fits else 'Make room, and use'} --backend {best.backend}."
        fix += " The output is the same."
        yield Finding.warning("idle-gpus" if is_idle else "other-backend", message, fix)
    elif chosen is second and not choice:
        message += f" So this plan is that of --backend {chosen.backend}, and the GPUs sit idle."
        yield Finding.warning("other-backend", message)
    elif not asked:
        fix = f"--backend {other.backend} overrides this." * other.fits
        yield Finding.info("backend-chosen", message, fix)
    elif is_idle:
        yield Finding.info("idle-gpus", f"The GPUs sit idle. {message}")
