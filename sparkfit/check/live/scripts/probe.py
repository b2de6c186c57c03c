"""The probe's driver. Run by spark-submit.

    probe.py CHECKLIST_FILE STATUS_FILE

Until it is stopped, it runs one task on each executor that arrives, and updates STATUS_FILE.
Its caller judges what it finds, and decides when time is up.
"""

import importlib
import json
import shutil
import signal
import sys
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import cloudpickle
from pyspark.serializers import NoOpSerializer

executor_report = importlib.import_module("executor_report")  # beside this script
cloudpickle.register_pickle_by_value(executor_report)  # type: ignore[no-untyped-call]


def main(checklist: dict[str, Any], status_file: Path, cleanup: ExitStack) -> None:
    sc: Any = pyspark.SparkContext()
    sc.environment["PYTHONSAFEPATH"] = "1"  # Tasks must not import from the current folder.
    checklist["markers"] = leave_markers(checklist["paths"], cleanup) if checklist["shared"] else {}
    status = {
        "application": sc.applicationId,
        "spark": sc.version,
        "python": ".".join(map(str, sys.version_info[:3])),
        "java": sc._jvm.System.getProperty("java.version"),
        "paths": executor_report.look_at_paths(checklist)
        | {role: look_at_url(sc, role, url) for role, url in checklist["urls"].items()},
    }
    core = sc._jsc.sc()
    profile = core.resourceProfileManager().defaultResourceProfile()
    reports: dict[str, Any] = {}
    while True:
        executors = list_executors(sc)
        for id, executor in executors.items():
            if id not in reports:
                reports[id] = None
                arguments = (sc, id, checklist, reports)
                threading.Thread(target=visit, args=arguments, daemon=True).start()
            executor["report"] = reports[id]
        status |= {"executors": executors, "slots": core.maxNumConcurrentTasks(profile)}
        draft = status_file.with_suffix(".part")
        draft.write_text(json.dumps(status))
        draft.replace(status_file)
        time.sleep(0.2)


def list_executors(sc: Any) -> dict[str, dict[str, Any]]:
    found = {}
    summaries = sc._jsc.sc().statusStore().executorList(True)
    for summary in map(summaries.apply, range(summaries.size())):
        if cores := summary.totalCores():  # the driver has none, except in local mode
            gpu = summary.resources().get("gpu")
            found[summary.id()] = {
                "host": summary.hostPort().rpartition(":")[0] or summary.hostPort(),
                "cores": cores,
                "gpus": list(gpu.get().addresses()) if gpu.isDefined() else [],
            }
    return found


def visit(sc: Any, id: str, checklist: dict[str, Any], reports: dict[str, Any]) -> None:
    """Run one task on this executor. A task for each slot would start hundreds of Pythons."""
    jvm = sc._jvm
    # Only Scala's makeRDD takes a place for each element; spark.locality.wait holds it there.
    element = jvm.scala.Tuple2(bytearray(b"."), jvm.PythonUtils.toSeq([f"executor_any_{id}"]))
    tag = jvm.scala.reflect.ClassTag.apply(jvm.java.lang.Class.forName("[B"))
    placed = sc._jsc.sc().makeRDD(jvm.PythonUtils.toSeq([element]), tag).toJavaRDD()
    task = pyspark.RDD(placed, sc, NoOpSerializer()).map(
        lambda _: executor_report.report(checklist)
    )
    try:
        # A task can stray if it is submitted in the instant that its executor registers.
        while (result := task.collect()[0])["executor"] not in (id, None) and id != "driver":
            time.sleep(0.2)
        reports[id] = result
    except Exception as error:
        reports[id] = {"error": str(error)}


def leave_markers(paths: dict[str, str], cleanup: ExitStack) -> dict[str, str]:
    """Make a folder under scratch and output, or as near as exists, for executors to write in."""
    markers = {}
    for role in paths.keys() - {"input"}:
        marker = (
            executor_report.nearest_existing(Path(paths[role])) / f".sparkfit-{uuid.uuid4().hex}"
        )
        cleanup.callback(shutil.rmtree, marker, ignore_errors=True)
        with suppress(OSError):  # look_at_paths reports it
            marker.mkdir()
            markers[role] = str(marker)
    return markers


def look_at_url(sc: Any, role: str, url: str) -> dict[str, Any]:
    """Do what `look_at_paths` does, through Hadoop's client and with the job's credentials."""
    hadoop = sc._jvm.org.apache.hadoop.fs
    try:
        path = hadoop.Path(url)
        system = path.getFileSystem(sc._jsc.hadoopConfiguration())
        if role == "input":
            matches = system.globStatus(path)
            if not matches:
                return {"problem": "No such file or directory"}
            files = system.listFiles(matches[0].getPath(), True)
            if not files.hasNext():
                return {"problem": "it holds no files"}
            system.open(files.next().getPath()).close()
            return {"problem": None}
        while path.getParent() and not system.exists(path):
            path = path.getParent()
        trial = hadoop.Path(path, f".sparkfit-{uuid.uuid4().hex}")
        try:
            system.create(trial).close()
        finally:
            system.delete(trial, False)
        free = system.getStatus(path).getRemaining()
        return {"problem": None, "free": free, "device": system.getUri().toString()}
    except Py4JJavaError as error:
        return {"problem": error.java_exception.toString().splitlines()[0]}
    except Exception as error:  # PySpark turns some Java exceptions into its own
        return {"problem": str(error).splitlines()[0]}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as stack:
        main(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]), stack)
