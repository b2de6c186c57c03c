"""The probe's task: what an executor sees. It runs on any Python that Spark does."""

from __future__ import annotations

import glob
import importlib
import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MAX_INPUT_FILES = 2000


def report(checklist: dict[str, Any]) -> dict[str, Any]:
    import pyspark

    context = pyspark.TaskContext.get()
    gpu = context.resources().get("gpu") if context else None
    program, arguments = _jvm()
    executor = re.search("\0--executor-id\0(\\w+)", arguments)
    java = re.search(r'version "(\d[^"]*)"', _output([program, "-version"]) if program else "")
    devices = _output(["nvidia-smi", "-L"]) if gpu else ""
    return {
        "executor": executor[1] if executor else None,
        "hostname": socket.gethostname(),
        "spark": pyspark.__version__,
        "python": ".".join(map(str, sys.version_info[:3])),
        "interpreter": sys.executable,
        "java": java[1] if java else None,
        "task_gpus": list(gpu.addresses) if gpu else [],
        "devices": re.findall(r"^GPU \d+: (.*?)(?: \(UUID.*)?$", devices, re.MULTILINE),
        "import_errors": _import_errors(checklist["imports"]),
        "lacks": [name for name in checklist["speedups"] if _import_errors([name])],
        "paths": look_at_paths(checklist),
    }


def look_at_paths(checklist: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For input, scratch and output: the problem if any, the room, and whether it is shared."""
    found: dict[str, dict[str, Any]] = {}
    for role, path in checklist["paths"].items():
        try:
            if role == "input":
                found[role] = {"problem": _read(path)}
            else:
                found[role] = _write(Path(path), checklist["markers"].get(role))
        except OSError as error:
            found[role] = {"problem": f"{error.strerror} ({error.filename or path})"}
    return found


def nearest_existing(path: Path) -> Path:
    """Where a job that creates `path` has to write."""
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def _read(path: str) -> str | None:
    tops = [path] if os.path.lexists(path) else sorted(glob.glob(path)) or [path]  # noqa: PTH207
    files = list(itertools.islice(itertools.chain(*map(_files, map(Path, tops))), MAX_INPUT_FILES))
    for file in files:
        # Without O_NONBLOCK, opening a named pipe would hang.
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            stream.read(1)
    return None if files else "it holds no files"


def _files(path: Path) -> Any:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith((".", "_")) and child.name != "lost+found":
            yield from _files(child)


def _write(path: Path, marker: str | None) -> dict[str, Any]:
    """`marker` is a folder that the driver made, as it makes those that the job's tasks fill."""
    folder = Path(marker) if marker else nearest_existing(path)
    if marker and not os.access(marker, os.F_OK):
        return {"problem": None, "shared": False}
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"sparkfit")
    except OSError as error:
        if marker and isinstance(error, PermissionError):
            return {"other_user": str(os.getuid())}
        return {"problem": f"{error.strerror} ({nearest_existing(path)})"}
    return {"problem": None, "free": shutil.disk_usage(folder).free, "device": folder.stat().st_dev}


def _import_errors(modules: list[str]) -> dict[str, str]:
    """For each package that one of the modules needs and cannot have, the first error."""
    errors: dict[str, str] = {}
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:  # a broken installation can raise anything
            culprit = error.name if isinstance(error, ImportError) and error.name else module
            message = f"{type(error).__name__}: {error}".splitlines()[0]
            errors.setdefault(culprit.partition(".")[0], message)
    return errors


def _jvm() -> tuple[str | None, str]:
    """The program and the arguments of the executor that started us, where /proc tells."""
    process = Path("/proc", str(os.getppid()))
    try:
        while (program := (process / "exe").resolve()).name != "java":
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            process = Path("/proc", parent)
        return str(program), (process / "cmdline").read_text(errors="replace")
    except OSError:
        return None, ""


def _output(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")
