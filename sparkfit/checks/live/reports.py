"""Findings from what the probe's driver and executors saw."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from sparkfit.checks.live.fit import count
from sparkfit.checks.live.probe import Status
from sparkfit.cluster.runtime import java_major
from sparkfit.findings import Finding
from sparkfit.model.plan import Paths
from sparkfit.spark.failure import root_cause
from sparkfit.units import human

_WHO = "\0"  # stands in a message for the places where it holds
_MAX_PLACES = 8
_SET_PYTHON = "set PYSPARK_PYTHON (or spark.pyspark.python) to"


@dataclass(frozen=True)
class Needs:
    """What the job needs where its tasks run."""

    paths: Paths
    scratch_bytes: int = 0
    output_bytes: int = 0
    imports: tuple[str, ...] = ()
    shared: bool = False

    @property
    def named(self) -> dict[str, str]:
        roles = {role: getattr(self.paths, role) for role in ("input", "scratch", "output")}
        return {role: path for role, path in roles.items() if path}

    def order(self) -> dict[str, Any]:
        """The probe's instructions."""
        paths, urls = {}, {}
        for role, path in self.named.items():
            if file := re.fullmatch(r"file:(?://[^/]*)?(/.*)", path, re.DOTALL):
                paths[role] = unquote(file[1])
            elif re.match(r"[A-Za-z][\w+.-]*:/", path):
                urls[role] = path
            else:
                paths[role] = path
        if self.shared and "output" in paths:  # it is built in a folder beside its final place
            paths["output"] = str(PurePath(paths["output"]).parent)
        return {"paths": paths, "urls": urls, "imports": self.imports, "shared": self.shared}


def check_surveys(status: Status, needs: Needs) -> list[Finding]:
    """Each fault once, with every place that has it; then what each executor saw."""
    executors = dict(sorted(status["executors"].items(), key=lambda item: item[0].zfill(9)))
    hosts = len({executor["host"] for executor in executors.values()})
    places: dict[Finding, list[str]] = defaultdict(list)
    urls = needs.order()["urls"]
    # Without shared paths, the driver's own scratch is of no account.
    own = {
        role: seen
        for role, seen in status["paths"].items()
        if needs.shared or role != "scratch" or role in urls
    }
    for finding in _check_paths(own, needs, hosts):
        places[finding].append("the driver")
    for id, executor in executors.items():
        if id == "driver" and "paths" in executor["survey"]:
            executor["survey"]["paths"] = {k: v for k, v in status["paths"].items() if k not in own}
        for finding in _check_executor(executor["survey"], status, needs, hosts):
            places[finding].append(_name(id, executor))

    findings = [
        replace(finding, message=finding.message.replace(_WHO, _join(names)))
        for finding, names in _merge_room(places).items()
    ]
    faulty = any(f.id.startswith(("input", "scratch", "output")) for f in findings)
    if needs.named and not faulty and all("paths" in e["survey"] for e in executors.values()):
        findings.append(_paths_are_fine(status, needs))
    return findings + [
        _saw(id, executor) for id, executor in executors.items() if "paths" in executor["survey"]
    ]


def _merge_room(places: dict[Finding, list[str]]) -> dict[Finding, list[str]]:
    """Free space moves between two looks at one disk, which must not make two findings."""
    first: dict[tuple[str, str], Finding] = {}
    merged: dict[Finding, list[str]] = defaultdict(list)
    for finding, names in places.items():
        if finding.id.endswith("-too-small"):
            finding = first.setdefault((finding.id, finding.fix), finding)
        merged[finding] += names
    return merged


def _check_executor(
    survey: Mapping[str, Any], client: Status, needs: Needs, hosts: int
) -> Iterator[Finding]:
    if "error" in survey:
        yield _task_failed(survey["error"], client)
        return
    if _release(survey["spark"]) != _release(client["spark"]):
        yield Finding(
            "version-mismatch",
            "error",
            f"Spark is {survey['spark']} on {_WHO}, and {client['spark']} on this client.",
            f"Run pip install pyspark=={survey['spark']} here, or point SPARK_HOME at one.",
        )
    if survey["java"] and java_major(survey["java"]) != java_major(client["java"]):
        yield Finding(
            "java-mismatch",
            "warning",
            f"Java is {survey['java']} on {_WHO}, and {client['java']} on this client.",
            "Point JAVA_HOME at the same major version everywhere.",
        )
    if survey["task_gpus"] and not survey["devices"]:
        yield Finding(
            "gpu-not-seen",
            "warning",
            f"Spark assigns GPUs to {_WHO}, but nvidia-smi lists none there.",
            "Check the NVIDIA driver there, and that a container was started with its GPUs.",
        )
    for name, error in survey["import_errors"].items():
        yield Finding(
            "library-missing",
            "error",
            f"{survey['interpreter']} cannot import {name} on {_WHO}: {error}",
            f"Install {name} there, or {_SET_PYTHON} a Python that has it.",
        )
    yield from _check_paths(survey["paths"], needs, hosts)


