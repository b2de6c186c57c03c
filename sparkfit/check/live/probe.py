"""Submit the probe, and watch it until it is complete or the cause of its failure is plain."""

import json
import re
import time
from contextlib import ExitStack, suppress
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
from sparkfit.launch.process import POLL_SECONDS, Deadline
from sparkfit.platforms.standalone.master import SECURITY_PREFIXES, ListedWorker, fetch
from sparkfit.spark import Conf
from sparkfit.spark.keys import YARN_JAVA_HOMES

Workers = tuple[ListedWorker, ...]

# These belong to the user's own cluster, and would keep the probe out of one on loopback.
OTHER_CLUSTER = (*SECURITY_PREFIXES, "spark.driver.host", "spark.driver.bindAddress")
# None of these bears on what the job is granted.
_PROBE_CONF = {
    "spark.app.name": "sparkfit-dry-run",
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


class Probe:
    """Making one submits it. It stops with the launcher's stack, and has `grace` seconds for that.

    Only a standalone master lists its `workers`.
    """

    def __init__(
        self, spark: Launcher, conf: Conf, needs: Needs, workers: Workers, grace: float
    ) -> None:
        self.workers, self.work = workers, spark.work
        self.status_file = spark.private / "status.json"
        program = spark.ship("probe.py", Path(__file__).with_name("program.py").read_bytes())
        checklist = spark.ship("checklist.json", json.dumps(needs.checklist()).encode())
        arguments: list[str | Path] = [program, checklist, self.status_file]
        if needs.job and needs.job.modules:
            arguments[:0] = "--py-files", spark.ship(CODE, code_archive(needs.job.modules))
        log_settings = spark.ship("log4j2.properties", _LOG_SETTINGS)
        spark.environment["LOG4J_CONFIGURATION_FILE"] = log_settings.as_uri()
        spark.environment["PYTHONDONTWRITEBYTECODE"] = "1"
        settings = spark.settings([conf.values, _PROBE_CONF])
        self.secrets = spark.secrets_in(settings)  # These are taken out of all that it reports.
        command, log = spark.command(settings, arguments), spark.private / "driver.log"
        once_stopped = spark.stack.enter_context(ExitStack())
        self.driver = spark.stack.enter_context(spark.submit(command, log, grace=grace)).child
        once_stopped.callback(self._await_release, grace * 2 / 3)

    def wait(self, executors: int, deadline: Deadline) -> Status:
        """Return the status once that many executors have reported, or raise what prevents it."""
        while True:
            ended = self.driver.wait(0) is not None
            text = self.status_file.read_text() if self.status_file.exists() else "{}"
            status: Status = json.loads(without(self.secrets, text))
            log = without(self.secrets, self.driver.output())
            if death := _ENDED.search(log):
                id, reason = filter(None, death.groups())
                raise self._executor_died(id, reason, log, deadline)
            if ended:
                raise _driver_failed(log)
            reports = [each["report"] for each in status.get("executors", {}).values()]
            # A task that failed may have lost its executor, and that news comes a moment later.
            lost = any("ExecutorLostFailure" in each.get("error", "") for each in reports if each)
            if len(reports) >= executors and all(reports) and not lost:
                return status
            if not deadline.left:
                raise _out_of_time(executors, status, log)
            time.sleep(POLL_SECONDS)

    def _await_release(self, seconds: float) -> None:
        """Return once the workers have ended the stopped probe's executors."""
        deadline = Deadline.after(seconds)
        placed = {each["worker"]: each["app"] for each in _PLACED.finditer(self.driver.output())}
        for worker in self.workers:
            with suppress(OSError, ValueError, KeyError):
                while worker.id in placed and deadline.left:
                    running = json.loads(fetch(f"{worker.ui}/json/", deadline.left))["executors"]
                    if all(executor["appid"] != placed[worker.id] for executor in running):
                        break
                    time.sleep(POLL_SECONDS)

    def _executor_died(self, id: str, reason: str, log: str, deadline: Deadline) -> SparkfitError:
        placed = next((each for each in _PLACED.finditer(log) if each["id"] == id), None)
        where = f" on {placed['at']}" if placed else ""
        message = f"Executor {id}{where} died at its start: {reason.rstrip('. ')}."
        fix = "Fix this error, or Spark will keep relaunching executors."
        if placed:
            with suppress(OSError, KeyError):
                stderr = self._executor_log(placed["worker"], placed["app"], id, deadline)
                message += f" Its log says: {root_cause(without(self.secrets, stderr))}"
            fix += f" The whole log is {placed['app']}/{id}/stderr in that worker's work folder."
        return failure("executors-die", message, fix)

    def _executor_log(self, worker: str, application: str, id: str, deadline: Deadline) -> str:
        """From its file if the cluster is ours, and otherwise from its worker's page."""
        if files := executor_logs(self.work, f"{application}/{id}"):
            return files[0].read_text(errors="replace")
        ui = {each.id: each.ui for each in self.workers}[worker]
        page = f"log/?appId={application}&executorId={id}&logType=stderr&byteLength=200000"
        return fetch(f"{ui}/{page}", max(deadline.left, 0.5))


def _out_of_time(expected: int, status: Status, log: str) -> SparkfitError:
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
        where = ", ".join(hosts) or "an executor"
        message = f"A small task had not finished on {where} when time ran out."
        fix = f"Look there for a mount or a GPU that hangs. {_MORE_TIME}"
        return failure("task-timeout", message, fix)
    arrived = f"Only {len(executors)} of {plural(expected, 'executor')} had arrived in time"
    if late := {each["at"] for each in _PLACED.finditer(log) if each["id"] not in executors}:
        message = f"{arrived}, though the master had placed more on {', '.join(sorted(late))}."
        fix = "Check that those workers can reach this machine (spark.driver.host, firewalls)."
        return failure("executors-late", message, f"{fix} {_MORE_TIME}")
    message = f"{arrived}. Spark would {'run on those' if executors else 'wait for ever'}."
    fix = f"Ask for fewer or smaller executors, or free the cluster. {_MORE_TIME}"
    return failure("partial-fit" if executors else "no-executors", message, fix)


def _driver_failed(log: str) -> SparkfitError:
    if over := _OVER_MAXIMUM.search(log):
        parts = "spark.executor.memory, memoryOverhead, off-heap and PySpark memory"
        parts = "spark.yarn.am.memory and its overhead" if over[1] == "AM" else parts
        fix = "Ask for less in each executor, or raise yarn.scheduler.maximum-allocation-*."
        if over[2]:
            limits = "yarn.scheduler.maximum-allocation-mb and yarn.nodemanager.resource.memory-mb"
            fix = f"Bring {parts} to {over[2]}m or less together, or raise {limits}."
        message = f"The container is over YARN's maximum allocation: {over[0][:500]}"
        return failure("container-too-large", message, fix)
    if "UnsupportedClassVersionError" in log and "AM Container" in log:
        cause = "the NodeManager's Java is too old for Spark"
        fix = f"Set {' and '.join(YARN_JAVA_HOMES)} to a Java 17 that every node has."
        return failure("version-mismatch", f"YARN's application master died because {cause}.", fix)
    fix = "Correct the setting, or install the jar, that the message names."
    return failure("driver-failed", f"The driver failed at its start: {root_cause(log)}", fix)
