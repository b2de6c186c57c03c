"""Why a cluster manager grants fewer executors than were asked for. Spark itself only waits."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial

from sparkfit.findings import Finding
from sparkfit.spark import keys
from sparkfit.spark.conf import Conf
from sparkfit.spark.grants import Request, grant
from sparkfit.spark.site import Offer, Site
from sparkfit.units import MIB, human, plural, spark_size

_HEAP_SHARE = 0.7  # assumed: the rest of a machine is for the driver and memory outside heaps


def count_settings(site: Site) -> tuple[str, ...]:
    """The settings that decide how many executors the site's manager starts."""
    if site.manager.in_driver:
        return ()
    return keys.CORES, keys.CORES_MAX if site.manager.has_workers else keys.INSTANCES


def describe(offers: Sequence[Offer]) -> str:
    """Their sum, as in "8 cores, 64 GiB, 2 GPUs"."""
    cores, memory = sum(each.cores for each in offers), sum(each.memory_bytes for each in offers)
    gpus = sum(len(each.gpus) for each in offers)
    return f"{plural(cores, 'core')}, {human(memory)}" + f", {plural(gpus, 'GPU')}" * bool(gpus)


def check_grant(conf: Conf, site: Site, offers: Sequence[Offer]) -> Iterator[Finding]:
    """Compare the executors that `conf` asks for with those that `offers` can give."""
    if site.manager.in_driver:
        return
    request, granted = Request.of(conf, site, len(offers)), grant(conf, site, offers).executors
    instances = 0 if conf.flag(keys.DYNAMIC) else conf.count(keys.INSTANCES)
    if request.limit == 0:
        yield Finding.error(
            "no-executors",
            f"{keys.CORES_MAX}={conf.count(keys.CORES_MAX)} is below {keys.CORES}={request.cores}, "
            "so no executor starts and the job waits for ever.",
            f"Set {keys.CORES_MAX}={request.cores} or more.",
            count_settings(site),
        )
    elif granted < (request.expected or 1):
        yield from _lacking(conf, request, site, offers, granted)
    elif 0 < instances < granted or (instances > granted and not request.cores):
        cores = request.cores or max(1, sum(each.cores for each in offers) // instances)
        yield Finding.warning(
            "instances-ignored",
            f"Standalone Spark ignores {keys.INSTANCES}={instances}, and starts "
            f"{plural(granted, 'executor')}.",
            f"Set {keys.CORES}={cores} and {keys.CORES_MAX}={instances * cores}.",
            (keys.INSTANCES, *count_settings(site)),
        )
    if site.manager.has_containers:
        yield from _over_limits(conf, request, site)


def _lacking(
    conf: Conf, request: Request, site: Site, offers: Sequence[Offer], granted: int
) -> Iterator[Finding]:
    """One finding for each resource that runs out, or for the scarcest if none does by itself."""
    wanted, capacities = request.expected or 1, [request.capacity(offer) for offer in offers]
    holds = {setting: sum(each[setting] for each in capacities) for setting in capacities[0]}
    smaller = _smaller_executors(conf, request, site, offers)
    fewer = {keys.INSTANCES: str(granted)} | _cores_max(site, granted * (request.cores or 0))
    ways = filter(None, (fewer if granted else {}, smaller))
    advice = "; or else set ".join(" and ".join(map("=".join, way.items())) for way in ways)
    fix = f"Set {advice}." if advice else "Add machines, or plan again for these."
    takes = {
        keys.EXECUTOR_GPUS: plural(request.gpus, "GPU"),
        keys.CORES: plural(request.cores or 1, "core"),
        keys.HEAP: f"{human(request.memory_bytes)} of memory",
    }
    short = {setting: count for setting, count in holds.items() if count < wanted}
    scarcest = min(holds, key=lambda setting: (setting not in smaller, holds[setting]))
    offered = f"{describe(offers)} on {plural(len(offers), 'machine')}"
    if len(offers) > 1:
        offered += f", the largest with {describe([max(offers, key=lambda o: o.memory_bytes)])}"
    for setting, fit in (short or {scarcest: granted}).items():
        outcome = f"only {fit} can start" if fit else "none can start, so the job waits for ever"
        yield Finding.error(
            {
                keys.EXECUTOR_GPUS: "gpu-count",
                keys.CORES: "too-few-cores",
                keys.HEAP: "too-little-memory",
            }[setting],
            f"The job asks for {plural(wanted, 'executor')} with {takes[setting]} each "
            f"({setting}), and is offered {offered}: {outcome}.",
            fix,
            # If not even one executor fits, their number does not matter.
            tuple(dict.fromkeys((setting, "spark.master", *(count_settings(site) if fit else ())))),
        )


def _smaller_executors(
    conf: Conf, request: Request, site: Site, offers: Sequence[Offer]
) -> dict[str, str]:
    """The cores and heap with which the model grants all the executors. Empty if none would do."""
    wanted, step = request.expected or 1, 256 * MIB

    def changes(cores: int, steps: int | None) -> dict[str, str]:
        heap = {keys.HEAP: spark_size(steps * step)} if steps else {}
        narrower = {keys.CORES: str(cores)} | _cores_max(site, cores * wanted)
        return heap | (narrower if cores < (request.cores or 1) else {})

    def too_large(cores: int, steps: int | None) -> bool:
        return grant(conf | changes(cores, steps), site, offers).executors < wanted

    cores = bisect_left(range(1, (request.cores or 1) + 1), True, key=lambda n: too_large(n, 2))
    if not cores or not too_large(cores, None):
        return changes(cores, None) if cores else {}
    steps = bisect_left(
        range(1, conf.size(keys.HEAP) // step + 1), True, key=partial(too_large, cores)
    )
    return changes(cores, max(2, int(steps * _HEAP_SHARE)))


def _cores_max(site: Site, cores: int) -> dict[str, str]:
    return {keys.CORES_MAX: str(cores)} if cores and site.manager.has_workers else {}


def _over_limits(conf: Conf, request: Request, site: Site) -> Iterator[Finding]:
    """The limits that yarn-site.xml puts on any one container."""
    limits, size = site.containers, request.memory_bytes
    if limits.schedules_gpus is False and request.gpus:
        yield Finding.warning(
            "yarn-no-gpus",
            "yarn.resource-types lacks yarn.io/gpu, so YARN cannot grant the executors' GPUs.",
            "Give the cluster the settings in the bundle's yarn-gpu.xml, or use --gpus 0.",
            (keys.EXECUTOR_GPUS,),
        )
    if limits.max_bytes and size > limits.max_bytes:
        heap = max(512 * MIB, (conf.size(keys.HEAP) - (size - limits.max_bytes)) // MIB * MIB)
        yield Finding.error(
            "container-too-large",
            f"An executor's container is {human(size)} with its overhead, above "
            f"yarn.scheduler.maximum-allocation-mb, {human(limits.max_bytes)}.",
            f"Set {keys.HEAP}={spark_size(heap)}, or raise that maximum.",
            (keys.HEAP, keys.OVERHEAD),
        )
    if limits.max_cores and conf.count(keys.CORES) > limits.max_cores:
        yield Finding.error(
            "container-too-large",
            f"{keys.CORES}={request.cores} is above yarn.scheduler.maximum-allocation-vcores, "
            f"{limits.max_cores}.",
            f"Set {keys.CORES}={limits.max_cores}.",
            (keys.CORES,),
        )
