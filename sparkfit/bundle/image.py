"""The bundle's image: its name, and the command that runs the planned job in it."""

import os
import shlex
from pathlib import PurePath

from sparkfit.locations import is_url
from sparkfit.sizing.conf import IMAGE
from sparkfit.sizing.plan import Plan

_PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}


def tags(plan: Plan) -> list[str]:
    """Also the name that the pods pull, unless that is a digest, which only a registry gives."""
    pulled = plan.spark_conf().get(IMAGE, "sparkfit")
    return ["sparkfit"] if pulled == "sparkfit" or "@" in pulled else ["sparkfit", pulled]


def platform(plan: Plan) -> str | None:
    """The plugin's jar is for one architecture, whichever machine builds the image."""
    return _PLATFORMS.get(plan.hardware.nodes[0].arch) if plan.stack.rapids else None


def run_command(plan: Plan) -> str:
    """One line. It mounts the folder around each path, as the job writes beside its output."""
    paths, mounts = plan.paths, []

    def inside(role: str, location: str) -> str:
        path = PurePath(location)
        if is_url(location):
            return location
        if path.parent.is_relative_to("/data"):
            mounts.append("/data:/data")
            return location
        mounts.append(f"{path.parent}:/{role}{':ro' * (role == 'input')}")
        return f"/{role}/{path.name}"

    arguments = [
        inside("input", paths.input or "/data/criteo"),
        inside("output", paths.output or "/data/criteo-binary"),
    ]
    options = ["--gpus", "all"] if plan.stack.rapids else []
    if paths.scratch:
        options += ["-e", f"SCRATCH={inside('scratch', paths.scratch)}"]
    options += (word for mount in dict.fromkeys(mounts) for word in ("-v", mount))
    words = [*map(_quote, options)]
    if plan.work.job == "nvidia" and plan.stack.name == "current":
        checkout = _quote(paths.dlrm_checkout) if paths.dlrm_checkout else '"${DLRM_CHECKOUT:?}"'
        words += ["-v", f"{checkout}:/workspace/dlrm:ro"]
    words += ["sparkfit", *map(_quote, arguments)]
    return f'docker run --rm --user "$(id -u):$(id -g)" {" ".join(words)}'


def _quote(word: str) -> str:
    """A word for bash that stays on its line, whatever it holds."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
