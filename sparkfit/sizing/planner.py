"""The search for the fastest executor shape whose footprint fits the machines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding
from sparkfit.hardware.model import Node
from sparkfit.model.plan import Plan, Stage
from sparkfit.sizing import advice, footprint
from sparkfit.sizing.executor import DRIVER_BYTES_FOR_A_SLOT, Inputs, Shape, Stages, draft_stages
from sparkfit.sizing.rules import assess
from sparkfit.spark import Conf, Offer, Site, gpu, grants, keys
from sparkfit.units import GIB, MIB, ceil_div, human, round_up
from sparkfit.workloads.registry import workload_of

MAX_CPU_EXECUTOR = 16  # assumed: with more cores than this in one JVM, GC pauses hold tasks up
TEXT_FOR_A_SLOT = 16 * MIB  # assumed: with less, starting a task costs more than it saves
# Assumed: speed goes as size to this power, so halving a batch or an executor costs a tenth.
SIZE_EXPONENT = 0.15
_MOST_WIDTHS = 16  # of those that suit some node, so that thousands of unlike nodes take seconds
_MEMORY_FAULTS = ("ram-overcommitted", "too-little-memory")


@dataclass(frozen=True)
class _Candidate:
    shape: Shape
    counts: list[int]  # executors on each machine, if RAM were no limit
    speed: float  # with all of those executors, relative to other candidates


def make_plan(alternatives: Iterable[Inputs]) -> Plan:
    """Return the best plan for the first of `alternatives` for which any plan fits.

    If none fits, raise SparkfitError with what the last one lacks, and what would make it fit.
    """
    for inputs in alternatives:
        if plans := list(_search(inputs)):
            return plans[-1]
    leanest = _leanest(inputs)
    causes = list(filter(_disqualifies, leanest.findings))
    if all(each.id in _MEMORY_FAULTS for each in causes):
        causes = list(_shortfall(inputs, leanest)) or causes
    if not causes:
        cores = max(node.cores for node in inputs.site.hardware.nodes)
        message = f"No executor with these settings fits a machine of {cores} cores."
        fix = f"Drop --set {', '.join(inputs.pins)}."
        causes = [Finding.error("does-not-fit", message, fix, tuple(inputs.pins))]
    raise SparkfitError.of(replace(each, severity="error") for each in causes)


def _disqualifies(finding: Finding) -> bool:
    """Overcommitted RAM may be only a warning in a user's config, but never in our own plans."""
    return finding.severity == "error" or finding.id == "ram-overcommitted"


def _search(inputs: Inputs) -> Iterator[Plan]:
    """Yield ever faster plans that fit, until no candidate that is left could beat the last."""
    best_speed = 0.0
    for candidate in sorted(_candidates(inputs), key=lambda each: -each.speed):
        if best_speed >= candidate.speed:
            break
        counts = _settled(inputs, candidate)
        speed = candidate.speed * sum(counts) / candidate.shape.executors
        if speed > best_speed:
            plan = _assemble(inputs, candidate.shape, counts)
            if not any(map(_disqualifies, plan.findings)):
                best_speed = speed
                yield plan


