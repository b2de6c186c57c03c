"""Submit the probe, and watch it until it is complete or the cause of its failure is plain."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sparkfit.base.errors import SparkfitError, failure
from sparkfit.base.redaction import without
from sparkfit.base.traces import root_cause
from sparkfit.base.units import plural
from sparkfit.bundle.code import code_archive
from sparkfit.check.live.reports import Needs, Status
from sparkfit.launch.bundle import CODE
from sparkfit.launch.daemons import executor_logs
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.process import POLL_SECONDS, Child, Deadline
from sparkfit.platforms.standalone.master import ListedWorker, fetch
from sparkfit.spark.keys import YARN_JAVA_HOMES

APPLICATION_NAME = "sparkfit-dry-run"
# None of these bears on what the job is granted.
_PROBE_CONF = {
    "spark.app.name": APPLICATION_NAME,
    "spark.eventLog.enabled": "false",
    "spark.locality.wait": "1d",  # A task waits for the executor that it is meant for.
    "spark.locality.wait.process": "1d",
    "spark.log.level": "INFO",
    "spark.scheduler.minRegisteredResourcesRatio": "0",
    "spark.speculation": "false",
    "spark.task.maxFailures": "1",
    "spark.ui.enabled": "false",
}
# We read the driver's log, so the site's log settings must not redirect it.
_LOG_SETTINGS = b"""\
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{yy/MM/dd HH:mm:ss} %p %c{1}: %m%n%ex
"""
_PLACED = re.compile(r"Executor added: (?P<app>\S+)/(?P<id>\d+) on (?P<worker>\S+) \((?P<at>\S+)\)")
_ENDED = re.compile(
    r"Executor updated: \S+/(\d+) is now ((?:EXITED|FAILED|LOST).*)"
    r"|Requesting driver to remove executor (\d+) for reason (.*)"  # YARN
    r"|Lost executor (\d+) on (.*)"
)
_OVER_MAXIMUM = re.compile(
    r"Required (executor|AM) memory.*?above the max threshold \((\d+) MB\)"
    r"|Invalid resource request.*"
)
_MORE_TIME = "If the machine is only slow, raise --timeout."


@dataclass(frozen=True)
class Probe:
    driver: Child
    secrets: list[str]  # These are taken out of all that it reports.
    status_file: Path
    work: Path  # It has the files of a cluster that was started for the probe.
    workers: tuple[ListedWorker, ...]  # Only a standalone master lists them.

    def status(self) -> Status:
        try:
            return dict(json.loads(without(self.secrets, self.status_file.read_text())))
        except FileNotFoundError:
            return {}

    def log(self) -> str:
        return without(self.secrets, self.driver.output())

    def wait(self, executors: int, deadline: Deadline) -> Status:
        """Return the status once that many executors have reported, or raise what prevents it."""
        while True:
            ended, status, log = self.driver.wait(0) is not None, self.status(), self.log()
            if death := _ENDED.search(log):
                id, reason = filter(None, death.groups())
                raise self._executor_died(id, reason, deadline)
            if ended:
                raise _driver_failed(log)
            reports = [each["report"] for each in status.get("executors", {}).values()]
            # A task that failed may have lost its executor, and that news comes a moment later.
            lost = any("ExecutorLostFailure" in each.get("error", "") for each in reports if each)
            if len(reports) >= executors and all(reports) and not lost:
                return status
            if not deadline.left:
                raise self._out_of_time(executors, status)
            time.sleep(POLL_SECONDS)

    def await_release(self, deadline: Deadline) -> None:
        """Return once the workers have ended the stopped probe's executors."""
        placed = {each["worker"]: each["app"] for each in _PLACED.finditer(self.driver.output())}
        for worker in self.workers:
            with suppress(OSError, ValueError, KeyError):
                while worker.id in placed and deadline.left:
                    running = json.loads(fetch(f"{worker.ui}/json/", deadline.left))["executors"]
                    if all(executor["appid"] != placed[worker.id] for executor in running):
                        break
                    time.sleep(POLL_SECONDS)

    def _executor_died(self, id: str, reason: str, deadline: Deadline) -> SparkfitError:
        placed = next((each for each in _PLACED.finditer(self.log()) if each["id"] == id), None)
        where = f" on {placed['at']}" if placed else ""
        message = f"Executor {id}{where} died at its start: {reason.rstrip('. ')}."
        fix = "Fix this error, or Spark will keep relaunching executors."
        if placed:
            with suppress(OSError, KeyError):
                log = self._executor_log(placed["worker"], placed["app"], id, deadline)
                message += f" Its log says: {root_cause(without(self.secrets, log))}"
            fix += f" The whole log is {placed['app']}/{id}/stderr in that worker's work folder."
        return failure("executors-die", message, fix)

    def _executor_log(self, worker: str, application: str, id: str, deadline: Deadline) -> str:
        """From its file if the cluster is ours, and otherwise from its worker's page."""
        if files := executor_logs(self.work, f"{application}/{id}"):
            return files[0].read_text(errors="replace")
        ui = {each.id: each.ui for each in self.workers}[worker]
        page = f"log/?appId={application}&executorId={id}&logType=stderr&byteLength=200000"
        return fetch(f"{ui}/{page}", max(deadline.left, 0.5))

    def _out_of_time(self, expected: int, status: Status) -> SparkfitError:
        log = self.log()
        if not status:
            last = log.strip().rpartition("\n")[2].strip()[:300] or "nothing"
            fix = _MORE_TIME
            if ":: resolving dependencies" in log and ":: retrieving" not in log:
                fix = "Spark is fetching spark.jars.packages: raise --timeout, or use --rapids-jar."
            elif "(state: ACCEPTED)" in last:
                fix = "YARN has not started the application master: check that its queue has room."
            message = f"The driver had not started when time ran out. It last said: {last}"
            return failure("driver-timeout", message, fix)
        executors = status["executors"]
        if len(executors) >= expected:
            hosts = sorted({each["host"] for each in executors.values() if not each["report"]})
            return failure(
                "task-timeout",
                f"A small task had not finished on {', '.join(hosts) or 'an executor'} when time "
                "ran out.",
                f"Look there for a mount or a GPU that hangs. {_MORE_TIME}",
            )
        arrived = f"Only {len(executors)} of {plural(expected, 'executor')} had arrived in time"
        late = {each["at"] for each in _PLACED.finditer(log) if each["id"] not in executors}
        if late:
            return failure(
                "executors-late",
                f"{arrived}, though the master had placed more on {', '.join(sorted(late))}.",
                "Check that those workers can reach this machine (spark.driver.host, firewalls). "
                + _MORE_TIME,
            )
        return failure(
            "partial-fit" if executors else "no-executors",
            f"{arrived}. Spark would {'run on those' if executors else 'wait for ever'}.",
            f"Ask for fewer or smaller executors, or free the cluster. {_MORE_TIME}",
        )


