"""The live check: will this cluster give this job what it asks for, and can its tasks run?"""

import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sparkfit.checks.live.fit import (
    GPU_AMOUNT,
    Request,
    check_free,
    check_offers,
    count,
    describe,
    read_request,
    total,
)
from sparkfit.checks.live.probe import Status, start_probe
from sparkfit.checks.live.rehearsal import (
    REAL_EXECUTORS,
    one_of_each_shape,
    rehearsal_conf,
    rehearsal_notice,
    resources,
)
from sparkfit.checks.live.reports import Needs, check_surveys
from sparkfit.cluster.address import is_local, is_standalone
from sparkfit.cluster.master import (
    SECURITY_PREFIXES,
    Master,
    Resources,
    Worker,
    find_master,
    no_workers,
    read_state,
)
from sparkfit.cluster.process import Deadline
from sparkfit.cluster.runtime import find_runtime
from sparkfit.cluster.settings import temporary_files_in
from sparkfit.cluster.standalone import start_master, start_workers
from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding, Report
from sparkfit.locations import local_path, nearest_existing
from sparkfit.model.plan import Offer, Paths
from sparkfit.spark.conf import Conf
from sparkfit.spark.failure import failure
from sparkfit.units import GIB, MIB, parse_spark_size

_CLEANUP_SECONDS = 4  # kept back from the timeout, for stopping what was started
_TASK_GPU_AMOUNT = "spark.task.resource.gpu.amount"
# What belongs to the user's own cluster, and would keep the probe out of one on loopback.
_OTHER_CLUSTER = (*SECURITY_PREFIXES, "spark.driver.host", "spark.driver.bindAddress")


def check_live(
    conf: dict[str, str],
    *,
    master: str | None,
    offers: tuple[Offer, ...] = (),
    executors: int | None = None,
    rehearsal: bool = False,
    paths: Paths = Paths(),  # noqa: B008 (frozen)
    scratch_bytes: int = 0,
    output_bytes: int = 0,
    imports: tuple[str, ...] = (),
    shared: bool = False,
    deadline: Deadline,
) -> list[Finding]:
    """Probe `master`, or a cluster on loopback that offers `offers`, before `deadline`.

    `executors` is the number planned; by default, the number that `conf` implies. `rehearsal`
    says that the hardware is not this machine, and has no effect on an existing cluster.
    `shared` says that every executor must see the driver's scratch and output.
    """
    rehearsal = rehearsal and (master is None or is_local(master))
    needs = Needs(paths, scratch_bytes, output_bytes, imports, shared)
    findings: list[Finding] = []
    with _tidy_on_sigterm(), ExitStack() as stack:
        try:
            check = _Check(stack, conf, executors, deadline.left)
            if not rehearsal and Conf(conf).on_gpu and paths.scratch:
                check.keep_files_in(paths.scratch)
            if rehearsal:
                findings.append(rehearsal_notice(offers, local=master is not None))
            findings += check.run(master, offers, None if rehearsal else needs)
        except SparkfitError as error:
            if not error.findings:
                raise
            findings += error.findings
    return findings


