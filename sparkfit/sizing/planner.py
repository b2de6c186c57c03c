"""Pick the fastest executor shape whose footprint fits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding
from sparkfit.hardware.model import Node
from sparkfit.model.plan import Conversion, Offer, Plan, Stage
from sparkfit.sizing import advice, footprint
from sparkfit.sizing.executor import Problem, Shape, draft_stages
from sparkfit.sizing.rules import assess, disk_of
from sparkfit.spark import conf as key
from sparkfit.spark import gpu
from sparkfit.spark import grants as scheduling
from sparkfit.spark.conf import Conf, Draft
from sparkfit.spark.site import Site
from sparkfit.units import GIB, MIB, ceil_div, human, round_up
from sparkfit.workloads.demand import Demand
from sparkfit.workloads.nvidia import sizing as nvidia

SCALES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
MAX_CPU_EXECUTOR = 16  # assumed: cores beyond which one JVM's collector holds its tasks up
TEXT_FOR_A_SLOT = 16 * MIB  # assumed: with less, starting a task costs more than it saves
# Assumed: halving the working sizes, or an executor, costs a tenth of the speed.
SMALLNESS = 0.15

Stages = Mapping[str, tuple[Draft, Demand]]


@dataclass(frozen=True)
class _Candidate:
    shape: Shape
    counts: tuple[int, ...]  # executors on each machine
    speed: float


def make_plan(problems: Iterable[Problem], master: str | None) -> Plan:
    """For the first that has one. Else SparkfitError, with the last's shortfall and way out."""
    for problem in problems:
        if plan := _search(problem, master):
            return plan
    leanest = _leanest(problem, master)
    causes = [each for each in leanest.findings if _disqualifies(each)]
    if causes and all(each.id in _MEMORY for each in causes):
        causes = [_shortfall(problem, master, leanest)]
    if not causes:
        cores = max(node.cores for node in problem.site.hardware.nodes)
        message = f"No executor with these settings fits a machine of {cores} cores."
        causes = [
            Finding("does-not-fit", "error", message, f"Drop --set {', '.join(problem.pins)}.")
        ]
    causes = [replace(each, severity="error") for each in causes]
    raise SparkfitError(" ".join(f"{each.message} {each.fix}" for each in causes), causes)


_MEMORY = ("ram-overcommitted", "too-little-memory")


def _disqualifies(finding: Finding) -> bool:
    return finding.severity == "error" or finding.id == "ram-overcommitted"


def _search(problem: Problem, master: str | None) -> Plan | None:
    """Shapes come in order of the most that they could give, so few need working out."""
    best: tuple[float, Plan] | None = None
    for ideal in sorted(_candidates(problem), key=lambda each: -each.speed):
        if best and best[0] >= ideal.speed:
            break
        counts = _fitting(problem, ideal, draft_stages(problem, ideal.shape), master)
        speed = ideal.speed * sum(counts) / ideal.shape.executors
        if speed > (best[0] if best else 0):
            plan = _assemble(problem, master, ideal.shape, counts)
            if not any(map(_disqualifies, plan.findings)):
                best = speed, plan
    return best[1] if best else None


