"""A real master, workers and drivers for tests, without a secret so that anybody can join."""

from contextlib import ExitStack, contextmanager

from sparkfit.bundle.orders import worker_for
from sparkfit.check.live.rehearsal import GPU_SCRIPT
from sparkfit.launch import daemons
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.orders import Orders
from sparkfit.launch.process import Deadline
from sparkfit.launch.runtime import find_runtime


def _launcher(stack, master=None):
    return Launcher(stack, find_runtime(), lambda name: GPU_SCRIPT, Orders(master))


@contextmanager
def start_cluster(offers=()):
    with ExitStack() as stack:
        workers = [worker_for(offer, {}) for offer in offers]
        pages = {"spark.ui.requestHeaderSize": "8k"}  # A user's own workers serve their logs.
        yield daemons.start_cluster(_launcher(stack), workers, pages, Deadline.after(120))


@contextmanager
def start_workers(url, offers, **variables):
    with ExitStack() as stack:
        host = _launcher(stack)
        for worker in [
            daemons.start_worker(host, {}, worker_for(offer, variables), url) for offer in offers
        ]:
            daemons.await_line(worker, "worker", daemons.REGISTERED, Deadline.after(120))
        yield


@contextmanager
def submit(master, conf, *arguments):
    with ExitStack() as stack:
        spark = _launcher(stack, master)
        command = spark.command(spark.settings([conf]), arguments)
        with spark.submit(command, spark.private / "log", grace=3) as driver:
            yield driver.child
