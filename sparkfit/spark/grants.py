"""How many executors and task slots Spark grants, and the settings that it refuses."""

import math
import re
from collections.abc import Iterator, Sequence

from sparkfit.findings import Finding
from sparkfit.model.plan import Offer
from sparkfit.sizing.footprint import application_master, container
from sparkfit.spark import conf as key
from sparkfit.spark.conf import Conf
from sparkfit.spark.site import Site
from sparkfit.spark.versions import version
from sparkfit.units import MIB, human, spark_size


def task_gpu_amount(tasks: int) -> str:
    """The share of a GPU that gives `tasks` slots. Spark takes floor(1 / share), so round down."""
    digits = 4 if tasks < 100 else 7
    share = 10**digits // tasks
    while math.floor(1 / (share / 10**digits)) < tasks:
        share -= 1
    return f"{share / 10**digits:.{digits}f}".rstrip("0").removesuffix(".")


def executor_cores(conf: Conf, site: Site, offer: Offer) -> int:
    if site.manager == "local":
        threads = re.match(r"local(?:$|\[\s*(\d{1,9}))", conf.values.get("spark.master", ""))
        return max(1, int(threads[1] or 1)) if threads else offer.cores
    whole_worker = min(offer.cores, conf.count(key.CORES_MAX, offer.cores))
    return conf.count(key.CORES, 1 if site.contained else max(1, whole_worker))


