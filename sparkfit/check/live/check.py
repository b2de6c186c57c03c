"""The live check: will this cluster give this job what it asks for, and can its tasks run?"""

import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import human, plural
from sparkfit.bundle.orders import worker_for
from sparkfit.check.live import rehearsal
from sparkfit.check.live.probe import start_probe
from sparkfit.check.live.reports import Needs, Status, check_reports
from sparkfit.check.live.workers import check_workers, compare_with_plan
from sparkfit.check.setup import Application
from sparkfit.launch.daemons import Master
from sparkfit.launch.host import folder_in
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.orders import Orders
from sparkfit.launch.process import Deadline
from sparkfit.launch.runtime import find_runtime
from sparkfit.platforms.standalone.master import (
    SECURITY_PREFIXES,
    ListedWorker,
    find_master,
    read_state,
)
from sparkfit.sizing.plan import Paths
from sparkfit.spark import Conf, Offer, keys
from sparkfit.spark.grants import Request, capacities, grant
from sparkfit.spark.managers import STANDALONE, manager_of
from sparkfit.spark.slots import check_slots
from sparkfit.storage.locations import local_path, nearest_existing

_Read = Callable[[str], bytes]
_CLEANUP_SECONDS = 4  # So much of the timeout is kept back for stopping what was started.
# These belong to the user's own cluster, and would keep the probe out of one on loopback.
_OTHER_CLUSTER = (*SECURITY_PREFIXES, "spark.driver.host", "spark.driver.bindAddress")


def check_live(
    application: Application, orders: Orders, read: _Read, needs: Needs, deadline: Deadline
) -> list[Finding]:
    """Probe the orders' master or, without one, a cluster that is started here for the offers.

    If those offers are not this machine's, only the scheduling is tried: see `rehearsal`.
    """
    findings: list[Finding] = []
    with _tidy_on_sigterm(), ExitStack() as stack:
        try:
            findings += _Check(stack, application, orders, read, needs, deadline.left).run()
        except SparkfitError as error:
            if not error.findings:
                raise
            findings += error.findings
    return findings