def _candidates(problem: Problem) -> Iterator[_Candidate]:
    site, pins = problem.site, Conf(problem.pins)
    machines = site.hardware.machines
    useful = max(2, ceil_div(problem.work.dataset.text_bytes, TEXT_FOR_A_SLOT))
    useful *= pins.count(key.TASK_CPUS, 1)
    seats = {node: _seats(problem, node) for node in site.hardware.nodes}
    widths = {min(useful, max(1, node.cores // seats[node])) for node in seats if seats[node]}
    free = [node.cores for node in machines]
    if site.manager == "yarn" and free[0] > 1:
        free[0] -= 1  # for the application master
        widths.add(min(useful, max(1, free[0] // max(1, seats[machines[0]]))))
    widths = {max(width, pins.count(key.TASK_CPUS, 1)) for width in widths}
    widest = min(max(widths), site.containers.max_cores or max(widths))
    cores = widest
    while cores > 1:
        widths.add(cores := cores * 3 // 4)
    widths = {width for width in widths | {widest} if width <= widest}
    for cores in [pins.count(key.CORES)] if pins.count(key.CORES) else sorted(widths)[::-1]:
        room = [
            min(has // cores, seats[node] if problem.gpus else has)
            for has, node in zip(free, machines, strict=True)
        ]
        most = min(
            1 if site.manager == "local" else sum(room),
            pins.count(key.INSTANCES, sum(room)),
            pins.count(key.CORES_MAX, sum(room) * cores) // cores,
            sum(room) if problem.gpus or key.INSTANCES in pins else ceil_div(useful, cores),
        )
        counts = _dealt(problem, room, most)
        if not most:
            continue
        # A GPU does most of its executor's work, so cores count for less there.
        power = most * (cores**0.5 if problem.gpus else cores * (cores / widest) ** SMALLNESS)
        for scale in SCALES:
            yield _Candidate(
                Shape(cores, most, max(counts), scale), counts, power * scale**SMALLNESS
            )


def _seats(problem: Problem, node: Node) -> int:
    """How many executors a machine would have, were memory no object."""
    if problem.site.manager == "local":
        return 1
    return len(gpu.usable(node)) if problem.gpus else ceil_div(node.cores, MAX_CPU_EXECUTOR)


def _whole(problem: Problem) -> tuple[Offer, ...]:
    site = problem.site
    offers = {n: Offer(n.cores, site.usable_ram(n), gpu.usable(n)) for n in site.hardware.nodes}
    return tuple(offers[node] for node in site.hardware.machines)


def _dealt(problem: Problem, room: list[int], most: int) -> tuple[int, ...]:
    counts = [0] * len(room)
    for index in list(scheduling.deal(room, _whole(problem)))[:most]:
        counts[index] += 1
    return tuple(counts)


def _peak(site: Site, stages: Stages, node: Node, executors: int, first: bool) -> int:
    return max(
        sum(footprint.node_ram(draft, site, demand, node, executors, first=first).values())
        for draft, demand in stages.values()
    )


def _spare(site: Site, stages: Stages, node: Node, first: bool) -> int:
    """The RAM that the driver and the daemons leave to executors."""
    return max(0, site.usable_ram(node) - _peak(site, stages, node, 0, first)) // MIB * MIB


def _fitting(
    problem: Problem, ideal: _Candidate, stages: Stages, master: str | None
) -> tuple[int, ...]:
    """How many of these executors each machine has the RAM for."""
    site = problem.site

    def holds(node: Node, first: bool) -> int:
        none, one = (_peak(site, stages, node, executors, first) for executors in (0, 1))
        return max(0, (site.usable_ram(node) - none) // (one - none))

    machines = site.hardware.machines
    others = {node: holds(node, False) for node in site.hardware.nodes}
    fit = [holds(machines[0], True), *(others[node] for node in machines[1:])]
    if site.manager == "local" or not (master or site.contained):
        return tuple(map(min, fit, ideal.counts))
    # Somebody else's manager does the placing: stop before it overfills a machine.
    offers, counts = _whole(problem), [0] * len(machines)
    room = scheduling.capacities(next(iter(stages.values()))[0], site, offers)
    for index in list(scheduling.deal(room, offers))[: ideal.shape.executors]:
        if counts[index] == fit[index]:
            break
        counts[index] += 1
    return tuple(counts)


def _assemble(problem: Problem, master: str | None, shape: Shape, counts: tuple[int, ...]) -> Plan:
    site, work = problem.site, problem.work
    drafts = draft_stages(problem, replace(shape, executors=sum(counts)))
    main = drafts.get("train", next(iter(drafts.values())))[0]
    offers = _whole(problem)
    if site.manager == "local":
        master = f"local[{shape.cores}]"
        offers = (replace(offers[0], cores=shape.cores),)
    elif site.manager == "standalone" and not master and len(offers) > 1:
        # Our own workers offer just the planned cores, so Spark cannot place executors elsewhere.
        offers = tuple(
            Offer(
                count * shape.cores, _spare(site, drafts, node, at == 0), gpu.usable(node)[:count]
            )
            for at, (count, node) in enumerate(zip(counts, site.hardware.machines, strict=True))
        )

    stages, findings = [], list[Finding]()
    first = site.hardware.nodes[0]
    for name, (draft, _) in drafts.items():
        outcome = assess(draft, site, offers, work, name)
        findings += outcome.findings
        settings = dict(sorted(draft.values.items()))
        seconds = outcome.demand.seconds
        stages.append(
            Stage(
                name,
                sum(outcome.placed),
                outcome.load.slots,
                conf={k: v for k, v in settings.items() if not k.startswith("--")},
                reasons={k: draft.reasons[k] for k in settings},
                ram=footprint.node_ram(
                    draft, site, outcome.demand, first, outcome.placed[0], first=True
                ),
                vram=outcome.demand.vram,
                options={k: v for k, v in settings.items() if k.startswith("--")},
                seconds=None if seconds is None else round(seconds, 1),
            )
        )
    conversion = _conversion(problem, drafts) if work.engine == "nvidia" else None
    if conversion and conversion.ram_bytes > site.usable_ram(first) and not site.offered:
        findings.append(Finding("ram-overcommitted", "error", conversion.reason))
    scratch, output = disk_of(main, site, work, stages[0].executors)
    return Plan(
        work,
        site.hardware,
        site.stack,
        problem.paths,
        site.manager,
        master,
        site.containers,
        offers,
        tuple(stages),
        scratch,
        output,
        tuple(dict.fromkeys(findings)),
        conversion,
        advice.time_range(stages, site, work, scratch + output),
    )


def _conversion(problem: Problem, drafts: Stages) -> Conversion:
    partitions = {name: draft.count(key.PARTITIONS, 200) for name, (draft, _) in drafts.items()}
    node = problem.site.hardware.nodes[0]
    return nvidia.conversion(problem.work, partitions, node.cores, problem.site.usable_ram(node))


def _leanest(problem: Problem, master: str | None) -> Plan:
    """The plan that asks for the least, whose faults are why nothing fits."""
    pins = Conf(problem.pins)
    cores = pins.count(key.CORES, pins.count(key.TASK_CPUS, 1))
    executors = pins.count(key.INSTANCES, max(1, pins.count(key.CORES_MAX) // cores))
    # As on somebody else's cluster, so that the offers are the machines' and not the plan's.
    counts = (executors,) + (0,) * (len(problem.site.hardware.machines) - 1)
    return _assemble(problem, master or "any", Shape(cores, executors, 1, SCALES[-1]), counts)


def _shortfall(problem: Problem, master: str | None, leanest: Plan) -> Finding:
    hardware = problem.site.hardware
    has = hardware.nodes[0].memory_bytes

    def fits(ram: int) -> bool:
        nodes = tuple(replace(n, memory_bytes=max(ram, n.memory_bytes)) for n in hardware.nodes)
        site = replace(problem.site, hardware=replace(hardware, nodes=nodes))
        return _search(replace(problem, site=site), master) is not None

    step = 128 * MIB
    low, high = has // step, round_up(max(has, leanest.peak_ram_bytes), GIB) // step
    for _ in range(12):
        if fits(high * step):
            break
        low, high = high, high * 2
    else:
        return next(filter(_disqualifies, leanest.findings))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle * step) else (middle, high)
    fix = f"Give it --memory {high * step // MIB}M"
    if problem.pins:
        fix += f", or drop --set {', '.join(problem.pins)}"
    elif problem.gpus:
        fix += ", or try --gpus 0, which needs less"
    return Finding(
        "does-not-fit",
        "error",
        f"Nothing fits: the leanest plan needs a machine with {human(high * step)} of RAM, and "
        f"this one has {human(has)}, which is {human(high * step - has)} short.",
        f"{fix}.",
    )
