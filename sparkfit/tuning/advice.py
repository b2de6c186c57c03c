"""`tune`: what held a run back, and the settings that a new plan has for each such thing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_text
from sparkfit.base.findings import Finding, Report, mended_by
from sparkfit.base.properties import parse_properties, property_line
from sparkfit.base.units import plural
from sparkfit.hardware.model import Hardware
from sparkfit.hardware.options import MachineOptions
from sparkfit.jobs.custom.forecast import heap_below_peak
from sparkfit.runs.history import latest_runs
from sparkfit.runs.run import Run
from sparkfit.sizing.plan import Plan
from sparkfit.sizing.rules import assess
from sparkfit.spark import Conf, keys
from sparkfit.spark.grants import asking_for
from sparkfit.spark.slots import task_slots
from sparkfit.tuning import memory, partitions, settings, tasks
from sparkfit.tuning.compare import Comparison, compare
from sparkfit.tuning.failures import failures
from sparkfit.tuning.replan import Planner
from sparkfit.tuning.symptom import Symptom, seconds

_MORE_SLOTS = 1.5  # assumed: so many times the slots are worth another layout of executors
_LONG_RUN_MS = 60_000  # assumed: a shorter run has too little to gain from other joins
_FINDERS = (
    *(partitions.skew, partitions.stragglers, partitions.too_few, partitions.too_many),
    *(memory.spill, memory.gc, memory.cache_overflow),
    *(tasks.retries, tasks.slow_starts, tasks.reserved_cores),
)
_HEADER = "# Written by `sparkfit tune`. These go after the run's own settings.\n"
_Mend = tuple[Symptom, dict[str, str]]


@dataclass(frozen=True)
class Advice:
    """What `sparkfit.tune` makes of an event log.

    Attributes:
        conf: Only the settings to change, to be laid over those of the run. It is empty for a
            healthy run, and where no setting helps.
        findings: What held the run back, errors first, each with its evidence and its `changes`.
        compared: The run beside an earlier one, if there is one: their `seconds`, the `settings`
            that differ, and their `stages`.
    """

    conf: dict[str, str]
    findings: tuple[Finding, ...]
    compared: Comparison | None = None


def advise_on(log: str, before: str | None, options: MachineOptions) -> tuple[Run, Advice]:
    """A log's run or a folder's latest, beside that of `before` or the folder's last but one."""
    *earlier, run = latest_runs(log, 1 if before else 2)
    earlier = latest_runs(before, 1) if before else earlier
    compared = compare(earlier[0], run) if earlier else None
    return run, replace(advise(run, options), compared=compared)


def advise(run: Run, options: MachineOptions, hardware: Hardware | None = None) -> Advice:
    """Find what held the run back, and mend it. `hardware` is the run's, if a bundle tells it."""
    conf, findings = settings.in_force(run), list(_gaps(run))
    symptoms = list(failures(run, conf))
    if not (run.total.tasks and run.executors):
        findings += (each.finding for each in symptoms)
        if not findings:
            message = f"The application ran no task in its {seconds(run.ms)}."
            fix = "Its work was all on the driver, or it waited. There is nothing to tune."
            findings.append(Finding.warning("no-tasks", message, fix))
        return Advice({}, Report.of(findings).findings)

    for find in _FINDERS:
        symptoms += find(run, conf)
    planner = Planner(run, conf, options, hardware)
    mends = _mends(symptoms, planner, conf)
    changes = _merged(mends)
    if not (conf | changes).flag(keys.ADAPTIVE):
        changes.pop(keys.ADVISORY, None)
    findings += (_mended(each, _as_written(moved, changes, run), run) for each, moved in mends)
    findings += planner.notes if changes else ()
    if run.manager.in_driver and planner.machines > 1:
        message = f"The run was in local mode, so the advice is for 1 of {planner.machines} nodes."
        fix = "For all of them, give the same options to `sparkfit generate --from-run LOG`."
        findings.append(Finding.warning("idle-machines", message, fix))
    return Advice(_as_written(sorted(changes), changes, run), Report.of(findings).findings)


def _mends(symptoms: list[Symptom], planner: Planner, conf: Conf) -> list[_Mend]:
    """Each symptom with its changes, and after them what only the new plan can show."""
    run, free = planner.run, planner.unpinned.stages[0]
    seen = planner.sizes.seen
    assert seen
    room = min(free.slots, planner.cores)
    is_idle = room >= run.slots * _MORE_SLOTS and not conf.flag(keys.DYNAMIC)
    shape = {} if is_idle and planner.knows_ram else planner.same_executors
    # A sort-merge join is no fault, so a short run is told of it only if its sizes change anyway.
    if not shape or any(each.raises or each.lowers for each in symptoms):
        symptoms = [*symptoms, *memory.sorted_joins(run, conf, Conf(free.conf))]
    elif not symptoms:
        as_run = Conf(planner.plan(shape).spark_conf())
        symptoms = [*memory.oversized_heap(run, conf, as_run, seen.heap)]
        if not symptoms and run.busy_ms > _LONG_RUN_MS:
            symptoms = [*memory.sorted_joins(run, conf, as_run)]

    plan = planner.mending(symptoms, shape)
    planned = Conf(plan.spark_conf())
    mends = [(each, _moves(each, conf, planned)) for each in symptoms]
    executors = _executors(conf, plan)
    if is_idle:
        message = (
            f"The run had {plural(run.slots, 'task slot')}, on {plural(planner.cores, 'core')}. "
            f"It has the work{' and the RAM' if planner.knows_ram else ''} for {room}."
        )
        idle = Symptom(Finding.warning("idle-cores", message, "Give --memory to have it planned."))
        same = {key: value for key, value in executors.items() if key == keys.TASK_GPUS}
        mends.append((idle, same if shape else executors))
    elif planner.knows_ram:
        mends += ((each, executors) for each in _misfits(conf | _merged(mends), plan))
    advised = conf | _merged(mends)
    at_once = task_slots(advised, Conf(plan.spark_conf()).count(keys.CORES))
    planner.notes += heap_below_peak(advised.size(run.manager.heap), at_once, seen)
    return mends


