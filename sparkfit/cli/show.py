"""A plan, on one screen."""

from collections import Counter

from sparkfit.base.units import human, plural, time_span
from sparkfit.cli import meters
from sparkfit.cli.command import fill, table
from sparkfit.hardware.model import GPU_RATES, Node
from sparkfit.jobs.joins import GPU_CORES
from sparkfit.planning.free_space import speed_span, volumes_of
from sparkfit.platforms.registry import PLATFORMS
from sparkfit.sizing.plan import Plan, Stage
from sparkfit.sizing.timing import SLOW_URL
from sparkfit.spark import gpu, keys
from sparkfit.storage.locations import is_url

# Those that decide a part of the memory are shown beside that part.
_MAIN_SETTINGS = (
    *(keys.CORES, keys.TASK_GPUS, keys.GPU_TASKS, gpu.ALLOC),
    *(keys.SPLIT, keys.PARTITIONS, keys.BROADCAST),
)


def node(machine: Node) -> str:
    kinds = Counter(f"{each.name} ({human(each.memory_bytes)})" for each in machine.gpus)
    gpus = " + ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "no GPU"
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
        assumed.append(
            f"that a GPU runs SQL operators as fast as {GPU_CORES} cores (see `calibrate`)"
        )
    return "Times assume " + ",\nand ".join(assumed) + "."


def _alternatives(planned: Plan) -> None:
    """A row for each back end, with the plan's own marked."""
    disks = volumes_of(planned)
    fitting = "disk unknown" if any(volume.free is None for volume in disks) else "yes"
    rows: list[tuple[str, ...]] = [("Back end", "Time", "RAM", "Scratch", "Output", "Fits", "")]
    for each in planned.alternatives:
        sizes = (each.ram_bytes, each.scratch_bytes, each.output_bytes)
        rows.append(
            (
                f"{each.backend} ({'GPU' if each.uses_gpus else 'CPU'})",
                time_span(each.seconds) if each.seconds else "-",
                *("-" if size is None else human(size) for size in sizes),
                fitting if each.fits else "no",
                "<- this plan" if each.backend == planned.job.backend_name else "",
            )
        )
    table(rows)
    if planned.freed_bytes and any(len(volume.sizes) > 1 for volume in disks):
        print("On one disk, the output takes over room that scratch frees.")


def heading(planned: Plan) -> list[tuple[str, str]]:
    job, stack, shapes = planned.job, planned.stack, planned.hardware.nodes
    several = len(planned.offers) > 1
    machines = "; ".join(
        f"{each.count} x [{node(each)}]" if several else node(each) for each in shapes
    )
    machines = machines.replace("no GPU", "GPUs not used") if _leaves_gpus(planned) else machines
    plugin = f", RAPIDS {stack.rapids} (CUDA {stack.cuda})" if stack.rapids else ""
    return [
        ("Machine", f"{planned.hardware.name}: {machines}"),
        ("Data", job.describe_data()),
        ("Job", f"{job.title}, {planned.platform}, Spark {stack.spark}{plugin}, Java {stack.java}"),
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
    stages = _distinct_stages(planned)
    rows = [
        ["", *stages],
        ["executors, task slots", *(f"{s.executors}, {s.slots}" for s in stages.values())],
    ]
    for name in (*_MAIN_SETTINGS, *planned.job.headline):
        values = [(stage.conf | stage.options).get(name, "") for stage in stages.values()]
        if any(values):
            rows.append([name, *values])
    table(rows if len(stages) > 1 else rows[1:])
    print()


def _distinct_stages(planned: Plan) -> dict[str, Stage]:
    first = planned.stages[0]
    if all((each.conf, each.options) == (first.conf, first.options) for each in planned.stages):
        return {"every stage": first}
    return {each.name: each for each in planned.stages}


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
        notes["run.sh"] = (
            "The script stops if a stage fails, and counts the rows before it says done."
        )
    for name, reason in notes.items():
        print(f"{name}\n{fill(reason, '    ')}")
    print()