@contextmanager
def start_probe(
    spark: Launcher,
    conf: Mapping[str, str],
    needs: Needs,
    workers: tuple[ListedWorker, ...],
    grace: float,
) -> Iterator[Probe]:
    scripts = Path(__file__).with_name("scripts")
    program, _ = (
        spark.ship(n, (scripts / n).read_bytes()) for n in ("probe.py", "executor_report.py")
    )
    checklist = spark.ship("checklist.json", json.dumps(needs.checklist()).encode())
    code = ["--py-files", str(spark.ship(CODE, code_archive(needs.code)))] if needs.code else []
    spark.environment |= {
        "LOG4J_CONFIGURATION_FILE": spark.ship("log4j2.properties", _LOG_SETTINGS).as_uri(),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONSAFEPATH": "",  # The probe imports its neighbour.
    }
    settings, status = spark.settings([conf, _PROBE_CONF]), spark.private / "status.json"
    command = spark.command(settings, [*code, program, checklist, status])
    with spark.submit(command, spark.private / "driver.log", grace=grace) as driver:
        yield Probe(driver.child, spark.secrets_in(settings), status, spark.work, workers)


def _driver_failed(log: str) -> SparkfitError:
    if over := _OVER_MAXIMUM.search(log):
        parts = "spark.executor.memory, memoryOverhead, off-heap and PySpark memory"
        parts = "spark.yarn.am.memory and its overhead" if over[1] == "AM" else parts
        fix = (
            f"Bring {parts} to {over[2]}m or less together, or raise "
            "yarn.scheduler.maximum-allocation-mb and yarn.nodemanager.resource.memory-mb."
            if over[2]
            else "Ask for less in each executor, or raise yarn.scheduler.maximum-allocation-*."
        )
        message = f"The container is over YARN's maximum allocation: {over[0][:500]}"
        return failure("container-too-large", message, fix)
    if "UnsupportedClassVersionError" in log and "AM Container" in log:
        return failure(
            "version-mismatch",
            "YARN's application master died because the NodeManager's Java is too old for Spark.",
            f"Set {' and '.join(YARN_JAVA_HOMES)} to a Java 17 that every node has.",
        )
    return failure(
        "driver-failed",
        f"The driver failed at its start: {root_cause(log)}",
        "Correct the setting, or install the jar, that the message names.",
    )
