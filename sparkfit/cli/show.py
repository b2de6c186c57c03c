"""A plan, on one screen."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sparkfit.cli.command import fill
from sparkfit.dataset.model import Dataset
from sparkfit.hardware.model import Node
from sparkfit.model.plan import Plan, Stage, Work
from sparkfit.spark import Conf, gpu, keys
from sparkfit.units import duration, human, plural
from sparkfit.workloads.registry import workload_of

_MAIN_SETTINGS = (
    *(keys.CORES, keys.HEAP, keys.OVERHEAD, keys.DRIVER_HEAP, keys.TASK_GPUS, keys.GPU_TASKS),
    *(keys.PINNED, gpu.ALLOC, keys.SPLIT, keys.PARTITIONS, keys.BROADCAST),
)
_BAR_WIDTH = 40
_MARKS = "#=+*%o~x"


def table(rows: Iterable[Sequence[str]]) -> None:
    cells = list(rows)
    widths = [max(len(row[at]) for row in cells) for at in range(len(cells[0]))]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def node(machine: Node) -> str:
    kinds = Counter(f"{each.name} ({human(each.memory_bytes)})" for each in machine.gpus)
    gpus = " + ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "no GPU"
    driver = f", driver {machine.driver_version}" if kinds and machine.driver_version else ""
    return f"{machine.cores} cores, {human(machine.memory_bytes)} RAM, {gpus}{driver}"


def dataset(data: Dataset) -> str:
    days = f" in {len(data.day_rows)} days" if len(data.day_rows) > 1 else ""
    return f"{'about ' * data.estimated}{data.rows:,} rows{days}, {human(data.text_bytes)} of text"


def predicted_time(planned: Plan) -> str:
    if planned.seconds is None:
        return "unknown"
    low, high = map(duration, planned.seconds)
    return (
        f"{low} (calibrated)" if len(set(planned.seconds)) == 1 else f"{low} to {high} (estimate)"
    )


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
    job = workload_of(work).title.format(engine=work.engine)
    plugin = f", RAPIDS {stack.rapids} (CUDA {stack.cuda})" if stack.rapids else ""
    return [
        ("Machine", f"{planned.hardware.name}: {machines}"),
        ("Data", _data(work)),
        ("Job", f"{job}, {planned.manager}, Spark {stack.spark}{plugin}, Java {stack.java}"),
    ]


def plan(planned: Plan) -> None:
    table(heading(planned))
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
    table(rows)
    print()

    first = planned.hardware.nodes[0]
    ram = max((stage.ram for stage in planned.stages), key=lambda parts: sum(parts.values()))
    if planned.conversion and planned.conversion.ram_bytes > sum(ram.values()):
        ram = {"conversion": planned.conversion.ram_bytes}
    _bar("RAM", ram, first.memory_bytes, "on the first node" if len(planned.offers) > 1 else "")
    vram = max((stage.vram for stage in planned.stages), key=lambda parts: sum(parts.values()))
    if vram:
        cards = [each.gpus[at] for each in planned.hardware.nodes for at in gpu.usable(each)]
        pool = gpu.pool(Conf(planned.spark_conf()), gpu.smallest(cards), planned.stack).bytes
        _bar("VRAM", vram, pool, "in each GPU's pool (derived, not measured)")
    scratch = f"Disk  {human(planned.scratch_bytes)} of scratch"
    if planned.work.own:
        print(f"{scratch} (assumed)\n")
    else:
        print(f"{scratch}, {human(planned.output_bytes)} of output")
        print(f"Time  {predicted_time(planned)}\n")


def _distinct_stages(planned: Plan) -> dict[str, Stage]:
    first = planned.stages[0]
    if all((each.conf, each.options) == (first.conf, first.options) for each in planned.stages):
        return {"every stage": first}
    return {each.name: each for each in planned.stages}


def _bar(label: str, parts: Mapping[str, int], capacity: int, where: str) -> None:
    parts = {name: size for name, size in parts.items() if size}
    bar, total = "", 0
    for mark, size in zip(_MARKS, parts.values(), strict=False):
        total += size
        bar = bar.ljust(round(_BAR_WIDTH * total / capacity), mark)
    print(f"{label:6}[{bar:.<{_BAR_WIDTH}}] {human(total)} of {human(capacity)} {where}".rstrip())
    legend = (f"{m} {name} {human(parts[name])}" for m, name in zip(_MARKS, parts, strict=False))
    print(f"{'':6}{'  '.join(legend)}")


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
    if planned.conversion:
        notes[f"CONVERSION_JOBS = {planned.conversion.jobs}"] = planned.conversion.reason
    if not planned.work.own:
        notes["run.sh"] = (
            "The script stops if a stage fails, and counts the rows before it says done."
        )
    for name, reason in notes.items():
        print(f"{name}\n{fill(reason, '    ')}")
    print()
