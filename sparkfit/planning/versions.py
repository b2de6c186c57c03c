"""The version tables, and what they are matched against."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import msgspec

from sparkfit.files import PROFILES, read_toml
from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware, Node
from sparkfit.spark import gpu
from sparkfit.spark.versions import Versions, version

_CUDA_NEEDS = {"12": ("525", 7.0), "13": ("580", 7.5)}  # documented: driver, compute capability


@cache
def versions() -> Versions:
    return msgspec.convert(read_toml(PROFILES / "stacks.toml"), Versions)


def plugin_in(text: str) -> tuple[str, str] | None:
    """The Scala and plugin versions in a jar's file name or Maven coordinates."""
    match = re.search(r"rapids-4-spark_(\d\.\d+)[-:](\d+\.\d+\.\d+)", text)
    return (match[1], match[2]) if match else None


def check_jar_cuda(text: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    """A jar's classifier names a CUDA other than its release's usual one."""
    match = re.search(r"rapids-4-spark_[\d.]+[-:][\d.]+(?:-|:jar:)cuda(\d\d)", text)
    if not match or match[1] not in _CUDA_NEEDS:
        return
    driver, capability = _CUDA_NEEDS[match[1]]
    for node in nodes:
        old = [each.name for each in node.gpus if (each.compute_capability or 99) < capability]
        if old or version(node.driver_version or driver) < version(driver):
            has = f"the GPU is a {old[0]}" if old else f"the driver is {node.driver_version}"
            message = (
                f"The plugin's jar is for CUDA {match[1]}, which needs driver {driver} and compute "
                f"capability {capability}, and {has}."
            )
            yield Finding("version-mismatch", "error", message, "Use the jar for an older CUDA.")


def usable_nodes(hardware: Hardware) -> Sequence[Node]:
    """Each node with only the GPUs that would get an executor."""
    return [
        replace(node, gpus=tuple(node.gpus[index] for index in gpu.usable(node)))
        for node in hardware.nodes
    ]
