"""A plan, on one screen."""

from collections import Counter

from sparkfit.base.units import human, plural, time_span
from sparkfit.cli import meters as usage
from sparkfit.cli.command import fill, table
from sparkfit.hardware.model import GPU_RATES, Node
from sparkfit.jobs.joins import GPU_CORES
from sparkfit.jobs.registry import workload_of
from sparkfit.planning.free_space import rooms, speed_span
from sparkfit.platforms.slurm.request import request
from sparkfit.preprocess.input.dataset import Dataset
from sparkfit.sizing.plan import Plan, Stage, Work
from sparkfit.sizing.timing import SLOW_URL
from sparkfit.spark import gpu, keys
from sparkfit.spark.managers import SLURM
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


def dataset(data: Dataset) -> str:
    days = f" in {len(data.day_rows)} days" if len(data.day_rows) > 1 else ""
    return f"{'about ' * data.estimated}{data.rows:,} rows{days}, {human(data.text_bytes)} of text"


def predicted_time(planned: Plan) -> str:
    if planned.seconds is None:
        return "unknown"
    is_calibrated = len(set(planned.seconds)) == 1
    return f"{time_span(planned.seconds)} ({'calibrated' if is_calibrated else 'estimate'})"


def _leaves_gpus(planned: Plan) -> bool:
    """Whether the machine has GPUs, which this plan's own record of it leaves out."""
    others = {each.backend for each in planned.alternatives} - {planned.work.engine}
    return workload_of(planned.work).gpu_engine in others


def _time_basis(planned: Plan) -> str:
    """What the times assume."""
    first, paths = planned.hardware.nodes[0], planned.paths
    disks = "shared storage" if len(planned.offers) > 1 else "disks"
    assumed = [f"{disks} of {speed_span(first)}" + " (give --disk-speed)" * (not first.disk_speed)]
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
    disks = rooms(planned)
    fitting = "disk unknown" if any(room.free is None for room in disks) else "yes"
    rows: list[tuple[str, ...]] = [("Back end", "Time", "RAM", "Scratch", "Output", "Fits", "")]
    on_gpus = workload_of(planned.work).gpu_engine
    for each in planned.alternatives:
        sizes = (each.ram_bytes, each.scratch_bytes, each.output_bytes)
        rows.append(
            (
                f"{each.backend} ({'GPU' if each.backend == on_gpus else 'CPU'})",
                time_span(each.seconds) if each.seconds else "-",
                *("-" if size is None else human(size) for size in sizes),
                fitting if each.fits else "no",
                "<- this plan" * (each.backend == planned.work.engine),
            )
        )
    table(rows)
    if planned.freed_bytes and any(len(room.sizes) > 1 for room in disks):
        print("On one disk, the output takes over room that scratch frees.")


def _data(work: Work) -> str:
    if work.dataset:
        ids = f"frequency limit {work.frequency_limit}"
        if work.earlier_cardinalities:
            ids = f"earlier ids, extended at {ids}" if work.extend else "earlier ids"
        cap = f", at most {work.max_ids:,} ids" if work.max_ids else ""
        return f"{work.data_name}: {dataset(work.dataset)}; {ids}{cap}"
    tables = work.own_job.tables
    files = f" in {plural(tables.files, 'file')}" if tables.files else ""
    in_memory = f"about {human(tables.memory_bytes)} in memory, by {tables.basis}"
    return f"{human(tables.stored_bytes)}{files}; {in_memory}"


def heading(planned: Plan) -> list[tuple[str, str]]:
    work, stack, shapes = planned.work, planned.stack, planned.hardware.nodes
    several = len(planned.offers) > 1
    machines = "; ".join(
        f"{each.count} x [{node(each)}]" if several else node(each) for each in shapes
    )
    machines = machines.replace("no GPU", "GPUs not used") if _leaves_gpus(planned) else machines
    job = workload_of(work).title.format(engine=work.engine)
    plugin = f", RAPIDS {stack.rapids} (CUDA {stack.cuda})" if stack.rapids else ""
    rows = [
        ("Machine", f"{planned.hardware.name}: {machines}"),
        ("Data", _data(work)),
        ("Job", f"{job}, {planned.manager}, Spark {stack.spark}{plugin}, Java {stack.java}"),
    ]
    if planned.site.manager is SLURM:
        rows.append(("sbatch", " ".join(request(planned))))
    return rows


def plan(planned: Plan) -> None:
    table(heading(planned))
    print()
    if len(planned.alternatives) > 1:
        _alternatives(planned)
    elif planned.seconds:
        print(f"Time  {predicted_time(planned)}")
    if planned.seconds:
        print(f"{_time_basis(planned)}\n")
    usage.show(planned)
    print()
    stages = _distinct_stages(planned)
    rows = [
        ["", *stages],
        ["executors, task slots", *(f"{s.executors}, {s.slots}" for s in stages.values())],
    ]
    for name in (*_MAIN_SETTINGS, *workload_of(planned.work).headline):
        values = [(stage.conf | stage.options).get(name, "") for stage in stages.values()]
        if any(values):
            rows.append([name, *values])
    table(rows[len(stages) == 1 :])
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
        print(f"{name}{' = ' * bool(value)}{value}{scope}\n{fill(reason, '    ')}")
    notes = {"versions": planned.stack.reason}
    if planned.stack.rapids and planned.site.manager.has_workers and not planned.master:
        notes[f"{keys.WORKER_GPUS} = {len(planned.offers[0].gpus)}"] = (
            "A worker offers the GPUs that its machine has. If it expected more it would exit, and "
            "the job would wait for ever."
        )
    if planned.site.manager is SLURM:
        notes |= {f"sbatch {option}": reason for option, reason in request(planned).items()}
    if planned.conversion:
        notes[f"CONVERSION_JOBS = {planned.conversion.jobs}"] = planned.conversion.reason
    if not planned.work.own:
        notes["run.sh"] = (
            "The script stops if a stage fails, and counts the rows before it says done."
        )
    for name, reason in notes.items():
        print(f"{name}\n{fill(reason, '    ')}")
    print()
