"""A run in a few words and figures, for the terminal and for the page."""

from collections.abc import Callable

from sparkfit.base.findings import listed
from sparkfit.base.redaction import redacted
from sparkfit.base.units import duration, human, plural, printable
from sparkfit.runs.run import PYTHON, Run, StageRun
from sparkfit.spark import keys
from sparkfit.tuning.compare import Comparison, StageChange
from sparkfit.tuning.symptom import seconds

Rows = list[tuple[str, ...]]
_LONGEST_NAME = 48
_BRIEF = 0.005  # A stage with less than this share of the time is not listed.
_NOTABLE = 0.2  # assumed: the share of a run's time that is worth a word


def short(text: str) -> str:
    """Text from the log, on one line, without its secrets or a terminal's control codes."""
    line = " ".join(printable(redacted(text)).split())
    return line if len(line) <= _LONGEST_NAME else f"{line[: _LONGEST_NAME - 3]}..."


def heading(run: Run) -> Rows:
    plugin = f", RAPIDS {run.rapids or ''}".rstrip() if run.conf.on_gpu else ""
    name = f"{short(run.name)}: Spark {short(run.spark)}{plugin}"
    master = short(run.conf.values.get(keys.MASTER, ""))
    executors = f"{plural(run.executors, 'executor')}, {plural(run.slots, 'task slot')}"
    time = f"{seconds(run.ms)}: {seconds(run.busy_ms)} in {plural(run.stage_count, 'stage')}, and "
    time += f"{seconds(max(0, run.ms - run.busy_ms))} in which no task ran"
    return [("Run", f"{name}, {master}, {executors}"), ("Log", run.log), ("Time", time)]


def where(stage: StageRun) -> str:
    """The description that the code gave its job, or else the call that began it, and the line."""
    if stage.name.startswith(("broadcast exchange", "Listing leaf files")):  # Spark wrote these.
        return short(stage.line)
    name, at, _ = stage.name.rpartition(" at ")
    is_call = at and " " not in name
    parts = (name if is_call else stage.name, stage.line)
    return " at ".join(short(each) for each in parts if each)


def longest(run: Run, most: int) -> list[StageRun]:
    notable = (stage for stage in run.stages.values() if stage.ms >= run.busy_ms * _BRIEF)
    stages = sorted(notable, key=lambda stage: -stage.ms)[:most]
    return sorted(stages, key=lambda stage: stage.id)


def stage_table(stages: list[StageRun]) -> Rows:
    header = ("Stage", "Time", "Tasks", "Slowest", "Busy", "GC", "Shuffle in", "Out", "Spill")
    return [(*header, "Does", "Called as"), *map(_row, stages)]


def _row(stage: StageRun) -> tuple[str, ...]:
    total = stage.total
    sizes = (total.shuffle_read, total.shuffle_written, total.spilled)
    return (
        str(stage.id),
        seconds(stage.ms),
        f"{total.tasks:,}",
        seconds(stage.slowest.ms) if stage.slowest.tasks else "",
        f"{min(1, total.ms / max(1, stage.slot_ms)):.0%}",
        f"{min(1, total.gc_ms / max(1, total.ms)):.0%}",
        *(human(size) if size else "" for size in sizes),
        short(stage.label),
        where(stage),
    )


def time_parts(run: Run) -> dict[str, float]:
    """Where the milliseconds went. Each moment is shared among the slots, so they add up."""
    stages = [stage for stage in run.stages.values() if stage.total.ms]
    start = min((stage.began for stage in stages), default=run.ms)
    idle = sum(stage.idle_ms for stage in stages)
    failed = gc = python = 0.0
    for stage in stages:
        busy, total = stage.ms - stage.idle_ms, stage.total
        failed += (lost := busy * total.failed_ms / total.ms)
        gc += (collecting := (busy - lost) * min(1, total.gc_ms / total.ms))
        python += busy - lost - collecting if stage.does(PYTHON) else 0
    return {
        "starting": start,
        "the driver alone": max(0, run.ms - run.busy_ms - start),
        "idle slots": idle,
        "failed attempts": failed,
        "garbage collection": gc,
        "tasks that run Python": python,
        "other tasks": max(0, run.busy_ms - idle - failed - gc - python),
    }


def verdict(run: Run) -> str:
    """What to say of a run that has no findings."""
    *costs, (_, work) = time_parts(run).items()
    if work >= run.ms * (1 - _NOTABLE):
        return "Nothing held the run back."
    costs.sort(key=lambda each: -each[1])
    shares = [f"{name} ({ms / run.ms:.0%})" for name, ms in costs if ms * 4 >= costs[0][1]]
    return f"No setting needs to change. Time went to {listed(shares)}."


def advised_settings(run: Run, changes: dict[str, str]) -> Rows:
    rows = [(key, short(run.conf.values.get(key, "default")), new) for key, new in changes.items()]
    return [("Setting", "Was", "Change to"), *rows]


def changed_settings(compared: Comparison) -> Rows:
    rows = [
        (key, *("default" if v is None else short(v) for v in pair))
        for key, pair in compared.settings.items()
    ]
    return [("Setting", "Before", "Now"), *rows]


def changed_stages(compared: Comparison, most: int) -> Rows:
    def change(pair: tuple[float | None, ...], show: Callable[[float], str]) -> str:
        if not any(pair):
            return ""
        return " -> ".join(dict.fromkeys("none" if each is None else show(each) for each in pair))

    def longer(stage: StageChange) -> float:
        return max(each or 0 for each in stage.seconds)

    least = sum(map(longer, compared.stages)) * _BRIEF
    kept = [each for each in sorted(compared.stages, key=longer)[-most:] if longer(each) >= least]
    rows = [
        (
            change(each.ids, str) or "0",
            change(each.seconds, duration),
            change(each.tasks, "{:,}".format),
            change(each.shuffle_written_bytes, human),
            change(each.spilled_bytes, human),
            short(each.label),
        )
        for each in compared.stages
        if each in kept
    ]
    return [("Stage", "Time", "Tasks", "Shuffle out", "Spill", "Does"), *rows]


def changed_time(compared: Comparison) -> str:
    old, new = compared.seconds
    change = f" ({new / old - 1:+.0%})" if old else ""
    return f"The run before took {duration(old)}, and this one {duration(new)}{change}."
