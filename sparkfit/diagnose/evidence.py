"""Weighs what a scan saw in each application, and keeps the best evidence for each fault."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice

from sparkfit.base.findings import Severity
from sparkfit.base.traces import Line, deepest, failure_lines, throwers
from sparkfit.diagnose.scan import Matches, Sighting
from sparkfit.diagnose.signatures import Detail, Signature, catalogue, fault_ids

_JOB_FAILED = "job-failed"
_FALSE_SUCCESS = "false-success"
_CODING_ERROR = re.compile(r"(Key|Value|Type|Attribute|Name|Assertion|ZeroDivision)Error\b")
_EXCEPTION = r"^([\w.$]*(?:Error|Exception))\b"
_MOST_OF_A_FAULT = 5
_MAX_FAILURE_LINES = 200  # Frames aside, a failure takes fewer. What follows is other output.


@dataclass(frozen=True)
class Evidence:
    severity: Severity
    signature: Signature
    sighting: Sighting
    log: str
    recovered: bool = False

    @property
    def id(self) -> str:
        return fault_ids()[self.signature]

    @cached_property
    def detail(self) -> Detail | None:
        return next(filter(self.sighting.shows, self.signature.details), None)

    @cached_property
    def failure(self) -> list[Line]:
        """The lines of the failure that starts here, without its stack frames."""
        return [*islice(failure_lines(self.sighting.lines()), _MAX_FAILURE_LINES)]

    @property
    def rank(self) -> int:
        return catalogue().faults[self.id].signatures.index(self.signature)

    @cached_property
    def kind(self) -> tuple[str, str]:
        """What is reported once: a fault, or each exception or missing thing that shows it."""
        told = _EXCEPTION if self.id == _JOB_FAILED else self.signature.subject
        named = re.search(told, next(self.sighting.lines())[1]) if told else None
        return self.id, named[1] if named and self.severity == "error" else ""

    def outweighs(self, other: "Evidence") -> bool:
        """Whether this evidence is graver than `other` or, failing that, more specific."""
        if self.id == _JOB_FAILED:  # None is more specific, and the first may cause the others.
            return self.severity == "error" != other.severity
        mine, theirs = ((each.severity != "error", each.rank) for each in (self, other))
        return mine < theirs or (mine == theirs and not other.detail and bool(self.detail))


class Case:
    """The evidence so far. Each application is judged alone, so none excuses another."""

    def __init__(self) -> None:
        self._best: dict[tuple[str, str], Evidence] = {}
        self._failed: set[str] = set()  # the logs that have shown an error

    def add(self, application: Matches) -> None:
        for each in _judge(application):
            if each.id == _FALSE_SUCCESS and each.log not in self._failed:
                continue
            if each.severity == "error":
                self._failed.add(each.log)
            if rival := self._rival(each):
                if not each.outweighs(rival):
                    continue
                del self._best[rival.kind]  # Deleting first keeps them in the order of the logs.
            self._best[each.kind] = each

    def _rival(self, new: Evidence) -> Evidence | None:
        """The evidence that `new` must outweigh, or None if it is reported beside the rest."""
        if new.kind in self._best:
            return self._best[new.kind]
        alike = [each for each in self._best.values() if each.id == new.id]
        all_named = all(each.kind[1] for each in (new, *alike))
        return None if not alike or (all_named and len(alike) < _MOST_OF_A_FAULT) else alike[0]

    def causes_first(self) -> Iterator[Evidence]:
        """Put errors before warnings, and otherwise keep the logs' order, but causes first."""

        def lateness(each: Evidence) -> tuple[bool, bool, bool]:
            # An executor's log may give the cause of a failure that the driver's does not explain.
            unexplained = each.id == _JOB_FAILED and len(self._failed) > 1
            return each.severity != "error", each.id == _FALSE_SUCCESS, unexplained

        faults = catalogue().faults
        waiting = sorted(self._best.values(), key=lateness)
        while waiting:
            causes = {each.id for each in waiting if each.severity == waiting[0].severity}
            root = next(each for each in waiting if causes.isdisjoint(faults[each.id].follows))
            waiting.remove(root)
            yield root


def _judge(application: Matches) -> list[Evidence]:
    """The evidence in one application's part of a log, in order."""
    seen = [*_weigh(application)]
    failures = sorted((each for each in seen if each.id == _JOB_FAILED), key=lambda f: f.rank)
    seen = [each for each in seen if each.id != _JOB_FAILED]
    seen += [cause for failure in failures for cause in _causes(failure)]
    known = {each.id for each in seen if each.severity == "error"} | {*application.markers}
    seen = [each for each in seen if known.isdisjoint(each.signature.hidden_by)]
    if failures and all(each.severity != "error" or each.id == _FALSE_SUCCESS for each in seen):
        seen.append(_unexplained(failures))
    else:
        for failure in failures:  # One that is added accounts for the others on its lines.
            if _is_coding_error(failure, seen):
                seen.append(_unexplained([failure]))

    def position(each: Evidence) -> int:  # Only the last claim of success can be a false one.
        return each.sighting.last if each.id == _FALSE_SUCCESS else each.sighting.first

    return sorted(seen, key=position)


def _is_coding_error(failure: Evidence, faults: list[Evidence]) -> bool:
    """Whether Python ended on a mistake in its code, which no other fault brings about."""
    line = deepest(failure.failure)
    if not (line and failure.severity == "error" and _CODING_ERROR.match(line[1])):
        return False
    return not any(failure.sighting.line <= each.sighting.line <= line[0] for each in faults)


def _weigh(application: Matches) -> Iterator[Evidence]:
    aborts = [
        application.sightings[signature]
        for signature in catalogue().faults[_JOB_FAILED].signatures
        if signature in application.sightings and not signature.recovered_by
    ]
    finished = application.last("job_finished")
    for signature, sighting in application.sightings.items():
        if sighting.count < signature.at_least:
            continue
        went_on = application.last(*signature.recovered_by) > sighting.last
        if went_on and sighting.count <= signature.noise_up_to:
            continue
        # Trouble is not to blame for an abort if a job finished between the two.
        recovered = went_on and not any(
            abort.last >= sighting.first and not sighting.last < finished < abort.first
            for abort in aborts
        )
        severity = "warning" if recovered else signature.severity
        yield Evidence(severity, signature, sighting, application.log, recovered)


@lru_cache(maxsize=256)  # Spark repeats a failure's lines for each attempt, and again at the end.
def _named_in(text: str) -> list[Signature]:
    return [
        each
        for each in fault_ids()
        if each.in_failure
        and each.matches(text)
        and not any(re.search(pattern, text) for pattern in each.unless)
    ]


def _causes(failure: Evidence) -> Iterator[Evidence]:
    """The faults that a failure's own exceptions name. Elsewhere, the same words are harmless."""
    for line in failure.failure:
        for signature in _named_in(line[1]):
            yield Evidence("error", signature, failure.sighting.at(line), failure.log)


def _unexplained(failures: list[Evidence]) -> Evidence:
    """The gravest of an application's failures, quoting the deepest exception that any shows."""
    worst = min(failures, key=lambda each: each.severity != "error")
    if not worst.signature.fix:
        for each in failures:
            if line := deepest(each.failure):
                classes = throwers(line, each.sighting.lines())
                known = (s for c in classes for s in fault_ids() if s.thrown_by and s.matches(c))
                signature = next(known, worst.signature)
                return replace(worst, signature=signature, sighting=each.sighting.at(line))
    return worst
