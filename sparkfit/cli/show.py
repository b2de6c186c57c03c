"""A plan, on one screen."""

from collections import Counter

from sparkfit.base.units import human, plural, time_span
from sparkfit.cli import meters
from sparkfit.cli.command import fill, table
from sparkfit.hardware.model import GPU_RATES, Node
from sparkfit.jobs.joins import GPU_CORES
from sparkfit.planning.free_space import speed_span, volumes_of
from sparkfit.platforms.registry import PLATFORMS
from sparkfit.sizing.plan import Plan
from sparkfit.sizing.timing import SLOW_URL
from sparkfit.spark import gpu, keys
from sparkfit.storage.locations import is_url

# Those that decide a part of the memory are shown beside that part.
_MAIN_SETTINGS = (
    *(keys.CORES, keys.TASK_GPUS, keys.GPU_TASKS, gpu.ALLOC),
    *(keys.SPLIT, keys.PARTITIONS, keys.BROADCAST),
)


def node(machine: Node, no_gpus: str = "no GPU") -> str:
    kinds = Counter(f"{each.name} ({human(each.memory_bytes)})" for each in machine.gpus)
    gpus = " + ".join(f"{count} x {kind}" for kind, count in kinds.items()) or no_gpus
    driver = f", driver {machine.driver_version}" if kinds and machine.driver_version else ""
    return f"{plural(machine.cores, 'core')}, {human(machine.memory_bytes)} RAM, {gpus}{driver}"


def predicted_time(planned: Plan) -> str:
    if planned.seconds is None:
        return "unknown"
    is_calibrated = len(set(planned.seconds)) == 1
    return f"{time_span(planned.seconds)} ({'calibrated' if is_calibrated else 'estimate'})"


def _leaves_gpus(planned: Plan) -> bool:
    """Whether the machine has GPUs, which this plan's own record of it leaves out."""
    return any(a.uses_gpus and a.backend != planned.job.backend_name for a in planned.alternatives)


def _time_basis(planned: Plan) -> str:
    """What the times assume."""
    first, paths = planned.hardware.nodes[0], planned.paths
    disks = "shared storage" if len(planned.offers) > 1 else "disks"
    hint = "" if first.disk_speed else " (give --disk-speed)"
    assumed = [f"{disks} of {speed_span(first)}{hint}"]
    if is_url(paths.input) or is_url(paths.output):
        assumed.append(f"that the driver copies a URL's files at {human(SLOW_URL)}/s or more")
    is_measured = any(name.startswith(GPU_RATES) for name in planned.hardware.rates)
    if not is_measured and (planned.stack.rapids or _leaves_gpus(planned)):
        rate = f"as fast as {GPU_CORES} cores (see `calibrate`)"
        assumed.append(f"that a GPU runs SQL operators {rate}")
    return "Times assume " + ",\nand ".join(assumed) + "."


def _alternatives(planned: Plan) -> None:
    """A row for each back end, with the plan's own marked."""
    disks = volumes_of(planned)
    fitting = "disk unknown" if any(volume.free is None for volume in disks) else "yes"
    rows: list[tuple[str, ...]] = [("Back end", "Time", "RAM", "Scratch", "Output", "Fits", "")]
    for each in planned.alternatives:
        sizes = (each.ram_bytes, each.scratch_bytes, each.output_bytes)
        name = f"{each.backend} ({'GPU' if each.uses_gpus else 'CPU'})"
        time = time_span(each.seconds) if each.seconds else "-"
        shown = ("-" if size is None else human(size) for size in sizes)
        mark = "<- this plan" if each.backend == planned.job.backend_name else ""
        rows.append((name, time, *shown, fitting if each.fits else "no", mark))
    table(rows)
    if planned.freed_bytes and any(len(volume.sizes) > 1 for volume in disks):
        print("On one disk, the output takes over room that scratch frees.")


def heading(planned: Plan, *, on_pool: bool = False) -> list[tuple[str, str]]:
    job, stack = planned.job, planned.stack
    no_gpus = "GPUs not used" if _leaves_gpus(planned) else "no GPU"
    form = "{count} x [{node}]" if len(planned.offers) > 1 else "{node}"
    machines = (form.format(count=n.count, node=node(n, no_gpus)) for n in planned.hardware.nodes)
    plugin = f", RAPIDS {stack.rapids} (CUDA {stack.cuda})" if stack.rapids else ""
    runner = f"{planned.platform}, Spark {stack.spark}{plugin}, Java {stack.java}"
    if on_pool:
        runner = f"in a pool of processes, {plural(planned.stages[0].slots, 'task')} at once"
    return [
        ("Machine", f"{planned.hardware.name}: {'; '.join(machines)}"),
        ("Data", job.describe_data()),
        ("Job", f"{job.title}, {runner}"),
        *PLATFORMS[planned.platform].heading(planned),
    ]


def plan(planned: Plan) -> None:
    table(heading(planned))
    print()
    if len(planned.alternatives) > 1:
        _alternatives(planned)
    elif planned.seconds:
        print(f"Time  {predicted_time(planned)}")
    if planned.seconds:
        print(f"{_time_basis(planned)}\n")
    meters.show(planned)
    print()
    stages, settings = planned.stages, [each.conf | each.options for each in planned.stages]
    if all(each == settings[0] for each in settings):
        stages = stages[:1]
    rows = [["", *(each.name for each in stages)]] if len(stages) > 1 else []
    rows.append(["executors, task slots", *(f"{s.executors}, {s.slots}" for s in stages)])
    for name in (*_MAIN_SETTINGS, *planned.job.headline):
        values = [(stage.conf | stage.options).get(name, "") for stage in stages]
        if any(values):
            rows.append([name, *values])
    table(rows)
    print()


def explain(planned: Plan) -> None:
    """Print each setting with its reason, and with its stages where those differ."""
    stages: dict[tuple[str, str, str], list[str]] = {}
    for stage in planned.stages:
        for name, value in (stage.conf | stage.options).items():
            stages.setdefault((name, value, stage.reasons[name]), []).append(stage.name)
    for (name, value, reason), where in sorted(stages.items(), key=lambda item: item[0][0]):
        scope = f"  ({', '.join(where)})" if len(where) < len(planned.stages) else ""
        print(f"{name}{' = ' if value else ''}{value}{scope}\n{fill(reason, '    ')}")
    notes = {"versions": planned.stack.reason} | PLATFORMS[planned.platform].explain(planned)
    if step := planned.last_step:
        notes[f"{step.variable} = {step.processes}"] = step.reason
    if planned.job.is_modelled:
        why = "The script stops if a stage fails, and counts the rows before it says done."
        notes["run.sh"] = why
    for name, reason in notes.items():
        print(f"{name}\n{fill(reason, '    ')}")
    print()