def _task_failed(error: str, client: Status) -> Finding:
    wanted = ".".join(client["python"].split(".")[:2])
    if other := re.search(r"Python in worker has different version\W+(\d+)\D+(\d+)", error):
        message = f"Python is {other[1]}.{other[2]} on {_WHO}, and {wanted} on this client."
        id = "python-mismatch"
    elif missing := re.search(r'Cannot run program "(.*?)"', error):
        message, id = f"There is no {missing[1]} to run on {_WHO}.", "python-missing"
    elif unfit := re.search(r"(?s)Error from python worker:\n(.*?)\nPYTHONPATH was", error):
        cause = unfit[1].strip().rpartition("\n")[2].strip()[:300]
        message = (
            f"The Python on {_WHO} cannot run PySpark {client['spark']}, so it may not be "
            f"{wanted} like this client's: {cause}"
        )
        id = "python-mismatch"
    else:
        failed = re.search(r"most recent failure: (.*)", error)
        cause = root_cause(f"ERROR\n{failed[1] if failed else error}")
        thrown = re.findall(r"(?m)^\w+(?:Error|Exception): .{0,300}", error)
        message = f"A small Python task failed on {_WHO}: {thrown[0] if thrown else cause}"
        id = "task-failed"
    return Finding(
        id,
        "error",
        message,
        f"On this machine, {_SET_PYTHON} the path of a Python {wanted} that every worker has.",
    )


def _check_paths(seen: Mapping[str, Any], needs: Needs, hosts: int) -> Iterator[Finding]:
    for role, found in seen.items():
        path = needs.named[role]
        if found.get("other_user"):
            user = found["other_user"]
            yield Finding(
                f"{role}-unwritable",
                "error",
                f"Tasks write into folders that the driver makes for the {role} {path}, and user "
                f"{user}, who runs {_WHO}, may not.",
                "Run the executors as the driver's user (on YARN, see the bundle's yarn-*.xml), or "
                f"let both write there: setfacl -m u:{user}:rwx,d:u:{user}:rwx,d:u:$(id -u):rwx "
                "FOLDER, for the scratch folder and the output's parent.",
            )
        elif found["problem"]:
            id, verb = ("unreadable", "read") if role == "input" else ("unwritable", "written")
            yield Finding(
                f"{role}-{id}",
                "error",
                f"The {role} {path} cannot be {verb} by {_WHO}: {found['problem']}.",
                f"Mount it there with access for the user that Spark runs as, or change --{role}.",
            )
        elif found.get("shared") is False:
            yield Finding(
                f"{role}-not-shared",
                "error",
                f"A folder that the driver made for the {role} {path} is not seen by {_WHO}.",
                f"Put --{role} on a file system that every host mounts at the same path.",
            )
    # Scratch that is not shared is spread over the hosts' own disks.
    scratch = needs.scratch_bytes // (1 if needs.shared else hosts)
    sizes = {"scratch": scratch, "output": needs.output_bytes}
    disks = defaultdict(list)
    for role in sizes:
        if "free" in seen.get(role, {}):
            disks[seen[role]["device"]].append(role)
    for roles in disks.values():
        needed, free = sum(sizes[role] for role in roles), seen[roles[0]]["free"]
        if needed > free:
            what = " and the ".join(f"{role} {needs.named[role]}" for role in roles)
            yield Finding(
                f"{max(roles, key=sizes.__getitem__)}-too-small",
                "error",
                f"The disk that holds the {what} has {human(free)} free as seen by {_WHO}, and "
                f"the job needs {human(needed)} there.",
                f"Make room, or move --{' or --'.join(roles)} to a larger disk.",
            )


def _paths_are_fine(status: Status, needs: Needs) -> Finding:
    views = [status["paths"], *(each["survey"]["paths"] for each in status["executors"].values())]
    urls = needs.order()["urls"]
    facts = []
    for role, path in needs.named.items():
        free = [view[role]["free"] for view in views if "free" in view.get(role, {})]
        fact = f"writable, with {human(min(free))} free" if free else "readable"
        if role in urls:
            fact += " (tried from the driver)"
        elif needs.shared and free:
            fact += ", and shared by every executor"
        facts.append(f"The {role} {path} is {fact}.")
    return Finding("paths", "info", " ".join(facts))


def _saw(id: str, executor: Mapping[str, Any]) -> Finding:
    survey = executor["survey"]
    gpus = f"GPU {', '.join(executor['gpus'])}" if executor["gpus"] else "no GPU"
    if devices := survey["devices"]:
        gpus += f" of {len(devices)} seen ({', '.join(sorted(set(devices)))})"
    name = _name(id, executor)
    return Finding(
        "executor",
        "info",
        f"{name[0].upper()}{name[1:]}: {count(executor['cores'], 'core')}, {gpus}; "
        f"Spark {survey['spark']}, Python {survey['python']}, Java {survey['java'] or 'unknown'}.",
    )


def _name(id: str, executor: Mapping[str, Any]) -> str:
    if id == "driver":
        return "the local executor"
    host, hostname = executor["host"], executor["survey"].get("hostname")
    return f"executor {id} at {host}" + (f" ({hostname})" if hostname not in (None, host) else "")


def _join(names: list[str]) -> str:
    rest = len(names) - _MAX_PLACES
    return ", ".join(names[:_MAX_PLACES]) + (f" and {rest} more" if rest > 0 else "")


def _release(version: str) -> list[str]:
    """Without a vendor's suffix, which the JVM and the Python package spell differently."""
    return re.findall(r"\d+", version)[:3]
