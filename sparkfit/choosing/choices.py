"""The answer to which machines, how long, and how many dollars."""

import math
from dataclasses import dataclass, field, replace

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB, ceil_div
from sparkfit.choosing import remarks
from sparkfit.choosing.command import generate_command
from sparkfit.choosing.market import Market, Planned
from sparkfit.choosing.picks import Picks, few_of, has_gpus
from sparkfit.choosing.rentals import Rental, rentals_of, types_for, undominated
from sparkfit.choosing.search import Search, roomy
from sparkfit.planning.alternatives import Preference
from sparkfit.planning.options import Options
from sparkfit.planning.planner import gather, plan_from
from sparkfit.plans import Plan
from sparkfit.platforms.hosted.managed import Managed

# These are assumed.
_INPUT_FOR_A_CORE = (16 * GIB, 4 * GIB, GIB)  # of a small, a middling and a large cluster
_FOR_FASTEST, _FOR_NEAREST = 8, 50  # the plans that it is worth to find the very soonest


@dataclass(frozen=True)
class Choice:
    """Machines on which a job fits, and what it would take there.

    Attributes:
        profile: The instance type.
        seconds: The range of the job's time, without the machines' start. For your own job, this
            and the next three are None unless `from_run` is given.
        bound: What takes most of the time: cores, GPUs, disks, network, driver or one task.
        price: The dollars for an hour of one node.
        why: What it is best at, such as "cheapest".
        meets_deadline: False for the nearest choice, which is the only one if none is in time.
        command: The `sparkfit generate` command that writes `plan` as a bundle.
    """

    profile: str
    nodes: int
    backend: str
    uses_gpus: bool
    seconds: tuple[float, float] | None
    expected_seconds: float | None
    dollars: float | None
    bound: str | None
    price: float | None
    why: str
    meets_deadline: bool
    command: str
    plan: Plan = field(repr=False)


@dataclass(frozen=True)
class Answer:
    choices: list[Choice]  # cheapest first
    findings: list[Finding]
    planned: list[Planned]  # all that were planned on the way
    types: int  # It was chosen among so many.
    options: Options
    deadline: float | None


def choose(options: Options, deadline: float | None) -> Answer:
    kinds = types_for(options)
    market = Market(facts := gather(replace(options, profile=kinds[0].name, nodes=None)))
    rentals = undominated(rentals_of(kinds, facts, options.nodes))
    if rentals and rentals[0].way.job.is_untried:
        picks, findings = _roomy(market, rentals), [remarks.no_time(deadline)]
    else:
        picks, findings = _timed(market, rentals, deadline or math.inf)
    if not picks:
        raise remarks.nothing_fits(market.refusals, options)
    choices = [_choice(market, each, why, deadline) for each, why in picks.items()]
    findings += [*remarks.on_commands(options, list(picks)), *remarks.on_plan(choices[0].plan)]
    findings += remarks.on_gpus([each.plan for each in choices[1:]])
    return Answer(choices, findings, market.planned, len(kinds), options, deadline)


def _timed(market: Market, rentals: list[Rental], deadline: float) -> tuple[Picks, list[Finding]]:
    search, kinds = Search(market, rentals), {each.way.on_gpus for each in rentals}
    is_proved = [search.cheapest(on_gpus, deadline) for on_gpus in sorted(kinds)]
    findings = [] if all(is_proved) else [remarks.stopped()]

    def timely() -> list[Planned]:
        return [each for each in market.planned if each.figures.latest <= deadline]

    search.faster()
    search.soonest(_FOR_FASTEST if timely() else _FOR_NEAREST)
    if timely():
        picks = few_of(timely())
        lacked = kinds - set(map(has_gpus, picks))
        findings += (remarks.lacking(gpus=has, in_time=deadline < math.inf) for has in lacked)
        return picks, findings
    if not market.planned:
        return {}, []
    nearest = min(market.planned, key=lambda each: (each.figures.latest, each.figures.dollars))
    return {nearest: "nearest"}, [remarks.missed(nearest, deadline), *findings]


def _roomy(market: Market, rentals: list[Rental]) -> Picks:
    """A few sizes of cluster without GPUs, and the middling one with them."""
    picks, input_bytes = Picks(), rentals[0].way.job.stored_bytes
    # Powers of two are made of few machines in every family.
    sizes = [1 << (ceil_div(input_bytes, each) - 1).bit_length() for each in _INPUT_FOR_A_CORE]
    for cores, on_gpus in (*((each, False) for each in sizes), (sizes[1], True)):
        group = [each for each in rentals if each.way.on_gpus == on_gpus]
        most = max((each.node.cores * each.counts[-1] for each in group), default=0)
        if found := roomy(market, group, min(cores, most)):
            picks[found] = "fits, with GPUs" if on_gpus else "fits"
    hourly = sorted(picks, key=lambda each: each.candidate.rental.hourly * each.candidate.nodes)
    return {each: picks[each] for each in hourly}


def _choice(market: Market, planned: Planned, why: str, deadline: float | None) -> Choice:
    """Plan it once more just as `generate` would, which also sizes the other back end."""
    options = planned.candidate.options
    if isinstance(platform := options.platform, Managed) and not options.staging:
        options = replace(options, staging=platform.staging_example(planned.plan))
    plan = Plan(**vars(plan_from(market.facts(options), Preference(options.backend))))
    if platform:
        platform.request(plan)  # If that lacks anything, the command would fail.
    is_late = bool(deadline and plan.seconds and planned.figures.latest > deadline)
    return Choice(
        profile=planned.candidate.rental.kind.name,
        nodes=planned.candidate.nodes,
        backend=plan.job.backend_name,
        uses_gpus=has_gpus(planned),
        seconds=plan.seconds,
        expected_seconds=plan.expected_seconds,
        dollars=plan.dollars,
        bound=plan.bound,
        price=plan.price,
        why=why,
        meets_deadline=not is_late,
        command=generate_command(options, plan.secrets),
        plan=plan,
    )