class _Check:
    """One run of the check. All that it starts is on `stack`."""

    def __init__(
        self, stack: ExitStack, conf: Mapping[str, str], executors: int | None, timeout: float
    ) -> None:
        self.reserve = min(_CLEANUP_SECONDS, timeout / 4)
        self.deadline = Deadline.after(timeout - self.reserve)
        find_runtime()
        self.stack = stack
        self.conf = dict(conf)
        self.request = read_request(conf, executors)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sparkfit-")))

    def keep_files_in(self, scratch: str) -> None:
        """On the disk that the plan counts on for what each executor unpacks of the plugin."""
        if path := local_path(scratch):
            with suppress(OSError):  # the probe reports it
                real = tempfile.TemporaryDirectory(prefix=".sparkfit-", dir=nearest_existing(path))
                (self.folder / "scratch").symlink_to(self.stack.enter_context(real))
                self.folder /= "scratch"  # a name that Spark will not split at a comma

    def run(
        self, master: str | None, offers: Sequence[Offer], needs: Needs | None
    ) -> Iterator[Finding]:
        """Without `needs`, rehearse."""
        if needs is None:
            self.conf = rehearsal_conf(self.conf, self.folder)
        if master is None or is_local(master):
            self.conf = {k: v for k, v in self.conf.items() if not k.startswith(_OTHER_CLUSTER)}
        if master is None:
            yield from self._own_cluster(offers, needs)
        elif is_local(master):
            yield from self._local(master, needs or Needs(Paths()))
        elif is_standalone(master):
            found = find_master(master, self.deadline.left, self.conf)
            yield from self._standalone(found, needs or Needs(Paths()))
        else:
            yield from self._any_cluster(master, needs or Needs(Paths()), default=2)

    def _local(self, master: str, needs: Needs) -> Iterator[Finding]:
        if _TASK_GPU_AMOUNT in self.conf:
            raise failure(
                "gpu-local-mode",
                f"{_TASK_GPU_AMOUNT} is {self.conf[_TASK_GPU_AMOUNT]}, but the one executor of "
                f"{master} has 0 GPU resources, so no task would ever start.",
                f"Remove {_TASK_GPU_AMOUNT} and {GPU_AMOUNT} in local mode.",
            )
        status = self._probe(master, needs, 1)
        heap = parse_spark_size(self.conf.get("spark.driver.memory", "1g"), MIB) or GIB
        cores = status["executors"]["driver"]["cores"]
        message = f"{master} runs {count(status['slots'], 'task')} at once: "
        yield Finding("granted", "info", f"{message}{describe(Resources(cores, heap, 0))} of heap.")
        yield from check_surveys(status, needs)

    def _own_cluster(self, offers: Sequence[Offer], needs: Needs | None) -> Iterator[Finding]:
        if self.request and (errors := check_offers(self.request, [*map(resources, offers)])):
            yield from errors
            return
        master = self.stack.enter_context(start_master(self.folder, timeout=self.deadline.left))
        staged = offers if needs else one_of_each_shape(offers)
        env = temporary_files_in(self.folder)
        self.stack.enter_context(
            start_workers(master.url, staged, self.folder, env=env, timeout=self.deadline.left)
        )
        if needs:
            yield from self._standalone(master, needs)
        else:
            yield from self._rehearse(master, [*map(resources, offers)])

    def _rehearse(self, master: Master, machines: Sequence[Resources]) -> Iterator[Finding]:
        """Take the master's word for the grants, and a real executor's for the task slots."""
        workers = read_state(master, self.deadline.left).workers
        request = self.request
        expected = request.granted([worker.total for worker in workers]) if request else 1
        self._hold_executors(expected)
        real = max(1, min(expected, REAL_EXECUTORS))
        status = self._probe(master.url, Needs(Paths()), real, workers)
        if request is None:
            return
        per_machine = {machine: request.on(machine) for machine in machines}
        for worker in read_state(master, max(self.deadline.left, 1)).workers:
            used = worker.total.memory_bytes - worker.free.memory_bytes
            shape = next(m for m in machines if _same_offer(m, worker.total))
            # Where spark.cores.max stopped the master first, the machine's limit is not shown.
            if request.capped(expected + 1) > expected:
                per_machine[shape] = used // request.heap_bytes
        granted = request.capped(sum(per_machine[machine] for machine in machines))
        yield from _grants(request, status, granted)
        yield from (
            each for each in check_surveys(status, Needs(Paths())) if each.id != "gpu-not-seen"
        )

    def _standalone(self, master: Master, needs: Needs) -> Iterator[Finding]:
        try:
            state = read_state(master, self.deadline.left)
        except SparkfitError as error:
            fix = "Open that port to this machine, for quicker and more exact verdicts."
            yield Finding(error.findings[0].id, "warning", error.findings[0].message, fix)
            yield from self._any_cluster(master.url, needs, default=1)
            return
        if state.status != "ALIVE":
            message = f"The master at {master.url} is {state.status}, and takes no applications."
            raise failure("master-standby", message, "List all masters: spark://A:PORT,B:PORT.")
        if not state.workers:
            raise no_workers(master.url)
        offered = [worker.total for worker in state.workers]
        free = [worker.free for worker in state.workers]
        yield Finding(
            "workers",
            "info",
            f"The master has {count(len(offered), 'live worker')}: {describe(total(offered))}. "
            f"Free: {describe(total(free))}.",
        )
        expected = 1
        if self.request:
            problems = check_offers(self.request, offered) or check_free(self.request, state)
            yield from problems
            if not Report(tuple(problems)).ok:
                return
            expected = self.request.granted(free)
        yield from self._executors(master.url, needs, expected, state.workers)

    def _any_cluster(self, master: str, needs: Needs, default: int) -> Iterator[Finding]:
        expected = self.request.executors if self.request else None
        yield from self._executors(master, needs, expected or default, ())

    def _executors(
        self, master: str, needs: Needs, expected: int, workers: tuple[Worker, ...]
    ) -> Iterator[Finding]:
        status = self._probe(master, needs, self._hold_executors(expected), workers)
        if self.request:
            yield from _grants(self.request, status, len(status["executors"]))
        yield from check_surveys(status, needs)

    def _hold_executors(self, expected: int) -> int:
        """Under dynamic allocation, a probe this small would be given next to nothing."""
        if self.conf.get("spark.dynamicAllocation.enabled", "").lower() == "true":
            most = self.conf.get("spark.dynamicAllocation.maxExecutors", "")
            expected = min(expected, int(most)) if most.isdecimal() else expected
            self.conf["spark.dynamicAllocation.minExecutors"] = str(expected)
        return expected

    def _probe(
        self, master: str, needs: Needs, executors: int, workers: tuple[Worker, ...] = ()
    ) -> Status:
        # Entered first, so that it runs after the probe has stopped.
        after = self.stack.enter_context(ExitStack())
        probe = self.stack.enter_context(
            start_probe(
                self.conf,
                master,
                needs.order(),
                self.folder,
                workers=workers,
                grace=self.reserve / 2,
            )
        )
        after.callback(lambda: probe.await_release(Deadline.after(self.reserve / 3)))
        return probe.wait(executors, self.deadline)


