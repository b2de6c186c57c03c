"""What a job asks of a standalone master, against what its workers have free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkfit.cluster.master import Resources, State
from sparkfit.findings import Finding
from sparkfit.units import GIB, MIB, human, parse_spark_size, spark_size

GPU_AMOUNT = "spark.executor.resource.gpu.amount"


@dataclass(frozen=True)
class Request:
    """Each executor's needs, and how many the job expects."""

    cores: int | None  # None: one executor on each worker, with all its free cores
    heap_bytes: int
    gpus: int
    cores_max: int | None
    executors: int | None  # None: as many as fit

    def on(self, worker: Resources) -> int:
        """How many executors the master puts on a worker, by Master.scheduleExecutorsOnWorkers."""
        limits = [worker.cores // self.cores if self.cores else min(worker.cores, 1)]
        limits.append(worker.memory_bytes // self.heap_bytes)
        return min(*limits, worker.gpus // self.gpus) if self.gpus else min(limits)

    def capped(self, executors: int) -> int:
        if self.cores_max is None:
            return executors
        return min(executors, self.cores_max // (self.cores or 1))

    def granted(self, workers: Sequence[Resources]) -> int:
        return self.capped(sum(map(self.on, workers)))

    def __str__(self) -> str:
        return describe(Resources(self.cores or 1, self.heap_bytes, self.gpus))


def read_request(conf: Mapping[str, str], executors: int | None) -> Request | None:
    """None where Spark would reject a value: the probe's driver then says which."""
    keys = ("spark.executor.cores", GPU_AMOUNT, "spark.cores.max", "spark.executor.instances")
    try:
        cores, gpus, cores_max, instances = (int(conf[k]) if k in conf else None for k in keys)
    except ValueError:
        return None
    heap = parse_spark_size(conf.get("spark.executor.memory", spark_size(GIB))) or 0
    if heap < MIB or (cores is not None and cores < 1) or min(gpus or 0, cores_max or 0) < 0:
        return None
    expected = executors or (cores_max // cores if cores and cores_max else instances)
    return Request(cores, heap // MIB * MIB, gpus or 0, cores_max, expected or None)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def describe(resources: Resources) -> str:
    gpus = f", {count(resources.gpus, 'GPU')}" if resources.gpus else ""
    return f"{count(resources.cores, 'core')}, {human(resources.memory_bytes)}{gpus}"


def total(workers: Sequence[Resources]) -> Resources:
    return Resources(
        sum(worker.cores for worker in workers),
        sum(worker.memory_bytes for worker in workers),
        sum(worker.gpus for worker in workers),
    )


def check_offers(request: Request, offers: Sequence[Resources]) -> list[Finding]:
    """Why these workers, even if idle, would not give the job its executors."""
    return _too_large(request, offers) or _too_many(request, offers)


def check_free(request: Request, state: State) -> list[Finding]:
    """Whether other applications hold what the job needs."""
    idle = request.granted([worker.total for worker in state.workers])
    now = request.granted([worker.free for worker in state.workers])
    wanted = request.executors or idle
    if now >= wanted:
        return []
    holders = ", ".join(
        f"{each.name!r} ({each.id}) holds {count(each.cores, 'core')}"
        for each in state.applications
        if each.cores
    )
    free = describe(total([worker.free for worker in state.workers]))
    return [
        Finding(
            "cluster-busy",
            "error" if request.executors or not now else "warning",
            f"Only {now} of {count(wanted, 'executor')} ({request} each) can start now, because "
            f"{holders or 'another application holds the rest'}. Free: {free}.",
            "Wait for that application, stop it, or lower its spark.cores.max.",
        )
    ]


def _too_large(request: Request, offers: Sequence[Resources]) -> list[Finding]:
    cores = max(offer.cores for offer in offers)
    memory = max(offer.memory_bytes for offer in offers)
    gpus = max(offer.gpus for offer in offers)
    findings = []

    def short(id: str, key: str, asked: str, offered: str, fix: str) -> None:
        message = (
            f"No executor can start: {key} asks for {asked}, and no worker offers {offered}. "
            "Spark would wait for ever."
        )
        findings.append(Finding(id, "error", message, fix))

    if request.heap_bytes > memory:
        fix = f"Set spark.executor.memory to {spark_size(memory)} or less, or offer more."
        asked, most = human(request.heap_bytes), f"more memory than {human(memory)}"
        short("too-little-memory", "spark.executor.memory", asked, most, fix)
    if request.cores and request.cores > cores:
        fix = f"Set spark.executor.cores to {cores} or less, or offer more."
        asked, most = count(request.cores, "core"), f"more than {cores}"
        short("too-few-cores", "spark.executor.cores", asked, most, fix)
    if request.gpus and not gpus:
        fix = (
            "Start the workers with spark.worker.resource.gpu.amount and "
            "spark.worker.resource.gpu.discoveryScript, or plan for CPUs with --gpus 0."
        )
        short("no-gpu-resource", GPU_AMOUNT, count(request.gpus, "GPU"), "a GPU resource", fix)
    elif request.gpus > gpus:
        fix = f"Set {GPU_AMOUNT} to {gpus} or less."
        short("too-few-gpus", GPU_AMOUNT, count(request.gpus, "GPU"), f"more than {gpus}", fix)
    return findings


def _too_many(request: Request, offers: Sequence[Resources]) -> list[Finding]:
    granted, wanted = request.granted(offers), request.executors or 1
    if granted >= wanted:
        return []
    if replace(request, cores_max=None).granted(offers) >= wanted:
        reason = f"spark.cores.max is {request.cores_max}"
        fix = f"Set spark.cores.max to {wanted * (request.cores or 1)}."
    else:
        reason, fix = _limit(request, offers, wanted)
        if granted:
            fewer = granted * (request.cores or 1)
            fix += f" Or accept {count(granted, 'executor')}: set spark.cores.max to {fewer}."
    outcome = "run on those without a word" if granted else "wait for ever"
    message = (
        f"Only {granted} of {count(wanted, 'executor')} ({request} each) can start: {reason}. "
        f"Spark would {outcome}."
    )
    return [Finding("partial-fit" if granted else "no-fit", "error", message, fix)]


def _limit(request: Request, offers: Sequence[Resources], wanted: int) -> tuple[str, str]:
    """The resource that runs out, and the largest executor of which `wanted` would fit."""
    offered = f"{describe(total(offers))} on {count(len(offers), 'worker')}"

    def fits(smaller: Request) -> bool:
        return sum(map(smaller.on, offers)) >= wanted

    shares = range(1, wanted + 1) if wanted <= total(offers).cores else ()
    for heap in sorted({o.memory_bytes // MIB // n for o in set(offers) for n in shares})[::-1]:
        if heap >= 512 and fits(replace(request, heap_bytes=heap * MIB)):
            fix = f"Set spark.executor.memory to {spark_size(heap * MIB)} or less."
            return f"memory runs out, with {offered}", fix
    for cores in range(max(offer.cores for offer in offers), 0, -1):
        if fits(replace(request, cores=cores)):
            fix = f"Set spark.executor.cores to {cores} and spark.cores.max to {cores * wanted}."
            return f"cores run out, with {offered}", fix
    scarce = "GPUs run" if total(offers).gpus < wanted * request.gpus else "room runs"
    return f"{scarce} out, with {offered}", "Add workers, or size for these: generate --master URL."
