"""The Spark application: `spark-submit job.py PLAN.json INPUT OUTPUT [SCRATCH]`."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from sparkfit.errors import SparkfitError, UsageError
from sparkfit.job.events import Event, Failure, send
from sparkfit.job.progress import OnProgress
from sparkfit.job.workspace import Workspace
from sparkfit.locations import check_apart, check_places
from sparkfit.model.plan_file import read_plan
from sparkfit.output.manifest import Summary


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 if the job failed, 2 for bad usage or unreadable input."""
    parser = argparse.ArgumentParser(description="Preprocess click logs, under Spark.")
    parser.add_argument("plan", type=Path)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("scratch", nargs="?")
    # From `sparkfit run`, which holds the lock and does the talking.
    parser.add_argument("--events", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    tell = partial(send, args.events) if args.events else _print
    try:
        tell(_run(args, tell))
    except SparkfitError as error:
        if error.__cause__:  # for `sparkfit diagnose`
            traceback.print_exception(error.__cause__)
        tell(Failure(str(error), error.findings, isinstance(error, UsageError)))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        tell(Failure("Interrupted. The same command resumes.", (), usage=False))
        return 130
    return 0


def _run(args: argparse.Namespace, progress: OnProgress) -> Summary:
    from pyspark import SparkContext

    from sparkfit.job.pipeline import run_job

    plan = read_plan(args.plan)
    scratch = args.scratch or plan.paths.scratch
    paths = replace(plan.paths, input=args.input, output=args.output, scratch=scratch)
    UsageError.raise_for(check_places(args.input, args.output, scratch, renamed=True, here=True))
    UsageError.raise_for(check_apart(paths.dictionaries, args.output, scratch))
    workspace = Workspace.of(args.output, scratch)
    with nullcontext() if args.events else workspace.claim():
        context = SparkContext(appName="sparkfit")
        try:
            # What spark-submit was given wins: the bundle's conf file may have been edited.
            conf = plan.spark_conf() | dict(context.getConf().getAll())
            stages = tuple(replace(stage, conf=conf) for stage in plan.stages)
            return run_job(replace(plan, paths=paths, stages=stages), context, workspace, progress)
        finally:
            context.stop()


def _print(event: Event) -> None:
    for finding in () if isinstance(event, Failure) else event.findings:
        print(f"sparkfit: {finding.severity}: {finding.message} {finding.fix}", file=sys.stderr)
    if isinstance(event, Summary):
        rows = ", ".join(f"{split} {rows:,}" for split, rows in event.rows.items())
        print(f"sparkfit: wrote and verified these rows: {rows}")
    elif isinstance(event, Failure):
        print(f"sparkfit: error: {event.message}", file=sys.stderr)
    elif event.state != "running" or not event.seconds:  # only a stage's start and its end
        words = {"running": "started", "done": f"done in {event.seconds:.0f} s"}
        print(f"sparkfit: {event.stage}: {words.get(event.state, 'done earlier')}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
