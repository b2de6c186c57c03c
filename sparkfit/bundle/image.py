"""The bundle's image: its name, and the command that runs the planned job in it."""

import os
import shlex
from itertools import chain
from pathlib import PurePath

from sparkfit.locations import is_url
from sparkfit.model.plan import Plan
from sparkfit.planning.pods import pod_paths
from sparkfit.spark import Conf
from sparkfit.spark.keys import IMAGE
from sparkfit.workloads.registry import workload_of

_PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}


def tags(plan: Plan) -> list[str]:
    """The image's tags: `sparkfit`, and the name that the pods pull unless that is a digest."""
    pulled = plan.spark_conf().get(IMAGE, "sparkfit")
    return ["sparkfit"] if pulled == "sparkfit" or "@" in pulled else ["sparkfit", pulled]


def platform(plan: Plan) -> str | None:
    """The platform to build for, if the image has the plugin, whose jar is for only one."""
    return _PLATFORMS.get(plan.hardware.nodes[0].arch) if plan.stack.rapids else None


def run_command(plan: Plan) -> str:
    """The `docker run` for the planned paths and GPUs, as one line."""
    paths, mounts = pod_paths(plan, Conf({})), dict[tuple[str, str], None]()

    def inside(role: str, location: str) -> str:
        path = PurePath(location)
        if is_url(location):
            return location
        if path.parent.is_relative_to("/data"):
            mounts["-v", "/data:/data"] = None
            return location
        # The job writes beside its output, and makes its scratch folder.
        around = role == "output" or (role == "scratch" and path.parent.name)
        target = f"/{role}/{path.name}"
        source, place = (path.parent, f"/{role}") if around else (path, target)
        mounts[_mount(str(source), place, read_only=role == "input")] = None
        return target

    arguments = []
    if not plan.work.own:
        arguments = [inside("input", str(paths.input)), inside("output", str(paths.output))]
    elif paths.input and not is_url(paths.input):  # at its own path, which the script may hold
        mounts[_mount(paths.input, paths.input, read_only=True)] = None
    if paths.dictionaries:  # at its own path, which the plan holds
        mounts[_mount(paths.dictionaries, paths.dictionaries, read_only=True)] = None
    options = ["--gpus", "all"] if plan.stack.rapids else []
    if paths.scratch:
        options += ["-e", f"SCRATCH={inside('scratch', paths.scratch)}"]
    needs_checkout = workload_of(plan.work).check_checkout and not plan.stack.prebuilt
    if needs_checkout and paths.dlrm_checkout:
        mounts[_mount(paths.dlrm_checkout, "/workspace/dlrm", read_only=True)] = None
    words = [*map(_quote, chain(options, *mounts))]
    if needs_checkout and not paths.dlrm_checkout:
        words.append('-v "${DLRM_CHECKOUT:?}":/workspace/dlrm:ro')
    words += ["sparkfit", *map(_quote, arguments)]
    return f'docker run --rm --user "$(id -u):$(id -g)" {" ".join(words)}'


def _mount(source: str, target: str, *, read_only: bool) -> tuple[str, str]:
    """A bind mount. `-v` splits its value at colons, so such a path needs `--mount`, as CSV."""
    if ":" not in source:
        return "-v", f"{source}:{target}{':ro' * read_only}"
    fields = ("type=bind", f"source={source}", f"target={target}", *["readonly"] * read_only)
    return "--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields)


def _quote(word: str) -> str:
    """A word for bash that stays on its line, whatever it holds."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