def _same_offer(machine: Resources, worker: Resources) -> bool:
    return worker == Resources(machine.cores, machine.memory_bytes // MIB * MIB, machine.gpus)


def _grants(request: Request, status: Status, granted: int) -> Iterator[Finding]:
    """What `granted` executors come to, given the ones that the probe met."""
    met = list(status["executors"].values())
    cores, gpus, slots = (
        figure * granted // len(met)
        for figure in (
            sum(executor["cores"] for executor in met),
            sum(len(executor["gpus"]) for executor in met),
            status["slots"],
        )
    )
    got = describe(Resources(cores, granted * request.heap_bytes, gpus))
    message = f"Granted {count(granted, 'executor')} ({got}) and {count(slots, 'task slot')}"
    planned = request.executors
    if planned is None:
        yield Finding("granted", "info", f"{message}; the job takes as many as fit.")
        return
    each = request.cores or cores // granted
    plan = describe(Resources(planned * each, planned * request.heap_bytes, planned * request.gpus))
    yield Finding("granted", "info", f"{message}; planned {planned} ({plan}).")
    if granted != planned:
        yield Finding(
            "partial-fit" if granted < planned else "extra-executors",
            "error" if granted < planned else "warning",
            f"The job was granted {count(granted, 'executor')}, not the {planned} planned.",
            f"A standalone master ignores spark.executor.instances: set spark.executor.cores, and "
            f"spark.cores.max to {planned * each}.",
        )


@contextmanager
def _tidy_on_sigterm() -> Iterator[None]:
    """Let the block unwind before a signal that would end this process at once takes effect."""
    received: list[int] = []

    def unwind(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    in_main = threading.current_thread() is threading.main_thread()
    fatal = (signal.SIGTERM, signal.SIGHUP) if in_main else ()
    taken = [number for number in fatal if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
