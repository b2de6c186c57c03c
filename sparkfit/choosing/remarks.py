"""What `choose` has to say beside its choices, or in place of them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from sparkfit.base.errors import SparkfitError, UsageError, failure
from sparkfit.base.finding_kinds import has_trait
from sparkfit.base.findings import Finding, listed
from sparkfit.base.units import duration
from sparkfit.choosing.market import Planned
from sparkfit.choosing.rentals import LOCAL_SCRATCH, MOST_NODES
from sparkfit.hardware.catalogue import cloud
from sparkfit.planning.options import Options
from sparkfit.platforms.hosted.managed import Managed
from sparkfit.sizing.plan import Plan

_SPENT = {
    "cores": "on the cores",
    "GPUs": "on the GPUs",
    "disks": "waiting for the disks",
    "network": "waiting for the network and the store",
    "driver": "on the driver, which more machines do not shorten",
    "one task": "in single tasks, which more machines do not shorten",
}


def missed(nearest: Planned, deadline: float) -> Finding:
    (rental, nodes), latest, bound = nearest.candidate, nearest.figures.latest, nearest.plan.bound
    message = (
        f"No range of times was found that ends within {duration(deadline)}. The nearest, on "
        f"{nodes} x {rental.kind.name}, ends {duration(latest - deadline)} later, with the "
        f"machines' start. Most of its time is spent {_SPENT[str(bound)]}."
    )
    hours, minutes = divmod(math.ceil(latest / 60), 60)
    fix = f"It meets --deadline {f'{hours}h' if hours else ''}{minutes}m."
    if nodes == MOST_NODES and bound in ("cores", "GPUs", "disks"):
        fix += f" Or ask for more than {MOST_NODES} --nodes."
    return Finding.error("deadline-missed", message, fix)


def stopped() -> Finding:
    message = "The search was cut short, as very many machines come close. It may have missed one."
    return Finding.info("search-stopped", message, "Narrow it with --profile or --nodes.")


def lacking(*, gpus: bool, in_time: bool) -> Finding:
    what = "fits and is in time" if in_time else "fits"
    message = f"Nothing {'with' if gpus else 'without'} GPUs was found that {what}."
    return Finding.info("choice-lacking", message)


def no_time(deadline: float | None) -> Finding:
    unchecked = ", and the deadline is not checked" if deadline else ""
    return Finding.warning(
        "time-unknown",
        f"No run of the job was given, so these machines fit it but have no time{unchecked}.",
        "Run it on a sample: `sparkfit generate --job custom --input SAMPLE --script FILE`, then "
        "sparkfit-bundle/run.sh. Then choose again with --from-run sparkfit-bundle.",
    )


def nothing_fits(refusals: Sequence[SparkfitError], options: Options) -> SparkfitError:
    """An error that is not of one machine's size is the options' fault, so it is passed on."""
    of_options = [
        each
        for each in refusals
        if isinstance(each, UsageError) or not any(has_trait(f, "lacks-ram") for f in each.findings)
    ]
    if of_options:
        usual, _ = Counter(map(str, of_options)).most_common(1)[0]
        return next(each for each in of_options if str(each) == usual)
    names = ("profile", "nodes", "set", "output", "scratch")
    given = [f"--{name}" for name in names if name in options.given()]
    return failure(
        "does-not-fit",
        "None of these machines has the RAM and the disk that the job needs, with work for every "
        "node. A job that has a folder outside the store gets only one node.",
        f"Drop or change {' or '.join(given)}." if given else "Give more --nodes.",
    )


def on_commands(options: Options, picked: Sequence[Planned]) -> Iterator[Finding]:
    """What the commands assume, and what of the options had no effect."""
    if isinstance(options.platform, Managed) and not options.staging:
        message = "The commands have an example for --staging."
        yield Finding.info("placeholder", message, "Put a folder of your own there.")
    if not options.scratch and any(each.candidate.options.scratch for each in picked):
        message = f"A command with --scratch {LOCAL_SCRATCH} takes the machine's disks to be there."
        yield Finding.info("placeholder", message, "Mount them there, or name where they are.")
    if secrets := tuple(picked[0].plan.secrets):
        message = f"The commands hide the value of {listed(secrets)}."
        yield Finding.info("placeholder", message, "Put it back before you run one.", secrets)
    owner = cloud(str(options.cloud))
    if others := sorted(options.own_prices.keys() - {name.lower() for name in owner.types}):
        such_as = f"such as {others[0][:60]}"
        message = f"{owner.title} has no type for {len(others):,} of the --prices, {such_as}."
        yield Finding.warning("no-effect", message, "`sparkfit profiles` lists the names.")


def on_gpus(plans: Sequence[Plan]) -> list[Finding]:
    """The first warning, if there is any, that a choice's GPUs are not worth having."""
    found = (each for plan in plans for each in plan.findings if each.id == "gpu-gain")
    return [each for each in found if each.severity == "warning"][:1]


def on_plan(plan: Plan) -> Iterator[Finding]:
    """Those of its findings that bear on the choice. `generate` will give the rest."""
    return (f for f in plan.findings if f.severity != "info" or has_trait(f, "of-the-estimate"))