def _gpu_slots(conf: Conf) -> int | None:
    gpus, share = conf.number(key.EXECUTOR_GPUS), conf.number(key.TASK_GPUS)
    if share <= 0:
        return None
    return int(gpus) * math.floor(1 / max(share, 1e-9)) if share < 1 else int(gpus // share)


def task_slots(conf: Conf, cores: int) -> int:
    by_cores, by_gpus = cores // conf.count(key.TASK_CPUS, 1), _gpu_slots(conf)
    return by_cores if by_gpus is None else min(by_cores, by_gpus)


def asked(conf: Conf, site: Site) -> int | None:
    """How many executors the settings call for; None is as many as fit."""
    if site.manager == "local":
        return 1
    if conf.flag("spark.dynamicAllocation.enabled"):
        return None
    if site.contained:
        return conf.count(key.INSTANCES, 2)
    if conf.count(key.CORES) and conf.count(key.CORES_MAX):
        return conf.count(key.CORES_MAX) // conf.count(key.CORES)
    return None


def _needs(conf: Conf, site: Site, offer: Offer) -> dict[str, tuple[int, int]]:
    """For each resource, what one executor takes and what this machine offers."""
    memory = container(conf, site) if site.contained else conf.size(key.HEAP)
    return {
        "GPUs": (conf.count(key.EXECUTOR_GPUS), len(offer.gpus)),
        "cores": (executor_cores(conf, site, offer), offer.cores),
        "memory": (memory, offer.memory_bytes),
    }


def capacities(conf: Conf, site: Site, offers: Sequence[Offer]) -> list[int]:
    """How many executors each machine's offer holds."""
    if site.manager == "local":
        return [1] + [0] * (len(offers) - 1)
    first = offers[0]
    left = Offer(
        first.cores, max(0, first.memory_bytes - application_master(conf, site)), first.gpus
    )
    return [
        min(has // takes for takes, has in _needs(conf, site, offer).values() if takes > 0)
        for offer in (left, *offers[1:])
    ]


def deal(room: Sequence[int], offers: Sequence[Offer]) -> Iterator[int]:
    """The machine of each executor in turn: round robin, most cores first."""
    order = sorted(range(len(offers)), key=lambda index: -offers[index].cores)
    for turn in range(max(room)):
        yield from (index for index in order if room[index] > turn)


def place(conf: Conf, site: Site, offers: Sequence[Offer]) -> list[int]:
    """How many executors each machine gets."""
    placed = [0] * len(offers)
    for index in list(deal(capacities(conf, site, offers), offers))[: asked(conf, site)]:
        placed[index] += 1
    return placed


def check_slots(conf: Conf, site: Site, cores: int) -> Iterator[Finding]:
    """What the driver tests at start."""
    cpus = conf.count(key.TASK_CPUS, 1)
    gpus, share = conf.number(key.EXECUTOR_GPUS), conf.number(key.TASK_GPUS)
    by_cores, by_gpus = cores // cpus, _gpu_slots(conf)
    right = f"Set {key.TASK_GPUS}={task_gpu_amount(max(1, by_cores))}."

    def refused(message: str, fix: str) -> Finding:
        return Finding("task-resources", "error", message, fix)

    if by_cores == 0:
        yield refused(
            f"{key.TASK_CPUS}={cpus} is more than an executor's {cores} cores.",
            f"Set {key.TASK_CPUS}=1.",
        )
    elif site.manager == "local":
        if share or gpus:
            yield Finding(
                "gpu-in-local-mode",
                "error" if share else "warning",
                f"Local mode has no GPU resources, so tasks that ask for one hang for ever "
                f"({key.EXECUTOR_GPUS}={gpus:g}, {key.TASK_GPUS}={share:g}).",
                "Remove both settings: the plugin finds its GPU without them.",
            )
    elif gpus % 1 or (gpus > 1 and conf.on_gpu):
        yield refused(
            f"{key.EXECUTOR_GPUS}={gpus:g}: Spark takes whole GPUs, and the plugin only one.",
            f"Set {key.EXECUTOR_GPUS}=1.",
        )
    elif share > gpus:
        yield refused(
            f"{key.TASK_GPUS}={share:g} is more than {key.EXECUTOR_GPUS}={gpus:g}.",
            f"Set {key.EXECUTOR_GPUS}=1. {right}",
        )
    elif share > 0.5 and share % 1:
        yield refused(f"{key.TASK_GPUS}={share:g} must be whole, or at most 0.5.", right)
    elif by_gpus is not None and by_gpus < by_cores:
        fatal = version(site.stack.spark) < (3, 1) and key.CORES in conf
        yield Finding(
            "lost-slot",
            "error" if fatal else "warning",
            f"{key.TASK_GPUS}={share:g} gives {by_gpus} task slots where {cores} cores give "
            f"{by_cores}: "
            + (f"Spark {site.stack.spark} refuses to start." if fatal else "the rest sit idle."),
            right,
        )


def check_placement(conf: Conf, site: Site, offers: Sequence[Offer]) -> Iterator[Finding]:
    """Executors that were asked for and will not come. Spark itself only waits."""
    if site.manager == "local":
        return
    wanted, granted = asked(conf, site), sum(place(conf, site, offers))
    if wanted == 0:
        yield Finding(
            "no-executors",
            "error",
            f"{key.CORES_MAX}={conf.count(key.CORES_MAX)} is below {key.CORES}="
            f"{conf.count(key.CORES)}, so the job waits for ever.",
            f"Set {key.CORES_MAX}={conf.count(key.CORES)} or more.",
        )
        return
    named = conf.count(key.INSTANCES)
    if not site.contained and 0 < named < granted:
        yield Finding(
            "instances-ignored",
            "warning",
            f"Standalone Spark ignores {key.INSTANCES}={named} and starts {granted} executors.",
            f"Set {key.CORES_MAX}={named * executor_cores(conf, site, offers[0])}.",
        )
    wanted = wanted or named or 1
    if granted >= wanted:
        return
    needs = [_needs(conf, site, offer) for offer in offers]
    holds = {
        resource: sum(each[resource][1] // each[resource][0] for each in needs)
        for resource, (takes, _) in needs[0].items()
        if takes > 0
    }
    short = [resource for resource, count in holds.items() if count < wanted]
    for resource in short or [min(holds, key=holds.__getitem__)]:
        takes, most = needs[0][resource][0], max(each[resource][1] for each in needs)
        show = human if resource == "memory" else str
        fit = holds[resource] if short else granted
        outcome = f"only {fit} can start" if fit else "none can start, so the job waits for ever"
        yield Finding(
            {"GPUs": "gpu-count", "cores": "too-few-cores", "memory": "too-little-memory"}[
                resource
            ],
            "error",
            f"{wanted} executor(s) x {show(takes)} {resource} ({_SETTING[resource]}) are asked "
            f"for, and {show(sum(each[resource][1] for each in needs))} offered on "
            f"{len(offers)} machine(s): {outcome}.",
            _placement_fix(conf, site, resource, granted, most, math.ceil(wanted / len(offers))),
        )


_SETTING = {"GPUs": key.EXECUTOR_GPUS, "cores": key.CORES, "memory": key.HEAP}


def _placement_fix(
    conf: Conf, site: Site, resource: str, granted: int, most: int, per_machine: int
) -> str:
    fixes = []
    if granted:
        fixes.append(f"{key.INSTANCES}={granted}")
        if not site.contained:
            fixes[0] += f" and {key.CORES_MAX}={granted * conf.count(key.CORES, 1)}"
    if resource == "cores":
        fixes.append(f"{key.CORES}={max(1, most // per_machine)}")
    if resource == "memory":
        heap = int(most * 0.7 / per_machine) // (256 * MIB) * 256 * MIB
        fixes.append(f"{key.HEAP}={spark_size(max(512 * MIB, heap))}")
    if not fixes and most:
        return f"Give the workers more GPUs, or plan again for the {most} that they have."
    if not fixes:
        return f"Give the workers GPUs, or remove {key.EXECUTOR_GPUS} and {key.TASK_GPUS}."
    return f"Set {', or '.join(fixes)}."
