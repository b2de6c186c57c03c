"""Writes event logs for runs that one small machine cannot make, in the form of JsonProtocol."""

import heapq
import json
from pathlib import Path

MIB, GIB = 2**20, 2**30
YARN = {"spark.master": "yarn", "spark.executor.memory": "8g", "spark.executor.cores": "4"}
YARN |= {"spark.executor.instances": "2"}
GPU = YARN | {
    "spark.plugins": "com.nvidia.spark.SQLPlugin",
    "spark.task.resource.gpu.amount": "0.25",
}
GPU |= {"spark.executor.resource.gpu.amount": "1"}


def task(ms=5000, read=50 * MIB, memory=300 * MIB, spilled=0, gc=0, thrown=None, gpu=(), **more):
    """`more` has `scanned` and `written` bytes, the `heap` in use, and other `metrics`."""
    shuffle = {"Remote Bytes Read": read, "Total Records Read": read // 10}
    metrics = {"JVM GC Time": gc, "Peak Execution Memory": memory, "Shuffle Read Metrics": shuffle}
    metrics |= {"Memory Bytes Spilled": spilled, "Disk Bytes Spilled": spilled // 4}
    scanned = more.get("scanned", 0)
    metrics["Input Metrics"] = {"Bytes Read": scanned, "Records Read": scanned // 10}
    metrics["Shuffle Write Metrics"] = {"Shuffle Bytes Written": more.get("written", 0)}
    reason = {"Reason": "Success"}
    if thrown:
        name, _, text = thrown.partition(": ")
        reason = {"Reason": "ExceptionFailure", "Class Name": name, "Description": text}
    accumulables = [{"ID": 1, "Name": k, "Update": v} for k, v in dict(gpu).items()]
    end = {"Task End Reason": reason, "Task Metrics": metrics | more.get("metrics", {})}
    return ms, end | {"Task Executor Metrics": {"JVMHeapMemory": more.get("heap", 0)}}, accumulables


def scan(ms=5000, scanned=128 * MIB, **more):
    return task(ms, read=0, memory=0, scanned=scanned, **more)


class EventLog:
    def __init__(
        self, conf=YARN, executors=2, cores=4, spark="3.5.1", name="étl\x1b[2J", began=1000
    ):
        self.events, self.now, self.slots, self.stages = [], began, executors * cores, 0
        self.conf = conf
        self.add("LogStart", {"Spark Version": spark})
        self.add("EnvironmentUpdate", {"Spark Properties": conf})
        self.add("ApplicationStart", {"App Name": name, "Timestamp": self.now})
        for id in range(executors):
            info = {"Host": f"host-{id}", "Total Cores": cores}
            self.add("ExecutorAdded", {"Executor ID": str(id), "Executor Info": info})

    def add(self, kind, fields):
        self.events.append({"Event": f"SparkListener{kind}", **fields})
        return self

    def stage(self, tasks, operator="AQEShuffleRead", name="", cached=False):
        """Runs the tasks on the slots, in order."""
        id, self.stages = self.stages, self.stages + 1
        rdd = {"Scope": json.dumps({"id": "1", "name": operator})}
        rdd |= {"RDD ID": 0 if cached else id + 1, "Storage Level": {"Use Memory": cached}}
        info = {
            "Stage ID": id,
            "Stage Name": name,
            "Number of Tasks": len(tasks),
            "RDD Info": [rdd],
        }
        query = (
            {} if "RDD" in operator.replace("FileScanRDD", "") else {"spark.sql.execution.id": "0"}
        )
        self.add("StageSubmitted", {"Stage Info": info, "Properties": query})
        free, moments = [self.now] * self.slots, []
        for ms, end, accumulables in tasks:
            start = heapq.heapreplace(free, free[0] + ms)
            times = {"Launch Time": start, "Finish Time": start + ms, "Accumulables": accumulables}
            moments.append((start, "TaskStart", {"Task Info": {"Launch Time": start}}))
            moments.append((start + ms, "TaskEnd", {"Task Info": times, **end}))
        for self.now, kind, fields in sorted(moments, key=lambda each: each[:2]):
            self.add(kind, {"Stage ID": id, **fields})
        return self.add("StageCompleted", {"Stage Info": info})

    def wait(self, ms):
        """The driver works alone."""
        self.now += ms
        return self

    @property
    def seconds(self):
        return (self.now + 1000 - self.events[2]["Timestamp"]) / 1000

    def lose(self, reason):
        return self.add("ExecutorRemoved", {"Executor ID": "1", "Removed Reason": reason})

    def fail(self, message):
        return self.add("JobEnd", {"Job Result": {"Exception": {"Message": message}}})

    def text(self):
        end = {"Event": "SparkListenerApplicationEnd", "Timestamp": self.now + 1000}
        return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in (*self.events, end))

    def write(self, name="events"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(self.text())
        return name
