"""`diagnose`: text logs go to the signatures of failures, and event logs to `tune`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, Report
from sparkfit.diagnose.causes import find_causes
from sparkfit.planning.from_options import plan_for
from sparkfit.planning.options import Options
from sparkfit.sizing.plan import Plan
from sparkfit.storage.log_files import Log, open_log


def diagnose(
    logs: Sequence[str | Path], plan: Plan | None = None, options: Options | None = None
) -> Report:
    """The faults that `logs` show, errors first. Fixes have the numbers of a plan or options."""
    if not logs:
        raise UsageError("No log was given. Name one, or - for standard input.")
    from_events: list[Finding] = []

    def planned() -> Plan | None:
        """Only text logs ask for this: an event log's machines need not fit Criteo's job."""
        return plan_for(options) if options else plan

    def text_logs() -> Iterator[Log]:
        for log in map(open_log, logs):
            if log.has_events:
                from sparkfit.runs.reader import read_run
                from sparkfit.tuning.advice import advise

                hardware = plan.hardware if plan else None
                from_events.extend(advise(read_run(log), options or Options(), hardware).findings)
            else:
                yield log

    causes = find_causes(text_logs(), planned)
    return Report.of([*causes, *from_events]) if from_events else Report(tuple(causes))