class _Check:
    """One run of the live check. Everything that it starts is stopped by `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        job: Application,
        orders: Orders,
        read: _Read,
        needs: Needs,
        timeout: float,
    ) -> None:
        self.reserve = min(_CLEANUP_SECONDS, timeout / 4)
        self.deadline = Deadline.after(timeout - self.reserve)
        self.stack, self.needs, self.conf = stack, needs, Conf(job.spark_conf)
        self.offers = [offer for offer in job.offers if offer.cores]

        planned, values, master = (
            grant(job.conf, job.site, job.offers),
            self.conf.values,
            orders.master,
        )
        values.pop(keys.MASTER, None)
        is_stood_in = job.site.manager.has_containers and not master  # A standalone master does.
        if is_stood_in:
            values[keys.CORES] = str(planned.executor_cores)
            values[keys.CORES_MAX] = str(planned.total_cores)
        elif job.site.manager.in_driver:
            master = master or f"local[{planned.executor_cores}]"
        self.site = replace(job.site, manager=manager_of(master) if master else STANDALONE)
        on_loopback = master is None or self.site.manager.in_driver
        if on_loopback:
            self.conf = Conf({k: v for k, v in values.items() if not k.startswith(_OTHER_CLUSTER)})
        self.rehearsing = on_loopback and (is_stood_in or not job.site.hardware.is_here)

        offers = rehearsal.one_of_each_shape(self.offers) if self.rehearsing else self.offers
        variables = orders.workers[0].environment if orders.workers else {}
        files = orders.files if self.site.manager is job.site.manager else {}
        workers = [worker_for(offer, variables) for offer in offers]
        orders = replace(orders, master=master, workers=workers, files=files)
        read = (lambda name: rehearsal.GPU_SCRIPT) if self.rehearsing else read
        self.spark = Launcher(stack, find_runtime(), read, orders)

    def run(self) -> Iterator[Finding]:
        spark, master = self.spark, self.spark.master
        if self.needs.shared:
            spark.keep_python()
        if self.rehearsing:
            yield rehearsal.notice(self.offers, local=bool(master))
            self.conf = rehearsal.conf_for(self.conf, spark.private, spark.runtime.java_program)
            self.needs = Needs(Paths())
        elif self.conf.on_gpu and (
            scratch := local_path(self.needs.paths.scratch or tempfile.gettempdir())
        ):
            # The plan counts on executors unpacking the plugin there. The probe reports a fault.
            with suppress(SparkfitError):
                spark.work_in(folder_in(nearest_existing(scratch), "its files", ".sparkfit-"))
        spark.be_brief()
        if started := spark.start(seconds=self.deadline.left):
            yield from self._rehearse(started) if self.rehearsing else self._standalone(started)
        elif self.site.manager.in_driver:
            yield from self._local(master)
        elif self.site.manager.has_workers:
            yield from self._standalone(find_master(master, self.deadline.left, self.conf.values))
        else:
            yield from self._executors()

    def _local(self, master: str) -> Iterator[Finding]:
        cores = grant(Conf({"spark.master": master}), self.site, self.offers).executor_cores
        SparkfitError.raise_for(check_slots(self.conf, self.site, cores))
        status = self._probe(1)
        cores, heap = status["executors"]["driver"]["cores"], self.conf.size(keys.DRIVER_HEAP)
        message = f"{master} runs {plural(status['slots'], 'task')} at once"
        yield Finding.info("granted", f"{message}: {plural(cores, 'core')}, {human(heap)} of heap.")
        yield from check_reports(status, self.needs)

    def _rehearse(self, master: Master) -> Iterator[Finding]:
        """Take the master's word for the grants, and a real executor's for the task slots."""
        workers = read_state(master, self.deadline.left).workers
        request = Request.of(self.conf, self.site, len(self.offers))
        expected = self._hold(self._granted([worker.total for worker in workers]))
        status = self._probe(max(1, min(expected, rehearsal.REAL_EXECUTORS)), workers)
        shapes = [rehearsal.as_listed(offer) for offer in self.offers]
        holds = dict(zip(shapes, capacities(self.conf, self.site, shapes), strict=True))
        # If spark.cores.max stopped the master first, it has not shown what each worker holds.
        if expected != request.limit:
            for each in read_state(master, max(self.deadline.left, 1)).workers:
                used = each.total.memory_bytes - each.free.memory_bytes
                holds[each.total] = used // request.memory_bytes
        granted = sum(holds[shape] for shape in shapes)
        granted = min(granted, request.limit or granted)
        yield from compare_with_plan(self.conf, request.expected or 0, status, granted)
        yield from (each for each in check_reports(status, self.needs) if each.id != "gpu-not-seen")

    def _standalone(self, master: Master) -> Iterator[Finding]:
        try:
            state = read_state(master, self.deadline.left)
        except SparkfitError as error:
            fix = "For quicker and more exact verdicts, run this on the master's machine."
            yield replace(error.findings[0], severity="warning", fix=fix)
            yield from self._executors()
            return
        report = Report.of(check_workers(self.conf, self.site, master, state))
        yield from report.findings
        if report.ok:
            yield from self._executors(state.workers)

    def _executors(self, workers: tuple[ListedWorker, ...] = ()) -> Iterator[Finding]:
        """Wait for what the workers have free or, if they are not known, for what was planned."""
        planned = Request.of(self.conf, self.site, len(workers) or 1).expected or 0
        expected = self._granted([worker.free for worker in workers]) if workers else planned or 1
        status = self._probe(self._hold(expected), workers)
        yield from compare_with_plan(self.conf, planned, status, len(status["executors"]))
        yield from check_reports(status, self.needs)

    def _granted(self, offers: Sequence[Offer]) -> int:
        return grant(self.conf, self.site, offers).executors

    def _hold(self, expected: int) -> int:
        """Ask for the executors at once: dynamic allocation would give so small a job only one."""
        if self.conf.flag(keys.DYNAMIC):
            self.conf.values[keys.MIN_EXECUTORS] = str(expected)
        return expected

    def _probe(self, executors: int, workers: tuple[ListedWorker, ...] = ()) -> Status:
        # This is entered first, so that its callback runs after the probe has stopped.
        after = self.stack.enter_context(ExitStack())
        probe = self.stack.enter_context(
            start_probe(self.spark, self.conf.values, self.needs, workers, self.reserve / 2)
        )
        after.callback(lambda: probe.await_release(Deadline.after(self.reserve / 3)))
        return probe.wait(executors, self.deadline)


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
