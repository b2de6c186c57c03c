"""Why a cluster manager grants fewer executors than were asked for. Spark itself only waits."""

from collections.abc import Iterator, Sequence

from sparkfit.findings import Finding
from sparkfit.spark import keys
from sparkfit.spark.conf import Conf
from sparkfit.spark.grants import Request, grant
from sparkfit.spark.site import Offer, Site
from sparkfit.units import MIB, ceil_div, human, plural, spark_size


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
    request, granted = Request.of(conf, site), grant(conf, site, offers).executors
    instances = 0 if conf.flag(keys.DYNAMIC) else conf.count(keys.INSTANCES)
    if request.limit == 0:
        yield Finding(
            "no-executors",
            "error",
            f"{keys.CORES_MAX}={conf.count(keys.CORES_MAX)} is below {keys.CORES}={request.cores}, "
            "so no executor starts and the job waits for ever.",
            f"Set {keys.CORES_MAX}={request.cores} or more.",
            count_settings(site),
        )
    elif granted < (request.expected or 1):
        yield from _lacking(request, site, offers, granted)
    elif 0 < instances < granted or (instances > granted and not request.cores):
        cores = request.cores or max(1, sum(each.cores for each in offers) // instances)
        yield Finding(
            "instances-ignored",
            "warning",
            f"Standalone Spark ignores {keys.INSTANCES}={instances}, and starts "
            f"{plural(granted, 'executor')}.",
            f"Set {keys.CORES}={cores} and {keys.CORES_MAX}={instances * cores}.",
            (keys.INSTANCES, *count_settings(site)),
        )
    if site.manager.has_containers:
        yield from _over_limits(conf, request, site)


def _lacking(
    request: Request, site: Site, offers: Sequence[Offer], granted: int
) -> Iterator[Finding]:
    """One finding for each resource that runs out, or for the scarcest if none does by itself."""
    wanted, rooms = request.expected or 1, [request.room(offer) for offer in offers]
    holds = {setting: sum(room[setting] for room in rooms) for setting in rooms[0]}
    short = {setting: count for setting, count in holds.items() if count < wanted}
    per_machine, cores = ceil_div(wanted, len(offers)), request.cores or 1
    heap = int(max(each.memory_bytes for each in offers) * 0.7 / per_machine)
    smaller = {
        keys.EXECUTOR_GPUS: f"give the workers more GPUs, or remove {keys.EXECUTOR_GPUS} and "
        f"{keys.TASK_GPUS}",
        keys.CORES: f"set {keys.CORES}={max(1, max(each.cores for each in offers) // per_machine)}",
        keys.HEAP: f"set {keys.HEAP}={spark_size(max(2, heap // (256 * MIB)) * 256 * MIB)}",
    }
    takes = {
        keys.EXECUTOR_GPUS: plural(request.gpus, "GPU"),
        keys.CORES: plural(cores, "core"),
        keys.HEAP: f"{human(request.memory_bytes)} of memory",
    }
    fewer = f"{keys.INSTANCES}={granted}"
    fewer += f" and {keys.CORES_MAX}={granted * cores}" * site.manager.has_workers
    for setting, fit in (short or {min(holds, key=holds.__getitem__): granted}).items():
        outcome = f"only {fit} can start" if fit else "none can start, so the job waits for ever"
        yield Finding(
            {
                keys.EXECUTOR_GPUS: "gpu-count",
                keys.CORES: "too-few-cores",
                keys.HEAP: "too-little-memory",
            }[setting],
            "error",
            f"The job asks for {wanted} executor(s) with {takes[setting]} each ({setting}), and "
            f"{len(offers)} machine(s) offer {describe(offers)} in all: {outcome}.",
            f"Either set {fewer}, or {smaller[setting]}."
            if granted
            else f"To start one, {smaller[setting]}.",
            # If not even one executor fits, their number does not matter.
            tuple(dict.fromkeys((setting, *(count_settings(site) if fit else ())))),
        )


def _over_limits(conf: Conf, request: Request, site: Site) -> Iterator[Finding]:
    """The limits that yarn-site.xml puts on any one container."""
    limits, size = site.containers, request.memory_bytes
    if limits.schedules_gpus is False and request.gpus:
        yield Finding(
            "yarn-no-gpus",
            "warning",
            "yarn.resource-types lacks yarn.io/gpu, so YARN cannot grant the executors' GPUs.",
            "Give the cluster the settings in the bundle's yarn-gpu.xml, or use --gpus 0.",
            (keys.EXECUTOR_GPUS,),
        )
    if limits.max_bytes and size > limits.max_bytes:
        heap = max(512 * MIB, (conf.size(keys.HEAP) - (size - limits.max_bytes)) // MIB * MIB)
        yield Finding(
            "container-too-large",
            "error",
            f"An executor's container is {human(size)} with its overhead, above "
            f"yarn.scheduler.maximum-allocation-mb, {human(limits.max_bytes)}.",
            f"Set {keys.HEAP}={spark_size(heap)}, or raise that maximum.",
            (keys.HEAP, keys.OVERHEAD),
        )
    if limits.max_cores and conf.count(keys.CORES) > limits.max_cores:
        yield Finding(
            "container-too-large",
            "error",
            f"{keys.CORES}={request.cores} is above yarn.scheduler.maximum-allocation-vcores, "
            f"{limits.max_cores}.",
            f"Set {keys.CORES}={limits.max_cores}.",
            (keys.CORES,),
        )