def _candidates(inputs: Inputs) -> Iterator[_Candidate]:
    """Executors of each width worth trying, as many as the cores and GPUs allow, at each scale."""
    site, pins = inputs.site, Conf(inputs.pins)
    machines, offers, cpus = site.hardware.machines, _whole(site), pins.count(keys.TASK_CPUS, 1)
    useful = max(2, ceil_div(inputs.work.data_bytes, TEXT_FOR_A_SLOT)) * cpus
    free = [node.cores for node in machines]
    ideal = site.hardware.each(lambda node: _ideal_executors(inputs, node))
    widths = {min(useful, max(1, has // n)) for has, n in {*zip(free, ideal, strict=True)} if n}
    if site.manager.has_application_master and free[0] > 1:
        free[0] -= 1
        widths.add(min(useful, max(1, free[0] // max(1, ideal[0]))))
    natural = sorted({max(width, cpus) for width in widths}, reverse=True)
    widths = set(natural[:: ceil_div(len(natural), _MOST_WIDTHS)])
    cores = widest = min(max(widths), site.containers.max_cores or max(widths))
    while cores > 1:
        widths.add(cores := cores * 3 // 4)
    widths = {width for width in widths | {widest} if width <= widest}
    # The driver's heap grows with the slots, and may take half of its machine for them.
    tracked = offers[0].memory_bytes // 2 // DRIVER_BYTES_FOR_A_SLOT * cpus
    is_bound = not (site.offered or keys.INSTANCES in pins or keys.DRIVER_HEAP in pins)
    for cores in [pins.count(keys.CORES)] if pins.count(keys.CORES) else sorted(widths)[::-1]:
        capacity = [
            min(has // cores, n if inputs.gpus else has) for has, n in zip(free, ideal, strict=True)
        ]
        most = min(
            1 if site.manager.in_driver else sum(capacity),
            pins.count(keys.INSTANCES, sum(capacity)),
            pins.count(keys.MAX_EXECUTORS) * pins.flag(keys.DYNAMIC) or sum(capacity),
            pins.count(keys.CORES_MAX, sum(capacity) * cores) // cores,
            sum(capacity) if inputs.gpus or keys.INSTANCES in pins else ceil_div(useful, cores),
            max(1, tracked // cores) if is_bound else sum(capacity),
        )
        counts = grants.spread(capacity, offers, most)
        # A GPU does most of its executor's work, so cores count for less there.
        power = most * (cores**0.5 if inputs.gpus else cores * (cores / widest) ** SIZE_EXPONENT)
        for scale in workload_of(inputs.work).scales if most else ():
            shape = Shape(cores, most, max(counts), scale)
            yield _Candidate(shape, counts, power * scale**SIZE_EXPONENT)


def _ideal_executors(inputs: Inputs, node: Node) -> int:
    """How many executors a machine would run if it had all the RAM that they want."""
    if inputs.site.manager.in_driver:
        return 1
    return len(gpu.usable(node)) if inputs.gpus else ceil_div(node.cores, MAX_CPU_EXECUTOR)


def _whole(site: Site) -> tuple[Offer, ...]:
    """Offers of everything that each machine has."""
    return site.hardware.each(lambda n: Offer(n.cores, site.usable_ram(n), gpu.usable(n)))


def _peak_ram(site: Site, stages: Stages, node: Node, executors: int, first: bool) -> int:
    return max(
        sum(footprint.node_ram(draft, site, demand, node, executors, first=first).values())
        for draft, demand in stages.values()
    )


def _executor_ram(site: Site, stages: Stages) -> list[tuple[int, int]]:
    """For each machine, the RAM that is left to executors, and what one of them takes."""

    def on(node: Node, first: bool) -> tuple[int, int]:
        none, one = (_peak_ram(site, stages, node, executors, first) for executors in (0, 1))
        return max(0, site.usable_ram(node) - none), one - none

    return [on(site.hardware.nodes[0], True), *site.hardware.each(lambda n: on(n, False))[1:]]


def _settled(inputs: Inputs, candidate: _Candidate) -> list[int]:
    """Drop executors until the rest fit. Fewer slots take larger chunks, and so more RAM each."""
    while 0 < sum(counts := _fitting(inputs, candidate)) < candidate.shape.executors:
        shape = replace(candidate.shape, executors=sum(counts))
        candidate = replace(candidate, shape=shape, counts=counts)
    return counts


def _fitting(inputs: Inputs, candidate: _Candidate) -> list[int]:
    """How many of the candidate's executors each machine has the RAM for."""
    site, stages = inputs.site, draft_stages(inputs, candidate.shape)
    fit = [spare // each for spare, each in _executor_ram(site, stages)]
    if site.manager.in_driver or (site.manager.has_workers and not inputs.master):
        return list(map(min, fit, candidate.counts))
    # The manager decides where executors go, so ask for none after the first that would not fit.
    offers, most = _whole(site), candidate.shape.executors
    capacity = grants.capacities(next(iter(stages.values()))[0], site, offers)
    order = grants.turn_order(offers)
    if misfits := [(fit[at], turn) for turn, at in enumerate(order) if capacity[at] > fit[at]]:
        rounds, turn = min(misfits)
        before = sum(min(capacity[at], rounds + (n < turn)) for n, at in enumerate(order))
        most = min(most, before)
    return grants.spread(capacity, offers, most)


def _assemble(inputs: Inputs, shape: Shape, counts: list[int] | None = None) -> Plan:
    """The plan for a shape, with whatever findings it gets. `counts` says where executors go."""
    site, work, master, offers = inputs.site, inputs.work, inputs.master, _whole(inputs.site)
    drafts = draft_stages(inputs, replace(shape, executors=sum(counts or [shape.executors])))
    if site.manager.in_driver:
        master, offers = f"local[{shape.cores}]", (replace(offers[0], cores=shape.cores),)
    elif counts and site.manager.has_workers and not master and len(offers) > 1:
        # Our own workers offer just the planned cores, so Spark cannot place executors elsewhere.
        alike = groupby(zip(counts, offers, _executor_ram(site, drafts), strict=True))
        offers = ()
        for (count, whole, (spare, _)), machines in alike:
            offer = Offer(count * shape.cores, spare // MIB * MIB, whole.gpus[:count])
            offers += (offer,) * len(list(machines))

    confs = {name: draft for name, (draft, _) in drafts.items()}
    outcomes = {name: assess(conf, site, offers, work, name) for name, conf in confs.items()}
    findings = [each for outcome in outcomes.values() for each in outcome.findings]
    stages = []
    for name, outcome in outcomes.items():
        settings, seconds = dict(sorted(confs[name].values.items())), outcome.demand.seconds
        stages.append(
            Stage(
                name,
                outcome.grant.executors,
                outcome.slots,
                conf={k: v for k, v in settings.items() if not k.startswith("--")},
                reasons={k: confs[name].reasons[k] for k in settings},
                ram=outcome.ram,
                vram=outcome.demand.vram,
                options={k: v for k, v in settings.items() if k.startswith("--")},
                seconds=seconds and round(seconds, 1),
            )
        )
    first, convert = site.hardware.nodes[0], workload_of(work).conversion
    conversion = convert(work, confs, first.cores, site.usable_ram(first)) if convert else None
    if conversion and conversion.ram_bytes > site.usable_ram(first) and not site.offered:
        findings.append(Finding.error("ram-overcommitted", conversion.reason))
    scratch, output = footprint.disk_of(confs[stages[0].name], site, work, stages[0].executors)
    demands = [outcome.demand for outcome in outcomes.values()]
    return Plan(
        work=work,
        hardware=site.hardware,
        stack=site.stack,
        paths=inputs.paths,
        manager=site.manager.name,
        master=master,
        containers=site.containers,
        offers=offers,
        stages=tuple(stages),
        scratch_bytes=scratch,
        output_bytes=output,
        findings=tuple(dict.fromkeys(findings)),
        conversion=conversion,
        seconds=advice.time_range(demands, site, work, scratch + output),
    )


def _leanest(inputs: Inputs) -> Plan:
    """The plan that asks for the least. Its faults are the reasons why nothing fits."""
    pins = Conf(inputs.pins)
    cores = pins.count(keys.CORES, pins.count(keys.TASK_CPUS, 1))
    executors = pins.count(keys.INSTANCES, max(1, pins.count(keys.CORES_MAX) // cores))
    return _assemble(inputs, Shape(cores, executors, 1, workload_of(inputs.work).scales[-1]))


def _shortfall(inputs: Inputs, leanest: Plan) -> Iterator[Finding]:
    """Find the least RAM with which something fits, if any, by doubling and then bisecting."""
    hardware = inputs.site.hardware
    has = hardware.nodes[0].memory_bytes

    def fits(ram: int) -> bool:
        nodes = tuple(replace(n, memory_bytes=max(ram, n.memory_bytes)) for n in hardware.nodes)
        site = replace(inputs.site, hardware=replace(hardware, nodes=nodes))
        return any(_search(replace(inputs, site=site)))

    step = 128 * MIB
    low, high = has // step, round_up(max(has, leanest.peak_ram_bytes), GIB) // step
    for _ in range(12):
        if fits(high * step):
            break
        low, high = high, high * 2
    else:
        return
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle * step) else (middle, high)
    fix = f"Give it --memory {high * step // MIB}M"
    if inputs.pins:
        fix += f", or drop --set {', '.join(inputs.pins)}"
    elif inputs.gpus:
        fix += ", or try --gpus 0, which needs less"
    yield Finding.error(
        "does-not-fit",
        f"Nothing fits: the leanest plan needs a machine with {human(high * step)} of RAM, and "
        f"this one has {human(has)}, which is {human(high * step - has)} short.",
        f"{fix}.",
    )
