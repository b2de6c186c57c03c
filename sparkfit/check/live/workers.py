"""What a live cluster has and grants, against what the job asks of it."""

from collections.abc import Iterator

from sparkfit.base.errors import failure
from sparkfit.base.findings import Finding
from sparkfit.base.units import plural
from sparkfit.check.live.reports import Status
from sparkfit.launch.daemons import Master
from sparkfit.platforms.standalone.master import State, no_workers
from sparkfit.spark import Conf, Offer, Site, keys
from sparkfit.spark.grants import Request, grant
from sparkfit.spark.shortfalls import check_grant, describe


def check_workers(conf: Conf, site: Site, master: Master, state: State) -> Iterator[Finding]:
    """Apply the model of grants to a standalone master's workers, as they are and as if idle."""
    if state.status != "ALIVE":
        message = f"The master at {master.url} is {state.status}, and takes no applications."
        raise failure("master-standby", message, "List all masters: spark://A:PORT,B:PORT.")
    if not state.workers:
        raise no_workers(master.url)
    total, free = [each.total for each in state.workers], [each.free for each in state.workers]
    message = f"The master has {plural(len(total), 'live worker')}: {describe(total)}."
    yield Finding.info("workers", f"{message} Free: {describe(free)}.")

    request = Request.of(conf, site, len(total))
    idle, now = grant(conf, site, total).executors, grant(conf, site, free).executors
    yield from check_grant(conf, site, total)
    if 0 < idle < (request.expected or 0):
        yield _partial_fit(idle, request.expected or 0)
    elif now < idle:
        holders = ", ".join(
            f"{each.name!r} ({each.id}) holds {plural(each.cores, 'core')}"
            for each in state.applications
            if each.cores
        )
        yield Finding(
            "cluster-busy",
            "error" if now < (request.expected or 1) else "warning",
            f"Only {now} of {plural(idle, 'executor')} can start now, because "
            f"{holders or 'another application holds the rest'}. Free: {describe(free)}.",
            "Wait for that application, stop it, or lower its spark.cores.max.",
        )


def compare_with_plan(conf: Conf, planned: int, status: Status, granted: int) -> Iterator[Finding]:
    """Say what `granted` executors come to, judging by those that the probe ran a task on."""
    met, heap = list(status["executors"].values()), conf.size(keys.HEAP)
    cores = sum(executor["cores"] for executor in met) * granted // len(met)
    gpus = sum(len(executor["gpus"]) for executor in met) * granted // len(met)
    got = describe([Offer(cores, granted * heap, tuple(range(gpus)))])
    slots = plural(status["slots"] * granted // len(met), "task slot")
    against = f"planned {planned}" if planned else "the job takes as many as fit"
    message = f"Granted {plural(granted, 'executor')} ({got}) and {slots}; {against}."
    yield Finding.info("granted", message)
    if granted < planned:
        yield _partial_fit(granted, planned)


def _partial_fit(granted: int, planned: int) -> Finding:
    message = (
        f"Spark would run with {granted} of the {planned} planned executors, and log no warning."
    )
    return Finding.error("partial-fit", message, "Ask for fewer or smaller ones, or add workers.")