def _as_written(names: Iterable[str], changes: Mapping[str, str], run: Run) -> dict[str, str]:
    """The changes of these settings, with the partitions under the key that counts for this run."""
    renamed = {keys.PARTITIONS: run.partitions_key}
    return {renamed.get(key, key): changes[key] for key in names if key in changes}


def _gaps(run: Run) -> Iterator[Finding]:
    if not run.ended:
        message = (
            f"{run.log} stops after {plural(run.total.tasks, 'task')}, before the application's "
            "end: it still runs, its driver was killed, or the file is cut short."
        )
        yield Finding.warning("log-incomplete", message, "The findings are for that part.")
    if run.unread_lines > (0 if run.ended else 1):  # A log that is cut short ends in half a line.
        message = f"{plural(run.unread_lines, 'line')} of {run.log} could not be read as events."
        yield Finding.warning("log-incomplete", message, "The findings are for the others.")


def _moves(symptom: Symptom, conf: Conf, planned: Conf) -> dict[str, str]:
    """The planned settings that go the way which the symptom calls for."""
    ways = dict.fromkeys(symptom.raises, 1) | dict.fromkeys(symptom.lowers, -1)
    return {
        key: planned.values[key]
        for key, way in ways.items()
        if key in planned and (settings.amount(planned, key) - settings.amount(conf, key)) * way > 0
    } | dict(symptom.sets)


def _merged(mends: Sequence[_Mend]) -> dict[str, str]:
    """All the changes. A value that a symptom sets is more particular, so it outranks a plan's."""
    planned = {key: value for _, changes in mends for key, value in changes.items()}
    return planned | {key: value for each, _ in mends for key, value in each.sets.items()}


def _executors(conf: Conf, plan: Plan) -> dict[str, str]:
    """The changes that ask for the plan's executors, with their memory and their partitions."""
    stage, manager = plan.stages[0], plan.site.manager
    planned = Conf(stage.conf)
    asked = asking_for(conf, plan.site, stage.executors, planned.count(keys.CORES))
    overhead = [keys.OVERHEAD] if manager.has_containers else []
    sizes = (manager.heap, keys.PINNED, keys.SPILL, *overhead)
    resized = (key for key in sizes if key in planned and planned.size(key) != conf.size(key))
    changes = {key: planned.values[key] for key in resized}
    planned |= {keys.PARALLELISM: str(stage.slots)}
    for key in (keys.TASK_GPUS, keys.PARALLELISM):
        if key in conf and key in planned and conf.number(key) != planned.number(key):
            changes[key] = planned.values[key]
    if conf.count(keys.PARTITIONS) < planned.count(keys.PARTITIONS):
        changes[keys.PARTITIONS] = planned.values[keys.PARTITIONS]
    if keys.POD_CORES in asked:
        asked = {**asked, keys.POD_CORES: planned.values[keys.POD_CORES]}
    return {key: value for key, value in asked.items() if value} | changes


def _misfits(conf: Conf, plan: Plan) -> Iterator[Symptom]:
    """What the dry run would refuse in the run's own executors, on the hardware that was named."""
    for each in assess(conf, plan.site, plan.offers).findings:
        if each.severity == "error" or each.id == "too-little-memory":
            yield Symptom(replace(each, severity="warning"))


def _mended(symptom: Symptom, changes: Mapping[str, str], run: Run) -> Finding:
    note = symptom.note
    if in_code := sorted(run.set_by_code & changes.keys()):
        note += f" The job's code sets {' and '.join(in_code)}, so make that change there."
    finding = replace(symptom.finding, settings=tuple(changes) or symptom.finding.settings)
    return mended_by(finding, changes, note.strip())


def save_advice(advice: Advice, ran_with: Conf, path: Path) -> None:
    """Write the changes. Only a file that `tune` wrote is replaced: others hold more settings."""
    text = read_text(path) if path.is_file() else ""
    if text and not text.startswith(_HEADER):
        raise UsageError(
            f"{path} exists, and `sparkfit tune` did not write it. Only the changes are saved, so "
            "name a new file, and append that to your own."
        )
    blocks = [_HEADER]
    # The new advice builds on the earlier changes that the run followed.
    for key, value in parse_properties(text).items():
        if ran_with.values.get(key) == value and key not in advice.conf:
            blocks.append(f"# From an earlier round\n{property_line(key, value)}\n")
    for key, value in advice.conf.items():
        ids = dict.fromkeys(each.id for each in advice.findings if key in each.changes)
        blocks.append(f"# For: {', '.join(ids)}\n{property_line(key, value)}\n")
    path.write_text("\n".join(blocks), encoding="utf-8")
